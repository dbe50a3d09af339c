"""Moving one exchange's bytes between ASGI and the endpoint."""

import asyncio
from collections.abc import Awaitable, Callable, MutableMapping
from contextlib import suppress
from typing import Any, TypeAlias

from ...http.server.exchange import Exchange
from .host import Host

Scope: TypeAlias = MutableMapping[str, Any]
Receive: TypeAlias = Callable[[], Awaitable[MutableMapping[str, Any]]]
Send: TypeAlias = Callable[[MutableMapping[str, Any]], Awaitable[None]]

#: ASGI cannot close a connection that has unsent data. Our runner puts a function that can under
#: this key of `scope["state"]`.
ABORT = "mcpfsm.abort"


async def serve(host: Host, exchange: Exchange, scope: Scope, receive: Receive, send: Send) -> None:
    """Pass the body to the endpoint, and write the reply."""
    if exchange.wants_body:
        await _read_body(host, exchange, receive)
    else:
        host.tick_soon()
    if not exchange.finished:
        await host.give_one_turn()  # If that is enough, nothing needs watching.
    try:
        if not exchange.finished:
            await _follow(host, exchange, scope, receive, send)
        elif not exchange.dropped:
            await send(_head_of(exchange))
            await send({"type": "http.response.body", "body": exchange.data_to_send()})
    except OSError:  # How some ASGI servers say that the client has left.
        return


async def _read_body(host: Host, exchange: Exchange, receive: Receive) -> None:
    """The endpoint refuses a body that stalls, and that has to interrupt the wait for it.

    The task is cancelled directly, since `asyncio.timeout` would cost every request its setting up.
    """
    task = asyncio.current_task(host.loop)
    assert task is not None
    cancels_before = task.cancelling()
    while exchange.wants_body:
        host.tick_soon()
        exchange.on_output = task.cancel
        try:
            event = await receive()
        except asyncio.CancelledError:
            if not exchange.finished or task.uncancel() > cancels_before:
                raise
            return
        finally:
            exchange.on_output = None
        if event["type"] == "http.request":
            host.endpoint.receive(exchange, event.get("body", b""), event.get("more_body", False))
        else:
            host.endpoint.disconnect(exchange)


async def _follow(
    host: Host, exchange: Exchange, scope: Scope, receive: Receive, send: Send
) -> None:
    """Write the reply as it comes, while watching for a disconnect."""
    news = asyncio.Event()

    def on_output() -> None:
        news.set()
        if exchange.dropped:
            scope.get("state", {}).get(ABORT, lambda: None)()
            _interrupt(writing)  # A write to a client that does not read would never return.

    async def watch() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        host.endpoint.disconnect(exchange)
        host.tick()

    watcher = asyncio.create_task(watch())
    with suppress(TimeoutError):
        async with asyncio.timeout(None) as writing:
            exchange.on_output = on_output
            try:
                await _write(host, exchange, send, news)
            finally:
                exchange.on_output = None
                watcher.cancel()
                host.note_room(exchange)


async def _write(host: Host, exchange: Exchange, send: Send, news: asyncio.Event) -> None:
    has_begun = is_over = False
    while not (is_over or exchange.dropped):
        if not exchange.has_output:
            news.clear()
            await news.wait()
        elif not has_begun:
            has_begun = True
            await send(_head_of(exchange))
        else:
            data, is_over = exchange.data_to_send(), exchange.finished
            host.note_room(exchange)
            await send({"type": "http.response.body", "body": data, "more_body": not is_over})


def _head_of(exchange: Exchange) -> dict[str, Any]:
    headers = [(name.encode(), value.encode()) for name, value in exchange.reply_headers]
    return {"type": "http.response.start", "status": exchange.status, "headers": headers}


def _interrupt(timeout: asyncio.Timeout) -> None:
    if not timeout.expired():
        timeout.reschedule(0)
