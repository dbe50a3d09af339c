"""From handlers to capabilities, so that an endpoint declares only what it serves."""

from collections.abc import Iterable, Mapping

from ..core.methods import Method
from ..core.vocabulary import Json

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
