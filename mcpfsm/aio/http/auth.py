"""Tells the work of a caller's `httpx2.Auth` apart from the server's."""

from collections.abc import AsyncGenerator, Callable
from contextlib import AbstractContextManager, aclosing, nullcontext

import httpx2
from attrs import define


@define(eq=False)
class WatchedAuth(httpx2.Auth):
    """For one exchange. A sign-in may be slow, so `auth` runs inside `waiting`, untimed."""

    auth: httpx2.Auth
    waiting: Callable[[], AbstractContextManager[None]]
    #: Whether the server may have the request, and has not refused it.
    is_with_server: bool = False
    #: The reply that made `auth` look for another token.
    refusal: httpx2.Response | None = None

    async def async_auth_flow(
        self, request: httpx2.Request
    ) -> AsyncGenerator[httpx2.Request, httpx2.Response]:
        async with aclosing(self.auth.async_auth_flow(request)) as flow:
            step = anext(flow)
            while True:
                try:
                    with nullcontext() if self.is_with_server else self.waiting():
                        onward = await step
                except StopAsyncIteration:
                    return
                if is_for_server := onward is request or onward.url == request.url:
                    self.is_with_server, self.refusal = True, None
                reply = yield onward
                if is_for_server and reply.status_code in (401, 403):
                    self.is_with_server, self.refusal = False, reply
                step = flow.asend(reply)
