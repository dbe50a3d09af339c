"""A `Server` whose handlers, identity and capabilities are those of an SDK's server."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack

from attrs import evolve, field, frozen
from starlette.routing import BaseRoute

from ..aio.capabilities import merged
from ..aio.server.base import Asgi, NotificationHandler, ServerOptions
from ..aio.server.server import ANSWERED_BY_THE_DISPATCHER, Server
from ..core.config import ServerConfig
from ..core.methods import METHODS, TASKS_CAPABILITY, Method
from ..core.session import Session
from ..core.vocabulary import CLIENT, MODERN, Json, member
from .bridge import SdkBridge
from .channels import note_tool_error
from .seams import Internals, dump

if TYPE_CHECKING:
    from mcp.server.auth.provider import OAuthAuthorizationServerProvider, TokenVerifier
    from mcp.server.auth.settings import AuthSettings

    from ..aio.server.tasks.options import TaskOptions
    from ..core.tasks.requests import TaskSupport
    from ..core.workflows.workflow import Workflow

_AUTH_OPTIONS = ("auth", "token_verifier", "auth_server_provider")


class WrapOptions(ServerOptions, total=False):
    """The options of `Server`, but for those that follow from the wrapped server."""

    subscribe: bool
    extensions: Json
    state_lifetime: float
    task_options: "TaskOptions"
    workflows: "Iterable[Workflow]"
    # For a low-level server, as for its `streamable_http_app`.
    auth: "AuthSettings | None"
    token_verifier: "TokenVerifier | None"
    auth_server_provider: "OAuthAuthorizationServerProvider[Any, Any, Any] | None"


@frozen
class _CustomNotification(Method):
    """The SDK lets a notification have any name, such as `com.example/editing/saved`."""

    is_notification: bool = field(init=False, default=True, repr=False)


class WrappedServer(Server):
    """What `wrap` returns."""

    def __init__(
        self,
        wrapped: object,
        *,
        as_task: "TaskSupport | Mapping[str, TaskSupport] | None" = None,
        **options: Unpack[WrapOptions],
    ) -> None:
        given: dict[str, Any] = {**options}
        auth_options = {name: given.pop(name) for name in _AUTH_OPTIONS if name in given}
        self._internals, self._as_task = Internals(wrapped, auth_options), as_task
        lowlevel = self._internals.lowlevel
        about = dump(lowlevel.server_info)
        name, version = about.pop("name"), about.pop("version")
        # The SDK waits for an answer without limit, and it is a person who answers an elicitation.
        implied: dict[str, Any] = {"about": about, "request_timeout": 600}
        implied["instructions"] = lowlevel.instructions
        if hint := lowlevel.cache_hints.get("server/discover"):  # The SDK fills in the others.
            implied |= {"cache_ttl_ms": hint.ttl_ms, "cache_scope": hint.scope}
        # A tool can always log, though the SDK does not always declare that.
        super().__init__(name, version, logging=True, **implied | given)
        self._bridge = SdkBridge(self, self._internals)
        self._adopt_handlers()
        if options.get("workflows"):
            self._internals.report_tool_errors(note_tool_error)
        if as_task is not None and "tools/call" not in self._handlers:
            raise ValueError("as_task is for tools, and this server has none.")

    def http_routes(self) -> list[BaseRoute]:
        """The wrapped server's routes besides its endpoint: OAuth's, and each `custom_route`."""
        return self._bridge.http.routes()

    def around_http(self, endpoint: Asgi) -> Asgi:
        return self._bridge.http.around(endpoint)

    def beside_http(self, fallback: Asgi) -> Asgi:
        return self._bridge.http.beside(fallback)

    def notification_handler_for(self, method: str, session: Session) -> NotificationHandler | None:
        own = super().notification_handler_for(method, session)
        return own or partial(self._bridge.notify, method, session)

    def complete_config(self, given: ServerConfig) -> ServerConfig:
        self._adopt_handlers()  # Those added since `wrap`.
        custom = [
            _CustomNotification(name, sender=None)
            for name in self._internals.notifications
            if name not in METHODS
        ]
        capabilities = merged(self._wrapped_capabilities(), given.capabilities)
        given = evolve(given, capabilities=capabilities, methods=[*custom, *given.methods])
        return super().complete_config(given)

    def _adopt_handlers(self) -> None:
        for name in self._internals.requests:
            if name not in self._handlers and name not in ANSWERED_BY_THE_DISPATCHER:
                as_task = self._as_task if name == "tools/call" else None
                self.handler(self._method_of_wrapped(name), as_task=as_task)(self._bridge.serve)

    def _method_of_wrapped(self, name: str) -> Method:
        if given := [each for each in self._given.methods if each.name == name]:
            return given[-1]
        if name.startswith("tasks/"):  # The SDKs have tasks only as the extension.
            return Method(name, TASKS_CAPABILITY, CLIENT, (MODERN,))
        return METHODS.get(name) or Method(name)

    def _wrapped_capabilities(self) -> Json:
        """One declaration for both eras, which has what the SDK declares in either."""
        in_handshake, in_modern = self._internals.capabilities()
        capabilities = merged(in_handshake, in_modern)
        # A tool can always say that a list has changed, which is dropped unless declared.
        for feature in capabilities.keys() & {"tools", "prompts", "resources"}:
            capabilities[feature]["listChanged"] = True
        if not member(capabilities, "resources").get("subscribe", True):
            del capabilities["resources"]["subscribe"]  # A subscribe handler may still imply it.
        return capabilities


def wrap(
    server: object,
    *,
    as_task: "TaskSupport | Mapping[str, TaskSupport] | None" = None,
    **options: Unpack[WrapOptions],
) -> WrappedServer:
    """A `Server` that runs the handlers of an `MCPServer`, a low-level `Server` or a `FastMCP`.

    `as_task` is that of `Server.handler`, for the tools. The other options are those of `Server`.
    A low-level server is served on HTTP only if it is given `token_verifier`, which may be `None`.
    Raises `ImportError` for a version of the SDK whose internals differ from those it knows.
    """
    return WrappedServer(server, as_task=as_task, **options)
