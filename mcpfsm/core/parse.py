"""Building a `Message`: its kind, its era, and the request that it names.

`parse` takes what a peer sent, and works out which of `request`, `response` and `notification` it
is. A dispatcher calls those three directly for what it sends, since it knows. Nothing here judges,
and nothing here changes the connection.
"""

from typing import Any

from .connection import Connection, ConnectionState
from .message import ABSENT, Kind, Message, Pending
from .methods import ACKNOWLEDGED, LISTEN_FILTERS
from .vocabulary import (
    CLIENT,
    HANDSHAKE_VERSIONS,
    META_CAPABILITIES,
    META_LOG_LEVEL,
    META_SUBSCRIPTION,
    META_VERSION,
    MODERN,
    MODERN_VERSIONS,
    PEER,
    SERVER,
    VERSIONS,
    Json,
    Side,
    is_id,
    is_integer,
    member,
    reaches,
)
from .wire import Defect, Malformed, quote

# Python 3.11 is slow to look up a member on its enum, and every request and response needs these.
_REQUEST, _RESPONSE = Kind.REQUEST, Kind.RESPONSE


def is_modern(
    method: object, meta: Json, header_version: str | None = None, has_session: bool = False
) -> bool:
    """Whether a client's request or notification belongs to 2026-07-28, or to a handshake.

    This is the one place where the era is decided. An answer, a cancel or progress takes the era
    of its request. The body counts first, so an `initialize` with the `_meta` of 2026-07-28 is
    only an unknown method, while a plain one opens a handshake whatever its headers say.

    Over HTTP, `header_version` is `MCP-Protocol-Version`. With no session, a version that is no
    handshake revision is taken for a later one, whose client expects 2026-07-28's refusal.
    """
    if META_VERSION in meta or META_CAPABILITIES in meta or method == "server/discover":
        return True
    if not header_version or method == "initialize":
        return False
    return header_version in MODERN_VERSIONS or not (
        has_session or header_version in HANDSHAKE_VERSIONS
    )


def parse(
    conn: Connection, sender: Side, value: Any, exchange: object = None, modern: bool = False
) -> Message:
    """Read a decoded `value`. `modern` is a transport's word that its headers name 2026-07-28."""
    if isinstance(value, dict) and value.get("jsonrpc") == "2.0":
        if "method" not in value:
            return response(conn, sender, value, exchange)
        if "id" in value:
            return request(conn, sender, value, exchange, modern)
        return notification(conn, sender, value, exchange, modern)
    if isinstance(value, Malformed):
        malformed = value
    elif sender is SERVER and _is_print(value):
        malformed = Malformed(Defect.TEXT, f"Printed JSON that is no message: {quote(value)}.")
    elif isinstance(value, list):
        return _batch(conn, sender, value, exchange)
    elif not isinstance(value, dict):
        malformed = Malformed(Defect.ENVELOPE, f"{quote(value)} is not an object.")
    elif value.keys() & {"method", "result", "error"}:
        what = "message" if "method" in value else "response"
        malformed = Malformed(Defect.ENVELOPE, f'The {what} lacks "jsonrpc": "2.0".', value)
    else:
        return response(conn, sender, value, exchange)
    return _malformed(conn, sender, malformed, exchange)


def batch_member(conn: Connection, batch: Message, value: Any) -> Message:
    # A batch inside a batch is an invalid request like any other.
    return parse(conn, batch.sender, None if isinstance(value, list) else value, batch.exchange)


def request(
    conn: Connection, sender: Side, value: Json, exchange: object = None, modern: bool = False
) -> Message:
    method, request_id, params = value["method"], value["id"], value.get("params")
    is_usual = type(method) is str and type(params) is dict and type(request_id) is int
    if not is_usual and (malformed := _check_call(value)):
        return _malformed(conn, sender, malformed, exchange)
    params = params or ABSENT
    meta = member(params, "_meta") if "_meta" in params else ABSENT
    kind, revision = _REQUEST, conn.revision
    if sender is CLIENT:
        if is_modern(method, meta, MODERN if modern else None):
            kind, revision = Kind.MODERN_REQUEST, MODERN
        elif method == "initialize":
            kind = Kind.INITIALIZE
    elif _has_no_handshake(conn):
        revision = MODERN
    return Message(sender, kind, revision, request_id, method, params, meta, exchange)


