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

from mcpfsm.cli import main
from tests.verify.targets import faulty

MCPFSM = [sys.executable, "-m", "mcpfsm"]
VERIFY = ["verify", "--budget", "0.001", "--timeout", "60", "--no-fixed-pass"]


@pytest.mark.usefixtures("virtual_time")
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
    mended = mcpfsm("verify", "--replay", "mcpfsm-findings", "--", *faulty())
    assert (mended.returncode, mended.stdout.split()[3]) == (0, "3")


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
        ([], 1, ["crash"]),
        (["--level", "crash=should"], 0, ["crash"]),
        (["--level", "crash=should", "--fail-on", "should"], 1, ["crash"]),
        (["--fail-on", "advice", "--ignore", "crash"], 0, []),
    ],
)
@pytest.mark.usefixtures("virtual_time")
def test_json_and_the_exit_status(here, capsys, options, status, rules):
    assert main([*VERIFY, "--json", *options, "--", *faulty("exits-on-probe")]) == status
    report = json.loads(capsys.readouterr().out)
    assert [finding["rule"] for finding in report["findings"]] == rules
    assert all(f.keys() >= {"level", "by", "message", "trace"} for f in report["findings"])
    assert "cancel-stop" in report["not_judged"]


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ([], "the server's command"),
        (["--url", "ftp://127.0.0.1"], "Give a URL"),
        (["--call", "echo=[1]", "--", "true"], "JSON object"),
        (["--ignore", "typo", "--", "true"], "no rule"),
        (["--ignore", "hnag", "--", "true"], "Did you mean 'hang'?"),
        (["--junit", ".", "--", "true"], "it is a folder"),
        (["--level", "hang=high", "--", "true"], "a rule and a level"),
        (["--baseline", __file__, "--", "true"], "not a baseline"),
        (["--config", __file__], "not TOML"),
        (["--diagram", "x.pdf", "--", "true"], ".svg"),
        (["--replay", "absent.jsonl", "--", "true"], "cannot read"),
        (["--replay", __file__, "--", "true"], "not a trace"),
        (["--", "./absent"], "cannot run"),
        (["--", "sh", "-c", "echo no key >&2; exit 3"], "stderr: no key"),
    ],
)
def test_a_mistake_is_explained(here, capsys, words, complaint):
    assert main(["verify", *words]) == 2
    printed = capsys.readouterr()
    assert printed.out == ""
    assert complaint in printed.err


@pytest.mark.usefixtures("virtual_time")
def test_a_clean_run_is_a_few_lines_and_can_be_drawn(here, capsys):
    assert main([*VERIFY, "--call", "echo", "--diagram", "it.mmd", "--", *faulty()]) == 0
    printed = capsys.readouterr().out
    assert len(printed.splitlines()) <= 10
    assert 'Every call of "echo" ended in an error' in printed
    assert "INITIALIZING --> READY" in Path("it.mmd").read_text("utf-8")


@pytest.mark.usefixtures("virtual_time")
def test_a_baseline_hides_only_what_it_lists(here, capsys):
    def run(*words, faults):
        status = main([*VERIFY, "--baseline", "known.json", *words, "--", *faulty(*faults)])
        return status, capsys.readouterr().out

    Path("known.json").touch()
    assert run("--update-baseline", faults=["answers-twice"])[0] == 0
    status, printed = run(faults=["answers-twice"])
    assert (status, "In the baseline: answer-once:" in printed) == (0, True)
    status, printed = run(faults=["answers-twice", "stdout-text"])
    assert (status, printed.startswith("must [stdio-lines]")) == (1, True)
    assert "not seen: answer-once:" in run(faults=[])[1]
    replayed = run("--replay", "mcpfsm-findings/stdio-lines.jsonl", "--repeat", "1", faults=[])
    assert (replayed[0], "not seen" in replayed[1]) == (0, False)
    [entry] = json.loads(Path("known.json").read_text())["findings"]
    noted = {"findings": [entry | {"note": "The SDK's."}]}
    Path("known.json").write_text(json.dumps(noted))
    run("--update-baseline", faults=[])
    assert json.loads(Path("known.json").read_text()) == noted


@pytest.mark.parametrize(
    ("text", "encoding", "complaint"),
    [
        ("[tool.mcpfsm.verfy]", "utf-8", "Did you mean 'verify'?"),
        ("[tool.mcpfsm.verify_client]", "utf-8", "Did you mean 'verify-client'?"),
        ("[tool.mcpfsm]\nverify = 1", "utf-8", "has to be a table"),
        ("[tool.mcpfsm.verify]", "utf-16", "not TOML in UTF-8"),
        ("[tool.mcpfsm.verify]\nbudget = false", "utf-8", "budget takes a value"),
        ('[tool.mcpfsm.verify]\nverbose = "true"', "utf-8", "verbose is true or false"),
    ],
)
def test_a_mistake_in_the_file_is_explained(here, capsys, text, encoding, complaint):
    Path("pyproject.toml").write_text(text, encoding)
    assert main(["verify", "--", "true"]) == 2
    assert complaint in capsys.readouterr().err


@pytest.mark.usefixtures("virtual_time")
def test_options_come_from_a_file_and_the_command_line_wins(here, capsys):
    table = f"""\ufeff[tool.mcpfsm.verify]
        command = {json.dumps(faulty("exits-on-probe"))}
        budget = 0.001
        no-fixed-pass = true
        seed = 7
        call = {{ echo = {{ text = "hi" }} }}
        level = {{ crash = "must" }}
    """
    Path("pyproject.toml").write_text(table, "utf-8", newline="\r\n")
    assert main(["verify", "--json", "--seed", "8"]) == 1
    report = json.loads(capsys.readouterr().out)
    assert (report["seed"], report["findings"][0]["level"]) == (8, "must")
    assert main(["verify", "--", *faulty("declares-unserved")]) == 1
    Path("pyproject.toml").write_text("[tool.mcpfsm.verify]\nbugdet = 1")
    assert main(["verify"]) == 2
    assert "pyproject.toml: there is no option 'bugdet'" in capsys.readouterr().err


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_writes_the_report_and_leaves_no_process(tmp_path, number):
    os.mkfifo(tmp_path / "pid")
    stubborn = ["sh", "-c", "trap '' TERM; echo $$ > pid; exec sleep 100"]
    options = {
        "cwd": tmp_path,
        "stdout": subprocess.PIPE,
        "stderr": subprocess.STDOUT,
        "text": True,
    }
    files = ["--junit", "r.xml", "--baseline", "known.json", "--update-baseline"]
    command = [*MCPFSM, "verify", *files, "--timeout", "600", "--", *stubborn]
    with subprocess.Popen(command, **options) as process:
        server = int((tmp_path / "pid").read_text())
        process.send_signal(number)
        printed = process.stdout.read()
    assert "Cut short: interrupted" in printed
    assert "known.json was not updated" in printed
    assert "--budget" not in printed
    assert process.returncode == 128 + number
    assert ElementTree.parse(tmp_path / "r.xml").find("*/*/skipped") is not None
    with pytest.raises(ProcessLookupError):
        os.kill(server, 0)


def test_without_the_extra():
    script = "import sys, mcpfsm.cli as c; sys.modules['hypothesis'] = None; sys.exit(c.main())"
    run = [sys.executable, "-c", script, "verify"]
    assert "--budget" in subprocess.check_output([*run, "--help"], text=True)
    done = subprocess.run([*run, "--", "true"], capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "'verify' extra" in done.stderr
