"""JSON arrays: MCP Inspector's export, or trace records as `verify --json` lists them."""

import heapq
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from ...core.vocabulary import PEER, Json, Side, is_id, member
from ...monitor.record import Record, TraceError
from .lines import Format, Line, bare, seconds_of
from .senders import Senders
from .wording import host_error

_SEPARATOR = re.compile(r"[\s,]*")
_ARRAY = re.compile(r'^[ \t]*(\[)\s{0,200}\{\s{0,200}"\w+"\s*:', re.M)
_ENTRY_KEY = re.compile(r'"message"\s*:\s*[{\[]|"from"\s*:\s*"(client|server)"|"open"\s*:\s*true')
_Call = tuple[Record, Record | None]


def _find(sample: Sequence[Line]) -> int | None:
    text = "\n".join(bare(text[:5000]) for _, text in sample)
    start = _ARRAY.search(text)
    if start is None or not _ENTRY_KEY.search(text, start.start(), start.start() + 5000):
        return None
    is_batch = start[0].rstrip(": ").endswith('"jsonrpc"')
    return None if is_batch else sample[0][0] + text.count("\n", 0, start.start())


def _read(lines: Iterator[Line]) -> Iterator[Record]:
    numbered = list(lines)
    text = "\n".join(bare(text) for _, text in numbered)
    if start := _ARRAY.search(text):
        calls = list(_calls(text, start.end(1), numbered[0][0]))
        yield from _with_true_senders(list(_in_order(calls)))


def _with_true_senders(records: list[Record]) -> Iterator[Record]:
    """Inspector pairs by id alone, whichever side asked.

    When both sides have one id in flight, the first response is filed under the later request,
    rightly or not. The second stands alone, so its origin tells who sent the first.
    """
    next_response: dict[int, Record] = {}
    latest: dict[object, int] = {}
    for index, record in enumerate(records):
        if _is_response(record):
            if (earlier := latest.get(record.message["id"])) is not None:
                next_response[earlier] = record
            latest[record.message["id"]] = index
    senders = Senders()
    for index, record in enumerate(records):
        if record.guessed and _is_response(record):
            second = next_response.get(index)
            if len(senders.askers(record.message["id"])) > 1 and second and not second.guessed:
                record.sender = second.sender and PEER[second.sender]
            elif senders.askers(record.message["id"]):
                record.sender = senders.likely(record.message)
            record.guessed = False
        if record.sender and isinstance(record.message, dict):
            senders.follow(record.sender, record.message)
        yield record


def _is_response(record: Record) -> bool:
    message = record.message
    return isinstance(message, dict) and "method" not in message and is_id(message.get("id"))


def _in_order(calls: list[_Call]) -> Iterator[Record]:
    """A response is stored inside its request, so the order is rebuilt from the times."""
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


def _calls(text: str, position: int, line: int) -> Iterator[_Call]:
    decoder = json.JSONDecoder()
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
            call = _call(entry, line, line + text.count("\n", start, response_at))
        except TraceError as error:
            raise TraceError(f"line {line}: {error}") from None
        yield call
        if isinstance(complaint := entry.get("clientError"), str):
            for said in host_error(complaint):
                said.time, said.line, said.server = (call[1] or call[0]).time, line, ""
                yield said, None
        line += text.count("\n", start, position)


def _call(entry: Any, line: int, response_line: int) -> _Call:
    if isinstance(entry, dict) and entry.keys() & {"from", "open", "note"}:
        return Record.from_json(entry, line), None
    if not isinstance(entry, dict) or not isinstance(entry.get("message"), dict):
        raise TraceError('an entry of an Inspector export needs a "message"')
    sender, sent = _origin(entry), seconds_of(entry.get("timestamp"))
    if sent is None:
        raise TraceError('an entry of an Inspector export needs a "timestamp"')
    record = Record("message", sender, entry["message"], round(sent, 3), line=line, server="")
    record.guessed = "origin" not in entry and _is_response(record)
    if not member(entry, "response"):
        return record, None
    duration: Any = entry.get("duration")
    took = duration / 1000 if isinstance(duration, int | float) and 0 < duration < 1e12 else 0
    response = Record("message", PEER[sender], entry["response"], round(sent + took, 3))
    response.line, response.server = response_line, ""
    response.guessed = _is_response(response)
    return record, response


def _origin(entry: Json) -> Side:
    if entry.get("origin") in ("client", "server"):
        return Side(entry["origin"])
    return Senders().likely(entry["message"])


FORMAT = Format("inspector", _find, _read)
