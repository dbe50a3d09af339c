"""The limit for any ASGI server: it echoes a body unread, on the runner that `serve` uses."""

import sys
from contextlib import AbstractAsyncContextManager, nullcontext

from mcpfsm.aio.http.asgi import Receive, Scope, Send
from mcpfsm.aio.http.runner import run


class Echo:
    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        body = (await receive())["body"]
        headers = [(b"content-length", b"%d" % len(body)), (b"content-type", b"application/json")]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": body})

    def lifespan(self) -> AbstractAsyncContextManager[None]:
        return nullcontext()

    async def is_ready(self) -> bool:
        return True

    async def drain(self) -> None:
        """It has no work that lasts."""


if __name__ == "__main__":
    run(Echo(), "127.0.0.1", int(sys.argv[1]), beside=lambda routes: routes)
