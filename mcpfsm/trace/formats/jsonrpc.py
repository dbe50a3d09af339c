"""JSON-RPC messages among other lines, bare or after a mark such as `->` or `OUT`.

A mark is relative to whoever wrote the log, so its meaning is learnt from the messages it is on.
"""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from attrs import define

from ...core.vocabulary import CLIENT, PEER, SERVER, Json, Side
from ...monitor.record import Record
from .contents import logged_message
from .lines import HEAD, Line, bare, undecorated
from .senders import Senders

_MARK = re.compile(
    r"<[-=]+|[-=]+>|[→←⇒⇐]|<+|>+|\b(?:in|out|std(?:in|out)|incoming|outgoing|sen[dt]|sending"
    r"|recv|received?|[rt]x|client|server|[cs])\b",
    re.I,
)
_START = re.compile(r'(?:\[\s*)?\{\s*(?:$|"(?:jsonrpc|id|method|params|result|error)")')
_CURL_BODY = re.compile(r"(?:^|\s)(?:-d|--data[\w-]{0,12}|--json)[ =]?\$?['\"]?$")
_BRACKETS = re.compile(r'\\.|["{}\[\]]')
_MOST_LINES = 20_000
_LONGEST = 4_000_000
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
        self._lead, self._depth, self._in_string, self._length = lead, 0, False, 0
        self.lines: list[Line] = []
        self.add(number, text)

    @property
    def is_over(self) -> bool:
        return self._depth <= 0 or len(self.lines) >= _MOST_LINES or self._length > _LONGEST

    def add(self, number: int, text: str) -> None:
        self.lines.append((number, text))
        self._length += len(text)
        for token in _BRACKETS.findall(text[:_LONGEST]):
            if token == '"':
                self._in_string = not self._in_string
            elif not self._in_string and len(token) == 1:
                self._depth += 1 if token in "{[" else -1

    def finish(self) -> Iterator[Found | Line]:
        number, text = self.lines[0][0], "".join(text.strip() for _, text in self.lines)
        as_text = [(number, bare(self._lead + self.lines[0][1])), *self.lines[1:]]
        try:
            value = _decoder.raw_decode(text)[0]
        except (ValueError, RecursionError):
            was_message = '"jsonrpc"' in text or '"method"' in text
            if was_message:
                yield Found(number, self._lead, self.lines[0][1].strip())
            yield from as_text[was_message:]
        else:
            yield from [Found(number, self._lead, text, value)] if _is_message(value) else as_text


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
        is_taken = start is None or unfinished is not None
        while start and not unfinished:
            try:
                value, end = _decoder.raw_decode(text, start.start())
            except (ValueError, RecursionError):
                unfinished = _Unfinished(number, lead, bare(text[start.start() :]))
            else:
                if _is_message(value):
                    is_taken = True
                    yield Found(number, lead, text[start.start() : end], value)
                start = _START.search(text, end)
        if not (is_taken or unfinished):
            yield number, bare(text)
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


class Traffic:
    """Turns the messages of one file into records, each with its sender."""

    def __init__(self) -> None:
        self.has_begun = self.has_answer = self._was_initialized = False
        self._senders, self._meanings = Senders(), dict[str, Side]()
        #: The line of the last command, if that was curl's. What follows it is the reply to it.
        self._exchange: int | None = None

    def learn_marks(self, sample: list[Found]) -> None:
        if not self.has_begun:
            self._meanings = _meanings(sample)

    def records(self, found: Found) -> Iterator[Record]:
        message, self.has_begun = found.first, True
        if message.get("method") == "initialize":
            if self._was_initialized:
                self._senders = Senders()
                yield Record("open", line=found.line, server="")
            self._was_initialized = True
        known = self._meanings.get(found.mark) or self._senders.certain(message)
        sender = known or self._senders.likely(message)
        record = record_of(sender, found)
        record.guessed = known is None and "method" in message
        if sender is CLIENT:
            self._exchange = found.line if _CURL_BODY.search(found.lead) else None
        record.exchange = self._exchange
        self.has_answer |= sender is SERVER
        for each in found.value if isinstance(found.value, list) else [message]:
            self._senders.follow(sender, each if isinstance(each, dict) else {})
        yield record
