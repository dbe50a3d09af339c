"""Cutting a log of unknown form into statements, and finding whom each is about.

A statement is a line and those that go on with it. Loggers differ in their order and punctuation,
but not in their parts: a time, a level, perhaps a tag for the component, and the text.
"""

import json
import re
from collections.abc import Iterable, Iterator

from attrs import define

from ...monitor.note import LONGEST_LINE
from ..evidence import is_frame
from .jsonrpc import Found
from .lines import HEAD, Line

_TIME = (
    r"\[?(?:\d{1,4}[-/.]\d\d?[-/.]\d{2,4}[T ,]{1,2})?\d{1,4}:\d\d:\d\d(?:[.,]\d{1,9})?"
    r"(?:Z| ?[+-]\d\d:?\d\d| [AP]M)?\]?:?"
)
_LEVELS = r"trace|debug|info|warn(?:ing)?|error?|fatal|critical"
#: A lower-case level with a colon is part of the lead only after a time: `error: ...` is a text.
_LEAD = re.compile(
    rf"(?:[ |-]{{0,12}}+(?:(?P<time>{_TIME})|\[(?i:{_LEVELS}) ?\]|\[\d{{1,7}}\]|\+\d+ms"
    rf"|[IWE]\d{{4}} |(?:INFO|DEBUG?|TRACE|WARN(?:ING)?|ERRO)\b:?|ERROR(?= +{_TIME})"
    rf"|(?(time)(?:(?i:{_LEVELS}):|ERROR\b)|(?!)))){{1,8}}[ |-]*"
)
_LEVEL = re.compile(
    rf"\b({_LEVELS.upper()})\b|\[({_LEVELS}) ?\]"
    rf"|level\W{{1,3}}({_LEVELS})|(?:^|\d )(trace|debug|info|warn):|\d (error):"
)
#: A container's name, as Compose puts it first, and the margin of Python's exception groups.
_MARGIN = re.compile(r"\s{0,8}[\w.-]{1,80} {1,40}\| |\s{0,20}[|+] ")
_TAG = re.compile(
    r"(?:ERROR +)?(?:\[([^\]\s]{1,80})\]|service=(\w{1,40})"
    r"|([a-z]\w{0,40}(?:(?:::|\.)\w{1,40}){1,8})\b)"
)
_LOGGER_FIELD = re.compile(r" (?:logger|component|module|target)=([\w.:/-]{1,80})")
_ICON = r"[✓✔✅🟢✗✘✕✖❌🔴⚠■●•\u2139]"
_NAME = r"([\w@][\w@./-]{0,100}?)"
_NOT_A_NAME = r"(?!(?:process|connection|has|is|was|and|for|at|on|with|via|using|to|in|start\w*)\b)"
_NAMES = re.compile(
    r"(?i:server|client for|connect(?:ing)? to|extension):? [\"'`]([^\"'`:]{1,100})[\"'`]"
    rf"|(?:to|for|start) MCP (?:server|client)(?: for)? {_NOT_A_NAME}{_NAME}(?:[:!,]|\.+ |\.*$)"
    rf"|MCP (?:server|client for) {_NOT_A_NAME}{_NAME} (?:failed|exited|timed|disconnected)"
    rf"|{_NOT_A_NAME}(?<![\w@./-]){_NAME} context server failed"
    rf"|STDERR \({_NAME}\)|\[MCP\] ?\[{_NAME}\]|\(mcp/{_NAME}\)"
    rf"|\b(?:server(?:_?[nN]ame)?|mcp key)=\"?{_NAME}(?:[\",]|\s|$)"
    rf"|(?i:mcp (?:client|server))\b.{{0,300}}? name=\"?{_NAME}(?:[\",]|\s|$)"
    rf"|^{_ICON} {_NAME} (?:- |has failed|loaded|failed|connected)|^{_NAME}: .* - {_ICON}"
    rf"|^\W{{0,4}}{_NAME} [-·] {_ICON}"
)
#: A tag that stands next to the level is a server's name in most hosts that put one there.
_NAME_TAG = re.compile(
    rf"\[(?:{_LEVELS})\] *\[(?!(?i:mcp|main)\])([a-z][\w.-]{{0,100}})\]"
    rf"|\[(?!(?i:mcp|main)\])([a-z][\w.-]{{0,100}})\] *\[(?:{_LEVELS})\]"
)
_BEGINS_ANOTHER = re.compile(rf"\s*{_ICON}|.{{0,300}} [-·] {_ICON}|\s*(?:Caused by|\+?[-=]{{5}})")
#: What structured loggers call the parts of an entry.
_TEXT_KEYS = ("msg", "message", "event", "error", "err", "reason", "exception")
_LEVEL_KEYS = ("level", "severity", "levelname")
_TIME_KEYS = ("time", "timestamp", "ts", "@timestamp")
_PLACE_KEYS = ("stack", "stacktrace", "source", "caller")
#: A line this long may have been wrapped by the window that showed it.
_WRAPPED_WIDTH = 60
#: Room for a schema's list of complaints, which is indented JSON.
_LONGEST_STATEMENT = 10 * LONGEST_LINE


