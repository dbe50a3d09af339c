"""A hashable picture of an object and all that it holds, so that a search can merge states."""

from collections.abc import Hashable
from enum import Enum
from itertools import count
from types import MethodType

import attrs

from mcpfsm.core.config import Stance
from mcpfsm.core.rules.base import Rule
from mcpfsm.core.table import Edge

_PLAIN = (str, bytes, int, float, Enum, type(None))
_SHARED = (Stance, Rule, Edge)


def fingerprint(root: object) -> Hashable:
    """Equal for two objects only if every field, however deep, is. It knows no field by name."""
    numbers: dict[int, int] = {}

    def picture(value: object) -> Hashable:
        if isinstance(value, _PLAIN):
            return value
        if isinstance(value, dict):
            return tuple((picture(key), picture(item)) for key, item in value.items())
        if isinstance(value, list | tuple | bytearray):
            return tuple(map(picture, value))
        if isinstance(value, set):
            return frozenset(map(picture, value))
        if isinstance(value, count):
            return repr(value)
        if isinstance(value, _SHARED):  # Constants, or a row that nothing reads again.
            return value.id if isinstance(value, Rule) else None
        if isinstance(value, MethodType):
            return value.__name__
        if id(value) in numbers:
            return "seen", numbers[id(value)]
        numbers[id(value)] = len(numbers)
        if attrs.has(kind := type(value)):
            return kind.__name__, tuple(
                picture(getattr(value, field.name)) for field in attrs.fields(kind)
            )
        return kind.__name__, picture(vars(value))

    return picture(root)
