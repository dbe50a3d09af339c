import io
import json
import os
import subprocess
import sys

import pytest

from mcpfsm.cli import main
from tests.aio.support import python
from tests.wire import INITIALIZED, MCPFSM, R3, R5, ROOT, agreed, initialize, lines, log, request

STEPS = [("client", initialize()), ("server", agreed()), ("client", INITIALIZED)]
CLEAN = lines(*({"from": sender, "message": message} for sender, message in STEPS))
FAULTY = CLEAN + lines({"from": "server", "message": log("info")})
AWKWARD = [sys.executable, str(ROOT / "tests/aio/awkward_server.py")]


def mcpfsm(*words, stdin=b"", **options):
    done = subprocess.run([*MCPFSM, *map(str, words)], input=stdin, capture_output=True, **options)
    assert b"Traceback" not in done.stderr
    return done.returncode, done.stdout.decode(), done.stderr.decode()


@pytest.fixture
def in_process(tmp_path, monkeypatch, capfd):
    """As `mcpfsm`, in `tmp_path`, for the commands that leave their process as they found it."""

    def run(*words, stdin=b""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        try:
            status = main(list(map(str, words)))
        except SystemExit as stop:
            status = stop.code
        return status, *capfd.readouterr()

    monkeypatch.chdir(tmp_path)
    return run


@pytest.mark.parametrize("command", ["serve", "inspect", "tap", "check", "diagram", "verify"])
def test_help_has_an_example(command, in_process):
    status, out, _ = in_process(command, "--help")
    assert status == 0
    assert f"mcpfsm {command}" in out.partition("examples:")[2]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["serve", "no_such_module:server"], "no_such_module"),
        (["serve", "missing.py:server"], "no file"),
        (["serve", ROOT / "examples/mcp_core.py:app"], "mcp_core.py:server"),
        (["serve", "broken.py"], "ZeroDivisionError: division by zero (line 2"),
        (["check", "missing.log"], "No such file"),
        (["check", "."], "directory"),
        (["check", "-"], "mcpfsm tap"),
        (["check", "--ignore", "nope", "-"], "no rule 'nope'"),
        (["diagram", "-o", "missing/a.mmd"], "cannot write"),
        (["diagram", "broken.py", "-o", "broken.py"], "overwrite"),
        (["diagram", "-", "--format", "dot"], "Mermaid"),
        (["inspect"], "command"),
        (["inspect", "--", "no-such-program"], "cannot start"),
        (["inspect", "--", *python("raise SystemExit('oops')")], "oops"),
    ],
    ids=lambda value: value if isinstance(value, str) else value[0],
)
def test_a_users_mistake_is_explained(words, cause, tmp_path, in_process):
    (tmp_path / "broken.py").write_text("\n1 / 0\n")
    status, _, err = (mcpfsm if words[0] == "serve" else in_process)(*words)
    assert status == 2
    assert cause in err


def test_serve_can_be_tolerant_and_verbose():
    early = lines(initialize(), request(1, "tools/list"))
    assert "send-initialized" in mcpfsm("serve", stdin=early)[1]
    _, out, err = mcpfsm("serve", "--tolerant", "-v", stdin=early)
    assert '"echo"' in out
    assert "DISCONNECTED --initialize--> INITIALIZING" in err


@pytest.mark.parametrize(
    ("words", "stdin", "status"),
    [
        ([], CLEAN, 0),
        ([], FAULTY, 1),
        (["--ignore", "declare-capability"], FAULTY, 0),
        ([], CLEAN + CLEAN.splitlines(True)[-1], 0),
        (["--fail-on", "advice"], CLEAN + CLEAN.splitlines(True)[-1], 1),
    ],
    ids=range(5),
)
def test_checks_exit_status(words, stdin, status, in_process):
    assert in_process("check", *words, "-", stdin=stdin)[0] == status


def test_check_reads_like_a_compiler_and_goes_on_past_a_bad_file(tmp_path, in_process):
    (tmp_path / "a.jsonl").write_bytes(FAULTY)
    status, out, _ = in_process("check", "missing", "a.jsonl")
    assert status == 2
    assert out.splitlines()[1].startswith("a.jsonl:4: must [declare-capability] server: ")
    assert "server/utilities/logging#capabilities" in out
    [finding] = json.loads(in_process("check", "--json", "a.jsonl")[1])["findings"]
    expected = {"rule": "declare-capability", "level": "must", "by": "server", "line": 4}
    assert finding.items() >= expected.items()


def test_diagram_draws_states_or_traffic(tmp_path, in_process, monkeypatch):
    assert in_process("diagram")[1].startswith("stateDiagram-v2")
    assert in_process("diagram", "-", stdin=FAULTY)[1].startswith("sequenceDiagram")
    in_process("diagram", "-o", tmp_path / "a.dot")
    assert (tmp_path / "a.dot").read_text().startswith("digraph")
    monkeypatch.setenv("PATH", "")
    assert in_process("diagram", "--format", "svg")[1].startswith("<svg")
    assert "graphviz" in in_process("diagram", "--format", "png")[2]


@pytest.mark.parametrize(("words", "version"), [([], R5), (["--revision", R3], R3)])
def test_inspect(words, version):
    report = json.loads(mcpfsm("inspect", "--json", *words, "--", *MCPFSM, "serve")[1])
    assert (report["version"], report["server"]["name"]) == (version, "mcpfsm-demo")
    assert "tools/call" in report["safe"]
    assert ("ping" in report["safe"]) == (version == R3)
    assert "capability prompts" in report["refused"]["prompts/list"]


def test_inspect_reports_stray_output_and_lets_no_escape_through():
    status, out, err = mcpfsm("inspect", "--", *AWKWARD, "banner")
    assert (status, "\x1b" in out) == (0, False)
    assert "Listening!" in err


def test_a_closed_pipe_is_no_error():
    with subprocess.Popen(
        [*MCPFSM, "diagram"], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as p:
        p.stdout.close()
        assert p.stderr.read() == b""


def test_a_name_that_the_output_cannot_encode_is_escaped():
    server = [sys.executable, "-c", "from mcpfsm.aio import Server; Server('\\u5929', '1').run()"]
    env = os.environ | {"PYTHONIOENCODING": "cp1252"}
    shown = subprocess.check_output([*MCPFSM, "inspect", "--", *server], env=env)
    assert b"\\u5929 1" in shown