def response(
    conn: Connection,
    sender: Side,
    value: Json,
    exchange: object = None,
    answered: Pending | None = None,
) -> Message:
    """The sender knows which request it has `answered`. Anyone else finds that by the id."""
    result, error, reference = value.get("result", ABSENT), value.get("error"), value.get("id")
    is_usual = type(result) is dict and result is not ABSENT and "error" not in value
    if not is_usual and (malformed := _check_response(value)):
        return _malformed(conn, sender, malformed, exchange)
    kind, revision, method, partial = _RESPONSE, conn.revision, "", False
    if answered is None:
        answered, partial = _find(conn, PEER[sender], reference, exchange, error is not None)
    if answered is not None:
        asked = answered.message
        method, revision = asked.method, asked.revision
        if asked.kind is not _REQUEST:
            kind = _kind_of_answer(conn, answered, error is None)
    elif reference is None:
        kind = Kind.ANONYMOUS
    elif conn.modern_only:
        revision = MODERN
    return Message(
        sender, kind, revision, None, method, result, ABSENT, exchange,
        answered, reference, True, error, partial,
    )  # fmt: skip


def notification(
    conn: Connection,
    sender: Side,
    value: Json,
    exchange: object = None,
    modern: bool = False,
    about: Pending | None = None,
) -> Message:
    """The sender knows which request it is `about`. Anyone else finds that from the params."""
    if malformed := _check_call(value):
        return _malformed(conn, sender, malformed, exchange)
    method, params = value["method"], value.get("params") or ABSENT
    meta = member(params, "_meta")
    kind, reference, partial = Kind.NOTIFICATION, None, False
    is_of_modern_era = conn.modern_only
    if method == "notifications/progress":
        kind, reference = Kind.PROGRESS, params.get("progressToken")
        if about is None:
            about, partial = _find(conn, PEER[sender], reference, exchange, by_token=True)
        if about is None and conn.tasks:
            about = conn.tasks.request_with_token(sender, reference, conn.ledgers[PEER[sender]])
    elif method == "notifications/cancelled":
        reference = params.get("requestId")
        kind, about = _read_cancel(conn, sender, reference, exchange, about)
    elif sender is CLIENT:
        if method == "notifications/initialized":
            kind = Kind.INITIALIZED
        elif MODERN in conn.role.versions:
            is_of_modern_era |= _has_no_handshake(conn)
            is_of_modern_era |= is_modern(method, meta, MODERN if modern else None)
    elif method == "notifications/message":
        about = about or _asking_for_log(conn, params.get("level"))
        kind = Kind.MODERN_LOG if _is_modern_log(conn, about) else Kind.LOG
    elif (
        META_SUBSCRIPTION in meta
        or method == ACKNOWLEDGED
        or (method in LISTEN_FILTERS and conn.modern_only)
    ):
        kind, reference = Kind.STREAMED, meta.get(META_SUBSCRIPTION)
        if about is None:
            about, partial = _find(conn, CLIENT, reference, exchange)
    revision = about.message.revision if about else MODERN if is_of_modern_era else conn.revision
    if kind is Kind.STREAMED:
        revision = MODERN
    return Message(
        sender, kind, revision, None, method, params, meta, exchange,
        about, reference, partial=partial,
    )  # fmt: skip


def _has_no_handshake(conn: Connection) -> bool:
    """Whether the server has shown itself to be of 2026-07-28, or is ours and is only that."""
    return conn.modern_only or (conn.role.side is SERVER and not conn.role.handshake_versions)


def earns_anonymous_error(message: Message) -> bool:
    """Whether the reply to this refused message is an error with no id."""
    if message.malformed is None:
        return message.kind is Kind.BATCH
    if message.is_response or message.id is not None:
        return False
    if message.malformed.defect is Defect.SIZE:  # Its id may lie in the part that was not read.
        return not message.method.startswith("notifications/")
    return not message.method or "id" in message.malformed.readable


# The form of a message.


def _is_print(value: Any) -> bool:
    """Whether `value` is a structured log line or the like, and no attempt at JSON-RPC."""
    if isinstance(value, dict):
        if "jsonrpc" in value or str(value.get("method")).startswith("notifications/"):
            return False
        return "id" not in value or not value.keys() & {"method", "result", "error"}
    if isinstance(value, list):
        return bool(value) and all(_is_print(each) for each in value if not isinstance(each, list))
    return True


def _check_call(value: Json) -> Malformed | None:
    method, params = value["method"], value.get("params")
    if not isinstance(method, str):
        return Malformed(Defect.ENVELOPE, f"The method is {quote(method)}, not a string.", value)
    if "id" in value and not is_id(value["id"]):
        return Malformed(Defect.ID, f"The id is {quote(value['id'])}.", value)
    # Some clients send `null` or `[]` for no params.
    if not isinstance(params, dict) and params is not None and params != []:
        return Malformed(Defect.ENVELOPE, f"The params are {quote(params)}, not an object.", value)
    return None


