"""Taking an SDK's server wherever a `Server` is taken."""

from importlib import import_module
from typing import Protocol, TypeVar, cast

from .base import BaseServer

T = TypeVar("T")


class SdkServer(Protocol):
    """An `MCPServer`, a low-level `Server` or a `FastMCP`, as far as a type checker can tell."""

    @property
    def name(self) -> str: ...

    @property
    def instructions(self) -> str | None: ...


def is_sdk_server(target: object) -> bool:
    """Compares class names, since importing an SDK for `isinstance` would slow every start."""
    return any(
        kind.__name__ in ("MCPServer", "Server", "FastMCP")
        and kind.__module__.partition(".")[0] in ("mcp", "fastmcp")
        for kind in type(target).__mro__
    )


def wrap_if_sdk_server(target: T | SdkServer) -> T | BaseServer:
    """`mcpfsm.sdk` is built on this package, so it is loaded by name, as a plug-in would be."""
    if not is_sdk_server(target):
        return cast(T, target)
    return cast(BaseServer, import_module("mcpfsm.sdk").wrap(target))
