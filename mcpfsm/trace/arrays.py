"""JSON arrays: MCP Inspector's export, or trace records as `verify --json` lists them."""

import heapq
import json
import re
from collections.abc import Iterator
from typing import Any

from ..core.methods import METHODS
from ..core.vocabulary import CLIENT, PEER, SERVER, Json, Side, member
from .host_logs import seconds_of
from .record import Record, TraceError

_SEPARATOR = re.compile(r"[\s,]*")


def read_array(text: str, first_line: int) -> Iterator[Record]:
    """A response is stored inside its request, so the order is rebuilt from the times."""
    calls = list(_calls(text, first_line))
    if all(record.server is not None for record, _ in calls):  # A trace is in order already.
        calls.sort(key=lambda call: call[0].time or 0)
    waiting: list[tuple[float, int, Record]] = []
    for index, (record, response) in enumerate(calls):
        now = record.time or 0
        # Within one millisecond, what the responder itself sent is taken to have come first.
        while waiting and (
            waiting[0][0] < now or (waiting[0][0] == now and waiting[0][2].sender != record.sender)
        ):
            yield heapq.heappop(waiting)[2]
        yield record
        if response is not None:
            heapq.heappush(waiting, (response.time or 0, index, response))
    yield from (response for _, _, response in sorted(waiting))


def _calls(text: str, line: int) -> Iterator[tuple[Record, Record | None]]:
    decoder, position = json.JSONDecoder(), text.index("[") + 1
    line += text.count("\n", 0, position)
    while True:
        start = _SEPARATOR.match(text, position).end()  # type: ignore[union-attr]
        line += text.count("\n", position, start)
        if text.startswith("]", start):
            return
        try:
            entry, position = decoder.raw_decode(text, start)
        except (ValueError, RecursionError):
            raise TraceError(f"line {line}: the array is cut short or damaged") from None
        response_at = max(text.find('"response":', start, position), start)
        try:
            yield _call(entry, line, line + text.count("\n", start, response_at))
        except TraceError as error:
            raise TraceError(f"line {line}: {error}") from None
        line += text.count("\n", start, position)


def _call(entry: Any, line: int, response_line: int) -> tuple[Record, Record | None]:
    if isinstance(entry, dict) and ("from" in entry or "open" in entry):
        return Record.from_json(entry, line), None
    if not isinstance(entry, dict) or not isinstance(entry.get("message"), dict):
        raise TraceError('an entry of an Inspector export needs a "message"')
    sender, sent = _origin(entry), seconds_of(entry.get("timestamp"))
    if sent is None:
        raise TraceError('an entry of an Inspector export needs a "timestamp"')
    record = Record("message", sender, entry["message"], round(sent, 3), line=line, server="")
    if not member(entry, "response"):
        return record, None
    duration: Any = entry.get("duration")
    took = duration / 1000 if isinstance(duration, int | float) and 0 < duration < 1e12 else 0
    answered = round(sent + took, 3)
    return record, Record(
        "message", PEER[sender], entry["response"], answered, line=response_line, server=""
    )


def _origin(entry: Json) -> Side:
    if entry.get("origin") in ("client", "server"):
        return Side(entry["origin"])
    name = str(entry["message"].get("method"))
    if name in METHODS and (sender := METHODS[name].sender):
        return sender
    is_clients = entry.get("direction") == "request" or name == "notifications/cancelled"
    return CLIENT if is_clients else SERVER
