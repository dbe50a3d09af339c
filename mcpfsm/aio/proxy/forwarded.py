"""One request of a host's, from its arrival until the server has answered it."""

import asyncio
import secrets
from collections.abc import Callable
from functools import partial

from ...core.events import Notification
from ...core.methods import INPUT_METHODS, MAY_NEED_INPUT, METHODS, lacking_for_input
from ...core.rules.handshake import shutting_down
from ...core.violation import LocalProtocolError
from ...core.vocabulary import (
    INTERNAL_ERROR,
    INVALID_PARAMS,
    META_CAPABILITIES,
    META_LOG_LEVEL,
    METHOD_NOT_FOUND,
    MODERN,
    Json,
    member,
    reaches,
)
from ..client.client import demands_tasks
from ..client.requests import READS
from ..client.tasks import declaring_tasks
from ..driver import logger
from ..errors import ConnectionClosed, RequestTimeout, RpcError, retry_after
from ..server.call import Call
from ..server.peer import Peer
from ..server.questions import asking_failed
from . import translate
from .upstream import Upstream

#: These only read, so they are sent once more if the server dies before it answers.
_REPEATABLE = READS | {"tasks/result"}
Sink = Callable[[Call, Notification], None]
NOT_SENT = {"outcome": "not sent"}


class ForwardedCall:
    """`on_streamed` takes the notifications of a request that turns out to be open-ended."""

    def __init__(self, call: Call, upstream: Upstream, timeout: float, on_streamed: Sink) -> None:
        self.call, self._upstream, self._timeout = call, upstream, timeout
        self._on_streamed = None if call.method in METHODS else partial(on_streamed, call)
        self.log_level = member(call.params, "_meta").get(META_LOG_LEVEL)
        #: The server has been sent it and has not answered, so it may yet ask about it.
        self.is_running = False
        #: The questions that the host has yet to answer.
        self.questions: set[asyncio.Task[Json]] = set()

    def can_carry(self, method: str, params: Json) -> bool:
        """Whether the server's request can be put to the host as a part of this call."""
        call = self.call
        return call.version != MODERN or (
            call.method in MAY_NEED_INPUT
            and method in INPUT_METHODS
            and not lacking_for_input(call.client_capabilities, method, params)
        )

    def hears_log(self, level: object) -> bool:
        return self.call.version != MODERN or reaches(str(level), self.log_level)

    # From the host to the server.

    async def send(self, log_level: str | None, progress_token: int | None) -> Json:
        """`progress_token` stands in for the host's, which another host may be using too."""
        call, upstream = self.call, self._upstream
        may_repeat, may_have_run = call.method in _REPEATABLE, False
        while True:
            try:
                await upstream.ready()
                if not upstream.client.has_room:
                    upstream.pause_host(call.peer)
                return await self._send_once(log_level, progress_token)
            except (ConnectionClosed, RequestTimeout) as error:
                may_have_run |= error.may_have_run
                may_repeat &= not isinstance(error, RequestTimeout) and retry_after(error) is None
                if not (may_repeat and self.is_running):
                    raise failure_for_host(call, error, may_have_run) from None
                may_repeat = False

    async def _send_once(self, log_level: str | None, progress_token: int | None) -> Json:
        call, upstream = self.call, self._upstream
        if call.method.startswith("tasks/") and (call.version == MODERN) != upstream.is_modern:
            # Tasks have another form in each era, so the host was given none of this server's.
            if call.method == "tasks/list":
                return {"tasks": []}
            raise RpcError(INVALID_PARAMS, "There is no such task.")
        params = translate.params_for_server(call, upstream.is_modern, log_level)
        if progress_token is not None:
            params = translate.replacing_meta(params, "progressToken", progress_token)
        self.is_running = True
        try:
            result = await self._request(params)
        except (RpcError, LocalProtocolError, ValueError) as error:
            self.is_running = False
            if not isinstance(error, RpcError):
                raise self._unsendable(error) from None
            return translate.outcome_of_error(call, upstream.is_modern, error)
        self.is_running = False
        return translate.result_for_host(call, upstream.is_modern, result)

    def _unsendable(self, error: Exception) -> RpcError:
        """A `ValueError` is for the likes of 1e999, which can be read but not written."""
        cause = error.violation.message if isinstance(error, LocalProtocolError) else error
        is_known = self._upstream.client.supports(self.call.method)
        message = f"This cannot be passed on to the server. {cause}"
        return RpcError(INVALID_PARAMS if is_known else METHOD_NOT_FOUND, message, NOT_SENT)

    async def _request(self, params: Json) -> Json:
        """The client follows rounds of input and tasks to their end, where the host cannot."""
        call, client, timeout = self.call, self._upstream.client, self._timeout
        if not self._upstream.is_modern:
            follow = self._upstream.has_tasks  # An old server's results need no other following.
            return await client.request(call.method, params or None, timeout=timeout, follow=follow)
        request = partial(client.request, timeout=timeout, on_streamed=self._on_streamed)
        if call.version == MODERN:
            try:
                # A call that holds a workflow's turn is followed to its end here.
                follow = bool(call.workflows)
                answer = self._ask_for_new_server if follow else None
                return await request(call.method, params, follow=follow, answer=answer)
            except RpcError as error:
                if call.method != "tools/call" or not demands_tasks(error):
                    raise
            params = translate.without_meta(params, META_CAPABILITIES)
            params = declaring_tasks(params, call.client_capabilities)
        return await request(call.method, params, answer=self._ask_for_new_server)

    # From the server to the host.

    async def ask(self, method: str, params: Json) -> Json | None:
        """The host's answer, or `None` if the call has ended first."""
        asking = asyncio.create_task(self._ask(method, params))
        self.questions.add(asking)
        try:
            await asyncio.wait([asking])
        finally:
            self.questions.remove(asking)
            asking.cancel()
        return None if asking.cancelled() else asking.result()

    async def _ask(self, method: str, params: Json) -> Json:
        if self.call.version != MODERN:
            return await ask_by_request(self.call.peer, method, params, self._timeout)
        name = method.partition("/")[0]
        return (await self.call.ask({name: translate.question_for_new_host(method, params)}))[name]

    async def _ask_for_new_server(self, method: str, params: Json) -> Json:
        """A new server takes only results for answers, so the host's error fails the call."""
        try:
            if (answer := await self.ask(method, params)) is None:
                raise asyncio.CancelledError
        except RpcError as error:
            raise asking_failed(error) from None
        return answer


