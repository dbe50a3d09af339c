"""From handlers to capabilities, so that an endpoint declares what it serves."""

from collections.abc import Iterable

from ..core.methods import Capability
from ..core.vocabulary import Json

#: The capabilities whose value is `true`. The others are objects.
_FLAGS = ("listChanged", "subscribe")


def declaring(paths: Iterable[Capability]) -> Json:
    """The capabilities object that declares each path, such as `("tools", "listChanged")`."""
    capabilities: Json = {}
    for path in paths:
        level = capabilities
        for key in path:
            level = level.setdefault(key, True if key in _FLAGS else {})
    return capabilities


def merged(first: Json, second: Json) -> Json:
    """Both capabilities objects in one. Where they disagree, `second` wins."""
    result = dict(first)
    for key, value in second.items():
        both_are_objects = isinstance(value, dict) and isinstance(first.get(key), dict)
        result[key] = merged(first[key], value) if both_are_objects else value
    return result
