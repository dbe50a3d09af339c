"""JSON-RPC messages among other lines, bare or after a mark such as `->` or `OUT`.

A mark is relative to whoever wrote the log, so its meaning is learnt from the messages it is on.
"""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

from attrs import define

from ...core.vocabulary import CLIENT, PEER, Json, Side
from ...monitor.record import Record
from .contents import logged_message, stderr
from .lines import HEAD, SAMPLE_LINES, Format, Line, bare, first_with, undecorated
from .senders import Senders

_MARK = re.compile(
    r"<[-=]+|[-=]+>|[→←⇒⇐]|<+|>+|\b(?:in|out|std(?:in|out)|incoming|outgoing|sen[dt]|sending"
    r"|recv|received?|[rt]x|client|server|[cs])\b",
    re.I,
)
_START = re.compile(r'(?:\[\s*)?\{\s*(?:$|"(?:jsonrpc|id|method|params|result|error)")')
_BRACKETS = re.compile(r'\\.|["{}\[\]]')
_MOST_LINES = 20_000
_decoder = json.JSONDecoder(strict=False)


@define
class Found:
    """A message, whole or cut short."""

    line: int
    #: What stood before it on its line.
    lead: str
    text: str
    #: `None` if it was cut.
    value: Any = None

    @property
    def mark(self) -> str:
        return "".join(_MARK.findall(self.lead[-100:])).lower()

    @property
    def first(self) -> Json:
        """The message or, of a batch, its first one."""
        value = self.value or logged_message(CLIENT, self.text).message or {}
        first: Json = value[0] if isinstance(value, list) else value
        return first


def _is_message(value: Any) -> bool:
    first = value[0] if isinstance(value, list) and value else value
    if not isinstance(first, dict):
        return False
    return "jsonrpc" in first or ("id" in first and bool(first.keys() & {"method", "result"}))


class _Unfinished:
    """JSON that goes on over several lines, because it is indented or was wrapped."""

    def __init__(self, number: int, lead: str, text: str) -> None:
        self._lead, self._depth, self._in_string = lead, 0, False
        self.lines: list[Line] = []
        self.add(number, text)

    @property
    def is_over(self) -> bool:
        return self._depth <= 0 or len(self.lines) >= _MOST_LINES

    def add(self, number: int, text: str) -> None:
        self.lines.append((number, text))
        for token in _BRACKETS.findall(text):
            if token == '"':
                self._in_string = not self._in_string
            elif not self._in_string and len(token) == 1:
                self._depth += 1 if token in "{[" else -1

    def finish(self) -> Iterator[Found | Line]:
        number, text = self.lines[0][0], "".join(text.strip() for _, text in self.lines)
        try:
            value = _decoder.raw_decode(text)[0]
        except (ValueError, RecursionError):
            was_message = '"jsonrpc"' in text or '"method"' in text
            if was_message:
                yield Found(number, self._lead, self.lines[0][1].strip())
            yield from self.lines[was_message:]
        else:
            yield from [Found(number, self._lead, text, value)] if _is_message(value) else ()


def messages_among(lines: Iterable[Line]) -> Iterator[Found | Line]:
    """The messages in `lines`, and the lines that hold none."""
    unfinished: _Unfinished | None = None
    for number, text in lines:
        text = undecorated(text)
        start = _START.search(text, 0, HEAD)
        if unfinished and start and re.match(r'\{\s*"jsonrpc"', start[0]) and _is_lead(text, start):
            yield from unfinished.finish()
            unfinished = None
        if unfinished:
            unfinished.add(number, bare(text))
        elif start is None:
            yield number, bare(text)
        lead = text[: start.start()] if start else ""
        while start and not unfinished:
            try:
                value, end = _decoder.raw_decode(text, start.start())
            except (ValueError, RecursionError):
                unfinished = _Unfinished(number, lead, bare(text[start.start() :]))
            else:
                if _is_message(value):
                    yield Found(number, lead, "", value)
                start = _START.search(text, end)
        if unfinished and unfinished.is_over:
            yield from unfinished.finish()
            unfinished = None
    if unfinished:
        yield from unfinished.finish()


def _is_lead(text: str, start: re.Match[str]) -> bool:
    return not re.search(r'["{]', text[: start.start()])


def record_of(sender: Side, found: Found) -> Record:
    whole = found.value is not None
    record = Record("message", sender, found.value) if whole else logged_message(sender, found.text)
    record.line, record.server = found.line, ""
    return record


def _meanings(sample: list[Found]) -> dict[str, Side]:
    """The side that each mark stands for, or nothing unless there are exactly two marks.

    Each message is a vote on whether its mark is the client's, and `initialize` outvotes the rest.
    """
    senders, client_votes = Senders(), Counter[str]()
    for found in sample:
        message = found.first
        sender = senders.likely(message)
        weight = len(sample) if message.get("method") == "initialize" else 1
        client_votes[found.mark] += weight if sender is CLIENT else -weight
        senders.follow(sender, message)
    if len(client_votes) != len(Side):
        return {}
    (clients, _), (other, votes) = client_votes.most_common()
    # A mark such as a shell's prompt can be on only some of the client's lines.
    return {clients: CLIENT, other: PEER[CLIENT]} if votes <= 0 <= client_votes[clients] else {}


def _read(lines: Iterator[Line]) -> Iterator[Record]:
    items = messages_among(lines)
    sample = list(islice(items, SAMPLE_LINES))
    meanings = _meanings([item for item in sample if isinstance(item, Found)])
    senders, has_begun, was_initialized = Senders(), False, False
    for item in chain(sample, items):
        if not isinstance(item, Found):
            for record in stderr([item] if has_begun else []):
                record.server = ""
                yield record
            continue
        message, has_begun = item.first, True
        if message.get("method") == "initialize":
            if was_initialized:
                senders = Senders()
                yield Record("open", line=item.line, server="")
            was_initialized = True
        known = meanings.get(item.mark) or senders.certain(message)
        record = record_of(known or senders.likely(message), item)
        record.guessed = known is None and "method" in message
        assert record.sender is not None
        for each in item.value if isinstance(item.value, list) else [message]:
            senders.follow(record.sender, each if isinstance(each, dict) else {})
        yield record


FORMAT = Format("jsonrpc", first_with(r'"jsonrpc"\s*:|\{"(method|result)"\s*:'), _read)
