"""An MCP server made of handlers."""

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable
from contextlib import asynccontextmanager
from difflib import get_close_matches
from typing import Any, TypedDict, TypeVar, Unpack

from attrs import evolve

from ..core.config import ServerConfig
from ..core.events import LocalProtocolError
from ..core.methods import METHODS, Method, declares
from ..core.server import ServerDispatcher
from ..core.vocabulary import SERVER, Json
from ..core.wire import Limits
from . import stdio
from .driver import logger
from .offering import Handler, capabilities_of, default_handler
from .request_state import StateSigner

NotificationHandler = Callable[[Json], Coroutine[Any, Any, None]]
HookT = TypeVar("HookT", bound=Callable[[], Awaitable[None] | None])

_ANSWERED_BY_THE_DISPATCHER = (
    "initialize",
    "ping",
    "server/discover",
    "logging/setLevel",
    "subscriptions/listen",
    "notifications/initialized",
    "notifications/cancelled",
)


class _Options(TypedDict, total=False):
    """The fields of `ServerConfig` that do not follow from the handlers."""

    about: Json
    instructions: str
    tolerant: bool
    versions: Iterable[str]
    required_capabilities: Json
    limits: Limits
    request_timeout: float
    max_request_timeout: float
    drain_timeout: float
    cache_ttl_ms: int
    cache_scope: str


class Server:
    """Register a handler for each method, and the capabilities follow.

    What no handler implies is an option: `logging`, `list_changed` (any of "tools", "prompts" and
    "resources"), `subscribe` and `extensions`. `state_key` signs `requestState`, which lasts
    `state_lifetime` seconds; processes that serve the same clients need the same key. The other
    options are those of `ServerConfig`.
    """

    def __init__(
        self,
        name: str,
        version: str,
        *,
        logging: bool = False,
        list_changed: Iterable[str] = (),
        subscribe: bool = False,
        extensions: Json | None = None,
        state_key: bytes | None = None,
        state_lifetime: float = 600,
        **options: Unpack[_Options],
    ) -> None:
        self._base = ServerConfig(name, version, **options)
        self._config: ServerConfig | None = None
        self._logging, self._extensions = logging, extensions or {}
        features = [list_changed] if isinstance(list_changed, str) else list_changed
        self._flags = [(feature, "listChanged") for feature in features]
        self._flags += [("resources", "subscribe")] if subscribe else []
        self._methods: dict[str, Method] = {}
        self._startup: list[Callable[[], Awaitable[None] | None]] = []
        self._shutdown: list[Callable[[], Awaitable[None] | None]] = []
        self._users = 0

        # For sessions and transports.
        self.handlers: dict[str, Handler] = {}
        self.notification_handlers: dict[str, NotificationHandler] = {}
        self.audiences: set[Callable[[str, Json | None], None]] = set()
        self.signer = StateSigner(lifetime=state_lifetime)
        if state_key is not None:
            self.signer = StateSigner(state_key, state_lifetime)

    def handler(self, method: str | Method) -> Callable[[Handler], Handler]:
        """Register `async def handle(call: Call) -> dict` for a request method.

        Pass a `Method` for one of your own that an experimental capability or extension gates.
        """

        named = _as_method(method)

        def register(handle: Handler) -> Handler:
            self.handlers[self._register(named, handle, is_request=True)] = handle
            return handle

        return register

    def notification_handler(
        self, method: str | Method
    ) -> Callable[[NotificationHandler], NotificationHandler]:
        """Register `async def handle(params: dict)` for a client's notification."""

        named = _as_method(method)

        def register(handle: NotificationHandler) -> NotificationHandler:
            self.notification_handlers[self._register(named, handle, is_request=False)] = handle
            return handle

        return register

    def on_startup(self, hook: HookT) -> HookT:
        """Run `hook`, plain or async, once before the first message is served."""
        self._startup.append(hook)
        return hook

    def on_shutdown(self, hook: HookT) -> HookT:
        """Run `hook` once after the last. Hooks run in reverse order, even if one fails."""
        self._shutdown.append(hook)
        return hook

    def announce(self, method: str, params: Json | None = None) -> None:
        """Tell every client that asked about a change, such as a list's or a resource's."""
        # A dispatcher with no peer still refuses what is undeclared or cannot be sent.
        try:
            ServerDispatcher(self.config).notify(method, params)
        except LocalProtocolError as error:
            error.add_note("A Server declares changes with list_changed=[...] and subscribe=True.")
            raise
        for audience in list(self.audiences):
            audience(method, params)

    @property
    def config(self) -> ServerConfig:
        """The configuration that the handlers imply. Reading it ends registration."""
        if self._config is None:
            requests = {name: m for name, m in self._methods.items() if name in self.handlers}
            capabilities = capabilities_of(requests, self._flags)
            for name, method in METHODS.items():
                is_ours = method.sender is not SERVER and not name.startswith("notifications/")
                if is_ours and method.capability and declares(capabilities, method.capability):
                    self.handlers.setdefault(name, default_handler(name))
            if self._logging:
                capabilities["logging"] = {}
            if self._extensions:
                capabilities["extensions"] = capabilities.get("extensions", {}) | self._extensions
            methods = self._methods.values()
            self._config = evolve(self._base, capabilities=capabilities, methods=methods)
        return self._config

    def configure(self, **options: Unpack[_Options]) -> None:
        """Change options for the connections that are still to come."""
        self._base, self._config = evolve(self._base, **options), None

    def run(self) -> None:
        """Serve stdin and stdout until end of input, SIGTERM or SIGINT, then drain."""
        stdio.run(self)

    async def serve_stdio(self) -> None:
        """Like `run`, inside a loop that is already running."""
        await stdio.serve(self)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Run the hooks around whatever serves. Nested uses share one start-up and shutdown."""
        self._users += 1
        try:
            for hook in self._startup if self._users == 1 else ():
                await _call(hook)
            yield
        finally:
            self._users -= 1
            for hook in reversed(self._shutdown) if self._users == 0 else ():
                try:
                    await _call(hook)
                except Exception:
                    logger.exception("A shutdown hook failed.")

    def _register(self, method: Method, handle: object, *, is_request: bool) -> str:
        name = method.name
        if self._config is not None:
            raise RuntimeError(f"Register {name} before the server starts to serve.")
        if name in _ANSWERED_BY_THE_DISPATCHER or method.sender is SERVER:
            raise ValueError(f"{name} takes no handler: mcpfsm answers it, or servers send it.")
        if name.startswith("notifications/") == is_request:
            raise ValueError(f"Use {'notification_handler' if is_request else 'handler'}: {name}.")
        if name in self._methods:
            raise ValueError(f"{name} has a handler already.")
        if not inspect.iscoroutinefunction(handle):
            raise TypeError(f"The handler for {name} has to be an async def.")
        self._methods[name] = method
        return name


def _as_method(method: str | Method) -> Method:
    if isinstance(method, Method):
        return method
    if not isinstance(method, str):
        raise TypeError('Name the method, as in @server.handler("tools/call").')
    if method in METHODS:
        return METHODS[method]
    if meant := get_close_matches(method, METHODS, 1, cutoff=0.85):
        raise ValueError(f"Did you mean {meant[0]!r}? If not, pass Method({method!r}).")
    return Method(method)


async def _call(hook: Callable[[], Awaitable[None] | None]) -> None:
    if inspect.isawaitable(outcome := hook()):
        await outcome
