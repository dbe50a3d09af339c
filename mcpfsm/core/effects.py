"""What taking an edge changes, besides the state. No effect judges, and none can fail."""

from .connection import Connection, ConnectionState
from .message import Ending, Kind, Message, Pending
from .methods import ACKNOWLEDGED
from .parse import earns_anonymous_error
from .tasks.seen import SeenTasks
from .tasks.status import REPORTING_METHODS
from .vocabulary import (
    CLIENT,
    HANDSHAKE_VERSIONS,
    LOG_LEVELS,
    MODERN_VERSIONS,
    PEER,
    SERVER,
    UNSUPPORTED_VERSION,
    is_id,
    member,
    modern_among,
)

_ANSWERED, _ANSWERED_STATELESS = Ending.ANSWERED, Ending.ANSWERED_STATELESS
_REMEMBERED_REORDERINGS = 64
_SHOWING_TASKS = REPORTING_METHODS | {"tasks/result"}


def nothing(conn: Connection, message: Message) -> None:
    """For edges that exist to be guarded."""


def enter_request(conn: Connection, message: Message) -> None:
    ledger = conn.ledgers[message.sender]
    pending = ledger.enter(message)
    if message.method in conn.role.open_ended and message.revision in MODERN_VERSIONS:
        ledger.listens[pending] = None


def enter_early_request(conn: Connection, message: Message) -> None:
    enter_request(conn, message)
    _note_early_request(conn, message)


def _note_early_request(conn: Connection, message: Message) -> None:
    """Keep the request to blame if `notifications/initialized` never comes."""
    if conn.answer is not None and message.method not in ("ping", "logging/setLevel"):
        conn.early_request = conn.early_request or message


def record_offer(conn: Connection, message: Message) -> None:
    for pending in conn.ledgers[CLIENT]:
        # Falling back to `initialize` is giving up on the probe.
        pending.answer_optional |= pending.message.method == "server/discover"
    conn.opening, conn.offer = conn.ledgers[message.sender].enter(message), message.body


def record_agreement(conn: Connection, message: Message) -> None:
    conn.answer = message.body
    version = conn.answer.get("protocolVersion")
    conn.revision = version if version in HANDSHAKE_VERSIONS else None
    _settle(conn, message.request)


def forget_offer(conn: Connection, message: Message) -> None:
    _settle(conn, message.request)
    conn.opening = conn.offer = None
    conn.rejected = True
    _note_supported(conn, message)


def confirm(conn: Connection, message: Message) -> None:
    conn.confirmed, conn.early_request = True, None
    note_notification(conn, message)


def settle_request(conn: Connection, message: Message) -> None:
    """A log level or a subscription takes effect with its answer, not with its request.

    The answer travels the same way as logs and updates, so both sides agree on what came after it.
    """
    request, method = message.request, message.method
    _settle(conn, request)
    if message.exchange is not None and conn.role.side is not SERVER:
        _note_answered_exchange(conn, message)
    if request is None or message.error is not None:
        return
    if method == "logging/setLevel":
        level = request.message.body.get("level")
        conn.log_level = level if level in LOG_LEVELS else None
    elif method in ("resources/subscribe", "resources/unsubscribe"):
        uri = request.message.body.get("uri")
        if isinstance(uri, str) and method == "resources/subscribe":
            conn.subscriptions.add(uri)
        elif isinstance(uri, str):
            conn.subscriptions.discard(uri)
    elif "task" in message.body or method in _SHOWING_TASKS:
        _note_tasks(conn, message)


def _note_answered_exchange(conn: Connection, answer: Message) -> None:
    if answer.sender is SERVER and answer.request and answer.request.token is not None:
        exchanges = (*conn.answered_exchanges, answer.exchange)
        conn.answered_exchanges = exchanges[-_REMEMBERED_REORDERINGS:]


def settle_modern_request(conn: Connection, message: Message) -> None:
    _settle(conn, message.request)
    if message.method == "server/discover" and "supportedVersions" in message.body:
        conn.discovery, conn.speaks_modern = message.body, True
    elif message.error is None:
        conn.speaks_modern |= "resultType" in message.body
        if "taskId" in message.body:
            _note_tasks(conn, message)
    else:
        _note_supported(conn, message)


def _note_tasks(conn: Connection, message: Message) -> None:
    conn.tasks = conn.tasks or SeenTasks(conn.remembered_ids)
    asked = conn.ledgers[PEER[message.sender]]
    if message.method in _SHOWING_TASKS:
        conn.tasks.record_report(message, asked)
    else:
        conn.tasks.record_creation(message, asked)


