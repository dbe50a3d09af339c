"""A server whose handler ignores its cancellation, for the soak."""

import asyncio
from contextlib import suppress
from typing import Any

from mcpfsm.aio import Call, Server

server = Server("stubborn", "1")


@server.handler("tools/call")
async def never_stop(call: Call) -> dict[str, Any]:
    while True:
        with suppress(asyncio.CancelledError):
            await call.progress(1)
            await asyncio.sleep(600)
