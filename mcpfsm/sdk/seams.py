"""All that mcpfsm uses of `mcp` and FastMCP beyond what they promise to keep.

Neither has a supported way to hand one request to its handlers. `Internals` looks up what that
takes when a server is wrapped, so a version in which something has moved fails there, with a
message, and not in a client's request.
"""

import copy
import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.metadata import PackageNotFoundError, version
from typing import TYPE_CHECKING, Any, cast

from ..core.vocabulary import MODERN, Json

#: The major version of each package that this fits, and the extra that installs it.
_SUPPORTED = {"mcp": ("2", "sdk"), "fastmcp": ("4", "fastmcp")}


@contextmanager
def _expecting_seams_of(package: str) -> Iterator[None]:
    major, extra = _SUPPORTED[package]
    remedy = f"pip install --upgrade 'mcpfsm[{extra}]'"
    try:
        # FastMCP comes in more than one distribution, so it is asked for its version itself.
        found = version(package) if package == "mcp" else sys.modules[package].__version__
    except PackageNotFoundError:
        raise ImportError(f"mcpfsm.sdk needs {package} {major}.x: {remedy}") from None
    if found.partition(".")[0] != major:
        raise ImportError(f"mcpfsm.sdk needs {package} {major}.x, not {found}: {remedy}")
    try:
        yield
    except (ImportError, AttributeError) as error:
        cause = f"{package} {found} is not laid out as mcpfsm.sdk expects ({error})"
        raise ImportError(f"{cause}. For a pair that fits: {remedy}") from error


with _expecting_seams_of("mcp"):
    from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
    from mcp.server.auth.provider import principal_components
    from mcp.server.connection import Connection
    from mcp.server.lowlevel import Server
    from mcp.server.mcpserver import MCPServer
    from mcp.server.runner import ServerRunner, aclose_shielded, modern_error_data
    from mcp.server.subscriptions import ListenHandler, SubscriptionBus
    from mcp.shared.exceptions import MCPError, NoBackChannelError, RequestTimeoutError
    from mcp.shared.message import ServerMessageMetadata
    from mcp.shared.subscriptions import event_to_notification
    from mcp.shared.transport_context import TransportContext

if TYPE_CHECKING:
    from starlette.applications import Starlette
    from starlette.middleware import Middleware

__all__ = [
    "ENDPOINT",
    "Connection",
    "Envelope",
    "Internals",
    "MCPError",
    "NoBackChannelError",
    "RequestTimeoutError",
    "ServerMessageMetadata",
    "ServerRunner",
    "SingleRunner",
    "TransportContext",
    "aclose_shielded",
    "dump",
    "event_to_notification",
    "modern_error_data",
    "token_identity",
]

#: The path at which the SDK's own application is asked to put its endpoint.
ENDPOINT = "/mcp"
#: The version, and the client's information and capabilities, as a 2026-07-28 message has them.
Envelope = tuple[str, object, object]


