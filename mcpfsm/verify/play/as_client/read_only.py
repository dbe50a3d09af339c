"""Calls of the tools that a server marks as read-only, with arguments from their schemas.

Any valid argument would do for a test of the tool. This is a test of the lifecycle, so a call must
not take long or go far: a wait of 10^9 seconds is no hang, and a drawn host may be somebody's.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from hypothesis import HealthCheck, Phase, Verbosity, given, settings
from hypothesis_jsonschema import from_schema

from ....core.vocabulary import Json, member

_HOST, _URL = "mcpfsm.invalid", "https://mcpfsm.invalid/"
#: By format, an address that is reserved, and so leads nowhere.
_NOWHERE = {
    **dict.fromkeys(("uri", "iri", "url", "uri-reference", "iri-reference", "uri-template"), _URL),
    **dict.fromkeys(("hostname", "idn-hostname"), _HOST),
    **dict.fromkeys(("email", "idn-email"), f"nobody@{_HOST}"),
    "ipv4": "192.0.2.1",
    "ipv6": "2001:db8::1",
}
_LARGEST_NUMBER = 1
_SETTINGS = settings(
    settings.get_profile("default"),
    max_examples=15,
    derandomize=True,  # The fixed pass is the same for every seed.
    database=None,
    deadline=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
    verbosity=Verbosity.quiet,
)


def is_read_only(tool: Json) -> bool:
    is_marked = member(tool, "annotations").get("readOnlyHint") is True
    return is_marked and isinstance(tool.get("name"), str)


def calls_of(tool: Json) -> list[Json]:
    """The plainest call, and the fullest with small numbers. None if nothing fits the schema."""
    drawn: list[Any] = []
    with suppress(Exception):  # The schema is a peer's, and may be wrong in any way.
        schema = _leading_nowhere(member(tool, "inputSchema")) | {"type": "object"}
        known_only = {"properties": {}} | schema | {"additionalProperties": False}

        @_SETTINGS
        @given(from_schema(known_only, allow_x00=False))
        def draw(arguments: Any) -> None:
            drawn.append(arguments)

        draw()
    small = [each for each in drawn if all(abs(n) <= _LARGEST_NUMBER for n in _numbers_in(each))]
    fullest = sorted(small, key=lambda each: (len(each), len(json.dumps(each))))[-1:]
    chosen = drawn[:1] + [each for each in fullest if each != drawn[0]]
    return [{"name": tool["name"], "arguments": each} for each in chosen]


def _leading_nowhere(schema: Any) -> Any:
    if isinstance(schema, list):
        return list(map(_leading_nowhere, schema))
    if not isinstance(schema, dict):
        return schema
    if address := _NOWHERE.get(str(schema.get("format"))):
        return {"const": address}
    return {key: _leading_nowhere(value) for key, value in schema.items()}


def _numbers_in(value: Any) -> Iterator[float]:
    if isinstance(value, int | float):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _numbers_in(each)
