"""Rules that read the ledger: ids, answers, cancellation and progress."""

from ..connection import Connection
from ..ledger import Endings
from ..message import Ending, Kind, Message
from ..methods import listened_uris
from ..vocabulary import (
    CLIENT,
    HANDSHAKE_VERSIONS,
    INTERNAL_ERROR,
    MODERN_VERSIONS,
    PARSE_ERROR,
    PEER,
    VERSIONS,
    is_id,
    member,
)
from ..wire import quote
from .base import UNKNOWN, Fault, Reaction, rule
from .framing import message_limit

_CANCELLING = "basic/utilities/cancellation#behavior-requirements"
_SUBSCRIBING = frozenset({"resources/subscribe", "subscriptions/listen"})
_PROGRESS = "basic/utilities/progress#behavior-requirements"


def ending(endings: Endings, message: Message) -> Ending | None:
    """How the request that `message` names has ended, if it has and that is remembered."""
    if message.request is not None:
        return message.request.ending
    return endings.get(message.reference) if is_id(message.reference) else None


def _id_in_flight(conn: Connection, message: Message) -> Fault | None:
    assert message.id is not None
    sharing = conn.ledgers[message.sender].by_id.get(message.id)
    if sharing is None or sharing[-1].answer_optional:
        return None
    # On separate HTTP exchanges, each answer still finds its caller.
    apart = sharing[-1].message.exchange != message.exchange
    return Fault(f"The id {quote(message.id)} is still in flight.", harmless=apart)


@rule("basic/index#requests", "Give each request an id of its own.", must=HANDSHAKE_VERSIONS)
def id_fresh(conn: Connection, message: Message) -> Fault | None:
    """No id is used twice in a session. If the first was answered, the second is served."""
    ledger, request_id = conn.ledgers[message.sender], message.id
    assert request_id is not None
    if request_id in ledger.by_id:
        return _id_in_flight(conn, message)
    earlier = ledger.ended.get(request_id)
    if earlier is None or earlier is Ending.ANSWERED_STATELESS or message.kind is Kind.INITIALIZE:
        return None
    return Fault(f"The id {quote(message.id)} was used before in this session.", harmless=True)


@rule("basic/index#requests", "Use an id that is not in flight.", must=MODERN_VERSIONS)
def id_not_pending(conn: Connection, message: Message) -> Fault | None:
    """No id is used again while its request is in flight."""
    return _id_in_flight(conn, message)


@rule("", "Let some of them end, then try again.", advice=VERSIONS, code=INTERNAL_ERROR)
def in_flight_limit(conn: Connection, message: Message) -> Fault | None:
    """A peer keeps within the receiver's limits of requests in flight and of subscriptions."""
    if conn.role.side is not PEER[message.sender]:
        return None
    limits = conn.role.limits
    if conn.ledgers[message.sender].count >= limits.in_flight:
        return Fault(f"The limit of requests in flight, {limits.in_flight}, is reached.")
    if (
        message.method in _SUBSCRIBING
        and _subscriptions_after(conn, message) > limits.subscriptions
    ):
        return Fault(f"At most {limits.subscriptions} subscriptions may be open.")
    return None


def _subscriptions_after(conn: Connection, message: Message) -> int:
    if message.method == "resources/subscribe":
        return len(conn.subscriptions) + 1
    listens = [message, *(listen.message for listen in conn.ledgers[CLIENT].listens)]
    return sum(len(listened_uris(listen.body)) for listen in listens)


@rule("basic/index#responses", "Echo the request's id exactly, type included.", must=VERSIONS)
def response_id(conn: Connection, message: Message) -> Fault | None:
    """A response carries the id of a request."""
    if message.request is not None:
        return None
    ledger, answered = conn.ledgers[PEER[message.sender]], message.reference
    ended = ending(ledger.ended, message)
    # A changed type is a likelier story than a second answer, but not than a crossed cancel.
    if ended is not Ending.CANCELLED and (meant := ledger.with_other_id_type(answered)):
        return Fault(f"Answered the id {quote(meant.id)} as {quote(answered)}.", meant_for=meant)
    if ended:
        return None
    if not ledger.ended.complete:
        return UNKNOWN
    return Fault(f"Answered the id {quote(answered)}, which no request has.")


