"""For each rule, a connection, then one message that keeps the rule and one that breaks it."""

from typing import NamedTuple

from tests.wire import (
    FORM,
    INFO,
    INITIALIZED,
    IO,
    R1,
    R2,
    R4,
    R5,
    SAMPLE,
    TASK,
    TASKS,
    TASKS_EXTENSION,
    agreed,
    cancel,
    discovered,
    error,
    initialize,
    log,
    modern,
    modern_result,
    note,
    progress,
    request,
    result,
)

EOF = object()


def c(message):
    return "client", message


def s(message):
    return "server", message


class Example(NamedTuple):
    rule: str
    level: str
    before: list
    good: tuple
    bad: tuple


OFFERED = {"tools": {"listChanged": True}, "logging": {}, "resources": {"subscribe": True}}
ASKABLE = {"sampling": {}, "elicitation": {}, "roots": {}}


def ready(version=R4, server=OFFERED, client=ASKABLE):
    return [c(initialize(0, version, client)), s(agreed(0, version, server)), c(INITIALIZED)]


PROBED = [c(modern(0, "server/discover")), s(discovered(0, OFFERED))]
OFFERING, ANSWERED, READY = ready()[:1], ready()[:2], ready()
PING, LIST = c(request(1, "ping")), c(request(1, "tools/list"))
CALL = c(request(1, "tools/call", _meta={"progressToken": "t"}))
CALLING = [*READY, CALL]
DONE, CANCELLED = [*CALLING, s(result(1))], [*CALLING, c(cancel(1))]
MODERN_CALL = [*PROBED, c(modern(1, "tools/call", capabilities={"roots": {}, "sampling": {}}))]
LISTEN = [*PROBED, c(modern(1, "subscriptions/listen", notifications={"toolsListChanged": True}))]
TAG = {f"{IO}subscriptionId": 1}
ACK = s(note("notifications/subscriptions/acknowledged", _meta=TAG, notifications={}))
CHANGED = s(note("notifications/tools/list_changed", _meta=TAG))
UPDATED = s(note("notifications/resources/updated", uri="a://b"))
HINTS = {"ttlMs": 0, "cacheScope": "public"}
ROOTS, OTHER = s(request(1, "roots/list")), c(request(2, "ping"))


def needs(method, **params):
    asked = {"x": {"method": method, "params": params}}
    return s(modern_result(1, resultType="input_required", inputRequests=asked))


def sample(**more):
    return s(request(1, "sampling/createMessage", **SAMPLE, **more))


def elicit(**more):
    return s(request(1, "elicitation/create", **FORM, **more))


def task(status="working", **more):
    return {**TASK, "ttl": 1000, "status": status, **more}


def modern_task(status="working", **more):
    return {**TASK, "ttlMs": 1000, "status": status, **more}


def about_task(id, method):
    return c(request(id, method, taskId="k"))


def modern_get(id, capabilities=TASKS_EXTENSION):
    return c(modern(id, "tasks/get", capabilities=capabilities, taskId="k"))


def polled(id, status="working", **more):
    return s(modern_result(id, **modern_task(status, **more)))


def status_note(status, **more):
    return s(note("notifications/tasks/status", **task(status, **more)))


def pushed(status="working", **more):
    return s(note("notifications/tasks", _meta=TAG, **modern_task(status, **more)))


def outcome(id, text):
    return s(result(id, text=text, _meta={f"{IO}related-task": {"taskId": "k"}}))


WITH_TASKS = ready(server={**OFFERED, **TASKS})
ASKING_FOR_TASK = [*WITH_TASKS, c(request(1, "tools/call", task={}, _meta={"progressToken": "t"}))]
WORKING = [*ASKING_FOR_TASK, s(result(1, task=task()))]
COMPLETED = [*WORKING, about_task(2, "tasks/get"), s(result(2, **task("completed")))]
COLLECTED = [*WORKING, about_task(2, "tasks/result"), outcome(2, "a")]
EXTENDED = [PROBED[0], s(discovered(0, {**OFFERED, **TASKS_EXTENSION}))]
MAY_GET_TASK = [*EXTENDED, c(modern(1, "tools/call", capabilities=TASKS_EXTENSION))]
NEW_TASK = polled(1, resultType="task")
POLLING = [*MAY_GET_TASK, NEW_TASK, modern_get(2)]
POLLED_RESULT = [*POLLING, polled(2, "completed", result={"a": 1}), modern_get(3)]
FOR_TASK = {"notifications": {"taskIds": ["k"]}}
LISTEN_TO_TASK = c(modern(1, "subscriptions/listen", capabilities=TASKS_EXTENSION, **FOR_TASK))
LISTENING = [*EXTENDED, LISTEN_TO_TASK, ACK]
PUSHED_RESULT = [*LISTENING, pushed("completed", result={"a": 1})]
FOR_ROOTS = {"inputRequests": {"q": {"method": "roots/list"}}}
FOR_FORM = {"inputRequests": {"q": {"method": "elicitation/create", "params": FORM}}}


