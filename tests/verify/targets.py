"""The servers that these tests point the verifier at."""

import contextlib
import socket
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from mcpfsm import trace

FAULTY_SERVER = str(Path(__file__).with_name("faulty_server.py"))
FAULTY_CALLS = {"echo": {"text": "hi"}, "sleep": {"seconds": 0.2}, "ask": {}, "touch": {}}
DEMO = [sys.executable, "-m", "mcpfsm", "serve"]
DEMO_CALLS = {"echo": {"text": "hi"}, "sleep": {"seconds": 0.2}, "greet": {}}

#: The rules by which each fault may rightly be reported.
PLAIN_FAULTS = {
    "answers-notification": {"notification-one-way"},
    "stdout-text": {"stdio-lines"},
    "any-version": {"version-answer"},
    "id-type": {"response-id"},
    "answers-twice": {"answer-once"},
    "exits-on-probe": {"crash"},
    "outlives-eof": {"exit-on-eof"},
    "declares-unserved": {"stable-lists"},
    "progress-after-result": {"progress-stops"},
    "ignores-cancel-0": {"cancel-stop"},
}
ORDERING_FAULTS = {
    "stale-cancel": {"hang"},
    "reused-token": {"progress-increases"},
    "ping-between-calls": {"answer-once", "hang"},
    "cancel-older-call": {"answer-once"},
    "resubscribe": {"crash"},
    "probe-between-batches": {"batch-receive"},
    "refusal-then-call": {"hang"},
    "level-set-again": {"stdio-lines"},
    "relisten": {"hang", "cancel-silence"},
    "shared-filter": {"listen-filter"},
    "delayed-retry": {"result-type"},
    "relist-after-change": {"cache-hints"},
}
DEPTH_FAULTS = {
    "long-line": {"crash"},
    "split-character": {"response-id"},
    "worn-out": {"crash"},
    "ping-not-empty": {"ping-reply"},
    "no-echo": {"version-answer"},
    "blocks-on-roots": {"hang"},
    "blank-line": {"crash"},
    "params-array": {"crash"},
    "null-result": {"notification-one-way"},
    "burst-race": {"crash"},
    "cursor-loop": {"pagination"},
    "leaves-child": {"children-exit"},
    "keeps-updating": {"updated-subscribed"},
}
#: These would hide one another, so each needs a run of its own.
SEPARATE_FAULTS = {
    "asks-early": {"server-waits"},
    "unsubscribe-mutes": {"change-notified"},
    "one-listen-ends-all": {"change-notified"},
    "refuses-long-line": {"long-message"},
    "refuses-batch": {"batch-receive"},
    "cancel-drops-batch": {"batch-receive"},
    "answers-idle-cancel": {"answer-once"},
    "counters-with-oldest": {"latest-version"},
    "logs-on-listen": {"log-opt-in"},
    "throttles-changes": {"list-changed"},
}
#: This needs a slow call.
CANCEL_FAULTS = {"cancels-lookalike": {"hang"}}
#: This takes many messages to show, and then a full wait.
SLOW_READER_FAULTS = {"drops-when-full": {"hang"}}
FAULTS = PLAIN_FAULTS | ORDERING_FAULTS | DEPTH_FAULTS | SEPARATE_FAULTS
FAULTS |= CANCEL_FAULTS | SLOW_READER_FAULTS


def faulty(*faults):
    return [sys.executable, "-S", FAULTY_SERVER, *faults]


def client_messages(finding):
    return sum(record.get("from") == "client" for record in finding.trace)


def above_advice(report):
    return [finding for finding in report.findings if finding.level != "advice"]


def missed_by_check(report):
    """The findings whose rule and level `check` does not give on their saved traces."""
    missed = []
    for finding in (each for first in report.findings for each in (first, *first.related)):
        if not finding.fingerprint.endswith(":assertion"):
            with tempfile.TemporaryDirectory() as folder:
                found = trace.check(trace.read(finding.save(folder))).findings
            verdicts = {(each.violation.rule, each.violation.level) for each in found}
            if (finding.rule, finding.level) not in verdicts:
                missed.append(f"{finding._headline}, where check gives {sorted(verdicts)}")
    return missed


def agreed_by_check(report):
    assert missed_by_check(report) == []
    return report


class Handler:
    """An HTTP server whose `do_POST`, `do_GET` and `do_DELETE` each `send` a reply at once."""

    async def serve(self, reader, writer):
        with contextlib.suppress(OSError, EOFError), contextlib.closing(writer):
            first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
            fields = (line.split(": ", 1) for line in lines)
            headers = defaultdict(lambda: None, ((name.lower(), value) for name, value in fields))
            body = await reader.readexactly(int(headers["content-length"] or 0))
            self.headers, self.body, self._writer = headers, body, writer
            getattr(self, f"do_{first.split()[0]}")()

    def do_GET(self):
        self.send(405, {}, b"")

    def send(self, status, headers, body):
        fields = {**headers, "Connection": "close"}.items()
        head = "".join(f"{name}: {value}\r\n" for name, value in fields if value)
        self._writer.write(f"HTTP/1.1 {status} -\r\n{head}\r\n".encode() + body)


@contextlib.contextmanager
def listening(command, env=None):
    """Run `command` with a free port as its last word, and give its URL."""
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        port = placeholder.getsockname()[1]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*command, str(port)], env=env, **quiet) as process:
        try:
            while True:
                assert process.poll() is None, f"{command} exited"
                with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.05)
            yield f"http://127.0.0.1:{port}/mcp"
        finally:
            process.kill()
