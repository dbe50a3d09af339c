import os
import signal
import subprocess
import threading
import time

import pytest

from mcpfsm import Side
from mcpfsm.monitor.details import Exit
from mcpfsm.trace import Record, read, recorder
from mcpfsm.trace.tap import LiveJudge
from tests.aio.support import posix_only, python
from tests.wire import INITIALIZED, MCPFSM, agreed, initialize, lines, request, result

PING = lines(request(1, "ping"))
ECHO = "import shutil, sys; shutil.copyfileobj(sys.stdin.buffer.raw, sys.stdout.buffer)"
CAT = python(ECHO)
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}


@pytest.fixture(autouse=True)
def as_in_the_base_install(tmp_path_factory, monkeypatch):
    """No test here is about a message's shape, and `mcp_types` triples the cost of each tap."""
    folder = tmp_path_factory.mktemp("hidden")
    (folder / "mcp_types.py").write_text("raise ImportError")
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)


def tap(path, *command):
    return [*MCPFSM, "tap", "-o", str(path), "--", *command]


def notes_in(records):
    return [(r.note.kind, r.note.text, r.note.exit_code) for r in records if r.note]


def test_bytes_and_status_pass_unchanged(tmp_path):
    data = b"\xef\xbb\xbf" + PING + b"\r\n\xff\x00\x1ajunk\n" + os.urandom(300_000) + b"no newline"
    command = tap(tmp_path / "t", *python(f"{ECHO}; print('aside', file=sys.stderr); sys.exit(9)"))
    done = subprocess.run(command, input=data, capture_output=True)
    assert (done.stdout, done.returncode) == (data, 9)
    assert b"aside" in done.stderr
    assert b"[stdio-lines]" in done.stderr
    records = list(read(tmp_path / "t"))
    assert (records[0].kind, records[1].message) == ("open", request(1, "ping"))
    assert [record.sender for record in records if record.kind == "eof"] == ["client", "server"]
    assert notes_in(records) == [("stderr", "aside", None), ("exited", "", 9)]
    assert records[-1].detail == Exit(how="exited with code 9", failed=True)


def test_an_earlier_recording_is_kept(tmp_path):
    (tmp_path / "t.jsonl").write_text("earlier")
    for _ in range(2):
        subprocess.run(tap(tmp_path / "t.jsonl", *CAT), input=PING, capture_output=True)
    assert (tmp_path / "t.jsonl").read_text() == "earlier"
    assert ["ping" in (tmp_path / f"t.{n}.jsonl").read_text() for n in (2, 3)] == [True, True]


@pytest.mark.parametrize(
    "path", [pytest.param("/dev/full", marks=posix_only), "/no/such/folder/t", "/"]
)
def test_the_connection_outlives_the_recording(path):
    done = subprocess.run(tap(path, *CAT), input=PING, capture_output=True)
    assert (done.stdout, done.returncode) == (PING, 0)
    assert done.stderr.count(b"cannot write") == 1


@posix_only
@pytest.mark.parametrize(
    ("script", "name", "status"),
    [
        ("exec cat", "SIGTERM", -15),
        ("exec cat", "SIGKILL", -9),
        ("trap 'exit 5' INT; head -n 1; while :; do sleep 0.05; done", "SIGINT", 5),
    ],
)
def test_signals_pass_and_a_kill_loses_nothing(script, name, status, tmp_path):
    with subprocess.Popen(tap(tmp_path / "t", "sh", "-c", script), **PIPES) as process:
        process.stdin.write(PING)
        assert process.stdout.readline() == PING
        process.send_signal(signal.Signals[name])
        assert process.wait() == status
    records = list(read(tmp_path / "t"))
    assert [r.sender for r in records if r.kind == "message"] == ["client", "server"]
    assert notes_in(records) == [("stopping", name, None)] * (name != "SIGKILL")


