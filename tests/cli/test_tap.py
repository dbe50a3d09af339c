import os
import signal
import subprocess

import pytest

from mcpfsm.trace import read
from tests.wire import MCPFSM, lines, request

PING = lines(request(1, "ping"))


def tap(path, *command):
    return [*MCPFSM, "tap", "-o", str(path), "--", *command]


def test_bytes_and_status_pass_unchanged(tmp_path):
    data = b"\xef\xbb\xbf" + PING + b"\r\n\xff\x00junk\n" + os.urandom(300_000) + b"no newline"
    command = tap(tmp_path / "t", "sh", "-c", "cat; echo aside >&2; exit 9")
    done = subprocess.run(command, input=data, capture_output=True)
    assert (done.stdout, done.returncode) == (data, 9)
    assert b"aside" in done.stderr
    assert b"[stdio-lines]" in done.stderr
    assert (tmp_path / "t").stat().st_mode & 0o777 == 0o600
    records = list(read(tmp_path / "t"))
    assert (records[0].kind, records[1].message) == ("open", request(1, "ping"))
    assert [record.sender for record in records if record.kind == "eof"] == ["client", "server"]


def test_an_earlier_recording_is_kept(tmp_path):
    (tmp_path / "t.jsonl").write_text("earlier")
    for _ in range(2):
        subprocess.run(tap(tmp_path / "t.jsonl", "cat"), input=PING, capture_output=True)
    assert (tmp_path / "t.jsonl").read_text() == "earlier"
    assert ["ping" in (tmp_path / f"t.{n}.jsonl").read_text() for n in (2, 3)] == [True, True]


@pytest.mark.parametrize("path", ["/dev/full", "/no/such/folder/t", "/"])
def test_the_connection_outlives_the_recording(path):
    done = subprocess.run(tap(path, "cat"), input=PING, capture_output=True)
    assert (done.stdout, done.returncode) == (PING, 0)
    assert done.stderr.count(b"cannot write") == 1


@pytest.mark.parametrize(
    ("script", "number", "status"),
    [
        ("exec cat", signal.SIGTERM, -signal.SIGTERM),
        ("exec cat", signal.SIGKILL, -signal.SIGKILL),
        ("trap 'exit 5' INT; head -n 1; while :; do sleep 0.05; done", signal.SIGINT, 5),
    ],
)
def test_signals_pass_and_a_kill_loses_nothing(script, number, status, tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(tap(tmp_path / "t", "sh", "-c", script), **pipes) as process:
        process.stdin.write(PING)
        assert process.stdout.readline() == PING
        process.send_signal(number)
        assert process.wait() == status
    assert [r.sender for r in read(tmp_path / "t") if r.kind == "message"] == ["client", "server"]


def test_the_servers_exit_ends_the_tap_while_input_is_open(tmp_path):
    with subprocess.Popen(tap(tmp_path / "t", "false"), stdin=subprocess.PIPE) as process:
        assert process.wait() == 1
    assert subprocess.run(tap(tmp_path / "u", "no-such-program")).returncode == 127