class Internals:
    """One SDK server, of any of the three kinds, behind one interface.

    `auth_options` are for a low-level server, which takes its auth as arguments of its application.
    """

    def __init__(self, wrapped: Any, auth_options: Json) -> None:
        #: A FastMCP's low-level server refers to it only weakly, so this keeps it alive.
        self._wrapped, self._auth_options = wrapped, auth_options
        fastmcp = sys.modules.get("fastmcp")
        self._is_fastmcp = fastmcp is not None and isinstance(wrapped, fastmcp.FastMCP)
        #: Tells FastMCP the transport. It waives the `auth=` of tools on "stdio" alone.
        self.set_transport: Callable[[Any], object] = lambda transport: None
        with _expecting_seams_of("fastmcp" if self._is_fastmcp else "mcp"):
            if self._is_fastmcp:
                from fastmcp.server.context import set_transport

                self.lowlevel: Server[Any] = wrapped._mcp_server
                self.set_transport = set_transport
                _let_fastmcp_elicit()
            elif isinstance(wrapped, MCPServer):
                self.lowlevel = wrapped._lowlevel_server
            elif isinstance(wrapped, Server):
                self.lowlevel = wrapped
            else:
                kind = type(wrapped).__name__
                raise TypeError(f"Wrap an MCPServer, a low-level Server or a FastMCP, not {kind}.")
            #: The SDK's own tables, by method. They grow as handlers are added.
            self.requests = self.lowlevel._request_handlers.keys()
            self.notifications = self.lowlevel._notification_handlers.keys()
            # These are looked up only so that one that has moved fails here.
            _ = ServerRunner.on_request, ServerRunner.on_notify
            _ = Connection.from_envelope, Connection.for_loop
            _ = self.capabilities(), self.bus()
        if auth_options and wrapped is not self.lowlevel:
            kind = type(wrapped).__name__
            raise TypeError(f"Give {', '.join(auth_options)} to the {kind} itself, not to wrap.")

    def report_tool_errors(self, on_error: Callable[[Exception], None]) -> None:
        """`MCPServer` and FastMCP turn a tool's exception into a result, which hides its kind."""
        wrapped = self._wrapped
        if wrapped is self.lowlevel or hasattr(wrapped.call_tool, "reports_errors"):
            return
        call_tool = wrapped.call_tool

        @functools.wraps(call_tool)
        async def call_and_report(*arguments: Any, **keywords: Any) -> Any:
            try:
                return await call_tool(*arguments, **keywords)
            except Exception as error:
                on_error(error)
                raise

        vars(call_and_report)["reports_errors"] = True  # One server may be wrapped many times.
        wrapped.call_tool = call_and_report

    def capabilities(self) -> tuple[Json, Json]:
        """What the server declares in a handshake, and what it declares in 2026-07-28."""
        in_handshake = self.lowlevel.create_initialization_options().capabilities
        return dump(in_handshake), dump(self.lowlevel.get_capabilities(protocol_version=MODERN))

    def bus(self) -> SubscriptionBus | None:
        """Where the server publishes its changes, if it serves `subscriptions/listen`."""
        entry = self.lowlevel.get_request_handler("subscriptions/listen")
        if entry is None:
            return None
        if type(entry.handler) is not ListenHandler:
            raise ValueError(
                "mcpfsm answers subscriptions/listen, so this server's own handler would not run. "
                'Use ListenHandler(bus), and decide who may listen in guard("resources/subscribe").'
            )
        return entry.handler._bus

    def http_app(self) -> "tuple[Starlette, list[Middleware]]":
        """The SDK's own ASGI application, and those of its middleware that authenticate."""
        wrapped, options = self._wrapped, self._auth_options
        if self._is_fastmcp:
            return wrapped.http_app(ENDPOINT), wrapped.auth.get_middleware() if wrapped.auth else []
        if wrapped is self.lowlevel and "token_verifier" not in options:
            raise ValueError(
                "A low-level Server does not hold its own auth, so on HTTP it could end up open. "
                "Give mcpfsm.sdk.wrap the auth and token_verifier that streamable_http_app takes. "
                "If the SDK is to check no token, pass None as token_verifier."
            )
        if options.get("token_verifier") and not options.get("auth"):
            raise ValueError("token_verifier needs auth, an AuthSettings, beside it.")
        with _expecting_seams_of("mcp"):
            manager = self.lowlevel._session_manager  # The owner may be serving natively as well.
            app = wrapped.streamable_http_app(streamable_http_path=ENDPOINT, **options)
            self.lowlevel._session_manager = manager
        return app, app.user_middleware

    def requiring_token(self, native_endpoint: Any, endpoint: Any) -> Any:
        """`endpoint`, behind the check of token and scopes that the SDK put before its own."""
        with _expecting_seams_of("fastmcp" if self._is_fastmcp else "mcp"):
            _ = native_endpoint.app, native_endpoint.required_scopes
        native_endpoint.app = endpoint
        return native_endpoint


class _LazyConnection:
    """A `Connection` that is built once a handler needs more of it than every request does."""

    initialize_accepted = True

    def __init__(self, version: str, info: object, capabilities: object, outbound: Any) -> None:
        self.protocol_version, self.outbound = version, outbound
        self._envelope = version, info, capabilities
        self.built: Connection | None = None

    def __getattr__(self, name: str) -> Any:
        self.built = self.built or Connection.from_envelope(*self._envelope, outbound=self.outbound)
        return getattr(self.built, name)


class SingleRunner(ServerRunner[Any]):
    """Runs one message that has no session. Each message pays for one, so it builds little."""

    def __init__(
        self, server: Server[Any], lifespan_state: Any, envelope: Envelope, outbound: object
    ) -> None:
        self._lazy = _LazyConnection(*envelope, outbound)
        super().__init__(server, cast(Connection, self._lazy), lifespan_state)

    async def close(self) -> None:
        # The SDK caches these bound methods, in a cycle that would keep all of the request alive.
        for name in ("on_request", "on_notify"):
            vars(self).pop(name, None)
        if self._lazy.built is not None:
            await aclose_shielded(self._lazy.built)

    def _stamp_server_info(self, version: str, result: Json) -> Json:
        return result  # The dispatcher adds `serverInfo`, without a deep copy.


def dump(model: Any) -> Json:
    dumped: Json = model.model_dump(by_alias=True, mode="json", exclude_none=True)
    return dumped


def token_identity(user: object) -> tuple[str | None, ...] | None:
    """The client, issuer and subject to which the SDK binds a session, if `user` has a token."""
    return principal_components(user.access_token) if isinstance(user, AuthenticatedUser) else None


@functools.cache
def _let_fastmcp_elicit() -> None:
    """FastMCP's `ctx.elicit` refuses 2026-07-28 before it asks whether its channel can send.

    It makes each `Context` itself, so the class is the one place to change that. Natively the
    channel of such a request cannot send, so a server that is not wrapped refuses as before.
    """
    from fastmcp import Context

    elicit: Any = Context.elicit
    _ = Context._is_modern_protocol

    @functools.wraps(elicit)
    async def elicit_if_channel_can(context: Any, *arguments: Any, **keywords: Any) -> Any:
        if context._is_modern_protocol() and context.session.can_send_request:
            context = copy.copy(context)
            context._is_modern_protocol = lambda: False
        return await elicit(context, *arguments, **keywords)

    Context.elicit = elicit_if_channel_can  # type: ignore[method-assign,assignment]