# fmt: off
EXAMPLES = [Example(*row) for row in [
    ("stdio-lines", "must", READY, s(log("info")), s("listening on stdio")),
    ("utf8", "must", READY, c(b'{"jsonrpc":"2.0","method":"\xc3\xa9"}'), c(b'{"method":"\xe9"}')),
    ("jsonrpc", "must", READY, PING, c({"id": 1, "method": "ping"})),
    ("jsonrpc", "must", CALLING, s(result(1)), s({"jsonrpc": "2.0", "id": 1})),
    ("id-type", "must", READY, c(request("", "ping")), c(request(None, "ping"))),
    ("response-shape", "must", CALLING, s(error(1, 1)), s({**error(1, 1), **result(1)})),
    ("message-limit", "advice", READY, PING, c(b"[" * 600 + b"]" * 600)),
    ("batch-no-initialize", "must", [], c(initialize(0, R2)), c([initialize(0, R2)])),
    ("no-batch", "must", READY, PING, c([PING[1]])),
    ("no-batch", "must", [], c(initialize()), c([initialize()])),
    ("no-batch", "advice", ready(R2), c([PING[1]]), c([])),

    ("initialize-first", "must", [], PING, LIST),
    ("initialize-first", "must", [], c(initialize()), c(request(0, "initialize"))),
    ("initialize-first", "must", [], PING, c(note("notifications/roots/list_changed"))),
    ("initialize-first", "advice", [], PING, c(note("notifications/acme"))),
    ("client-waits", "should", OFFERING, PING, LIST),
    ("send-initialized", "advice", ANSWERED, c(request(1, "logging/setLevel", level="info")), LIST),
    ("send-initialized", "must", [*ANSWERED, LIST, s(result(1))], c(INITIALIZED), c(EOF)),
    ("initialized-order", "advice", OFFERING, PING, c(INITIALIZED)),
    ("initialized-order", "advice", [], PING, c(INITIALIZED)),
    ("initialized-order", "advice", READY, PING, c(INITIALIZED)),
    ("initialize-once", "advice", READY, PING, c(initialize(1, R4, ASKABLE))),
    ("agreement-stands", "advice", READY, PING, c(initialize(1, R1, ASKABLE))),
    ("agreement-stands", "advice", [*READY, c(initialize(1, R4, ASKABLE))],
     s(agreed(1, R4, OFFERED)), s(agreed(1, R1, OFFERED))),
    ("initialize-result", "must", OFFERING, s(agreed()), s(result(0, protocolVersion=R4))),
    ("version-answer", "must", [c(initialize(0, "1999-01-01"))], s(agreed()),
     s(agreed(0, "1999-01-01"))),
    ("version-answer", "advice", [c(initialize(0, R5))], s(agreed()), s(agreed(0, R5))),
    ("server-waits", "should", ANSWERED, s(request(1, "ping")), ROOTS),
    ("server-waits", "advice", OFFERING, s(agreed()), s(log("info"))),
    ("server-waits", "advice", OFFERING, s(agreed()), s(note("notifications/tools/list_changed"))),
    ("shutting-down", "advice", [*CALLING, c(EOF)], s(result(1)), ROOTS),
    ("shutting-down", "advice", [s(EOF)], c(EOF), c(initialize())),
    ("shutting-down", "advice", [s(EOF)], c(EOF), c(modern(1, "tools/list"))),
    ("shutting-down", "advice", [*READY, s(EOF)], c(EOF), LIST),
    ("unanswered", "advice", CALLING, s(result(1)), s(EOF)),
    ("unanswered", "advice", [*READY, ROOTS], c(result(1, roots=[])), c(EOF)),
    ("after-close", "advice", [*READY, c(EOF), s(EOF)], s(EOF), s(log("info"))),

    ("method-known", "advice", PROBED, c(modern(1, "tools/list")), c(modern(1, "ping"))),
    ("method-known", "advice", READY, c(request(1, "acme/x")), c(request(1, "roots/list"))),
    ("method-known", "advice", READY, c(note("acme/x")), c(note("tools/list"))),
    ("negotiated-only", "must", READY, LIST, c(request(1, "prompts/list"))),
    ("negotiated-only", "should", ready(R2), ROOTS, elicit()),
    ("negotiated-only", "advice", PROBED, c(modern(1, "tools/list")), c(modern(1, "prompts/list"))),
    ("negotiated-only", "must", READY, s(note("notifications/tools/list_changed")),
     s(note("notifications/resources/list_changed"))),
    ("declare-capability", "must", ready(server={}), s(request(1, "ping")), s(log("info"))),
    ("declare-capability", "must", [*READY, c(request(1, "prompts/list"))],
     s(result(1, prompts=[])), s(result(1, prompts=[{"name": "x"}]))),
    ("stable-lists", "advice", [*READY, LIST], s(error(1, -32603)), s(error(1, -32601))),
    ("stable-lists", "must", [*PROBED, c(modern(1, "tools/list"))],
     s(error(1, -32603)), s(error(1, -32601))),
    ("sampling-tools", "must", READY, sample(), sample(tools=[])),
    ("sampling-context", "should", READY, sample(includeContext="none"),
     sample(includeContext="thisServer")),
    ("sampling-context", "should", MODERN_CALL, needs("sampling/createMessage"),
     needs("sampling/createMessage", includeContext="allServers")),
    ("elicitation-mode", "must", READY, elicit(), elicit(mode="url")),
    ("elicitation-mode", "must", ready(client={"elicitation": {"url": {}}}),
     elicit(mode="url"), elicit()),
    ("task-gate", "must", READY, CALL, c(request(1, "tools/call", task={}))),
    ("task-gate", "should", READY, sample(), sample(task={})),
    ("log-bad-level", "advice", READY, c(request(1, "logging/setLevel", level="info")),
     c(request(1, "logging/setLevel", level="loud"))),
    ("log-bad-level", "advice", READY, s(log("info")), s(log("loud"))),
    ("log-threshold", "advice",
     [*READY, c(request(1, "logging/setLevel", level="error")), s(result(1))],
     s(log("alert")), s(log("info"))),
    ("updated-subscribed", "advice",
     [*READY, c(request(1, "resources/subscribe", uri="a://b")), s(result(1)),
      UPDATED, c(request(2, "resources/unsubscribe", uri="a://b")), s(result(2))],
     s(log("info")), UPDATED),

    ("id-fresh", "must", DONE, OTHER, PING),
    ("id-fresh", "must", CALLING, c(request("1", "ping")), PING),
    ("id-not-pending", "must", MODERN_CALL, c(modern(0, "tools/list")), c(modern(1, "tools/list"))),
    ("response-id", "must", CALLING, s(result(1)), s(result("1"))),
    ("answer-once", "must", DONE, OTHER, s(result(1))),
    ("notification-one-way", "must", READY, s(log("info")), s(error(None, -32601))),
    ("cancel-not-initialize", "must", [*OFFERING, PING], c(cancel(1)), c(cancel(0))),
    ("cancel-target", "must", CALLING, c(cancel(1)), c(cancel(2))),
    ("cancel-race", "advice", [*DONE, OTHER], c(cancel(2)), c(cancel(1))),
    ("cancel-stop", "advice", [*CANCELLED, OTHER], s(result(2)), s(result(1))),
    ("cancel-silence", "advice", CANCELLED, s(log("info")), s(progress("t", 1))),
    ("cancel-silence", "advice", [*LISTEN, ACK, c(cancel(1))], c(EOF), CHANGED),
    ("progress-token", "must", CALLING, c(request(2, "ping", _meta={"progressToken": "u"})),
     c(request(2, "ping", _meta={"progressToken": "t"}))),
    ("progress-live", "must", CALLING, s(progress("t", 0)), s(progress("u", 0))),
    ("progress-stops", "must", DONE, OTHER, s(progress("t", 1))),
    ("progress-increases", "must", [*CALLING, s(progress("t", 0))],
     s(progress("t", 0.5)), s(progress("t", 0))),

    ("request-meta", "must", [], c(modern(1, "server/discover")), c(request(1, "server/discover"))),
    ("client-info", "advice", PROBED, c(modern(1, "tools/list")),
     c(request(1, "tools/list",
               _meta={f"{IO}protocolVersion": R5, f"{IO}clientCapabilities": {}}))),
    ("version-reject", "must", [*PROBED, c(modern(1, "tools/call", version="2099-01-01"))],
     s(error(1, -32022)), s(modern_result(1))),
    ("direction", "must", MODERN_CALL, needs("roots/list"), ROOTS),
    ("discover", "must", PROBED[:1], s(result(0)), s(modern_result(0, **HINTS))),
    ("result-type", "must", MODERN_CALL, s(modern_result(1)),
     s(result(1, _meta={f"{IO}serverInfo": INFO}))),
    ("result-type", "must", MODERN_CALL, s(error(1, 1)), s(modern_result(1, resultType="later"))),
    ("result-type", "must",
     [c(modern(0, "server/discover")), s(discovered(0, {**OFFERED, "extensions": {"a/b": {}}})),
      c(modern(1, "tools/call"))],
     s(modern_result(1)), s(modern_result(1, resultType="bogus"))),
    ("result-type", "must", [c(modern(1, "tools/call"))],
     s(modern_result(1)), s(modern_result(1, resultType="bogus"))),
    ("server-info", "should", PROBED[:1], PROBED[1],
     s(modern_result(0, supportedVersions=[R5], capabilities={}, _meta={}, **HINTS))),
    ("server-info", "advice", MODERN_CALL, s(modern_result(1)), s(modern_result(1, _meta={}))),
    ("cache-hints", "must", [*PROBED, c(modern(1, "tools/list"))],
     s(modern_result(1, **HINTS)), s(modern_result(1, ttlMs=-1, cacheScope="public"))),
    ("cache-hints", "must", [*PROBED, c(modern(1, "tools/list"))],
     s(modern_result(1, ttlMs=1000.0, cacheScope="public")),
     s(modern_result(1, ttlMs=0.5, cacheScope="public"))),
    ("error-code", "must", MODERN_CALL, s(error(1, -32019)), s(error(1, -32042))),
    ("error-code", "must", MODERN_CALL, s(error(1, -32021)), s(error(1, -32002))),
    ("mrtr-methods", "must", [*PROBED, c(modern(1, "tools/list"))], s(modern_result(1, **HINTS)),
     s(modern_result(1, resultType="input_required", requestState="x"))),
    ("mrtr-shape", "must", MODERN_CALL, needs("roots/list"), needs("ping")),
    ("mrtr-declared", "must", MODERN_CALL, needs("roots/list"), needs("elicitation/create")),
    ("log-opt-in", "must", [*PROBED, c(modern(1, "tools/call"))], s(modern_result(1)),
     s(log("error"))),
    ("log-opt-in", "advice", [*PROBED, c(modern(1, "tools/call", meta={f"{IO}logLevel": "error"}))],
     s(log("error")), s(log("info"))),
    ("log-opt-in", "must",
     [*LISTEN, ACK, c(modern(2, "tools/call", meta={f"{IO}logLevel": "info"}))],
     s(log("info")), s(note("notifications/message", level="info", data="x", _meta=TAG))),
    ("listen-id", "must", [*LISTEN, ACK], CHANGED, s(note("notifications/tools/list_changed"))),
    ("listen-ack-first", "must", LISTEN, ACK, CHANGED),
    ("listen-filter", "must", [*LISTEN, ACK], CHANGED,
     s(note("notifications/prompts/list_changed", _meta=TAG))),

    ("task-created", "must", ASKING_FOR_TASK, WORKING[-1], s(result(1, task=task("completed")))),
    ("task-created", "must", ASKING_FOR_TASK, WORKING[-1], s(result(1, task=TASK))),
    ("task-created", "must", MAY_GET_TASK, NEW_TASK, polled(1, resultType="task", taskId=7)),
    ("task-created", "must", [*EXTENDED, MODERN_CALL[-1]], s(modern_result(1)), NEW_TASK),
    ("task-created", "advice", [*PROBED, MAY_GET_TASK[-1]], s(modern_result(1)), NEW_TASK),
    ("result-type", "must", [*EXTENDED, modern_get(1)], polled(1), NEW_TASK),
    ("result-type", "must", MAY_GET_TASK, NEW_TASK, polled(1, resultType="later")),
    ("negotiated-only", "advice", PROBED, MAY_GET_TASK[-1], modern_get(1)),
    ("task-extension", "advice", EXTENDED, modern_get(1), modern_get(1, {})),
    ("task-extension", "advice", EXTENDED, LISTEN_TO_TASK,
     c(modern(1, "subscriptions/listen", **FOR_TASK))),
    ("task-extension", "must", [*EXTENDED, modern_get(1, {})], s(error(1, -32021)), polled(1)),
    ("task-fields", "must", COMPLETED[:-1], COMPLETED[-1], s(result(2, **task(createdAt="noon")))),
    ("task-fields", "must", COMPLETED[:-1], COMPLETED[-1], s(result(2, **task(taskId="other")))),
    ("task-fields", "must", [*WORKING, c(request(2, "tasks/list"))],
     s(result(2, tasks=[task()])), s(result(2, tasks=[task(), "k"]))),
    ("task-fields", "must", WORKING, status_note("failed"), status_note("done")),
    ("task-fields", "must", POLLING, polled(2, "failed", error={}), polled(2, "failed", result={})),
    ("task-fields", "must", LISTENING, pushed(), pushed("input_required")),
    ("task-states", "must", [*COMPLETED, about_task(3, "tasks/get")],
     s(result(3, **task("completed"))), s(result(3, **task()))),
    ("task-states", "must", [*COLLECTED, about_task(3, "tasks/get")],
     s(result(3, **task("failed"))), s(result(3, **task()))),
    # An answer may be overtaken by a later one, but two final statuses cannot both be true.
    ("task-states", "must", [*WORKING, about_task(3, "tasks/get"), *COMPLETED[-2:]],
     s(result(3, **task())), s(result(3, **task("failed")))),
    ("task-states", "must", [*WORKING, status_note("cancelled")],
     status_note("cancelled"), status_note("completed")),
    ("task-states", "advice", COMPLETED, status_note("completed"), status_note("working")),
    ("task-states", "must", POLLED_RESULT,
     polled(3, "failed", error={"code": 1}, lastUpdatedAt="2026-01-01T12:00:01Z"),
     polled(3, "failed", error={"code": 1})),
    ("task-states", "must", PUSHED_RESULT, PUSHED_RESULT[-1], pushed("cancelled")),
    ("task-outcome", "must", [*COLLECTED, about_task(3, "tasks/result")],
     outcome(3, "a"), outcome(3, "b")),
    ("task-outcome", "must", POLLED_RESULT,
     polled(3, "completed", result={"a": 1}), polled(3, "completed", result={"a": 2})),
    ("task-outcome", "must", PUSHED_RESULT, PUSHED_RESULT[-1],
     pushed("completed", result={"a": 2})),
    ("task-cancel", "must", [*WORKING, about_task(2, "tasks/cancel")],
     s(result(2, **task("cancelled"))), s(result(2, **task()))),
    ("task-cancel", "must", [*WORKING, status_note("cancelled"), about_task(2, "tasks/cancel")],
     s(error(2, -32602)), s(result(2, **task("cancelled")))),
    ("task-meta", "must", COLLECTED[:-1], COLLECTED[-1], s(result(2, text="a"))),
    ("task-keys", "must", [*POLLING, polled(2, "input_required", **FOR_ROOTS), modern_get(3)],
     polled(3, "input_required", **FOR_ROOTS), polled(3, "input_required", **FOR_FORM)),
    ("task-keys", "must", [*LISTENING, pushed("input_required", **FOR_ROOTS)],
     pushed("input_required", **FOR_ROOTS), pushed("input_required", **FOR_FORM)),
    ("progress-increases", "must", [*WORKING, s(progress("t", 1))],
     s(progress("t", 2)), s(progress("t", 1))),
    ("progress-stops", "advice", COMPLETED, status_note("completed"), s(progress("t", 1))),
]]
# fmt: on