@rule("basic/index#responses", "Answer each request once.", must=VERSIONS)
def answer_once(conn: Connection, message: Message) -> Fault | None:
    """A request has at most one answer."""
    if message.request is not None and message.request.ending is None:
        return None
    ended = ending(conn.ledgers[PEER[message.sender]].ended, message)
    if ended is None or ended is Ending.CANCELLED:
        return None
    return Fault(f"Answered the id {quote(message.reference)} a second time.")


@rule(
    "basic/index#notifications",
    "Give a response its request's id, and send nothing in reply to a notification.",
    must=VERSIONS,
    reaction=Reaction.SERVE,
)
def notification_one_way(conn: Connection, message: Message) -> Fault | None:
    """Nothing answers a notification. Only unreadable input earns an error with no id."""
    peer = PEER[message.sender]
    if message.error is not None and peer in conn.sent_unparsable:
        return None
    if conn.recording.midway:
        return UNKNOWN
    if peer not in conn.last_notification:
        return Fault("Sent a response with no id.", left_open=message.error is not None)
    if message.error is not None and message.error["code"] == PARSE_ERROR:
        cause = "Could not parse sound input. Does it read whole lines, however they are written?"
        return Fault(cause, left_open=True)
    # An mcpfsm peer with a lower limit than ours says so in its error.
    unread = member(message.error or {}, "data").get("rule") == message_limit.id
    cause = (
        f"Sent a response with no id after the notification {quote(conn.last_notification[peer])}."
    )
    return Fault(cause, left_open=unread)


@rule(
    _CANCELLING,
    "Never cancel initialize: wait longer, or close the connection.",
    must=HANDSHAKE_VERSIONS,
)
def cancel_not_initialize(conn: Connection, message: Message) -> Fault | None:
    """`initialize` is never cancelled."""
    opening = conn.opening
    target = message.request
    if target is None and opening and message.sender is CLIENT:
        target = opening if opening.id == message.reference else None
    if target is None or target.message.kind is not Kind.INITIALIZE:
        return None
    asked = target.message.time
    if target.ending or asked is None or message.time is None or message.time < asked:
        return Fault("Cancelled initialize.")
    return Fault(
        f"Cancelled initialize after the server had been silent for {message.time - asked:.0f} s. "
        "The server's slow start is the cause."
    )


@rule(_CANCELLING, "Cancel only your own requests, by their exact id.", must=VERSIONS)
def cancel_target(conn: Connection, message: Message) -> Fault | None:
    """A cancel names a request that its sender made."""
    endings = conn.ledgers[message.sender].ended
    if message.request or ending(endings, message):
        return None
    if message.partial or not endings.complete:
        return UNKNOWN
    # A 2026-07-28 listen that has ended is no longer known to have been a listen.
    if conn.speaks_modern and ending(conn.ledgers[CLIENT].ended, message):
        return UNKNOWN
    is_mistyped = conn.ledgers[message.sender].with_other_id_type(message.reference) is not None
    may_come_later = message.exchange is not None and is_id(message.reference) and not is_mistyped
    cause = f"Cancelled the id {quote(message.reference)}, which it never used."
    return Fault(cause, may_be_reordered=may_come_later)


@rule(_CANCELLING, "Cancel only what is still in flight.", advice=VERSIONS, crosses=True)
def cancel_race(conn: Connection, message: Message) -> Fault | None:
    """A cancel names a request that is still in flight."""
    if ending(conn.ledgers[message.sender].ended, message):
        return Fault(f"Cancelled the id {quote(message.reference)}, which had already ended.")
    return None


@rule(_CANCELLING, "Send no response after a cancel.", should=VERSIONS, crosses=True)
def cancel_stop(conn: Connection, message: Message) -> Fault | None:
    """A cancelled request gets no answer."""
    if message.request is not None:
        return None  # A cancelled request has left the ledger, and we never answer one.
    if ending(conn.ledgers[PEER[message.sender]].ended, message) is Ending.CANCELLED:
        return Fault(f"Answered the id {quote(message.reference)} after it was cancelled.")
    return None


