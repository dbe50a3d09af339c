"""Handlers for the methods that a declared capability opens, where the user gave none."""

from ...core.methods import LIST_KEYS, METHODS
from ...core.vocabulary import INVALID_PARAMS, METHOD_NOT_FOUND, Json
from ..errors import RpcError
from .call import Call, Handler


async def _empty_list(call: Call) -> Json:
    return {LIST_KEYS[call.method]: []}


async def accept_uri(call: Call) -> Json:
    if not isinstance(call.params.get("uri"), str):
        raise RpcError(INVALID_PARAMS, f"{call.method} needs a uri.")
    return {}


async def _not_found(call: Call) -> Json:
    raise RpcError(INVALID_PARAMS, f"This server has nothing for {call.method}.")


async def method_not_found(call: Call) -> Json:
    raise RpcError(METHOD_NOT_FOUND, f"This server has no handler for {call.method}.")


def default_handler(name: str) -> Handler:
    """For a method that one capability opens along with others, where it has no handler."""
    if name in LIST_KEYS:
        return _empty_list
    return accept_uri if METHODS[name].capability[-1:] == ("subscribe",) else _not_found
