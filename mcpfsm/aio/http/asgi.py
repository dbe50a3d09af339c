"""Moving one exchange's bytes between ASGI and the endpoint."""

import asyncio
from collections.abc import Awaitable, Callable, MutableMapping
from contextlib import suppress
from typing import Any, TypeAlias

from ...http.server.exchange import Exchange
from .endpoint_runner import EndpointRunner

Scope: TypeAlias = MutableMapping[str, Any]
Receive: TypeAlias = Callable[[], Awaitable[MutableMapping[str, Any]]]
Send: TypeAlias = Callable[[MutableMapping[str, Any]], Awaitable[None]]

#: ASGI cannot close a connection that has unsent data. Our runner puts a function that can under
#: this key of `scope["state"]`.
ABORT = "mcpfsm.abort"
#: Middleware takes an application that returns no response for a broken one, even if the client has
#: left. So it gets this status, which is what nginx logs for such a request.
_CLIENT_LEFT = 499


async def serve(
    runner: EndpointRunner, exchange: Exchange, scope: Scope, receive: Receive, send: Send
) -> None:
    """Pass the body to the endpoint, and write the reply."""
    if exchange.wants_body:
        await _read_body(runner, exchange, receive)
    else:
        runner.tick_soon()
    if not exchange.finished:
        await runner.run_first_step()  # If that is enough, nothing needs watching.
    if not exchange.has_output:
        await runner.run_first_step()  # A handler that works in a task of its own needs two.
    try:
        if not exchange.finished and await _follow(runner, exchange, scope, receive, send):
            return
        await send(_head_of(exchange))
        await send({"type": "http.response.body", "body": exchange.data_to_send()})
    except OSError:  # How some ASGI servers say that the client has left.
        return


async def _read_body(runner: EndpointRunner, exchange: Exchange, receive: Receive) -> None:
    """The endpoint refuses a body that stalls, and that has to interrupt the wait for it.

    The task is cancelled directly, since `asyncio.timeout` would cost every request its setting up.
    """
    task = asyncio.current_task(runner.loop)
    assert task is not None
    cancels_before = task.cancelling()
    while exchange.wants_body:
        runner.tick_soon()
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
            runner.endpoint.receive(exchange, event.get("body", b""), event.get("more_body", False))
        else:
            runner.endpoint.disconnect(exchange)


async def _follow(
    runner: EndpointRunner, exchange: Exchange, scope: Scope, receive: Receive, send: Send
) -> bool:
    """Write the reply as it comes, while watching for a disconnect. Returns whether it began."""
    changed, has_begun = asyncio.Event(), False

    def on_output() -> None:
        changed.set()
        if exchange.dropped:
            scope.get("state", {}).get(ABORT, lambda: None)()
            _interrupt(writing)  # A write to a client that does not read would never return.

    async def watch() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        runner.endpoint.disconnect(exchange)
        runner.tick()

    watcher = asyncio.create_task(watch())
    with suppress(TimeoutError):
        async with asyncio.timeout(None) as writing:
            exchange.on_output = on_output
            try:
                await _wait_for_output(exchange, changed)
                if not exchange.dropped:
                    has_begun = True
                    await send(_head_of(exchange))
                    await _write_body(runner, exchange, send, changed)
            finally:
                exchange.on_output = None
                watcher.cancel()
                runner.wake_handlers(exchange)
    return has_begun


async def _wait_for_output(exchange: Exchange, changed: asyncio.Event) -> None:
    while not exchange.has_output:
        changed.clear()
        await changed.wait()


async def _write_body(
    runner: EndpointRunner, exchange: Exchange, send: Send, changed: asyncio.Event
) -> None:
    while not exchange.dropped:
        data, is_over = exchange.data_to_send(), exchange.finished
        runner.wake_handlers(exchange)
        await send({"type": "http.response.body", "body": data, "more_body": not is_over})
        if is_over:
            return
        await _wait_for_output(exchange, changed)


def _head_of(exchange: Exchange) -> dict[str, Any]:
    if exchange.dropped:
        return {"type": "http.response.start", "status": _CLIENT_LEFT, "headers": []}
    headers = [(name.encode(), value.encode()) for name, value in exchange.reply_headers]
    return {"type": "http.response.start", "status": exchange.status, "headers": headers}


def _interrupt(timeout: asyncio.Timeout) -> None:
    if not timeout.expired():
        timeout.reschedule(0)
