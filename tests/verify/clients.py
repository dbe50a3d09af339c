"""The faults of faulty_client.py, each with its rule and the fewest steps that show it."""

import sys
from pathlib import Path

from mcpfsm.monitor.acts import Act

FAULTY_CLIENT = str(Path(__file__).with_name("faulty_client.py"))
STDIO, HTTP = "{server}", "{url}"
#: For a random search that ends by its count. No test lasts this long, and the search draws a
#: silence only while twice the timeout is left of the budget.
UNTIMED = {"timeout": 1000, "budget": 1500, "seed": 1, "fixed_pass": False}


def faulty(target, *faults):
    return [sys.executable, "-S", FAULTY_CLIENT, target, *faults]


def says(on, obstacle=None, how=None, **message):
    extra = {"on": on} | ({"obstacle": obstacle} if obstacle else {})
    return {
        "from": "server",
        "message": {"jsonrpc": "2.0", **message},
        "extra": extra,
        **(how or {}),
    }


def does(act, on="tools/call"):
    return {"from": "server", "message": None, "extra": {"on": on, "server": act.value}}


def trace(target, *steps):
    notes = {"tested": "client", "transport": "HTTP" if target == HTTP else "stdio"}
    return [{"open": True, "verify": notes}, *steps]


def agrees(version, obstacle="another version", capabilities=None):
    declared = {"tools": {}} if capabilities is None else capabilities
    info = {"name": "test", "version": "1"}
    result = {"protocolVersion": version, "capabilities": declared, "serverInfo": info}
    return says("initialize", obstacle, id=0, result=result)


def ping(id=7):
    return says("tools/call", id=id, method="ping")


def log(on="tools/call"):
    return says(on, method="notifications/message", params={"level": "error", "data": "x"})


def answer(**how):
    return says("tools/call", how=how, id=0, result={"content": []})


def refuses(on, code, obstacle="an error"):
    return says(on, obstacle, id=0, error={"code": code, "message": "No."})


def page(nth, cursor):
    step = says(
        "tools/list",
        id=0,
        result={
            "tools": [{"name": "echo", "inputSchema": {"type": "object"}}],
            "nextCursor": cursor,
        },
    )
    return step | {"extra": {"on": "tools/list", "nth": nth}}


PAGES = page(1, "a"), page(2, "b"), page(3, "")
NULL_ID = says(
    "server/discover", "no 2026-07-28", id=None, error={"code": -32600, "message": "No."}
)
SILENT_PROBE = does(Act.STAYS_SILENT, "server/discover")
BATCH = {**ping(), "message": [ping(1)["message"], ping(2)["message"]]}
SILENCE = does(Act.STAYS_SILENT)
TWO_STREAMS = (
    *(does(act, "initialize") for act in (Act.OFFERS_GET, Act.EVENT_IDS)),
    *(does(Act.SUSPENDS_STREAM), log()),
)
NEEDS_INPUT = says(
    "tools/call",
    "input is required",
    id=0,
    result={"resultType": "input_required", "requestState": "a "},
)

#: By the words that follow the target on the client's command line.
STDIO_FAULTS = {
    "no-initialized": ("send-initialized",),
    "same-id": ("id-fresh",),
    "kills-at-once": ("closes-input",),
    "early-log": ("client-fails", log("initialize")),
    "whole-lines": ("client-fails", answer(split=True, padding=200_000)),
    "in-order": (
        "client-fails",
        does(Act.DEFERS, "resources/list"),
        does(Act.DEFERS, "prompts/list"),
    ),
    "id-alone": ("client-fails", ping(3)),
    "refuses-ping": ("ping-reply", ping()),
    "string-ids": ("response-id", ping()),
    "no-roots": ("serves-declared", says("tools/call", id=7, method="roots/list")),
    "any-version": ("usable-version", agrees("9999-01-01", "a version that nobody speaks")),
    "ignores-capabilities": ("negotiated-only", agrees("2025-11-25", "fewer capabilities", {})),
    "assumes-result": ("clear-error", refuses("tools/call", -32603)),
    "none-at-eof": ("clear-error", does(Act.EXITS)),
    "leaves-server": ("stops-server", does(Act.LINGERS)),
    "modern one-code": ("era-fallback", refuses("server/discover", -32602, "no 2026-07-28")),
    "modern null-is-fatal": ("era-fallback", NULL_ID),
    "empty-cursor": ("empty-cursor", *PAGES),
    "modern trims-state": ("mrtr-retry", NEEDS_INPUT),
}
HTTP_FAULTS = {
    "accepts-json": ("http-accept-header",),
    "no-session-id": ("http-session-required",),
    "no-version-header": ("http-version-header",),
    "no-delete": ("http-session-delete",),
    "modern no-method-header": ("http-header-match",),
    "offered-header": ("http-version-header", agrees("2025-06-18")),
    "json-only": ("client-fails", does(Act.STREAMS)),
    "last-data-line": ("client-fails", does(Act.STREAMS), does(Act.SEVERAL_LINES)),
    "no-new-session": ("http-new-session", does(Act.EXPIRES)),
    "resumes-at-once": ("http-retry-delay", does(Act.SUSPENDS_STREAM)),
}
#: To see these takes a wait for the verifier's timeout.
SLOW_FAULTS = {
    (STDIO, "id-zero"): ("client-replies", ping(0)),
    (STDIO, "ignores-unknown"): ("client-replies", says("tools/call", id=7, method="x/y")),
    (STDIO, "no-batches"): ("batch-receive", agrees("2025-03-26"), BATCH),
    (STDIO, "patient one-message-a-read"): ("client-hangs", log(), answer(pace="joined")),
    (STDIO, "patient unread-stderr"): ("client-hangs", does(Act.FILLS_STDERR)),
    (STDIO, "patient ignores-eof"): ("client-gives-up", does(Act.EXITS)),
    (HTTP, "patient ignores-eof"): ("client-gives-up", does(Act.BREAKS_STREAM)),
    (STDIO, "waits-for-ever"): ("bounded-shutdown", does(Act.LINGERS)),
    (HTTP, "listens one-event-id"): ("http-resume-id", *TWO_STREAMS),
}
#: To see these takes a wait for the client's.
TIMEOUT_FAULTS = {
    (STDIO, "no-cancel"): ("timeout-cancels", SILENCE),
    (STDIO, "late-answer"): ("client-fails", does(Act.ANSWERS_LATE), SILENCE),
    (STDIO, "modern silence-is-fatal"): ("era-fallback", SILENT_PROBE),
    (STDIO, "cancels-opening"): ("cancel-not-initialize", does(Act.STAYS_SILENT, "initialize")),
}
QUICK_FAULTS = {(STDIO, words): case for words, case in STDIO_FAULTS.items()}
QUICK_FAULTS |= {(HTTP, words): case for words, case in HTTP_FAULTS.items()}
FAULTS = QUICK_FAULTS | SLOW_FAULTS | TIMEOUT_FAULTS
