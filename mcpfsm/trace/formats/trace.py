"""mcpfsm's own traces, which are JSON Lines."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from ...monitor.record import Record, TraceError
from .lines import Format, Line, bare

_NOT_JSON = object()
_decode_start = json.JSONDecoder().raw_decode


def _decoded(text: str) -> Any:
    """A line is decoded as it was written, or else without what a paste has put around it."""
    try:
        value, end = _decode_start(text)
        if type(value) is dict and text[end:] == "\n":
            return value
    except (ValueError, RecursionError):
        pass
    try:
        return json.loads(bare(text))
    except (ValueError, RecursionError):
        return _NOT_JSON


def _is_record(stored: Any) -> bool:
    """Whether it is meant as a record, sound or not."""
    if not isinstance(stored, dict) or "jsonrpc" in stored:
        return False
    if stored.get("open") is True or stored.get("eof") is True:
        return True
    if (stored.get("of") == "server" and "exit" in stored) or stored.keys() >= {"head", "exchange"}:
        return True  # An HTTP server's trace begins with one of these.
    if "from" in stored:
        return stored["from"] in ("client", "server") or bool(stored.keys() & {"message", "raw"})
    return isinstance(stored.get("message"), dict | list) or "note" in stored


def _find(sample: Sequence[Line]) -> int | None:
    return next((number for number, text in sample if _is_record(_decoded(text))), None)


def _read(lines: Iterator[Line]) -> Iterator[Record]:
    """Skipping a damaged record would invent faults. Only the last may be cut, by a kill."""
    has_begun, damage = False, None
    for number, text in lines:
        stored = _decoded(text)
        # What comes before the first record may be a title, or a line whose start was cut off.
        has_begun = has_begun or _is_record(stored)
        if not has_begun or (stored is _NOT_JSON and not bare(text)):
            continue
        if stored is _NOT_JSON and not (damage and bare(text).startswith('{"')):
            damage = damage or TraceError(f"line {number}: a record is one line of JSON")
            continue
        if damage:
            raise damage
        try:
            if not isinstance(stored, dict):
                raise TraceError("a record is a JSON object")
            record = Record.from_json(stored, number)
        except TraceError as error:
            raise TraceError(f"line {number}: {error}") from None
        yield record


FORMAT = Format("trace", _find, _read)
