"""What an SDK's server has on HTTP besides its endpoint: authentication, and other routes."""

import json
from contextvars import ContextVar
from typing import Any

from starlette.requests import Request
from starlette.routing import BaseRoute, Match, Route
from starlette.types import ASGIApp, Receive, Scope, Send

from ..aio.server.base import PRINCIPAL
from .seams import ENDPOINT, Internals, token_identity

#: The request being served, and its server, since a tool may call another server in memory.
_serving: ContextVar["tuple[HttpSide, Scope] | None"] = ContextVar("mcpfsm.sdk.http", default=None)


class HttpSide:
    """Takes the SDK's own application apart, so that its rules hold without being restated here."""

    def __init__(self, internals: Internals) -> None:
        self._internals = internals

    def request(self) -> Request | None:
        """The request being served, as the SDK gives it to a handler."""
        serving = _serving.get()
        return Request(serving[1]) if serving and serving[0] is self else None

    def around(self, endpoint: ASGIApp) -> ASGIApp:
        """`endpoint`, behind the SDK's own authentication if the server has any."""

        async def serve(scope: Scope, receive: Receive, send: Send) -> None:
            if identity := token_identity(scope.get("user")):
                scope[PRINCIPAL] = json.dumps(identity)
            token = _serving.set((self, scope))
            try:
                await endpoint(scope, receive, send)
            finally:
                _serving.reset(token)

        native, middleware = self._internals.http_app()
        if not middleware:
            return serve
        native_endpoint = next(each.endpoint for each in native.routes if _is_endpoint(each))  # type: ignore[attr-defined]
        app: ASGIApp = self._internals.requiring_token(native_endpoint, serve)
        for layer, arguments, keywords in reversed(middleware):
            app = layer(app, *arguments, **keywords)
        return app

    def routes(self) -> list[BaseRoute]:
        app, _ = self._internals.http_app()
        return [each for each in app.routes if not _is_endpoint(each)]

    def beside(self, fallback: ASGIApp) -> ASGIApp:
        """An application that serves the SDK's other routes, and leaves the rest to `fallback`."""
        app, _ = self._internals.http_app()
        app.routes[:] = [each for each in app.routes if not _is_endpoint(each)]

        async def route(scope: Scope, receive: Receive, send: Send) -> None:
            is_routed = any(each.matches(scope)[0] is not Match.NONE for each in app.routes)
            await (app if is_routed else fallback)(scope, receive, send)

        return route


def _is_endpoint(route: Any) -> bool:
    return isinstance(route, Route) and route.path == ENDPOINT
