"""What taking an edge changes, besides the state. No effect judges, and none can fail."""

from .classify import ACKNOWLEDGED, earns_anonymous_error
from .connection import Connection, ConnectionState
from .ledger import Ending
from .message import Kind, Message
from .vocabulary import (
    CLIENT,
    HANDSHAKE_VERSIONS,
    LOG_LEVELS,
    MODERN,
    PEER,
    UNSUPPORTED_VERSION,
    is_id,
    member,
)


def nothing(conn: Connection, message: Message) -> None:
    """For edges that exist to be guarded."""


def enter_request(conn: Connection, message: Message) -> None:
    conn.ledgers[message.sender].enter(message)


def enter_hasty_request(conn: Connection, message: Message) -> None:
    enter_request(conn, message)
    if conn.answer is not None and message.method not in ("ping", "logging/setLevel"):
        conn.hasty = conn.hasty or message


def record_offer(conn: Connection, message: Message) -> None:
    for pending in conn.ledgers[CLIENT]:
        # Falling back to `initialize` is giving up on the probe.
        pending.excused |= pending.message.method == "server/discover"
    enter_request(conn, message)
    conn.opening, conn.offer = message.request, message.body


def record_agreement(conn: Connection, message: Message) -> None:
    conn.answer = message.body
    version = conn.answer.get("protocolVersion")
    conn.revision = version if version in HANDSHAKE_VERSIONS else None
    _settle(conn, message)


def forget_offer(conn: Connection, message: Message) -> None:
    _settle(conn, message)
    conn.opening = conn.offer = None
    conn.rejected = True
    _note_supported(conn, message)


def confirm(conn: Connection, message: Message) -> None:
    conn.confirmed, conn.hasty = True, None
    note_notification(conn, message)


def settle_request(conn: Connection, message: Message) -> None:
    """A log level or a subscription takes effect with its answer, which cannot cross a log."""
    _settle(conn, message)
    if message.request is None or message.error is not None:
        return
    if message.method == "logging/setLevel":
        level = message.request.message.body.get("level")
        conn.log_level = level if level in LOG_LEVELS else None
    elif message.method in ("resources/subscribe", "resources/unsubscribe"):
        uri = message.request.message.body.get("uri")
        if isinstance(uri, str) and message.method == "resources/subscribe":
            conn.subscriptions.add(uri)
        elif isinstance(uri, str):
            conn.subscriptions.discard(uri)


def settle_modern_request(conn: Connection, message: Message) -> None:
    _settle(conn, message)
    if message.method == "server/discover" and "supportedVersions" in message.body:
        conn.discovery, conn.speaks_modern = message.body, True
    elif message.error is None:
        conn.speaks_modern |= "resultType" in message.body
    else:
        _note_supported(conn, message)


def _note_supported(conn: Connection, message: Message) -> None:
    if message.error is not None and message.error["code"] == UNSUPPORTED_VERSION:
        supported = member(message.error, "data").get("supported")
        conn.speaks_modern |= isinstance(supported, list) and MODERN in supported


def _settle(conn: Connection, message: Message) -> None:
    request = message.request
    if request is not None:
        in_session = conn.answer is not None and request.message.revision != MODERN
        ending = Ending.ANSWERED if in_session else Ending.ANSWERED_ALONE
        conn.ledgers[request.message.sender].settle(request, ending)


def cancel_request(conn: Connection, message: Message) -> None:
    ledger, request = conn.ledgers[message.sender], message.request
    note_notification(conn, message)
    if request is None:
        ledger.blurred |= message.opaque
        return
    ledger.settle(request, Ending.CANCELLED)
    # The request may have taken effect all the same, so its sender no longer knows.
    if conn.stance.side is not PEER[message.sender]:
        if request.message.method == "logging/setLevel":
            conn.log_level = None
        ledger.hidden |= request.message.method == "resources/subscribe"


def record_progress(conn: Connection, message: Message) -> None:
    note_notification(conn, message)
    if message.request is not None and not message.opaque:
        message.request.progress = message.body.get("progress")


def record_acknowledgement(conn: Connection, message: Message) -> None:
    if message.method == ACKNOWLEDGED and message.request is not None:
        message.request.granted = member(message.body, "notifications")


def note_notification(conn: Connection, message: Message) -> None:
    conn.notified[message.sender] = message.method


def end_direction(conn: Connection, message: Message) -> None:
    """Whatever the peer still waits for can no longer be answered."""
    if message.sender not in conn.ended:
        conn.ended += (message.sender,)
    if message.sender is CLIENT:
        conn.hasty = None
    ledger = conn.ledgers[PEER[message.sender]]
    for pending in ledger:
        ledger.settle(pending, Ending.CANCELLED)


def refuse(conn: Connection, message: Message) -> None:
    """What a peer's message changes when a guard stops it: the ledger, and never the state."""
    if conn.state is ConnectionState.CLOSED:
        return
    if message.is_response:
        _refuse_response(conn, message)
    elif message.id is not None:
        # Without an entry, the error that it earns would look unsolicited.
        conn.ledgers[message.sender].enter(message, refused=True)
        if any(breach.rule.id == "send-initialized" for breach in message.breaches):
            conn.hasty = conn.hasty or message
    elif earns_anonymous_error(message):
        conn.garbled = tuple({*conn.garbled, message.sender})
    elif message.kind is Kind.CANCEL and message.request is not None:
        message.request.excused = True
    if message.id is None and message.method and not earns_anonymous_error(message):
        note_notification(conn, message)


def _refuse_response(conn: Connection, message: Message) -> None:
    """A bad answer still ends its request, or the one fault would show again as a lost answer."""
    ledger = conn.ledgers[PEER[message.sender]]
    rule_id = message.breaches[-1].rule.id
    if rule_id == "response-id":
        message.request = ledger.lookalike(message.reference)
    elif rule_id == "cancel-stop" and is_id(message.reference):
        ledger.ended.put(message.reference, Ending.ANSWERED_ALONE)
    _settle(conn, message)
