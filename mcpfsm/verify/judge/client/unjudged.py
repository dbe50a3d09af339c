"""Which rules a run put a client to. One that nothing could have broken has not been passed."""

from collections.abc import Set

from ....core.rules.base import Rule
from ....http import rules as http
from ....trace.rules import PING_REPLY
from ... import rules
from ...messages import CANCELLED
from ...rules import rules_named
from ..unjudged import NO_TIME
from .profile import ClientProfile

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
}
_NEED_TIMEOUT = {rules.TIMEOUT_CANCEL, rules.MAXIMUM_TIMEOUT, *_CANCELLING}
_SHARED_PROBES = PING_REPLY, rules.BATCH_RECEIVE, rules.RESULT_MATCHES, rules.METHOD_NOT_SERVED
_CLIENT_RULES = sorted(
    {*_ALWAYS, *_CANCELLING, *_OBSERVED, *_HTTP_ONLY, *_SHARED_PROBES, *rules.CLIENT_PROBES},
    key=lambda rule: rule.id,
)


def reasons_unjudged(
    judged: Set[Rule],
    occasions: Set[str],
    profile: ClientProfile,
    *,
    is_http: bool,
    is_surveyed: bool,
) -> dict[str, str | None]:
    """Each rule that a client can break, with the reason why it went unjudged, if it did."""
    tested = {*judged, *_ALWAYS} - (set() if CANCELLED in occasions else _CANCELLING)

    def reason(rule: Rule) -> str | None:
        if rule in (_STDIO_ONLY if is_http else _HTTP_ONLY):
            return "as that takes the other transport"
        is_spoken = not profile.versions.isdisjoint(rule.levels)
        if rule in tested and is_spoken:
            return None
        if profile.outwaits_timeout and rule in _NEED_TIMEOUT:
            return "for want of a timeout in the client that is shorter than --timeout"
        if not is_surveyed:
            return NO_TIME
        if not is_spoken:
            return "as they belong to a revision that the client does not speak"
        return "as the client never gave occasion"

    return {rule.id: reason(rule) for rule in _CLIENT_RULES}
