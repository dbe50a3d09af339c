"""Streamable HTTP on asyncio: `HttpApp` serves a `Server`, and `Client` takes a URL.

The protocol is in `mcpfsm.http`. For a server, `asgi` moves the bytes, `endpoint_runner` runs the
handlers and makes the calls to a shared store, and `runner` puts it all on uvicorn. For a client,
`driver` sends the endpoint's requests over the connections in `remote`.
"""

from ...http.server.access import AccessDenied
from .app import HttpApp

__all__ = ["AccessDenied", "HttpApp"]
