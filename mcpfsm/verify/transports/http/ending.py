"""Deleting a session, and seeing that the server has let go of it."""

from ....http.headers import EVENT_STREAM
from ....monitor.details import HttpReply
from .link import ERRAND_SECONDS, FOREIGN_ORIGIN, POSTING, Link

#: 202 is not among them, as it leaves the server time.
_DELETED = (200, 204)


async def end_session(link: Link, *, leaves_streams: bool, has_refused_origin: bool) -> None:
    """With `leaves_streams`, the session is deleted before its streams are closed."""
    if leaves_streams and link.sessions:
        link.reading.clear()
    else:
        await link.hang_up()
    if not link.sessions:
        return
    headers = link.session_headers()
    # A server may check the Origin of its POSTs alone. The other verbs come last, as one may work.
    if has_refused_origin:
        foreign = headers | {"Origin": FOREIGN_ORIGIN}
        await _try_refused(link, "GET", "foreign", foreign)
        if (await _try_refused(link, "DELETE", "foreign", foreign)).status in _DELETED:
            del link.sessions[0]
            return
    link.record_head("delete", "DELETE", headers)
    status = (await link.head_of_reply("DELETE", headers, link.timeout)).status
    await link.hang_up()
    link.record_reply("delete", HttpReply(status=status))
    del link.sessions[0]
    if status in _DELETED:
        link.record_head("after-delete", "POST", POSTING | headers)
        status = await link.status_of_ping("after-delete", headers)
        link.record_reply("after-delete", HttpReply(status=status))
        if leaves_streams:
            await _try_refused(link, "GET", "after-delete", headers)


async def _try_refused(link: Link, verb: str, purpose: str, headers: dict[str, str]) -> HttpReply:
    """Record a request that should be refused, and the head of its reply."""
    exchange, headers = f"{verb.lower()}-{purpose}", headers | {"Accept": EVENT_STREAM}
    link.record_head(exchange, verb, headers)
    link.record_reply(exchange, reply := await link.head_of_reply(verb, headers, ERRAND_SECONDS))
    return reply
