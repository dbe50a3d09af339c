"""Which rules a run put a client to. One that nothing could have broken has not been passed."""

from collections.abc import Set

from ...core.rules.base import Rule
from ...http import rules as http
from ...monitor import rules
from ...monitor.messages import CANCELLED
from ...monitor.rules import rules_named
from .unjudged import NO_TIME, OTHER_REVISION, OTHER_TRANSPORT

#: Any message at all could break these, though only a faulty one takes their edge.
_ALWAYS = rules_named(
    *("stdio-lines", "utf8", "jsonrpc", "id-type", "response-shape", "notification-one-way"),
    *("no-batch", "client-waits", "send-initialized", "initialized-order", "initialize-once"),
    "direction",
)
_CANCELLING = rules_named("cancel-target", "cancel-not-initialize")
#: The other rules of the table that a client can break against our server.
_OBSERVED = rules_named(
    *("initialize-first", "id-fresh", "id-not-pending", "method-known", "negotiated-only"),
    *("progress-token", "log-bad-level", "response-id", "answer-once", "declare-capability"),
    *("request-meta", "client-info", "progress-live", "progress-increases", "batch-no-initialize"),
)
_HTTP_ONLY: set[Rule] = {
    *(http.ACCEPT_HEADER, http.SESSION_REQUIRED, http.VERSION_HEADER, http.HEADER_MATCH),
    *(rules.NEW_SESSION, rules.SESSION_DELETE, rules.RETRY_DELAY, rules.RESUME_ID),
}
_STDIO_ONLY = rules_named("stdio-lines") | {
    rules.STOPS_SERVER,
    rules.BOUNDED_SHUTDOWN,
    rules.CLOSES_INPUT,
    rules.ERA_FALLBACK,
    rules.PROBE_TIMEOUT,
}
_NEED_TIMEOUT = {rules.TIMEOUT_CANCEL, rules.MAXIMUM_TIMEOUT, *_CANCELLING}
_OF_EITHER_SIDE = (
    rules.PING_REPLY,
    rules.BATCH_RECEIVE,
    rules.RESULT_MATCHES,
    rules.METHOD_NOT_SERVED,
    rules.SHAPE,
)
_CLIENT_RULES = sorted(
    {*_ALWAYS, *_CANCELLING, *_OBSERVED, *_HTTP_ONLY, *_OF_EITHER_SIDE, *rules.LIVE_CLIENT_RULES},
    key=lambda rule: rule.id,
)


def client_reasons_unjudged(
    judged: Set[Rule],
    peer_actions: Set[str],
    versions: Set[str],
    *,
    outwaits_timeout: bool,
    is_http: bool,
    is_surveyed: bool,
) -> dict[str, str | None]:
    """Each rule that a client can break, with the reason why it went unjudged, if it did."""
    tested = {*judged, *_ALWAYS} - (set() if CANCELLED in peer_actions else _CANCELLING)

    def reason(rule: Rule) -> str | None:
        if rule in (_STDIO_ONLY if is_http else _HTTP_ONLY):
            return OTHER_TRANSPORT
        is_spoken = not versions.isdisjoint(rule.levels)
        if rule in tested and is_spoken:
            return None
        if outwaits_timeout and rule in _NEED_TIMEOUT:
            return "for want of a timeout in the client that is shorter than --timeout"
        if not is_surveyed:
            return NO_TIME
        if not is_spoken:
            return OTHER_REVISION
        return "as the client did nothing that they are about"

    return {rule.id: reason(rule) for rule in _CLIENT_RULES}
