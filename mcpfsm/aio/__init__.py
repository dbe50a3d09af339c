"""asyncio around the core: a server of handlers, and a client. Neither holds a protocol rule."""

from .client import Client
from .errors import ConnectionClosed, RequestTimeout, RpcError
from .server import Server
from .server.base import BaseServer, ServerOptions
from .server.call import Call
from .server.peer import Peer
from .server.stdio import run_on_stdio, serve_on_stdio

__all__ = [
    "BaseServer",
    "Call",
    "Client",
    "ConnectionClosed",
    "Peer",
    "RequestTimeout",
    "RpcError",
    "Server",
    "ServerOptions",
    "run_on_stdio",
    "serve_on_stdio",
]