def _check_response(value: Json) -> Malformed | None:
    error = member(value, "error")
    if "result" not in value and "error" not in value:
        return Malformed(Defect.ENVELOPE, "The message has no method, result or error.", value)
    if "result" in value and "error" in value:
        cause = "The response has both a result and an error."
    elif "result" in value:
        if isinstance(value["result"], dict):
            return None
        cause = f"The result is {quote(value['result'])}, not an object."
    elif is_integer(error.get("code")) and isinstance(error.get("message"), str):
        return None
    else:
        cause = "The error lacks an integer code or a message."
    return Malformed(Defect.OUTCOME, cause, value)


def _malformed(conn: Connection, sender: Side, malformed: Malformed, exchange: object) -> Message:
    """Even a broken message is a request, a notification or a response, if that can be told."""
    readable = malformed.readable
    method, reference = readable.get("method"), readable.get("id")
    answered, partial, is_response = None, False, False
    if "method" not in readable:
        answered, partial = _find(conn, PEER[sender], reference, exchange)
        is_response = bool(answered or readable.keys() & {"result", "error"})
    return Message(
        sender,
        Kind.MALFORMED,
        MODERN if conn.modern_only else conn.revision,
        id=reference if is_id(reference) and not is_response else None,
        method=method if isinstance(method, str) else "",
        exchange=exchange,
        request=answered,
        reference=reference,
        is_response=is_response,
        partial=partial,
        malformed=malformed,
    )


def _batch(conn: Connection, sender: Side, members: list[Any], exchange: object) -> Message:
    method, revision = "", MODERN if conn.modern_only else conn.revision
    for value in members:
        if isinstance(value, dict) and value.get("method") == "initialize":
            method, offered = "initialize", member(value, "params").get("protocolVersion")
            if revision is None and offered in VERSIONS:
                revision = offered
    return Message(sender, Kind.BATCH, revision, method=method, exchange=exchange, members=members)


# The request that a message names.


def _find(
    conn: Connection,
    owner: Side,
    reference: Any,
    exchange: object,
    is_error: bool = False,
    by_token: bool = False,
) -> tuple[Pending | None, bool]:
    """`owner`'s request with that id or token, and whether it is a guess among several."""
    ledger = conn.ledgers[owner]
    index = ledger.by_token if by_token else ledger.by_id
    sharing = index.get(reference) if is_id(reference) else None
    if not sharing:
        return None, False
    if not sharing[0].ambiguous:
        return sharing[0], False
    if exchange is not None:
        for pending in sharing:
            if pending.message.exchange == exchange:
                return pending, False
    # A duplicate is refused at once, while the first runs on.
    return next((each for each in sharing if is_error and each.refused), sharing[0]), True


def _kind_of_answer(conn: Connection, answered: Pending, is_result: bool) -> Kind:
    asked = answered.message.kind
    if asked is Kind.MODERN_REQUEST:
        return Kind.MODERN_RESPONSE
    if asked is not Kind.INITIALIZE or answered.refused or conn.offer is None:
        return Kind.RESPONSE
    if is_result:
        return Kind.AGREEMENT
    # If a repeated `initialize` was answered first, that agreement stands.
    is_undecided = conn.state is ConnectionState.INITIALIZING and conn.answer is None
    return Kind.REJECTION if answered is conn.opening and is_undecided else Kind.RESPONSE


def _read_cancel(
    conn: Connection, sender: Side, reference: Any, exchange: object, about: Pending | None
) -> tuple[Kind, Pending | None]:
    about = about or _find(conn, sender, reference, exchange)[0]
    if about is None and sender is SERVER:
        # A 2026-07-28 server ends a listen by cancelling the client's request.
        listen, _ = _find(conn, CLIENT, reference, exchange)
        if listen in conn.ledgers[CLIENT].listens or conn.modern_only:
            return Kind.STREAMED, listen
    return Kind.CANCEL, about


def _asking_for_log(conn: Connection, level: object) -> Pending | None:
    """A log names no request, so take any that could explain it."""
    for pending in conn.ledgers[CLIENT].wanting_logs:
        asked = pending.message
        if asked.revision in MODERN_VERSIONS and reaches(level, asked.meta[META_LOG_LEVEL]):
            return pending
    return None


def _is_modern_log(conn: Connection, about: Pending | None) -> bool:
    if about is not None:
        return about.message.revision in MODERN_VERSIONS
    # With no handshake, a log that crosses a cancel can only be of 2026-07-28.
    no_handshake = conn.offer is None and not conn.recording.midway
    return conn.modern_only or (no_handshake and conn.ledgers[CLIENT].cancelled_logs)
