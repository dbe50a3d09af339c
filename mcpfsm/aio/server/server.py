"""An MCP server made of handlers."""

import inspect
from collections.abc import Callable, Iterable
from difflib import get_close_matches
from typing import TypedDict, Unpack

from attrs import evolve

from ...core.config import ServerConfig
from ...core.methods import METHODS, Method, declares
from ...core.vocabulary import SERVER, Json
from ...core.wire import Limits
from ..capabilities import capabilities_of
from .base import BaseServer, NotificationHandler
from .call import Handler
from .defaults import default_handler
from .stdio import run_on_stdio, serve_on_stdio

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


class Server(BaseServer):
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
        super().__init__(state_key, state_lifetime)
        self._base = ServerConfig(name, version, **options)
        self._config: ServerConfig | None = None
        self._logging, self._extensions = logging, extensions or {}
        features = [list_changed] if isinstance(list_changed, str) else list_changed
        self._flags = [(feature, "listChanged") for feature in features]
        self._flags += [("resources", "subscribe")] if subscribe else []
        self._methods: dict[str, Method] = {}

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
        run_on_stdio(self)

    async def serve_stdio(self) -> None:
        """Like `run`, inside a loop that is already running."""
        await serve_on_stdio(self)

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
