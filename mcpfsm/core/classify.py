"""From a decoded JSON value to a `Message`: its kind, its era, and the request that it names.

Nothing here judges, and nothing here changes the connection.
"""

from typing import Any

from .connection import Connection, ConnectionState
from .ledger import Pending
from .message import Kind, Message
from .methods import LISTEN_FILTERS
from .vocabulary import (
    CLIENT,
    META_CAPABILITIES,
    META_LOG_LEVEL,
    META_SUBSCRIPTION,
    META_VERSION,
    MODERN,
    PEER,
    SERVER,
    VERSIONS,
    Json,
    Side,
    is_id,
    member,
    reaches,
)
from .wire import Flaw, quote

ACKNOWLEDGED = "notifications/subscriptions/acknowledged"


def classify(
    conn: Connection,
    sender: Side,
    value: Any,
    exchange: object = None,
    request: Pending | None = None,
    modern: bool = False,
) -> Message:
    """Read `value`, sent by `sender`.

    A sender knows which `request` its own message belongs to; everyone else looks that up.
    `modern` is the transport's word that a request belongs to 2026-07-28.
    """
    message = Message(sender, Kind.MALFORMED, conn.revision)
    message.exchange = exchange
    if sender is SERVER and _is_print(value):
        cause = f"Printed JSON that is no message: {quote(value)}."
        _read_malformed(conn, message, Flaw("stdio-lines", cause))
    elif isinstance(value, dict):
        flaw = _call_flaw(value) if "method" in value else _response_flaw(value)
        if flaw:
            _read_malformed(conn, message, Flaw(*flaw, value))
        elif "method" not in value:
            _read_response(conn, message, value, request)
        else:
            message.method = value["method"]
            if params := value.get("params"):  # `null` and `[]` are taken as absent.
                message.body, message.meta = params, member(params, "_meta")
            if "id" in value:
                _read_request(message, value["id"], modern)
            else:
                _read_notification(conn, message, request)
    elif isinstance(value, list):
        _read_batch(conn, message, value)
    elif isinstance(value, Flaw):
        _read_malformed(conn, message, value)
    else:
        _read_malformed(conn, message, Flaw("jsonrpc", f"{quote(value)} is not an object."))
    return message


def _is_print(value: Any) -> bool:
    """Whether `value` is a structured log line or the like, and no attempt at JSON-RPC."""
    if isinstance(value, dict):
        if "jsonrpc" in value or str(value.get("method")).startswith("notifications/"):
            return False
        return "id" not in value or not value.keys() & {"method", "result", "error"}
    if isinstance(value, list):
        return bool(value) and all(isinstance(each, list) or _is_print(each) for each in value)
    return not isinstance(value, Flaw)


def _call_flaw(value: Json) -> tuple[str, str] | None:
    if value.get("jsonrpc") != "2.0":
        return "jsonrpc", 'The message lacks "jsonrpc": "2.0".'
    if not isinstance(value["method"], str):
        return "jsonrpc", f"The method is {quote(value['method'])}, not a string."
    if "id" in value and not is_id(value["id"]):
        return "id-type", f"The id is {quote(value['id'])}."
    params = value.get("params")
    if not isinstance(params, dict) and params is not None and params != []:
        return "jsonrpc", f"The params are {quote(params)}, not an object."
    return None


def _response_flaw(value: Json) -> tuple[str, str] | None:
    if "result" not in value and "error" not in value:
        return "jsonrpc", "The message has no method, result or error."
    if value.get("jsonrpc") != "2.0":
        return "jsonrpc", 'The response lacks "jsonrpc": "2.0".'
    if "error" not in value:
        if not isinstance(value["result"], dict):
            return "response-shape", f"The result is {quote(value['result'])}, not an object."
    elif "result" in value:
        return "response-shape", "The response has both a result and an error."
    else:
        error = member(value, "error")
        if type(error.get("code")) is not int or not isinstance(error.get("message"), str):
            return "response-shape", "The error lacks an integer code or a message."
    return None


def _read_request(message: Message, request_id: int | str, modern: bool) -> None:
    """The era comes before the method: a modern `initialize` is only an unknown method."""
    message.id = request_id
    marked = META_VERSION in message.meta or META_CAPABILITIES in message.meta
    if message.sender is SERVER:
        message.kind = Kind.REQUEST
    elif message.method == "initialize" and not marked:
        message.kind = Kind.INITIALIZE
    elif marked or modern or message.method == "server/discover":
        message.kind, message.revision = Kind.MODERN_REQUEST, MODERN
    else:
        message.kind = Kind.REQUEST


