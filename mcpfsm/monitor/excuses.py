"""What is not held against a peer: the other side's mistakes, and messages that crossed.

A *breach* is a peer's breaking of a rule. A *mistake* is the other side's, which a verifier makes
on purpose. It is named by the id of the rule that it breaks or, if there is none, by a phrase.
"""

from collections.abc import Iterable, Iterator

from ..core.rules.base import Rule
from ..core.rules.handshake import server_waits
from ..core.table import RULES
from ..core.violation import Level, Violation
from ..core.vocabulary import Json
from .messages import LOG, is_modern, members_of
from .rules import CRASH, ERA_FALLBACK, EXIT_ON_EOF, HANG, INITIALIZE_SERVED, rules_named
from .steps import JsonLayout, Step


def _ids(*ids: str) -> set[str]:
    return {rule.id for rule in rules_named(*ids)}


BEFORE_HANDSHAKE = "a message before the handshake"
#: Real clients open with a probe. A server may refuse it, but has to answer it and to go on.
PROBE = "server/discover or ping before initialize"
#: The rules that a `PROBE` does not excuse.
NOT_EXCUSED_BY_PROBE = {CRASH, HANG, INITIALIZE_SERVED, *rules_named("http-answer")}
#: Older servers refuse `server/discover` in this way, and a client has to fall back all the same.
NULL_ID = "a refusal with a null id"
REUSE = "reuse of an id or a token that may be in use"

#: The client's mistakes that excuse no fault of the server's. Either the specification says how to
#: react to them, or they come from two messages that crossed.
HARMLESS_MISTAKES = _ids(
    *("request-meta", "client-info", "task-extension", "cancel-race", "cancel-stop", "unanswered")
)
#: A request with only these mistakes has to be answered all the same.
STILL_OWED_AFTER = HARMLESS_MISTAKES | {PROBE}
#: 2026-07-28 lets a client ask for anything, and learn from the error.
_LEGAL_IF_MODERN = _ids("negotiated-only", "method-known")
#: A lawful server can seem to break these rules: it has a method or a version of its own, it is
#: older than 2026-07-28, its answer crosses a cancel, or it exits.
_LEGAL_FOR_SERVER = _ids(
    *("method-known", "version-answer", "discover", "unanswered"),
    *("cancel-stop", "cancel-race", "cancel-silence"),
)

#: After these mistakes it is unclear which request a message is about.
MAKE_IDS_AMBIGUOUS = {REUSE, *_ids("id-fresh", "id-not-pending", "progress-token")}
FRAMING = rules_named("stdio-lines", "utf8", "jsonrpc", "response-shape")
#: The rules that can still be judged after a mistake in `MAKE_IDS_AMBIGUOUS`.
JUDGED_WITHOUT_IDS = FRAMING | {CRASH, EXIT_ON_EOF}

#: A rule that can be tested only by breaking another, which then does not excuse it. It takes an
#: undeclared request to see one served, and an early call to see a question come too early.
_NEEDS_MISTAKE: dict[Rule, str] = {
    RULES["declare-capability"]: RULES["negotiated-only"].id,
    server_waits: RULES["send-initialized"].id,
    ERA_FALLBACK: NULL_ID,
}

#: Over HTTP, a server seems to break these when two of its streams overtake each other.
ONE_STREAM_ONLY = rules_named("cancel-target", "server-waits")
#: So it does these, unless the message was sent after the client's last request in `SWITCHES`.
SWITCHED_RULES = rules_named("log-threshold", "updated-subscribed")
PROGRESS_RULES = rules_named("progress-live", "progress-stops", "progress-increases")
#: A client seems to break these rules when messages cross. A missing answer is judged by a wait.
CLIENT_CROSSINGS = rules_named(
    "cancel-race", "cancel-stop", "shutting-down", "after-close", "unanswered"
)

_REQUIRED_PARAM = {
    "tools/call": "name",
    "prompts/get": "name",
    "resources/read": "uri",
    "resources/subscribe": "uri",
    "resources/unsubscribe": "uri",
    "completion/complete": "ref",
    "subscriptions/listen": "notifications",
}


def excusing_mistake(rule: Rule, mistakes: Iterable[str]) -> str | None:
    no_excuse = PROBE if rule in NOT_EXCUSED_BY_PROBE else _NEEDS_MISTAKE.get(rule)
    return next((mistake for mistake in mistakes if mistake != no_excuse), None)


def mistakes_of_client(message: object, violations: list[Violation]) -> list[str]:
    """Those of a client's violations that a server need not put up with."""
    is_all_modern = violations and all(map(is_modern, members_of(message)))
    return [v.rule for v in violations if not (is_all_modern and v.rule in _LEGAL_IF_MODERN)]


def mistakes_of_server(message: object, violations: list[Violation]) -> list[str]:
    """The lifecycle page lets a server log before `initialized`, and sets no earliest time."""
    is_log = isinstance(message, dict) and message.get("method") == LOG
    return [
        each.rule
        for each in violations
        if each.rule not in _LEGAL_FOR_SERVER
        and not (is_log and each.rule == server_waits.id and each.level is Level.ADVICE)
    ]


def mistakes_of_form(step: Step) -> Iterator[str]:
    """What our own dispatchers put up with, or leave to a handler, but a server need not."""
    if step.layout is JsonLayout.CRLF:
        yield "a line that ends in CRLF"
    yield from filter(None, map(mistake_in_params, step.members))


def mistake_in_params(message: Json) -> str | None:
    if not isinstance(params := message.get("params", {}), dict):
        return "params that are no object"
    required = _REQUIRED_PARAM.get(str(message.get("method")))
    if required is not None and not isinstance(params.get(required), (str, dict)):
        return "a request that lacks a required parameter"
    return None
