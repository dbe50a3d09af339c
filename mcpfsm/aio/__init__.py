"""asyncio around the core: a server of handlers, and a client. Neither holds a protocol rule."""

from importlib import import_module
from typing import TYPE_CHECKING

from .client import Client
from .errors import ConnectionClosed, RequestTimeout, RpcError
from .server import Server
from .server.base import BaseServer, ServerOptions
from .server.call import Call
from .server.peer import Peer
from .server.stdio import run_on_stdio, serve_on_stdio
from .server.stream_pair import serve_on_streams

if TYPE_CHECKING:
    from .client.tasks import RemoteTask
    from .proxy import Proxy
    from .server.tasks.options import TaskOptions

__all__ = [
    "BaseServer",
    "Call",
    "Client",
    "ConnectionClosed",
    "Peer",
    "Proxy",
    "RemoteTask",
    "RequestTimeout",
    "RpcError",
    "Server",
    "ServerOptions",
    "TaskOptions",
    "run_on_stdio",
    "serve_on_stdio",
    "serve_on_streams",
]

if not TYPE_CHECKING:  # A type checker would take any misspelt name for one of these.

    def __getattr__(name: str) -> object:
        """These are imported when they are first used, which most programs never do."""
        modules = {
            "Proxy": ".proxy",
            "RemoteTask": ".client.tasks",
            "TaskOptions": ".server.tasks.options",
        }
        if name not in modules:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(modules[name], __name__), name)
