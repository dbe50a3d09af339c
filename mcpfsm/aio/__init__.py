"""asyncio around the core: a server of handlers, and a client. Neither holds a protocol rule."""

from .call import Call
from .client import Client
from .errors import ConnectionClosed, RequestTimeout, RpcError
from .server import Server

__all__ = ["Call", "Client", "ConnectionClosed", "RequestTimeout", "RpcError", "Server"]
