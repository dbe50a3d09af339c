"""An MCP server made of handlers."""

import inspect
from collections.abc import Callable, Iterable
from typing import Unpack

from attrs import evolve

from ...core.config import ServerConfig
from ...core.methods import METHODS, Method, as_method, declares
from ...core.session import Session
from ...core.vocabulary import SERVER, Json
from ..capabilities import declaring, merged
from .base import BaseServer, NotificationHandler, ServerOptions
from .call import Handler
from .defaults import default_handler, method_not_found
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


class Server(BaseServer):
    """Register a handler for each method, and the capabilities follow.

    What no handler implies is an option: `logging`, `list_changed` (any of "tools", "prompts" and
    "resources"), `subscribe` and `extensions`. `state_key` signs `requestState`, which lasts
    `state_lifetime` seconds; processes that serve the same clients need the same key. The other
    options are those of `ServerConfig`, and `capabilities` adds to what the handlers imply.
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
        **options: Unpack[ServerOptions],
    ) -> None:
        super().__init__(ServerConfig(name, version, **options), state_key, state_lifetime)
        self._logging, self._extensions = logging, extensions or {}
        features = [list_changed] if isinstance(list_changed, str) else list_changed
        self._flags = [(feature, "listChanged") for feature in features]
        self._flags += [("resources", "subscribe")] if subscribe else []
        self._methods: dict[str, Method] = {}
        self._handlers: dict[str, Handler] = {}
        self._default_handlers: dict[str, Handler] = {}
        self._notification_handlers: dict[str, NotificationHandler] = {}

    def handler(self, method: str | Method) -> Callable[[Handler], Handler]:
        """Register `async def handle(call: Call) -> dict` for a request method.

        Pass a `Method` for one of your own that an experimental capability or extension gates.
        """

        named = self._method_named(method)

        def register(handle: Handler) -> Handler:
            self._handlers[self._register(named, handle, is_request=True)] = handle
            return handle

        return register

    def notification_handler(
        self, method: str | Method
    ) -> Callable[[NotificationHandler], NotificationHandler]:
        """Register `async def handle(params: dict)` for a client's notification."""

        named = self._method_named(method)

        def register(handle: NotificationHandler) -> NotificationHandler:
            self._notification_handlers[self._register(named, handle, is_request=False)] = handle
            return handle

        return register

    def run(self) -> None:
        """Serve stdin and stdout until end of input, SIGTERM or SIGINT, then drain."""
        run_on_stdio(self)

    async def serve_stdio(self) -> None:
        """Like `run`, inside a loop that is already running."""
        await serve_on_stdio(self)

    def handler_for(self, method: str) -> Handler:
        return self._handlers.get(method) or self._default_handlers.get(method, method_not_found)

    def notification_handler_for(self, method: str, session: Session) -> NotificationHandler | None:
        return self._notification_handlers.get(method)

    def complete_config(self, given: ServerConfig) -> ServerConfig:
        capabilities = self._capabilities(given.capabilities)
        for name, method in METHODS.items():
            is_ours = method.sender is not SERVER and not name.startswith("notifications/")
            if is_ours and method.capability and declares(capabilities, method.capability):
                self._default_handlers[name] = default_handler(name)
        methods = {method.name: method for method in given.methods} | self._methods
        return evolve(
            given,
            capabilities=capabilities,
            methods=methods.values(),
            check_subresources=given.check_subresources or "resources/subscribe" in self._handlers,
        )

    def _capabilities(self, given: Json) -> Json:
        paths = [self._methods[name].capability for name in self._handlers]
        features = {path[0] for path in paths if path} | set(given)
        for feature, flag in self._flags:
            if feature not in features or feature not in ("tools", "prompts", "resources"):
                raise ValueError(f"{flag} is set for {feature!r}, but no handler serves that.")
            paths.append((feature, flag))
        if "tasks" in features and "tools/call" in self._handlers:
            paths.append(("tasks", "requests", "tools", "call"))
        if self._logging:
            paths.append(("logging",))
        extensions = {"extensions": self._extensions} if self._extensions else {}
        return merged(merged(declaring(paths), extensions), given)

    def _method_named(self, method: str | Method) -> Method:
        """A name stands for the `Method` in the option `methods`, if there is one."""
        given = [each for each in self._given.methods if each.name == method]
        return given[-1] if given else as_method(method)

    def _register(self, method: Method, handle: object, *, is_request: bool) -> str:
        name = method.name
        self._require_unstarted(name)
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
