"""Which rules a run put to the test. One that nothing could have broken has not been passed."""

from collections.abc import Mapping

from ..core.methods import INPUT_METHODS, LISTEN_FILTERS, RESOURCE_UPDATED
from ..core.rules.base import GuardedRule
from ..core.table import EDGES
from ..core.vocabulary import CLIENT
from .profile import Profile
from .referee import ONE_STREAM_ONLY
from .rules import PROBES
from .steering import Coverage
from .steps import CANCELLED

#: On a server's edges, but only a client, or an endpoint with limits of its own, can tell.
_NOT_THE_SERVERS = {
    "batch-no-initialize",
    "cancel-not-initialize",
    "cancel-race",
    "in-flight-limit",
    "message-limit",
    "shutting-down",
    "version-disconnect",
}
_OBSERVED: Mapping[str, GuardedRule] = {
    rule.id: rule
    for edge in EDGES
    if edge.sender is not CLIENT
    for rule in edge.rules
    if rule.id not in _NOT_THE_SERVERS
}
SERVER_RULES = sorted({*_OBSERVED, *PROBES})

#: Any message at all could break these, though only a faulty one takes their edge.
_ALWAYS = {
    *("stdio-lines", "utf8", "jsonrpc", "id-type", "response-shape"),
    *("notification-one-way", "no-batch", "server-waits"),
}
_CANCELLING = ("cancel-stop", "cancel-silence")
#: A rule that shares a busy edge is tested only if the server has sent one of these.
_NEEDS: Mapping[str, tuple[str, ...]] = {
    **dict.fromkeys(("mrtr-shape", "mrtr-declared"), ("input_required",)),
    **dict.fromkeys(("sampling-tools", "sampling-context"), ("sampling/createMessage",)),
    **dict.fromkeys(_CANCELLING, ("silence", "answer after cancel")),
    "elicitation-mode": ("elicitation/create",),
    "task-gate": INPUT_METHODS,
    "listen-filter": tuple(LISTEN_FILTERS),
    "updated-subscribed": (RESOURCE_UPDATED,),
    "cancel-target": (CANCELLED,),
}


def scope(coverage: Coverage, profile: Profile, *, is_http: bool) -> dict[str, str | None]:
    """Each rule that a server can break, with the reason why it went unjudged, if it did."""
    judged = coverage.judged | _ALWAYS | set(_CANCELLING)
    judged -= {rule for rule, needs in _NEEDS.items() if coverage.heard.isdisjoint(needs)}
    if "exit-on-eof" in judged:
        judged.add("unanswered")
    if is_http:
        judged -= {"stdio-lines", *ONE_STREAM_ONLY}
    return {
        rule: None if rule in judged and _applies(rule, profile) else _why(rule, profile, is_http)
        for rule in SERVER_RULES
    }


def _applies(rule: str, profile: Profile) -> bool:
    if rule in _OBSERVED:
        versions = set(_OBSERVED[rule].levels)
    else:
        versions = {*PROBES[rule].must, *PROBES[rule].should}
    return not versions or rule == "exit-on-eof" or not versions.isdisjoint(profile.capabilities)


def _why(rule: str, profile: Profile, is_http: bool) -> str:
    is_stdio_only = rule in ("stdio-lines", "exit-on-eof", "unanswered", *ONE_STREAM_ONLY)
    if is_stdio_only if is_http else rule.startswith("http-"):
        return "as that takes the other transport"
    if not _applies(rule, profile):
        return "as they belong to a revision that the server does not speak"
    if rule in _CANCELLING and not profile.has_slow_call:
        return "for want of a slow call (--call)"
    if rule.startswith("progress-") and rule != "progress-token":
        return "for want of a slow call that reports progress (--call)"
    return "as the server never gave occasion"
