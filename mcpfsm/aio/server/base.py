"""What every kind of server has in common, which is all that a transport needs of one."""

import asyncio
import hashlib
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable
from contextlib import asynccontextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias, TypedDict, TypeVar, Unpack, cast

from attrs import evolve

from ...core.config import ServerConfig
from ...core.lifecycle import Lifecycle
from ...core.methods import Method
from ...core.receipts import Watcher
from ...core.session import Session
from ...core.subscriptions import check_announcement
from ...core.violation import LocalProtocolError
from ...core.vocabulary import Json
from ...core.wire import Limits
from ..driver import first_of, logger
from .call import Call, Handler, ParkedJob, Result
from .finished import FinishedHook, FinishedHooks
from .peer import Peer
from .rerun import StateSigner

if TYPE_CHECKING:  # Only a server that has tasks, questions or workflows pays for importing these.
    from ...core.workflows.workflow import Workflow
    from .tasks.job import Jobs
    from .tasks.options import TaskOptions
    from .workflows.service import WorkflowService

NotificationHandler: TypeAlias = Callable[[Json], Coroutine[Any, Any, None]]
Middleware: TypeAlias = Callable[[Call, Handler], Coroutine[Any, Any, Json]]
Hook: TypeAlias = Callable[[], object]
SessionHook: TypeAlias = Callable[[Session], object]
#: How a transport hears an announcement: its method, its params, and the principal if it has one.
Audience: TypeAlias = Callable[[str, Json | None, str | None], None]
Asgi: TypeAlias = Callable[[Any, Any, Any], Awaitable[None]]
#: The key of the ASGI scope under which `around_http` may name the caller.
PRINCIPAL = "mcpfsm.principal"
HookT = TypeVar("HookT", bound=Hook)
SessionHookT = TypeVar("SessionHookT", bound=SessionHook)
FinishedHookT = TypeVar("FinishedHookT", bound=FinishedHook)
MiddlewareT = TypeVar("MiddlewareT", bound=Callable[[Call, Handler], Coroutine[Any, Any, Result]])


class ServerOptions(TypedDict, total=False):
    """The fields of `ServerConfig`."""

    about: Json
    instructions: str
    tolerant: bool
    relay: bool
    versions: Iterable[str]
    capabilities: Json
    methods: Iterable[Method]
    required_capabilities: Json
    limits: Limits
    lifecycle: Lifecycle | None
    request_timeout: float
    max_request_timeout: float
    drain_timeout: float
    cache_ttl_ms: int
    cache_scope: str
    check_subresources: bool