def _note_supported(conn: Connection, message: Message) -> None:
    if message.error is not None and message.error["code"] == UNSUPPORTED_VERSION:
        supported = member(message.error, "data").get("supported")
        conn.speaks_modern |= isinstance(supported, list) and bool(modern_among(supported))


def _settle(conn: Connection, request: Pending | None) -> None:
    if request is not None:
        asked = request.message
        in_session = conn.answer is not None and asked.revision not in MODERN_VERSIONS
        conn.ledgers[asked.sender].settle(request, _ANSWERED if in_session else _ANSWERED_STATELESS)


def cancel_request(conn: Connection, message: Message) -> None:
    ledger, request = conn.ledgers[message.sender], message.request
    note_notification(conn, message)
    if request is None:
        _note_early_cancel(conn, message)
        return
    ledger.settle(request, Ending.CANCELLED)
    # The request may have taken effect all the same, and only its receiver knows.
    if conn.role.side is not PEER[message.sender]:
        if request.message.method == "logging/setLevel":
            conn.log_level = None
        ledger.cancelled_subscribe |= request.message.method == "resources/subscribe"


def _note_early_cancel(conn: Connection, cancel: Message) -> None:
    """The question may still come, on another stream, and nobody should then be asked it."""
    is_received_by_client = conn.role.side is CLIENT and cancel.sender is SERVER
    request_id = cancel.reference
    if not (is_received_by_client and cancel.exchange is not None and is_id(request_id)):
        return
    if conn.ledgers[SERVER].ended.get(request_id) is None:
        conn.cancelled_early = (*conn.cancelled_early, request_id)[-_REMEMBERED_REORDERINGS:]


def record_progress(conn: Connection, message: Message) -> None:
    note_notification(conn, message)
    if message.request is not None and not message.partial:
        message.request.progress = message.body.get("progress")
        message.request.progress_exchange = message.exchange


def record_streamed(conn: Connection, message: Message) -> None:
    if message.method == ACKNOWLEDGED and message.request is not None:
        message.request.granted = member(message.body, "notifications")
    elif message.method in _SHOWING_TASKS:
        _note_tasks(conn, message)
    elif (request := message.request) and request.ending is None:
        has_shown_itself_open_ended = request.message.method not in conn.role.methods
        if has_shown_itself_open_ended:
            conn.ledgers[CLIENT].listens[request] = None


def record_notification(conn: Connection, message: Message) -> None:
    note_notification(conn, message)
    if message.method in _SHOWING_TASKS:
        _note_tasks(conn, message)


def note_notification(conn: Connection, message: Message) -> None:
    conn.last_notification[message.sender] = message.method


def end_direction(conn: Connection, message: Message) -> None:
    """Whatever the peer still waits for can no longer be answered."""
    if message.sender not in conn.ended:
        conn.ended += (message.sender,)
    if message.sender is CLIENT:
        conn.early_request = None
    ledger = conn.ledgers[PEER[message.sender]]
    for pending in ledger:
        ledger.settle(pending, Ending.CANCELLED)


def refuse(conn: Connection, message: Message, about: Pending | None) -> None:
    """What a peer's message changes when a guard stops it. That is never the state.

    `about` is the request that the message names, or that it was evidently meant for.
    """
    if conn.state is ConnectionState.CLOSED:
        return
    if message.id is not None:
        _refuse_request(conn, message)
    elif message.is_response:
        _refuse_response(conn, message, about)
    elif earns_anonymous_error(message):
        conn.sent_unparsable = tuple({*conn.sent_unparsable, message.sender})
    elif message.method:
        note_notification(conn, message)
        if message.kind is Kind.CANCEL and about is not None:
            about.answer_optional = True
        elif message.kind is Kind.CANCEL:
            _note_early_cancel(conn, message)


def _refuse_request(conn: Connection, message: Message) -> None:
    # Without an entry in the ledger, the error that it earns would look unsolicited.
    conn.ledgers[message.sender].enter(message, refused=True)
    if message.sender is not CLIENT:
        return
    if message.method == "initialize":
        conn.rejected = True
    elif message.kind is Kind.REQUEST and conn.state is ConnectionState.INITIALIZING:
        _note_early_request(conn, message)


def _refuse_response(conn: Connection, message: Message, about: Pending | None) -> None:
    """A bad answer still ends its request, or the one mistake would show again as a lost answer."""
    _settle(conn, about)
    ended, answered = conn.ledgers[PEER[message.sender]].ended, message.reference
    # One answer may cross a cancel. A second one is an answer too many.
    is_late = about is None and is_id(answered) and ended.get(answered) is Ending.CANCELLED
    if is_late and message.malformed is None:
        ended.put(answered, Ending.ANSWERED_STATELESS)
