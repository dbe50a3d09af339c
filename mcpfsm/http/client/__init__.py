"""A client's side of Streamable HTTP, with no I/O. `endpoint.py` is the place to start."""

from .endpoint import ClientEndpoint
from .exchange import Abort, ClientExchange

__all__ = ["Abort", "ClientEndpoint", "ClientExchange"]
