"""URL elicitations in 2025-11-25, whose end may be announced only to the client that was asked.

A session remembers the ids that it was given, in a request or in the error that demands a visit.
"""

import hashlib
import secrets
from collections.abc import Iterable

from .connection import Connection
from .vocabulary import TASKS_VERSION, URL_ELICITATION_REQUIRED, Json, member

COMPLETE = "notifications/elicitation/complete"
#: How many ids a session remembers. The end of an older elicitation is not announced.
REMEMBERED = 64


def with_id(conn: Connection, method: str, params: Json | None) -> Json | None:
    """2026-07-28 has no `elicitationId`, so a handler for both eras may well give none."""
    is_url = method == "elicitation/create" and params is not None and params.get("mode") == "url"
    if params and is_url and conn.revision == TASKS_VERSION and "elicitationId" not in params:
        return {**params, "elicitationId": secrets.token_hex(16)}
    return params


def note_asked(conn: Connection, params: object) -> None:
    if isinstance(params, dict) and "elicitationId" in params:
        conn.elicitations = joined(conn.elicitations, [_digest(params)])


def joined(older: Iterable[str], newer: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys([*older, *newer]))[-REMEMBERED:]


def note_demanded(conn: Connection, error: Json) -> None:
    demanded = member(error, "data").get("elicitations")
    if error["code"] == URL_ELICITATION_REQUIRED and isinstance(demanded, list | tuple):
        for params in demanded:
            note_asked(conn, params)


def was_asked(conn: Connection, params: Json | None) -> bool:
    return _digest(params or {}) in conn.elicitations


def _digest(params: Json) -> str:
    """A digest of the id keeps a stored session small, however long the id is."""
    return hashlib.sha256(ascii(params.get("elicitationId")).encode()).hexdigest()[:20]
