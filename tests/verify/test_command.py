"""`mcpfsm verify` as a user runs it."""

import json
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from mcpfsm.verify.rules import PROBES
from tests.verify.targets import faulty

MCPFSM = [sys.executable, "-m", "mcpfsm"]
VERIFY = ["verify", "--budget", "0.001", "--timeout", "60"]


@pytest.fixture
def mcpfsm(tmp_path):
    return lambda *words: subprocess.run(
        [*MCPFSM, *words], cwd=tmp_path, capture_output=True, text=True
    )


def test_a_finding_is_saved_replayed_checked_and_drawn(mcpfsm, tmp_path):
    done = mcpfsm(*VERIFY, "--", *faulty("answers-twice"))
    assert done.returncode == 1
    assert "must [answer-once]" in done.stdout
    assert [path.name for path in tmp_path.iterdir()] == ["mcpfsm-findings"]
    _, *command = shlex.split(done.stdout.partition("replay: ")[2].splitlines()[0])
    trace = command[2]
    for again in (mcpfsm(*command), mcpfsm("check", trace)):
        assert again.returncode == 1
        assert "[answer-once]" in again.stdout
    assert "tools/list" in mcpfsm("diagram", trace).stdout
    assert mcpfsm("verify", "--replay", trace, "--", *faulty()).returncode == 0


def test_a_servers_text_stays_text(mcpfsm, tmp_path):
    noisy = ["sh", "-c", r'printf "\033[2J</failure>\001\n"; exec "$@"', "sh", *faulty()]
    done = mcpfsm(*VERIFY, "--junit", "report.xml", "--output", "out", "--", *noisy)
    assert "\x1b" not in done.stdout + done.stderr
    [failure] = ElementTree.parse(tmp_path / "report.xml").iter("failure")
    assert "</failure>" in failure.text
    assert (tmp_path / "out/stdio-lines.jsonl").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("options", "status", "rules"),
    [
        ([], 0, ["crash"]),
        (["--fail-on", "advice"], 1, ["crash"]),
        (["--fail-on", "advice", "--ignore", "crash"], 0, []),
    ],
)
def test_json_and_the_exit_status(mcpfsm, options, status, rules):
    done = mcpfsm(*VERIFY, "--json", *options, "--", *faulty("exits-on-probe"))
    report = json.loads(done.stdout)
    assert (done.returncode, [f["rule"] for f in report["findings"]]) == (status, rules)
    assert all(f.keys() >= {"level", "by", "message", "trace"} for f in report["findings"])
    assert "cancel-stop" in report["not_judged"]


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ([], "either a command"),
        (["--url", "ftp://127.0.0.1"], "Give a URL"),
        (["--call", "echo=[1]", "--", "true"], "JSON object"),
        (["--ignore", "typo", "--", "true"], "no rule"),
        (["--replay", "absent.jsonl", "--", "true"], "cannot read"),
        (["--replay", __file__, "--", "true"], "not a trace"),
        (["--", "./absent"], "cannot run"),
        (["--", "sh", "-c", "echo no key >&2; exit 3"], "stderr: no key"),
    ],
)
def test_a_mistake_is_explained(mcpfsm, words, complaint):
    done = mcpfsm("verify", *words)
    assert (done.returncode, done.stdout) == (2, "")
    assert complaint in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_leaves_no_process(tmp_path, number):
    os.mkfifo(tmp_path / "pid")
    stubborn = ["sh", "-c", "trap '' TERM; echo $$ > pid; exec sleep 100"]
    options = {"cwd": tmp_path, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*MCPFSM, "verify", "--", *stubborn], **options) as process:
        server = int((tmp_path / "pid").read_text())
        process.send_signal(number)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == 128 + number
    with pytest.raises(ProcessLookupError):
        os.kill(server, 0)


def test_without_the_extra():
    script = "import sys, mcpfsm.cli as c; sys.modules['hypothesis'] = None; sys.exit(c.main())"
    run = [sys.executable, "-c", script, "verify"]
    assert "--budget" in subprocess.check_output([*run, "--help"], text=True)
    done = subprocess.run([*run, "--", "true"], capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "'verify' extra" in done.stderr


def test_the_manual_lists_every_rule():
    manual = (Path(__file__).parents[2] / "docs/verify.md").read_text()
    for probe in PROBES.values():
        assert f"| `{probe.id}` | {probe.summary} |" in manual