async def ask_by_request(peer: Peer, method: str, params: Json, timeout: float) -> Json:
    try:
        return await peer.request(method, params or None, timeout=timeout)
    except RpcError as error:
        if method == "roots/list" and error.code == METHOD_NOT_FOUND:
            # The server was told that the host has roots, so it may not get this error.
            return {"roots": []}
        raise
    except LocalProtocolError as error:
        cause = f"This cannot be passed on to the host. {error.violation.message}"
        # A server takes "method not found" for a capability that was declared in vain.
        is_temporary = error.violation.rule == shutting_down.id
        raise RpcError(INTERNAL_ERROR if is_temporary else METHOD_NOT_FOUND, cause) from None
    except (ConnectionClosed, RequestTimeout) as error:
        raise RpcError(INTERNAL_ERROR, f"The host did not answer: {error}") from None


def failure_for_host(call: Call, error: Exception, may_have_run: bool = False) -> RpcError:
    """A server's stderr and address are for the operator, so a remote caller gets a reference."""
    cause = str(error)
    if call.peer.is_on_http and isinstance(error, ConnectionClosed):
        reference = secrets.token_hex(4)
        logger.warning("Reference %s: %r failed: %r", reference, call.method, cause)
        cause = f"the server failed. The proxy's log has the cause, under reference {reference}."
    wait = {} if (seconds := retry_after(error)) is None else {"retryAfter": seconds}
    if not may_have_run:
        return RpcError(INTERNAL_ERROR, f"{call.method} was not sent: {cause}", NOT_SENT | wait)
    message = f"The outcome of {call.method} is unknown, and the proxy will not send it again: "
    return RpcError(INTERNAL_ERROR, message + cause, {"outcome": "unknown", **wait})
