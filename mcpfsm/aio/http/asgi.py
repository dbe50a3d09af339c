"""The little of HTTP that the endpoint needs: headers, a bounded body, and whole replies."""

from collections.abc import Awaitable, Callable, Iterable, MutableMapping
from functools import lru_cache
from typing import Any, TypeAlias

from ...core.vocabulary import INTERNAL_ERROR, INVALID_REQUEST, Json, RequestId
from ...core.wire import encode

Scope: TypeAlias = MutableMapping[str, Any]
Receive: TypeAlias = Callable[[], Awaitable[MutableMapping[str, Any]]]
Send: TypeAlias = Callable[[MutableMapping[str, Any]], Awaitable[None]]
#: By lower-case name.
Headers: TypeAlias = dict[bytes, bytes]
HeaderList: TypeAlias = Iterable[tuple[bytes, bytes]]

JSON, EVENT_STREAM = b"application/json", b"text/event-stream"


class Refusal(Exception):
    """The transport turns a request away. The client gets the status and a JSON-RPC error."""

    def __init__(
        self, status: int, text: str, code: int = INVALID_REQUEST, headers: HeaderList = ()
    ) -> None:
        super().__init__(text)
        self.status, self.code, self.headers = status, code, headers
        self.request_id: RequestId | None = None

    def body(self) -> bytes:
        named: Json = {} if self.request_id is None else {"id": self.request_id}
        return encode(
            {"jsonrpc": "2.0", **named, "error": {"code": self.code, "message": str(self)}}
        )


class Unavailable(Refusal):
    """The same request may well succeed later."""

    def __init__(self, text: str, retry_after: int = 1) -> None:
        super().__init__(503, text, INTERNAL_ERROR, [(b"retry-after", b"%d" % retry_after)])


def headers_of(scope: Scope) -> Headers:
    """Repeats are joined, so that a proxy and we cannot each believe a different one."""
    headers: Headers = dict(scope["headers"])
    if len(headers) < len(scope["headers"]):
        headers = {}
        for name, value in scope["headers"]:
            headers[name] = headers[name] + b", " + value if name in headers else value
    return headers


@lru_cache(maxsize=64)
def accepts(accept: bytes, media_type: bytes) -> bool:
    """Whether the most specific range in `accept` that covers `media_type` allows it."""
    allowed = {}
    for item in accept.lower().replace(b" ", b"").split(b","):
        media_range, *parameters = item.split(b";")
        allowed[media_range] = not any(p.rstrip(b"0.") == b"q=" for p in parameters)
    covering = (media_type, media_type.partition(b"/")[0] + b"/*", b"*/*")
    return next((allowed[each] for each in covering if each in allowed), False)


async def read_body(receive: Receive, headers: Headers, limit: int) -> bytes | None:
    """The body, or `None` if the client left. Reading stops as soon as it passes `limit`."""
    declared = headers.get(b"content-length", b"")
    size = int(declared[:20]) if declared.isdigit() else 0
    body = bytearray()
    while max(size, len(body)) <= limit:
        event = await receive()
        if event["type"] != "http.request":
            return None
        body += event.get("body", b"")
        if not event.get("more_body") and len(body) <= limit:
            return bytes(body)
    raise Refusal(413, f"The body is over {limit} bytes.")


async def reply(send: Send, status: int, body: bytes = b"", headers: HeaderList = ()) -> None:
    """Send a whole reply, whose body is JSON or empty."""
    fields = [*headers] if status == 204 else [(b"content-length", b"%d" % len(body)), *headers]
    if body:
        fields.append((b"content-type", JSON))
    try:
        await send({"type": "http.response.start", "status": status, "headers": fields})
        await send({"type": "http.response.body", "body": body})
    except OSError:  # How some ASGI servers say that the client has left.
        return
