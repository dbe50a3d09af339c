"""Behind a load balancer, and inside a framework's middleware."""

import asyncio
from contextlib import suppress

import pytest
from starlette.middleware.base import BaseHTTPMiddleware

from tests.http.harness import call, cancel, serving, settle, virtual

HOLD = call("hold", tag="t")


@pytest.mark.parametrize("form", ["2026-07-28", "session", "batch"])
@virtual
async def test_a_silent_call_s_stream_begins_after_15_seconds(form):
    async with serving() as web:
        session = await web.open("2025-03-26")
        message = [cancel(9), HOLD] if form == "batch" else HOLD
        reply = web.modern(HOLD) if form == "2026-07-28" else web.post(message, session)
        await asyncio.sleep(14.9)
        assert reply.status is None
        await asyncio.sleep(30.2)
        assert (reply.status, reply.body) == (200, b": keep-alive\n\n" * 3)
        web.tools.gates["t"].set()
        (answer,) = (await reply).messages
        assert "result" in (answer[0] if form == "batch" else answer)


@virtual
async def test_a_client_that_takes_only_json_gets_no_stream_however_slow_the_call():
    async with serving() as web:
        reply = web.modern(HOLD, {"accept": "application/json"})
        await asyncio.sleep(40)
        web.tools.gates["t"].set()
        assert (await reply).headers["content-type"] == "application/json"


@pytest.mark.parametrize("when", ["uploading", "silent", "streaming"])
@virtual
async def test_a_client_may_leave_under_starlette_s_base_middleware(when):
    async def pass_on(request, call_next):
        return await call_next(request)

    async with serving() as web:
        wrapped = BaseHTTPMiddleware(web.app, pass_on)

        async def as_uvicorn(scope, receive, send):
            async def send_or_drop(event):
                with suppress(OSError):
                    await send(event)

            await wrapped(scope, receive, send_or_drop)

        web.app = as_uvicorn
        reply = web.modern(HOLD)
        reply.ends_body = when != "uploading"
        await asyncio.sleep(20 if when == "streaming" else 1)
        reply.hang_up()
        await reply  # This is where "No response returned" would be raised.
        await settle()
        assert web.tools.cancelled == (set() if when == "uploading" else {"t"})
