"""A real process on real descriptors."""

import json
import os
import select
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.aio.support import posix_only
from tests.wire import INITIALIZED, MCPFSM, cancel, initialize, lines, modern, parsed, request

BUSY = str(Path(__file__).with_name("busy_server.py"))
COMMAND = [*MCPFSM, "serve", f"{BUSY}:server"]
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


def tool(id, name, **params):
    return modern(id, "tools/call", name=name, meta={"progressToken": id}, **params)


def serve(*messages, command=COMMAND):
    done = subprocess.run(command, input=lines(*messages), capture_output=True, check=True)
    return {m["id"]: m for m in parsed(done.stdout) if "id" in m}, done.stderr.decode()


@contextmanager
def running(first, drain=60):
    """A server that is known to be working on `first`."""
    with subprocess.Popen(COMMAND, env={**os.environ, "DRAIN": str(drain)}, **PIPES) as process:
        try:
            process.stdin.write(lines(first))
            process.stdin.flush()
            assert b"progress" in process.stdout.readline()
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("command", [COMMAND, [sys.executable, BUSY]], ids=["serve", "run"])
def test_prints_go_to_stderr_and_hooks_run_once(command, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    answers, stderr = serve(tool(1, "print"), command=command)
    assert "result" in answers[1]
    expected = ["printed on import", "started", "from print", "from a child", "stopped"]
    assert stderr.splitlines() == expected


@pytest.mark.parametrize("name", ["raise", "return nonsense", "cancel itself", "exit"])
def test_a_handlers_failure_stays_on_stderr(name):
    answers, stderr = serve(tool(1, name), tool(2, "fine"))
    assert answers[1]["error"] == {"code": -32603, "message": "Internal error."}
    assert "result" in answers[2]
    assert "Traceback" in stderr


def test_capabilities_follow_from_the_handlers_and_all_are_served():
    lists = ["tools/list", "resources/list", "resources/templates/list"]
    answers, _ = serve(initialize(), INITIALIZED, *(request(name, name) for name in lists))
    assert answers[0]["result"]["capabilities"] == {
        "tools": {"listChanged": True},
        "resources": {"subscribe": True},
        "experimental": {"acme": {}},
        "logging": {},
    }
    assert [list(answers[name]["result"].values()) for name in lists] == [[[]]] * 3


def test_handlers_overlap_and_end_of_input_waits_for_them():
    answers, _ = serve(tool(1, "wait", seconds=0.3), tool(2, "fine"))
    assert [(id, "result" in answer) for id, answer in answers.items()] == [(2, True), (1, True)]


def test_a_cancel_stops_the_handler():
    with running(tool(0, "wait")) as process:
        stdout, stderr = process.communicate(lines(cancel(0)))
    assert (stdout, process.returncode) == (b"", 0)
    assert b"cancelled" in stderr


@posix_only
@pytest.mark.parametrize("signals", [[signal.SIGTERM], [signal.SIGINT, signal.SIGTERM]])
def test_a_signal_drains_and_exits_cleanly(signals):
    with running(tool(1, "wait", seconds=0.3)) as process:
        for number in signals:
            process.send_signal(number)
        assert "result" in json.loads(process.stdout.read())
        assert process.wait() == 0
        assert process.stderr.read().count(b"stopped") == 1


@posix_only
def test_a_signal_ends_a_slow_start():
    with subprocess.Popen(COMMAND, env={**os.environ, "START_UP": "600"}, **PIPES) as process:
        assert b"started\n" in iter(process.stderr.readline, b"")
        process.terminate()
        assert (process.wait(), process.stderr.read()) == (0, b"stopped\n")


@pytest.mark.parametrize("name", ["ignore cancel", "block a thread"])
def test_a_handler_that_ignores_cancellation_cannot_keep_the_process_alive(name):
    with running(tool(1, name), drain=0.1) as process:
        stdout, stderr = process.communicate()
    assert (json.loads(stdout)["error"]["code"], process.returncode) == (-32603, 0)
    assert b"stopped" in stderr


def test_a_reader_that_goes_away_ends_the_server():
    with running(tool(1, "wait")) as process:
        process.stdout.close()
        process.stdin.write(lines(tool(2, "fine")))
        process.stdin.flush()
        assert process.wait() == 0
        assert b"Traceback" not in process.stderr.read()


def test_files_serve_as_input_and_output_and_no_answer_is_lost(tmp_path):
    calls = [request(n, "tools/list") for n in range(1, 5000)]
    (tmp_path / "in").write_bytes(lines(initialize(), INITIALIZED, *calls).rstrip())
    with open(tmp_path / "in") as source, open(tmp_path / "out", "w") as sink:
        subprocess.run(COMMAND, stdin=source, stdout=sink, stderr=subprocess.DEVNULL, check=True)
    answers = parsed((tmp_path / "out").read_bytes())
    assert [answer["id"] for answer in answers if "result" in answer] == list(range(5000))


@posix_only
def test_a_terminal_serves_as_input():
    keyboard, terminal = os.openpty()
    os.write(keyboard, lines(request(1, "ping")) + b"\x04")
    done = subprocess.run(COMMAND, stdin=terminal, capture_output=True, check=True)
    assert parsed(done.stdout) == [{"jsonrpc": "2.0", "id": 1, "result": {}}]
    assert os.get_blocking(terminal)
    os.close(keyboard)
    os.close(terminal)


@posix_only
def test_a_slow_reader_stops_the_input_and_loses_nothing():
    with running(tool(0, "wait", seconds=0)) as process:
        stdin, count = process.stdin.fileno(), 0
        while select.select([], [stdin], [], 1)[1]:
            count += 1
            os.write(stdin, lines(tool(count, "big")))
            assert count < 2000, "the server went on reading"
        threading.Thread(target=process.stdin.close).start()
        assert len(process.stdout.readlines()) == count + 1
