"""A server at a URL, the connections to it, and the reading of its replies."""

import asyncio
import ipaddress
import ssl
from collections.abc import AsyncIterable, AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from functools import partial
from http.cookiejar import CookieJar
from typing import Any, Self

import httpx2
from attrs import define, field, frozen

from ...core.wire import quote
from ...http.client import statuses
from ...http.client.exchange import ClientExchange
from ...http.headers import EVENT_STREAM, TOKEN

_CONNECT_SECONDS = 10
_KEEP_ALIVE_SECONDS = 2
_MOST_REDIRECTS = 3
_EXCHANGES_PER_POOL = 8
#: The official SDK's `BrowserAuth` adds a token only to a request that names its server in this.
_SERVER_URL_EXTENSION = "mcp.server_url"
_LOOPBACK_HOSTS = ("localhost", "*.localhost", "127.0.0.1", "[::1]")


@frozen
class Remote:
    url: httpx2.URL = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)
    auth: httpx2.Auth | None = field(default=None, repr=False)
    ssl_context: ssl.SSLContext | None = None
    #: The caller closes this transport, since one connection after another uses it.
    transport: httpx2.AsyncBaseTransport | None = None

    @classmethod
    def parse(cls, url: str, headers: Mapping[str, str], **http: Any) -> Self:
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
        return cls(parsed, {name: value.strip() for name, value in headers.items()}, **http)

    def __attrs_post_init__(self) -> None:
        if not isinstance(self.auth, httpx2.Auth | None):
            raise TypeError("auth is an httpx2.Auth. A fixed token goes in headers.")
        if not isinstance(self.ssl_context, ssl.SSLContext | None):
            raise TypeError("ssl_context is an ssl.SSLContext, as from ssl.create_default_context.")
        if self.ssl_context is not None and self.transport is not None:
            raise TypeError("A transport makes its own connections, so give it the SSL context.")

    @property
    def unproxied(self) -> dict[str, None]:
        """The mounts that keep loopback from `HTTP_PROXY`, for which httpx2 makes no exception."""
        hosts, host = [*_LOOPBACK_HOSTS], self.url.host
        with suppress(ValueError):
            address = ipaddress.ip_address(host)
            if address.is_loopback or address.is_unspecified:
                hosts.append(f"[{host}]" if address.version == 6 else host)
        return dict.fromkeys(f"all://{each}" for each in hosts)

    @property
    def address(self) -> str:
        """For messages. The rest of a URL can hold a password or a key."""
        return self.url.netloc.decode()

    @asynccontextmanager
    async def exchange(
        self,
        http: httpx2.AsyncClient,
        verb: str,
        headers: Mapping[str, str],
        body: bytes | AsyncIterable[bytes] = b"",
        auth: httpx2.Auth | None = None,
    ) -> AsyncIterator[httpx2.Response]:
        """Redirects are followed within the origin only, since the headers hold secrets."""
        request = http.build_request(verb, self.url, headers=headers, content=body or None)
        request.extensions[_SERVER_URL_EXTENSION] = str(self.url)
        send = partial(http.send, stream=True, auth=auth or httpx2.USE_CLIENT_DEFAULT)
        response = await send(request)
        try:
            for _ in range(_MOST_REDIRECTS):
                onward = response.next_request
                if onward is None or onward.method != verb or _origin(onward) != _origin(request):
                    break
                await response.aclose()
                response = await send(onward)
            yield response
        finally:
            await response.aclose()


@define
class _Pool:
    client: httpx2.AsyncClient
    exchanges: int = 0
    last_used: float = 0


class Connections:
    """The connections to one server.

    httpx2 looks through a whole pool each time a request starts or ends, so n requests at once in
    one pool cost n squared. They are therefore spread over small pools, which share their cookies.
    """

    def __init__(self, remote: Remote) -> None:
        self._remote = remote
        self._clock = asyncio.get_running_loop().time
        self._cookies = CookieJar()
        self._tls = remote.ssl_context or bool(remote.transport) or httpx2.create_ssl_context()
        self._pools: list[_Pool] = []

    @asynccontextmanager
    async def send(
        self, exchange: ClientExchange, auth: httpx2.Auth | None
    ) -> AsyncIterator[httpx2.Response]:
        pool = self._pool_with_room()
        pool.exchanges += 1
        try:
            await self._close_idle_pools()
            async with self._remote.exchange(
                pool.client, exchange.verb, exchange.headers, exchange.body, auth
            ) as response:
                yield response
        finally:
            pool.exchanges -= 1
            pool.last_used = self._clock()

    async def close(self) -> None:
        while self._pools:
            await self._close_last_pool()

    async def _close_last_pool(self) -> None:
        client = self._pools.pop().client
        if self._remote.transport is None:
            await client.aclose()

    def _pool_with_room(self) -> _Pool:
        for pool in self._pools:
            if pool.exchanges < _EXCHANGES_PER_POOL:
                return pool
        # The dispatcher times each request, and bounds how many there are.
        client = httpx2.AsyncClient(
            headers=self._remote.headers,
            transport=self._remote.transport,
            mounts=self._remote.unproxied,
            cookies=self._cookies,
            verify=self._tls,
            timeout=httpx2.Timeout(None, connect=_CONNECT_SECONDS),
            limits=httpx2.Limits(max_connections=None, keepalive_expiry=_KEEP_ALIVE_SECONDS),
        )
        self._pools.append(_Pool(client))
        return self._pools[-1]

    async def _close_idle_pools(self) -> None:
        """A pool drops its old connections only when it is used, which the last may never be."""
        idle_since = self._clock() - _KEEP_ALIVE_SECONDS
        while not self._pools[-1].exchanges and self._pools[-1].last_used < idle_since:
            await self._close_last_pool()


def _origin(request: httpx2.Request) -> tuple[str, bytes]:
    return request.url.scheme, request.url.netloc


def is_stream(response: httpx2.Response) -> bool:
    return statuses.is_stream(response.status_code, response.headers.get("content-type"))


async def events_of(
    response: httpx2.Response, limit: int, on_bytes: Callable[[], None] = lambda: None
) -> AsyncIterator[tuple[httpx2.ServerSentEvent, bool]]:
    """Each event of a stream, and whether the server terminated it with a blank line."""
    terminated = True

    async def chunks() -> AsyncIterator[bytes]:
        nonlocal terminated
        async for chunk in response.aiter_bytes():
            on_bytes()
            yield chunk
        terminated = False
        yield b"\n\n"  # Otherwise httpx2 drops what is left.

    stream = httpx2.Response(
        200,
        headers={"Content-Type": EVENT_STREAM},
        content=chunks(),
        request=response.request,
        default_encoding="utf-8-sig",
    )
    async for event in httpx2.EventSource(stream, max_event_size=limit):
        yield event, terminated


async def body_of(response: httpx2.Response, limit: int) -> bytes:
    """A whole body, or enough of one to show that it is past `limit`."""
    body = bytearray()
    async for chunk in response.aiter_bytes():
        body += chunk
        if len(body) > limit:
            break
    return bytes(body)