def test_the_servers_exit_ends_the_tap_while_input_is_open(tmp_path):
    with subprocess.Popen(
        tap(tmp_path / "t", *python("raise SystemExit(1)")), stdin=subprocess.PIPE
    ) as process:
        assert process.wait() == 1
    assert subprocess.run(tap(tmp_path / "u", "no-such-program")).returncode == 127
    [(kind, text, _)] = notes_in(read(tmp_path / "u"))
    assert (kind, text.partition(":")[0]) == ("failed", "cannot start no-such-program")


@posix_only
def test_the_recording_is_for_its_owner_only(tmp_path):
    subprocess.run(tap(tmp_path / "t", *CAT), input=PING, capture_output=True)
    assert (tmp_path / "t").stat().st_mode & 0o777 == 0o600


def test_two_recorders_that_start_together_get_a_file_each(tmp_path):
    recorders = [recorder.Recorder(tmp_path / "t", pytest.fail) for _ in range(2)]
    for each in recorders:
        each.write(Record("message", Side.CLIENT, request(1, "ping")))
        each.close()
    assert [(each.path.name, len(list(read(each.path)))) for each in recorders] == [
        ("t", 1),
        ("t.2", 1),
    ]


def test_a_server_that_closes_its_input_breaks_the_hosts_pipe(tmp_path):
    code = "import os, time; os.close(0); print(flush=True); time.sleep(600)"
    with subprocess.Popen(tap(tmp_path / "t", *python(code)), **PIPES) as process:
        try:
            process.stdout.readline()

            def write_on():
                for _ in range(10_000):
                    process.stdin.write(PING)
                    time.sleep(0.01)

            with pytest.raises(OSError, match=r"Broken pipe|Invalid argument"):
                write_on()
            assert process.poll() is None
        finally:
            process.terminate()


@posix_only
def test_a_fifo_gets_messages_that_are_larger_than_it(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    big = lines(request(1, "ping", text="x" * 1_000_000))
    with open(os.open(tmp_path / "fifo", os.O_RDONLY | os.O_NONBLOCK), "rb") as fifo:
        os.set_blocking(fifo.fileno(), True)
        with subprocess.Popen(tap(tmp_path / "fifo", "cat"), **{**PIPES, "bufsize": -1}) as process:
            threading.Thread(
                target=lambda: (process.stdin.write(big), process.stdin.flush())
            ).start()
            assert process.stdout.readline() == big  # The traffic has not waited for the reader.
            process.stdin.close()
            recorded = list(read(fifo))
    assert [record.kind for record in recorded] == [
        "open",
        "message",
        "message",
        "eof",
        "eof",
        "exit",
    ]


@posix_only
def test_a_fifo_whose_reader_stops_ends_the_recording(tmp_path, monkeypatch):
    monkeypatch.setattr(recorder, "BACKLOG_BYTES", 500_000)
    os.mkfifo(tmp_path / "fifo")
    errors = []
    with open(os.open(tmp_path / "fifo", os.O_RDONLY | os.O_NONBLOCK), "rb"):
        stalled = recorder.Recorder(tmp_path / "fifo", errors.append)
        for _ in range(20):
            stalled.write(Record("message", Side.CLIENT, request(1, "ping", text="x" * 100_000)))
    assert [error.strerror for error in errors] == ["Its reader does not keep up"]


@pytest.mark.parametrize(("span", "rules"), [(100, ["id-fresh"]), (6, []), (7, [])])
def test_old_ids_are_forgotten_with_no_false_finding(span, rules):
    client, server = Side.CLIENT, Side.SERVER
    traffic = [(client, initialize(capabilities={})), (server, agreed()), (client, INITIALIZED)]
    for id in (1, 2, 3, 4, 5, 6, 1, 2):
        traffic += [(client, request(id, "ping")), (server, result(id))]
    judge = LiveJudge(span)
    found = [judge.new_violations(Record("message", *each)) for each in traffic]
    assert [violation.rule for violations in found for violation in violations] == rules
