"""A hashable picture of an object and all that it holds, so that a search can merge states."""

from collections.abc import Hashable, Iterable
from enum import Enum
from itertools import count
from types import MethodType

import attrs

from mcpfsm import Lifecycle
from mcpfsm.core.config import Config
from mcpfsm.core.lifecycle import Trigger
from mcpfsm.core.role import Role
from mcpfsm.core.rules.base import Rule
from mcpfsm.core.table import Edge

_PLAIN = (str, type(None), int, float, bytes, Enum)
_SHARED = (Config, Role, Lifecycle, Trigger, Rule, Edge)


def fingerprint(root: object) -> Hashable:
    """Equal for two objects only if every field, however deep, is. It knows no field by name."""
    numbers: dict[int, int] = {}

    def picture(value: object) -> Hashable:
        if isinstance(value, dict):
            return each([*value, *value.values()])
        if isinstance(value, list | tuple | bytearray):
            return each(value)
        if isinstance(value, set):
            return frozenset(each(value))
        if isinstance(value, count):
            return repr(value)
        if isinstance(value, _SHARED):  # Constants, or a row that nothing reads again.
            return value.id if isinstance(value, Rule) else None
        if isinstance(value, MethodType):
            return value.__name__
        if id(value) in numbers:
            return "seen", numbers[id(value)]
        numbers[id(value)] = len(numbers)
        return type(value).__name__, each(getattr(value, name) for name in _field_names(value))

    def each(values: Iterable[object]) -> tuple[Hashable, ...]:
        return tuple([value if isinstance(value, _PLAIN) else picture(value) for value in values])

    return each([root])


def _field_names(value: object) -> Iterable[str]:
    kind = type(value)
    if attrs.has(kind):
        return [field.name for field in attrs.fields(kind)]
    return getattr(kind, "__slots__", None) or vars(value)