@define
class Statement:
    line: int
    #: Without the time and level that it began with, on one line.
    text: str
    #: In lower case, or "" if it gives none.
    level: str
    #: Whether it began with a time, as the lines of a whole program's log do.
    is_timed: bool
    #: A line of a stack trace.
    is_frame: bool
    server: str | None

    @property
    def tag(self) -> str:
        """The component that wrote it, if it says."""
        found = _TAG.match(self.text) or _LOGGER_FIELD.search(self.text[:LONGEST_LINE])
        return found[found.lastindex or 0] if found else ""


def statements(items: Iterable[Found | Line]) -> Iterator[Found | Statement]:
    """Join lines into statements. Messages pass through in their place."""
    first, parts, length = 0, list[str](), 0
    for item in items:
        text = "" if isinstance(item, Found) else _without_margin(item[1])
        if parts and (length > _LONGEST_STATEMENT or not _goes_on(parts, text)):
            yield _statement(first, parts)
            parts, length = [], 0
        if isinstance(item, Found):
            yield item
        elif text.strip():
            first, length = first if parts else item[0], length + len(text)
            parts.append(text)
    if parts:
        yield _statement(first, parts)


def _without_margin(text: str) -> str:
    margin = _MARGIN.match(text)
    return text[margin.end() :] if margin else text


def _indent(text: str) -> int:
    return len(text) - len(text.lstrip())


def _goes_on(parts: list[str], text: str) -> bool:
    first, last, start = parts[0], parts[-1], text.lstrip()[:HEAD]
    if not start or _LEAD.match(start) or _BEGINS_ANOTHER.match(start) or is_frame(start):
        return False
    if re.search(r"\d\d:\d\d:\d\d", start[:_WRAPPED_WIDTH]):  # A time, after some other lead.
        return False
    if _indent(text) > _indent(first):
        return bool(re.search(r"\w", first[:HEAD]))  # Each member of bare JSON stands by itself.
    if is_frame(first[:HEAD]):
        return False
    is_wrapped = len(last) >= _WRAPPED_WIDTH and re.match(r"(?!\S+:|npm )[a-z'(]", start)
    is_detail = start.startswith("- ") and re.search("(?i)fail|error", first[:HEAD])
    return bool(is_wrapped or is_detail) or last.endswith((":", "\u2014"))


def _statement(line: int, parts: list[str]) -> Statement:
    whole = " ".join(part.strip() for part in parts)
    whole, has_time = _in_words(whole) or (whole, False)
    lead = _LEAD.match(whole[:HEAD])
    text = whole[lead.end() :] if lead else whole
    # A host files what a server logs under a level of its own, so the innermost level counts.
    levels = _LEVEL.findall(whole[: (lead.end() if lead else 0) + 60])
    level = "".join(levels[-1]).lower() if levels else ""
    is_timed = has_time or bool(lead and lead["time"])
    return Statement(line, text, level, is_timed, is_frame(text[:HEAD]), _server_in(text, whole))


def server_of(found: Found) -> str | None:
    """The server that is named before a message, on its line."""
    return _statement(found.line, [found.lead]).server if found.lead else None


def _server_in(text: str, whole: str) -> str | None:
    named = _NAMES.search(text[:HEAD]) or _NAME_TAG.search(whole[:HEAD])
    return named[named.lastindex or 0] if named else None


def _in_words(text: str) -> tuple[str, bool] | None:
    """A structured logger's entry as a plain logger would put it, and whether it has a time."""
    try:
        entry = json.loads(text) if text.startswith("{") and len(text) < _LONGEST_STATEMENT else {}
    except (ValueError, RecursionError):
        return None
    if not (level := next((str(entry[key]) for key in _LEVEL_KEYS if key in entry), "")):
        return None
    entry |= entry["fields"] if isinstance(entry.get("fields"), dict) else {}
    values = (entry.get(key) for key in _TEXT_KEYS)
    said = [each.get("message") if isinstance(each, dict) else each for each in values]
    known = (*_TEXT_KEYS, *_LEVEL_KEYS, *_TIME_KEYS, *_PLACE_KEYS)
    others = [f"{k}={v}" for k, v in entry.items() if k not in known and isinstance(v, str | int)]
    words = ": ".join(dict.fromkeys(each for each in said if each and isinstance(each, str)))
    lead = f"[{level.lower()}] " if re.fullmatch(_LEVELS, level, re.I) else ""
    return lead + " ".join([*words.split(), *others]), any(key in entry for key in _TIME_KEYS)
