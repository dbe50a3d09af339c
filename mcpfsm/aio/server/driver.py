"""One connection of a server, whatever carries it."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import Any

from ...core.events import Notification, Ready, Request
from ...core.methods import MAY_NEED_INPUT
from ...core.server import ServerDispatcher
from ...core.user_guards import brings_ticket
from ...core.vocabulary import INTERNAL_ERROR, MODERN_VERSIONS, RESOURCE_NOT_FOUND, Json
from ..driver import CANCEL_GRACE, AlreadyAnswered, Driver
from ..errors import RpcError
from .base import BaseServer, NotificationHandler, SessionHook, run_hook
from .call import Call, Handler, copy_of
from .defaults import accept_uri
from .rerun import Rerun

#: The seconds between tries of a read that decides whether a subscriber hears of an update.
_CHECK_PAUSES = (1, 2, 4, 8, 16, 30, 60)


class ServerDriver(Driver[ServerDispatcher]):
    """Runs a server's handlers and hooks for one dispatcher, whose clock has to be the loop's.

    `flush` takes the dispatcher's output, and `room` waits until the transport can take more of
    it for an exchange. A transport calls `finish` when the session has ended, and only
    `stop_handlers` when the session lives on elsewhere.
    """

    #: False for requests that mcpfsm makes itself, which users' middleware should not see.
    uses_middleware = True

    def __init__(
        self,
        server: BaseServer,
        dispatcher: ServerDispatcher,
        flush: Callable[[], None],
        room: Callable[[object], Awaitable[object]] | None = None,
    ) -> None:
        super().__init__(dispatcher, flush)
        self.server, self._room = server, room
        self._ready_hooks: asyncio.Task[None] | None = None
        self._is_finished = False
        #: The handlers of the calls that came on this connection and are parked.
        self._parked_handlers: dict[asyncio.Task[None], None] = {}

    async def wait_for_room(self, exchange: object = None) -> None:
        if self._room is not None:
            await self._room(exchange)

    def is_addressed(self, principal: str | None) -> bool:
        """Whether an announcement for `principal` is meant for this connection."""
        return principal is None or principal == self.dispatcher.session.principal

    def announce(self, method: str, params: Json | None, principal: str | None = None) -> None:
        if self.is_addressed(principal):
            # Guards decide what this client may hear, so they must not see the announcer's context.
            self.context_of(None).run(self._announce, method, params)

    def _announce(self, method: str, params: Json | None) -> None:
        self.dispatcher.announce(method, params)
        self.wake()

    # Handlers.

    def handle(self, request: Request) -> Coroutine[Any, Any, Json]:
        call = Call(self, request)
        if self.dispatcher._receipts:
            self._start_receipt(call)
        if request.version in MODERN_VERSIONS and request.method in MAY_NEED_INPUT:
            return self._handle_in_rounds(call)
        is_subscribe, dispatcher = request.method == "resources/subscribe", self.dispatcher
        must_be_readable = is_subscribe and dispatcher.config._check_every_update
        if must_be_readable and dispatcher._is_check_of_update(request):
            return self._check_update(request)
        return self._start(call)

    def _start_receipt(self, call: Call) -> None:
        pending = call._request._pending
        receipt = call._receipt = self.dispatcher._receipts.get(pending)
        if receipt is not None and not brings_ticket(self.dispatcher.config.role, pending.message):
            for start in receipt.on_start:
                start()

    def park(self, request: Request, input_required: Json) -> None:
        """Answer with a question. The handler goes on, and no longer ends with this connection."""
        self.dispatcher.respond(request, input_required)
        handler = self.tasks.pop(request)
        self._parked_handlers[handler] = None
        handler.add_done_callback(self._parked_handlers.pop)
        self.wake()

    def on_notification(self, event: Notification) -> None:
        if handler := self.server.notification_handler_for(event.method, self.dispatcher.session):
            self.spawn(self._notify_when_ready(handler, event.params))

    async def _handle_in_rounds(self, call: Call) -> Json:
        """Serve a 2026-07-28 request that may be answered with a question, or may bring answers."""
        server, request = self.server, call._request
        if brings_ticket(self.dispatcher.config.role, request._pending.message):
            return await server.resume_parked(call)
        if call.client_capabilities:  # Without any, it cannot be asked.
            call._remember_params()
        if call.method in server.rerun_methods:
            call._rerun = Rerun(server.signer, call.method, call._params_as_sent, call.principal)
            return await self._start(call)
        call._new_parked_job = partial(server.new_parked_job, asyncio.current_task())
        try:
            result = await self._start(call)
        except (KeyboardInterrupt, GeneratorExit):
            raise
        except BaseException as error:
            _finish_parked(call, error)
            raise
        if call._parked_job is not None:
            _finish_parked(call, result)
        return result

    async def _check_update(self, request: Request) -> Json:
        """A fault of the server's own, such as its database's outage, is no refusal."""
        for pause in _CHECK_PAUSES:
            try:
                return await self._allow_if_readable(request)
            except Exception as error:
                if not _is_temporary(error):
                    raise
            await asyncio.sleep(pause)
        return await self._allow_if_readable(request)

    async def _allow_if_readable(self, request: Request) -> Json:
        """The application does not decide subscriptions, so a caller hears of what it may read.

        That is decided for each update and not for the subscription, since a folder cannot be read,
        nor can a resource that is yet to be made.
        """
        await self._start(Call(self, request))
        if not self.dispatcher._guards_allow_read(request):
            raise RpcError(RESOURCE_NOT_FOUND, "A guard refuses the read.")
        read = Call(self, request)
        read.method, read.params = "resources/read", {"uri": request.params["uri"]}
        return await self._proceed(0, read)

    def _start(self, call: Call) -> Coroutine[Any, Any, Json]:
        return self._handle_when_ready(call) if self._ready_hooks else self._proceed(0, call)

    def _proceed(self, depth: int, call: Call) -> Coroutine[Any, Any, Json]:
        """Run the middleware from `depth` inwards, and the handler inside them."""
        layers = self.server.middleware_layers
        if depth == len(layers) or not self.uses_middleware:
            handling = self._handler_of(call)(call)
        else:
            if depth == 0:
                # Middleware may change the params. A subscription must not follow.
                call.params = copy_of(call.params)
            handling = layers[depth](call, partial(self._proceed, depth + 1))
        return handling if call._rerun is None else call._rerun.result_of(handling)

    def _handler_of(self, call: Call) -> Handler:
        is_trial_read = call.method == "resources/read" and self.dispatcher._is_check(call._request)
        if is_trial_read and not self.server.has_handler(call.method):
            return accept_uri  # The server only announces, so there is no read to go by.
        handle, workflows = self.server.handler_for(call.method), self.server.workflow_service
        return handle if workflows is None else workflows.around(handle, call)

    async def _handle_when_ready(self, call: Call) -> Json:
        await self.wait_for_ready_hooks()
        return await self._proceed(0, call)

    async def _notify_when_ready(self, handler: NotificationHandler, params: Json) -> None:
        await self.wait_for_ready_hooks()
        await handler(params)

    # The session's hooks.

    def on_ready(self, event: Ready) -> None:
        super().on_ready(event)
        if self.server.ready_hooks:
            self._ready_hooks = self.start_task(self._run_ready_hooks())

    async def wait_for_ready_hooks(self, timeout: float | None = None) -> None:
        if self._ready_hooks is not None and not self._ready_hooks.done():
            await asyncio.wait([self._ready_hooks], timeout=timeout)

    async def finish(self) -> None:
        """Stop the handlers of a session that has ended, and then run the `on_close` hooks.

        A parked call is still using its session, so the hooks wait for it, but the transport not.
        """
        if self._is_finished:
            return
        self._is_finished = True
        await self.wait_for_ready_hooks(self._hook_timeout)
        await self.stop_handlers()
        if not self._parked_handlers:
            await self._run_close_hooks()
        elif self.server.close_hooks:
            self.server.close_later(list(self._parked_handlers), self._run_close_hooks)

    @property
    def _hook_timeout(self) -> float:
        return max(self.dispatcher.config.drain_timeout, CANCEL_GRACE)

    async def _run_close_hooks(self) -> None:
        timeout = self._hook_timeout
        for hook in reversed(self.server.close_hooks):
            task = self.start_task(self._run_hook("on_close", hook))
            await asyncio.wait([task], timeout=timeout)
            if task.cancel():
                self.log(logging.WARNING, "An on_close hook was cancelled after %g s.", timeout)

    async def _run_ready_hooks(self) -> None:
        for hook in self.server.ready_hooks:
            await self._run_hook("on_ready", hook)

    async def _run_hook(self, name: str, hook: SessionHook) -> None:
        try:
            await run_hook(hook, self.dispatcher.session)
        except Exception as error:
            self.log(logging.ERROR, "An %s hook failed.", name, error=error)


def _is_temporary(error: Exception) -> bool:
    """Whether a later read may go better. The other errors say that this one is not to be had."""
    if isinstance(error, RpcError):
        return error.code == INTERNAL_ERROR
    return not isinstance(error, LookupError | PermissionError | FileNotFoundError)


def _finish_parked(call: Call, outcome: Json | BaseException) -> None:
    if job := call._parked_job:
        job.finish(outcome)
        if job.is_parked:
            raise AlreadyAnswered
