"""A server at a URL, and the reading of its replies."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Self

import httpx2
from attrs import define, field, frozen

from ...core.wire import quote
from .mirror import TOKEN

_CONNECT_SECONDS = 10
_MOST_REDIRECTS = 3


@frozen
class Remote:
    url: httpx2.URL = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)

    @classmethod
    def parse(cls, url: str, headers: Mapping[str, str]) -> Self:
        """Raises `ValueError`, with no secret in its text, for what could not be sent."""
        try:
            parsed = httpx2.URL(url)
        except httpx2.InvalidURL as error:
            raise ValueError(f"The URL is not valid: {error}") from None
        if parsed.scheme not in ("http", "https") or not parsed.host or (parsed.port or 0) > 65535:
            raise ValueError("Give a URL such as http://127.0.0.1:8000/mcp.")
        for name, value in headers.items():
            if not TOKEN.fullmatch(name):
                raise ValueError(f"{quote(name)} is no header name.")
            if not (value.isascii() and value.isprintable()):
                raise ValueError(f"The value of the header {name} has to be printable ASCII.")
        return cls(parsed, {name: value.strip() for name, value in headers.items()})

    @property
    def address(self) -> str:
        """For messages. The rest of a URL can hold a password or a key."""
        return self.url.netloc.decode()

    def connect(self) -> httpx2.AsyncClient:
        # The dispatcher times each request, and bounds how many there are.
        return httpx2.AsyncClient(
            headers=self.headers,
            timeout=httpx2.Timeout(None, connect=_CONNECT_SECONDS),
            limits=httpx2.Limits(max_connections=None, keepalive_expiry=2),
        )

    @asynccontextmanager
    async def exchange(
        self, http: httpx2.AsyncClient, verb: str, headers: Mapping[str, str], body: bytes = b""
    ) -> AsyncIterator[httpx2.Response]:
        """Redirects are followed within the origin only, since the headers hold secrets."""
        request = http.build_request(verb, self.url, headers=headers, content=body or None)
        response = await http.send(request, stream=True)
        try:
            for _ in range(_MOST_REDIRECTS):
                onward = response.next_request
                if onward is None or onward.method != verb or _origin(onward) != _origin(request):
                    break
                await response.aclose()
                response = await http.send(onward, stream=True)
            yield response
        finally:
            await response.aclose()


@define
class Cursor:
    """Where a stream stood, so that it can be taken up again."""

    last_event_id: str = ""
    retry_seconds: float = 1.0

    @property
    def headers(self) -> dict[str, str]:
        return {"Last-Event-ID": self.last_event_id} if self.last_event_id else {}


def is_stream(response: httpx2.Response) -> bool:
    media_type = response.headers.get("content-type", "").partition(";")[0]
    return response.is_success and media_type.strip().lower() == "text/event-stream"


async def stream_of(response: httpx2.Response, cursor: Cursor, limit: int) -> AsyncIterator[bytes]:
    """The messages in an event stream."""
    async for event in httpx2.EventSource(response, max_event_size=limit):
        if event.id and event.id.isascii() and event.id.isprintable():
            cursor.last_event_id = event.id.strip()
        if event.retry is not None:
            # Zero would let a server spin us, and an int can be too large for a float.
            cursor.retry_seconds = min(max(event.retry, 10), 86_400_000) / 1000
        if event.event == "message" and event.data.strip():
            yield event.data.encode()


async def body_of(response: httpx2.Response, limit: int) -> bytes:
    """A whole body, or enough of one to show that it is past `limit`."""
    body = bytearray()
    async for chunk in response.aiter_bytes():
        body += chunk
        if len(body) > limit:
            break
    return bytes(body)


def _origin(request: httpx2.Request) -> tuple[str, bytes]:
    return request.url.scheme, request.url.netloc
