"""The stored form of a negotiated session. Every format that was ever released has to open."""

import json
from typing import Any

from attrs import frozen

from .connection import Connection, ConnectionState
from .vocabulary import LOG_LEVELS, Json, RequestId, member
from .wire import encode_received, quote

FORMAT = 1


class SnapshotError(ValueError):
    """The text is not a snapshot that this server can take up."""


@frozen
class Snapshot:
    conn: Connection
    #: The last id that the server gave a request of its own.
    last_id: int
    session_id: str | None
    principal: str | None
    data: Json
    #: The whole of what was stored, which has the `marks` that were given to `dump`.
    marks: Json


def dump(
    conn: Connection,
    data: Json,
    last_id: RequestId | None = None,
    session_id: str | None = None,
    principal: str | None = None,
    marks: Json | None = None,
) -> str:
    """`marks` are further members, which workers leave for each other.

    Raises `TypeError` or `ValueError` if `data` is not JSON.
    """
    stored = {
        "format": FORMAT,
        "state": conn.state.value,
        "offer": conn.offer,
        "answer": conn.answer,
        "logLevel": conn.log_level,
        "subscriptions": sorted(conn.subscriptions),
        "lastId": last_id,
    }
    # Optional members: a reader takes one that is absent for empty, and skips one that is unknown.
    optional = {"id": session_id, "principal": principal, "data": data or None, **(marks or {})}
    optional["elicitations"] = conn.elicitations or None
    stored |= {key: value for key, value in optional.items() if value is not None}
    return encode_received(stored).decode()


def load(text: str | bytes, conn: Connection) -> Snapshot:
    """Read `text`. Its connection is like the new `conn`, with the stored session in it."""
    try:
        stored = json.loads(text.encode(errors="replace") if isinstance(text, str) else text)
        encode_received(stored)
    except (ValueError, RecursionError) as error:
        raise SnapshotError(f"The snapshot is not JSON: {error}") from None
    if not isinstance(stored, dict) or "format" not in stored:
        raise SnapshotError("This is not a snapshot: it names no format.")
    if stored["format"] != FORMAT:
        raise SnapshotError(
            f"The snapshot has format {quote(stored['format'])}; this release reads {FORMAT}."
        )
    _require(stored.get("state") in list(ConnectionState), "state")
    state = ConnectionState(stored["state"])
    level, uris = stored.get("logLevel"), stored.get("subscriptions")
    _require(level is None or level in LOG_LEVELS, "logLevel")
    _require(_is_list_of_strings(uris), "subscriptions")
    _require(_is_list_of_strings(stored.get("elicitations", [])), "elicitations")
    restored = Connection(conn.role, state, log_level=level, subscriptions=set(uris or ()))
    restored.discovery = conn.discovery
    restored.elicitations = tuple(stored.get("elicitations", ()))
    if stored.get("answer") is not None or state.name in ("INITIALIZING", "READY"):
        _require(state is not ConnectionState.DISCONNECTED, "state")
        restored.offer = _opening(stored, "offer", "clientInfo")
        restored.answer = _opening(stored, "answer", "serverInfo")
        restored.revision = restored.answer["protocolVersion"]
        if restored.revision not in conn.role.handshake_versions:
            version = quote(restored.revision)
            raise SnapshotError(f"The snapshot agreed on {version}, which is not served here.")
    restored.forget_history()
    for key, kind in (("id", str), ("principal", str), ("data", dict)):
        _require(isinstance(stored.get(key), kind | None), key)
    last_id: Any = stored.get("lastId")
    return Snapshot(
        restored,
        last_id if type(last_id) is int else 0,
        stored.get("id"),
        stored.get("principal"),
        member(stored, "data"),
        stored,
    )


def _opening(stored: Json, key: str, identity: str) -> Json:
    body = member(stored, key)
    _require(isinstance(body.get("protocolVersion"), str), f"{key}.protocolVersion")
    for name in ("capabilities", identity):
        _require(isinstance(body.get(name), dict), f"{key}.{name}")
    return body


def _is_list_of_strings(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(each, str) for each in value)


def _require(holds: bool, field: str) -> None:
    if not holds:
        raise SnapshotError(f"The snapshot is damaged: its {field} is missing or invalid.")
