"""asyncio around the core: a server of handlers, and a client. Neither holds a protocol rule."""

from .client import Client
from .errors import ConnectionClosed, RequestTimeout, RpcError
from .server import Server
from .server.call import Call

__all__ = ["Call", "Client", "ConnectionClosed", "RequestTimeout", "RpcError", "Server"]