@rule(
    _CANCELLING,
    "Send nothing more for a request once it is cancelled.",
    must=MODERN_VERSIONS,
    advice=HANDSHAKE_VERSIONS,
    modern_section="basic/transports/stdio#cancellation",
    crosses=True,
)
def cancel_silence(conn: Connection, message: Message) -> Fault | None:
    """No progress, log or notification follows a cancel."""
    ledger = conn.ledgers[PEER[message.sender]]
    if message.kind is Kind.MODERN_LOG and message.request is None:
        cancelled = ledger.cancelled_logs
    else:
        endings = ledger.spent_tokens if message.kind is Kind.PROGRESS else ledger.ended
        cancelled = ending(endings, message) is Ending.CANCELLED
    return Fault(f"Sent {quote(message.method)} for a cancelled request.") if cancelled else None


@rule(
    "basic/utilities/progress#progress-flow",
    "Give each request a string or an integer of its own as progressToken.",
    must=VERSIONS,
    reaction=Reaction.SERVE,
)
def progress_token(conn: Connection, message: Message) -> Fault | None:
    """A progress token is a string or an integer, unique among requests in flight."""
    token = message.meta.get("progressToken")
    if token is None:
        return None
    if not is_id(token):
        return Fault(f"The progress token is {quote(token)}.")
    if token in conn.ledgers[message.sender].by_token:
        return Fault(f"The progress token {quote(token)} is in use.")
    return None


@rule(_PROGRESS, "Report progress only under the token that the request gave.", must=VERSIONS)
def progress_live(conn: Connection, message: Message) -> Fault | None:
    """Progress carries the token of a request."""
    ledger = conn.ledgers[PEER[message.sender]]
    if message.request or ending(ledger.spent_tokens, message):
        return None
    may_be_hidden = PEER[message.sender] in conn.recording.hidden_params
    if message.partial or may_be_hidden or not ledger.spent_tokens.complete:
        return UNKNOWN
    return Fault(f"Reported progress for the token {quote(message.reference)}, which nobody gave.")


@rule(_PROGRESS, "Send the last progress before the response.", must=VERSIONS)
def progress_stops(conn: Connection, message: Message) -> Fault | None:
    """No progress follows the response or, where that began a task, the end of the task."""
    ledger = conn.ledgers[PEER[message.sender]]
    ended = ending(ledger.spent_tokens, message)
    if ended is None or ended is Ending.CANCELLED:
        return None
    if ended is Ending.TASK and message.request is not None:
        return None
    if ended is Ending.TASK_ENDED:
        # The answer that showed the end may have overtaken it, on another stream.
        cause = f"Reported progress for {quote(message.reference)} after its task had ended."
        return Fault(cause, left_open=True, may_be_reordered=message.exchange is not None)
    if ended is Ending.TASK or PEER[message.sender] in conn.recording.hidden_params:
        return UNKNOWN
    cause = f"Reported progress for {quote(message.reference)} after the response."
    return Fault(cause, may_be_reordered=_is_apart(message, conn.answered_exchanges))


def _is_apart(progress: Message, exchanges: tuple[object, ...]) -> bool:
    """Whether it came on a stream other than those. In 2026-07-28 a request has only one."""
    has_streams = progress.exchange is not None and progress.revision not in MODERN_VERSIONS
    return has_streams and progress.exchange not in exchanges


@rule(
    "basic/utilities/progress#progress-flow",
    "Make each progress value greater than the last.",
    must=VERSIONS,
)
def progress_increases(conn: Connection, message: Message) -> Fault | None:
    """Progress is a number that rises."""
    if message.partial:
        return UNKNOWN
    value = message.body.get("progress")
    request = message.request
    if not isinstance(value, int | float) or isinstance(value, bool):
        return Fault(f"The progress is {quote(value)}, not a number.")
    if request is None or request.progress is None or value > request.progress:
        return None
    may_be_older = value < request.progress and _is_apart(message, (request.progress_exchange,))
    cause = f"Progress went from {quote(request.progress)} to {quote(value)}."
    return Fault(cause, may_be_reordered=may_be_older)
