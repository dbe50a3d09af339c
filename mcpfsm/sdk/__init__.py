"""Serve an `MCPServer`, a low-level `Server` or a `FastMCP` on mcpfsm's lifecycle, as it is."""

from . import seams as seams  # First, since it says what is wrong if the SDK is missing or differs.
from .channels import current_call
from .server import WrappedServer, wrap

__all__ = ["WrappedServer", "current_call", "wrap"]
