"""From a server's handlers to its capabilities, so that it declares only what it serves."""

from collections.abc import Callable, Coroutine, Iterable, Mapping
from typing import Any

from ..core.methods import LIST_KEYS, METHODS, Method
from ..core.vocabulary import INVALID_PARAMS, Json
from .call import Call
from .errors import RpcError

Handler = Callable[[Call], Coroutine[Any, Any, Json]]

_FLAGS = ("listChanged", "subscribe")


def declare(capabilities: Json, path: Iterable[str]) -> None:
    for key in path:
        capabilities = capabilities.setdefault(key, True if key in _FLAGS else {})


def capabilities_of(methods: Mapping[str, Method], options: Iterable[tuple[str, str]]) -> Json:
    """What `methods` need, and each of `options` on top, such as `("tools", "listChanged")`."""
    capabilities: Json = {}
    for method in methods.values():
        declare(capabilities, method.capability)
    for feature, flag in options:
        if feature not in capabilities or feature not in ("tools", "prompts", "resources"):
            raise ValueError(f"{flag} is set for {feature!r}, but no handler serves that.")
        declare(capabilities, (feature, flag))
    if "tasks" in capabilities and "tools/call" in methods:
        declare(capabilities, ("tasks", "requests", "tools", "call"))
    return capabilities


async def _empty_list(call: Call) -> Json:
    return {LIST_KEYS[call.method]: []}


async def _accept(call: Call) -> Json:
    if not isinstance(call.params.get("uri"), str):
        raise RpcError(INVALID_PARAMS, f"{call.method} needs a uri.")
    return {}


async def _not_found(call: Call) -> Json:
    raise RpcError(INVALID_PARAMS, f"This server has nothing for {call.method}.")


def default_handler(name: str) -> Handler:
    """For a method that one capability opens along with others, where it has no handler."""
    if name in LIST_KEYS:
        return _empty_list
    return _accept if METHODS[name].capability[-1:] == ("subscribe",) else _not_found