class BaseServer:
    """Hooks, middleware and announcements. A subclass says which handler serves each method."""

    #: On stdio, this is shown the client's first message, unjudged, before the start-up hooks run.
    preview: Callable[[object], None] | None = None

    def __init__(
        self,
        config: ServerConfig,
        state_key: bytes | str | None = None,
        state_lifetime: float = 600,
        task_options: "TaskOptions | None" = None,
        workflows: "Iterable[Workflow]" = (),
    ) -> None:
        #: The configuration as the user gave it, before `complete_config`.
        self._given = config
        self._config: ServerConfig | None = None
        self._startup_hooks: list[Hook] = []
        self._shutdown_hooks: list[Hook] = []
        self._finished = FinishedHooks()
        self._users = 0
        self._has_started = False
        self._starting = asyncio.Lock()
        self._task_options = task_options
        #: The `on_close` hooks that wait for a parked call, each with the future that starts them.
        self._late_closes: dict[asyncio.Task[None], asyncio.Future[None]] = {}

        # For drivers and transports.
        self.middleware_layers: list[Middleware] = []
        self.ready_hooks: list[SessionHook] = []
        self.close_hooks: list[SessionHook] = []
        #: Whether those hooks also need the end of each 2026-07-28 request, which takes time.
        self.closes_sessionless = False
        self.watchers: list[Watcher] = []
        self.audiences: set[Audience] = set()
        #: Given a session's id and a change, in case its GET stream misses it. Not with Redis.
        self.change_logs: set[Callable[[str, str, Json], None]] = set()
        self.peer_finders: set[Callable[[str], Peer | None]] = set()
        #: How each transport counts the sessions that it has here.
        self.session_counters: set[Callable[[], int]] = set()
        #: How a transport ends a session that has no peer to be found, by its id and a reason.
        self.session_enders: set[Callable[[str, str], None]] = set()
        #: The Redis in which a transport keeps its sessions, and so where tasks go by default.
        self.redis_url: str | None = None
        #: Set on stdio, where every task is that one client's although it has no principal.
        self.has_one_client = False
        self.rerun_methods: set[str] = set()
        self.signer = StateSigner(lifetime=state_lifetime)
        if state_key is not None:
            key = state_key.encode() if isinstance(state_key, str) else state_key
            self.signer = StateSigner(key, state_lifetime)
        self.workflows = tuple(workflows)
        self.workflow_service: WorkflowService | None = None
        if self.workflows:
            from .workflows import service

            self.workflow_service = service.WorkflowService(self, self.workflows)

    # For a subclass to fill in.

    def handler_for(self, method: str) -> Handler:
        raise NotImplementedError

    def has_handler(self, method: str) -> bool:
        """Whether that handler is the application's, and no default."""
        return True

    def notification_handler_for(self, method: str, session: Session) -> NotificationHandler | None:
        raise NotImplementedError

    def complete_config(self, given: ServerConfig) -> ServerConfig:
        """Add what follows from the handlers to the user's configuration."""
        return given

    def around_http(self, endpoint: Asgi) -> Asgi:
        """Put the server's own authentication before the HTTP endpoint, wherever that is served."""
        return endpoint

    def beside_http(self, fallback: Asgi) -> Asgi:
        """Put the server's own routes before `fallback`, for paths other than the endpoint."""
        return fallback

    def ticket_prefix(self, config: ServerConfig) -> str:
        """How our tickets begin: alike on all workers, and unlike a proxied server's tickets."""
        return f"parked.{hashlib.sha256(ascii(config.name).encode()).hexdigest()[:8]}."

    # Registration.

    def middleware(self, layer: MiddlewareT) -> MiddlewareT:
        """Run `async def layer(call, proceed)` around every handler. The first is outermost.

        It returns the result, which it usually gets from `await proceed(call)`.
        """
        self._require_unstarted("middleware")
        if not inspect.iscoroutinefunction(layer):
            raise TypeError("Middleware has to be an async def that takes (call, proceed).")
        self.middleware_layers.append(cast(Middleware, layer))
        return layer

    def on_startup(self, hook: HookT) -> HookT:
        """Run `hook`, plain or async, once before the first message is served."""
        self._startup_hooks.append(hook)
        return hook

    def on_shutdown(self, hook: HookT) -> HookT:
        """Run `hook` once after the last. Hooks run in reverse order, even if one fails."""
        self._shutdown_hooks.append(hook)
        return hook

    def on_ready(self, hook: SessionHookT) -> SessionHookT:
        """Run `async def hook(session)` when a handshake is complete. Its requests wait for that.

        A 2026-07-28 client makes no handshake, so this does not run for it.
        """
        self.ready_hooks.append(hook)
        return hook

    def on_close(self, hook: SessionHookT) -> SessionHookT:
        """Run `async def hook(session)` once a session and its handlers have ended.

        It runs for every session, whether or not `on_ready` did. Hooks run in reverse order, even
        if one fails, and each has `drain_timeout` seconds.
        """
        self.close_hooks.append(hook)
        self.closes_sessionless = True
        return hook

    def on_finished(self, hook: FinishedHookT) -> FinishedHookT:
        """Give `hook`, plain or async, one `Finished` for each request of a client.

        A call that is parked or is a task gives one when it ends, on the worker that ran it.
        """
        if not self._finished.hooks:
            self.watchers.append(self._finished.watch)
        self._finished.hooks.append(hook)
        return hook

    def _require_unstarted(self, what: str) -> None:
        if self._config is not None:
            raise RuntimeError(f"Register {what} before the server starts to serve.")

    # Serving.

    @property
    def config(self) -> ServerConfig:
        """The configuration that the handlers imply. Reading it ends registration."""
        if self._config is None:
            config = self.complete_config(self._given)
            prefix = self.ticket_prefix(config)
            self._config = evolve(config, _ticket_prefix=prefix, _watchers=self.watchers)
        return self._config

    def configure(self, **options: Unpack[ServerOptions]) -> None:
        """Change options for the connections that are still to come."""
        self._given, self._config = evolve(self._given, **options), None

    def announce(
        self, method: str, params: Json | None = None, *, principal: str | None = None
    ) -> None:
        """Tell every client that asked about a change, such as a list's or a resource's.

        With `principal`, only that caller's sessions and listens hear of it.
        """
        if not isinstance(principal, str | None):
            raise TypeError(f"A principal is a str, not {type(principal).__name__}.")
        try:
            check_announcement(self.config, method, params)
        except LocalProtocolError as error:
            error.add_note("A Server declares changes with list_changed=[...] and subscribe=True.")
            raise
        for audience in list(self.audiences):
            audience(method, params, principal)

    def find_peer(self, session_id: str) -> Peer | None:
        """The client of the session with that `id`, if it has a connection or stream open here."""
        return next(filter(None, (find(session_id) for find in self.peer_finders)), None)

    def end_session(self, session_id: str, reason: str) -> None:
        """Close the connection of the session with that `id`. Over HTTP its client gets 404."""
        if peer := self.find_peer(session_id):
            peer.end_session(reason)
        else:
            for end in self.session_enders:
                end(session_id, reason)

    def counts(self) -> dict[str, int]:
        """What this worker holds now. An exporter of metrics calls this from its own thread."""
        parked, tasks = self.jobs.count() if "jobs" in vars(self) else (0, 0)
        sessions = sum(count() for count in list(self.session_counters))
        return {"sessions": sessions, "parked_calls": parked, "tasks": tasks}

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Run the hooks around whatever serves. Uses that overlap share a start-up and shutdown."""
        self._users += 1
        if self._users == 1:
            # A lock belongs to one loop, and a server may be run on one loop after another.
            self._starting, self._has_started = asyncio.Lock(), False
        try:
            async with self._starting:
                for hook in () if self._has_started else self._startup_hooks:
                    await run_hook(hook)
                self._has_started = True
            yield
        finally:
            self._users -= 1
            stops = [self._stop_jobs, *reversed(self._shutdown_hooks)]
            for hook in stops if self._users == 0 else ():
                try:
                    await run_hook(hook)
                except Exception:
                    logger.exception("A shutdown hook failed.")

    # Calls that outlive their request.

    @cached_property
    def task_options(self) -> "TaskOptions":
        from .tasks.options import TaskOptions

        return self._task_options or TaskOptions()

    @cached_property
    def jobs(self) -> "Jobs":
        from .tasks.job import Jobs
        from .tasks.keeper import TaskKeeper

        return Jobs(TaskKeeper(self.task_options, self._given.name, lambda: self.redis_url))

    def new_parked_job(self, handler: asyncio.Task[Any] | None, call: Call) -> ParkedJob:
        from .tasks.parked_job import ParkedJob

        assert handler is not None
        return ParkedJob(self.jobs, call, handler, self.signer.lifetime)

    async def resume_parked(self, call: Call) -> Json:
        from .tasks.parking import Retry

        return await Retry(self.jobs.keeper, call, self.signer.lifetime).serve()

    def close_later(
        self, handlers: list[asyncio.Task[None]], close: Callable[[], Coroutine[Any, Any, None]]
    ) -> None:
        """Run `close` once `handlers` have ended, or else when the server stops."""
        stopping = asyncio.get_running_loop().create_future()

        async def wait_then_close() -> None:
            await first_of(stopping, asyncio.gather(*handlers, return_exceptions=True))
            await close()

        closing = asyncio.create_task(wait_then_close())
        self._late_closes[closing] = stopping
        closing.add_done_callback(self._late_closes.pop)

    async def drain_jobs(self) -> None:
        """For the last transport, while it can still store and announce what the jobs change."""
        if self._users == 1 and "jobs" in vars(self):
            await self.jobs.drain(self._given.drain_timeout)

    async def _stop_jobs(self) -> None:
        if "jobs" in vars(self):
            await self.jobs.stop(self._given.drain_timeout)
        if self.workflow_service is not None:
            await self.workflow_service.close()
        for stopping in self._late_closes.values():
            stopping.set_result(None)
        await asyncio.gather(*self._late_closes)
        if self._finished.hooks:
            await self._finished.drain(self._given.drain_timeout)


async def run_hook(hook: Callable[..., object], *arguments: object) -> None:
    if inspect.isawaitable(outcome := hook(*arguments)):
        await outcome