def _read_response(
    conn: Connection, message: Message, value: Json, request: Pending | None
) -> None:
    message.is_response = True
    if "result" in value:
        message.body = value["result"]
    else:
        message.error = value["error"]
    message.reference = value.get("id")
    if message.reference is None:
        message.kind = Kind.ANONYMOUS
        return
    message.kind = Kind.RESPONSE
    message.request = request = request or _find(conn, message, PEER[message.sender])
    if request is None:
        if conn.modern_only:
            message.revision = MODERN
        return
    asked = request.message
    message.method, message.revision = asked.method, asked.revision
    if asked.kind is Kind.MODERN_REQUEST:
        message.kind = Kind.MODERN_RESPONSE
    elif asked.kind is Kind.INITIALIZE and not request.refused and conn.offer is not None:
        if message.error is None:
            message.kind = Kind.AGREEMENT
        elif request is conn.opening and conn.state is ConnectionState.INITIALIZING:
            # If a repeated `initialize` was answered first, that agreement stands.
            message.kind = Kind.REJECTION if conn.answer is None else Kind.RESPONSE


def _read_notification(conn: Connection, message: Message, request: Pending | None) -> None:
    method, sender = message.method, message.sender
    message.kind = Kind.NOTIFICATION
    if method == "notifications/progress":
        message.kind, message.reference = Kind.PROGRESS, message.body.get("progressToken")
        request = request or _find(conn, message, PEER[sender], by_token=True)
    elif method == "notifications/cancelled":
        request = _read_cancel(conn, message, request)
    elif sender is CLIENT:
        if method == "notifications/initialized":
            message.kind = Kind.INITIALIZED
    elif method == "notifications/message":
        request = request or _asking_for_log(conn, message)
        # With no handshake, the log that crosses a cancel can only be of 2026-07-28.
        has_crossed = conn.ledgers[CLIENT].cancelled_logs and conn.offer is None and not conn.midway
        modern = request.message.revision == MODERN if request else conn.modern_only or has_crossed
        message.kind = Kind.MODERN_LOG if modern else Kind.LOG
    elif (
        META_SUBSCRIPTION in message.meta
        or method == ACKNOWLEDGED
        or (method in LISTEN_FILTERS and conn.modern_only)
    ):
        message.kind, message.reference = Kind.STREAMED, message.meta.get(META_SUBSCRIPTION)
        request = request or _find(conn, message, CLIENT)
    message.request = request
    if message.kind is Kind.STREAMED or (request is None and conn.modern_only):
        message.revision = MODERN
    elif request:
        message.revision = request.message.revision


def _read_cancel(conn: Connection, message: Message, request: Pending | None) -> Pending | None:
    message.kind, message.reference = Kind.CANCEL, message.body.get("requestId")
    request = request or _find(conn, message, message.sender)
    if request is None and message.sender is SERVER:
        # A 2026-07-28 server ends a listen by cancelling the client's request.
        listen = _find(conn, message, CLIENT)
        if listen in conn.ledgers[CLIENT].listens or conn.modern_only:
            message.kind = Kind.STREAMED
            return listen
    return request


def _asking_for_log(conn: Connection, message: Message) -> Pending | None:
    """A log names no request, so take any that could explain it."""
    for pending in conn.ledgers[CLIENT].wanting_logs:
        asked = pending.message
        if asked.revision == MODERN and reaches(
            message.body.get("level"), asked.meta[META_LOG_LEVEL]
        ):
            return pending
    return None


def _find(
    conn: Connection, message: Message, owner: Side, *, by_token: bool = False
) -> Pending | None:
    if not is_id(message.reference):
        return None
    ledger = conn.ledgers[owner]
    sharing = (ledger.by_token if by_token else ledger.by_id).get(message.reference)
    if not sharing:
        return None
    if sharing[0].ambiguous:
        if message.exchange is not None:
            for pending in sharing:
                if pending.message.exchange == message.exchange:
                    return pending
        message.opaque = message.kind is not Kind.CANCEL
        if message.error is not None:  # A duplicate is refused at once, while the first runs on.
            return next((pending for pending in sharing if pending.refused), sharing[0])
    return sharing[0]


def _read_batch(conn: Connection, message: Message, members: list[Any]) -> None:
    message.kind, message.members = Kind.BATCH, members
    if conn.modern_only:
        message.revision = MODERN
    for value in members:
        if isinstance(value, dict) and value.get("method") == "initialize":
            message.method = "initialize"
            offered = member(value, "params").get("protocolVersion")
            if message.revision is None and offered in VERSIONS:
                message.revision = offered


def _read_malformed(conn: Connection, message: Message, flaw: Flaw) -> None:
    """Even a broken message is a request, a notification or a response, if that can be told."""
    readable = flaw.readable
    message.flaw, message.reference = flaw, readable.get("id")
    if conn.modern_only:
        message.revision = MODERN
    if "method" not in readable:
        message.request = _find(conn, message, PEER[message.sender])
        message.is_response = bool(message.request or readable.keys() & {"result", "error"})
    elif isinstance(readable["method"], str):
        message.method = readable["method"]
    if not message.is_response and is_id(message.reference):
        message.id = message.reference


def earns_anonymous_error(message: Message) -> bool:
    """Whether the reply to this refused message is an error with no id."""
    if message.flaw is None:
        return message.kind is Kind.BATCH
    if message.is_response or message.id is not None:
        return False
    if message.flaw.rule == "message-limit":  # Its id may lie in the part that was not read.
        return not message.method.startswith("notifications/")
    return not message.method or "id" in message.flaw.readable
