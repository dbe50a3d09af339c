"""The names of the protocol's headers, and the reading of a request's."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import lru_cache

SESSION_ID, LAST_EVENT_ID = "Mcp-Session-Id", "Last-Event-ID"
VERSION, METHOD, NAME = "MCP-Protocol-Version", "Mcp-Method", "Mcp-Name"
PARAM_PREFIX = "Mcp-Param-"
JSON, EVENT_STREAM = "application/json", "text/event-stream"
#: What a header's name has to look like.
TOKEN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")


class Headers(Mapping[str, str]):
    """A request's headers, read-only, with names that ignore case.

    Repeats are joined with commas, so that a proxy and we cannot each believe a different one.
    """

    __slots__ = ("_values",)

    @classmethod
    def _from_bytes(cls, fields: Collection[tuple[bytes, bytes]]) -> "Headers":
        """In one pass, unless a name is repeated."""
        headers = cls.__new__(cls)
        headers._values = {n.decode("latin-1").lower(): v.decode("latin-1") for n, v in fields}
        if len(headers._values) == len(fields):
            return headers
        return cls((name.decode("latin-1"), value.decode("latin-1")) for name, value in fields)

    def __init__(self, fields: Mapping[str, str] | Iterable[tuple[str, str]] = ()) -> None:
        values: dict[str, str] = {}
        for name, value in fields.items() if hasattr(fields, "items") else fields:
            name = name.lower()
            values[name] = f"{values[name]}, {value}" if name in values else value
        self._values = values

    def __getitem__(self, name: str) -> str:
        return self._values[name.lower()]

    def get(self, name: str, default: str | None = None) -> str | None:  # type: ignore[override]
        # The inherited method raises and catches an exception for every absent header.
        return self._values.get(name.lower(), default)

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return f"<Headers {', '.join(self)}>"  # The values may be credentials.


@lru_cache(maxsize=64)
def accepts_json_and_stream(accept: str) -> tuple[bool, bool]:
    return accepts(accept, JSON), accepts(accept, EVENT_STREAM)


def accepts(accept: str, media_type: str) -> bool:
    """Whether the most specific range in `accept` that covers `media_type` allows it."""
    allowed = {}
    for item in accept.lower().replace(" ", "").split(","):
        media_range, *parameters = item.split(";")
        allowed[media_range] = not any(each.rstrip("0.") == "q=" for each in parameters)
    covering = (media_type, media_type.partition("/")[0] + "/*", "*/*")
    return next((allowed[each] for each in covering if each in allowed), False)
