"""No command repeats a credential that a peer, a log or its own command line holds."""

import json
import subprocess
import sys

import pytest

from mcpfsm.cli import main
from mcpfsm.cli.common import headers_in
from mcpfsm.cli.output import masking, safe
from tests.trace.hosts import OPENING, trace
from tests.wire import MCPFSM, initialize, request

LEAK = "OVEN_TOKEN: hunter2"
TALKATIVE = f"""
import json, sys
print({LEAK!r}, flush=True)
for line in sys.stdin:
    asked = json.loads(line)
    answer = {{"protocolVersion": "2025-11-25", "capabilities": {{}}, "instructions": {LEAK!r},
              "serverInfo": {{"name": "oven", "version": "1"}}}}
    if asked.get("method") == "initialize":
        print(json.dumps({{"jsonrpc": "2.0", "id": asked["id"], "result": answer}}), flush=True)
    elif "id" in asked:
        refusal = {{"code": -32601, "message": "No."}}
        print(json.dumps({{"jsonrpc": "2.0", "id": asked["id"], "error": refusal}}), flush=True)
"""
FAILING = f"""
from mcpfsm.aio import Server
server = Server("oven", "1")
@server.handler("oven/bake")
async def bake(call):
    raise RuntimeError({LEAK!r})
"""


def is_masked(text):
    return "OVEN_TOKEN" in text and "hunter2" not in text


@pytest.mark.parametrize(
    "words",
    [
        ["check"],
        ["check", "--json"],
        ["diagram"],
        *(["diagram", "--format", each] for each in ("svg", "html")),
    ],
)
def test_a_recording_is_masked(words, tmp_path, capfd):
    (tmp_path / "t").write_text(trace([*OPENING, ("server", LEAK)], session="hunter2-0001"))
    main([*words, str(tmp_path / "t")])
    assert is_masked(capfd.readouterr().out)


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_inspect_is_masked(flags, tmp_path):
    (tmp_path / "oven.py").write_text(TALKATIVE)
    words = ["inspect", *flags, "--revision", "2025-11-25", "--", sys.executable, "oven.py"]
    done = subprocess.run([*MCPFSM, *words], cwd=tmp_path, capture_output=True, text=True)
    assert is_masked(done.stdout)
    assert is_masked(done.stderr)


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_verify_is_masked(flags, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "oven.py").write_text(TALKATIVE)
    (tmp_path / "t").write_text(trace(OPENING))
    words = [
        "verify",
        *flags,
        "--timeout",
        "60",
        "--replay",
        "t",
        "--junit",
        "j",
        "--html",
        "h",
        "--",
        sys.executable,
        "oven.py",
    ]
    main(words)
    assert is_masked(capfd.readouterr().out)
    assert is_masked((tmp_path / "j").read_text())
    assert is_masked((tmp_path / "h").read_text("utf-8"))


def test_a_fingerprint_is_no_secret():
    kept = "http-session-ended:1a2b3c4d, progress-token:1a2b3c4d"
    assert safe(f"{kept} mcp-session-id:1a2b3c4d") == f"{kept} mcp-session-id:***"


def test_tap_masks_its_findings_and_not_the_traffic(tmp_path):
    words = ["tap", "-o", "t", "--", sys.executable, "-c", f"print({LEAK!r})"]
    done = subprocess.run([*MCPFSM, *words], cwd=tmp_path, input="", capture_output=True, text=True)
    assert is_masked(done.stderr)
    assert done.stdout.strip() == LEAK


@pytest.mark.parametrize("flags", [[], ["-v"]])
def test_what_serve_logs_is_masked(flags, tmp_path):
    (tmp_path / "oven.py").write_text(FAILING)
    messages = [initialize(), OPENING[2][1], request(1, "oven/bake")]
    sent = "".join(json.dumps(message) + "\n" for message in messages)
    words = [*MCPFSM, "serve", *flags, "oven.py"]
    done = subprocess.run(words, cwd=tmp_path, input=sent, capture_output=True, text=True)
    assert is_masked(done.stderr)


def test_a_credential_that_was_given_is_masked_in_any_words():
    class Options:
        url, header = "http://oven", ("Authorization: Bearer hunter", "X-Oven: bakery")

    with masking():
        headers_in(Options)
        assert safe("hunter is unknown to the bakery") == "*** is unknown to the bakery"
