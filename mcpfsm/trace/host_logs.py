"""The line-based logs of Claude Desktop and VS Code."""

import json
import re
from contextlib import suppress
from datetime import datetime
from typing import Any

from ..core.vocabulary import CLIENT, SERVER, Json, Side, is_id
from ..core.wire import salvage
from .record import Record

_LEVEL = r"\[(?P<level>info|error|warn|warning|debug|trace)\]"
_DESKTOP_TIME = r"(?P<time>\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d{1,9})?Z)"
_NAME = r"\[(?P<name>[^\]]{1,200})\]"
_DESKTOP_PREFIXES = (
    re.compile(f"{_DESKTOP_TIME} {_NAME} {_LEVEL} "),
    re.compile(f"{_DESKTOP_TIME} {_LEVEL} {_NAME} "),
)
_VSCODE_PREFIX = re.compile(rf"(?P<time>\d{{4}}-\d\d-\d\d \d\d:\d\d:\d\d\.\d{{3}}) {_LEVEL} ")
_CUT = re.compile(r"\[\d+ chars truncated\]")
# JavaScript's complaints, less "Unexpected end of JSON input", which a blank line earns too.
_NOT_JSON = re.compile(r"(SyntaxError: )?(Unexpected token|[\w ',:}\]-]{1,80} JSON at position \d)")
_SUMMARY = re.compile(
    r'(?:method="(?P<method>[^"]*)" ?)?(?:id=(?P<id>"[^"]*"|\S+) ?)?'
    r"(?:(?P<body>params|result|error)(?:\(code=(?P<code>-?\d{1,9}))?.*)?"
)
_DESKTOP_ENDINGS = {
    "Shutting down server": CLIENT,
    "Client transport closed": CLIENT,
    "Server transport closed": SERVER,
}


def seconds_of(timestamp: Any) -> float | None:
    with suppress(ValueError, TypeError, OverflowError):
        return datetime.fromisoformat(timestamp).timestamp()
    return None


class DesktopLog:
    """`mcp-server-NAME.log`, and `mcp.log`, which has every server."""

    def __init__(self) -> None:
        self._is_modern: dict[str, bool] = {}

    def read(self, line: str, number: int) -> list[Record] | None:
        """The records in a line, or `None` if the line is not of this form."""
        prefix = _DESKTOP_PREFIXES[0].search(line) or _DESKTOP_PREFIXES[1].search(line)
        if prefix is None:
            return None
        text = line[prefix.end() :].removesuffix(" { metadata: undefined }")
        record = self._record(prefix["name"], prefix["level"], text)
        return _placed([record] if record else [], prefix["name"], prefix["time"], number)

    def _record(self, name: str, level: str, text: str) -> Record | None:
        for side in Side:
            if text.startswith(lead := f"Message from {side}: "):
                record = _message(side, text[len(lead) :])
                record.modern = self._is_modern.get(name) if record.partial else None
                return record
        if text.startswith("Initializing server"):
            return Record("open")
        if text.startswith(lead := "Era probe verdict: "):
            self._is_modern[name] = text.startswith("modern", len(lead))
        elif level == "error" and _NOT_JSON.match(text):
            shown = re.search(r', (?:\.\.\.)?"(.*)"', text[:500])
            return Record("message", SERVER, shown[1] if shown else text)
        for ending, side in _DESKTOP_ENDINGS.items():
            if text.startswith(ending):
                return Record("eof", side)
        return None


class VsCodeLog:
    """One server's output channel, which has traffic only at the debug level."""

    def __init__(self) -> None:
        self._name = ""

    def read(self, line: str, number: int) -> list[Record] | None:
        """The records in a line, or `None` if the line is not of this form."""
        prefix = _VSCODE_PREFIX.search(line)
        if prefix is None:
            return None
        records = self._records(line[prefix.end() :])
        return _placed(records, self._name, prefix["time"], number)

    def _records(self, text: str) -> list[Record]:
        for lead, side in (("[editor -> server] ", CLIENT), ("[server -> editor] ", SERVER)):
            if text.startswith(lead):
                return [_message(side, text[len(lead) :])]
        if text.startswith(lead := "Failed to parse message: "):
            shown = text[len(lead) :]
            with suppress(ValueError, RecursionError):
                shown = str(json.loads(shown))
            return [Record("message", SERVER, shown)] if shown.strip() else []
        if text.startswith(lead := "Starting server ") and not text.startswith("from ", len(lead)):
            self._name = text[len(lead) :]
            return [Record("open")]
        if text.startswith("Connection state: Starting"):
            return [Record("open")]
        if text.startswith(("Connection state: Stopped", "Connection state: Error")):
            return [Record("eof", SERVER), Record("eof", CLIENT)]
        return []


def _placed(records: list[Record], server: str, timestamp: str, line: int) -> list[Record]:
    for record in records:
        record.server, record.time, record.line = server, seconds_of(timestamp), line
    return records


def _message(sender: Side, text: str) -> Record:
    """What a log makes of a message is the log's doing, so none of it is ever malformed."""
    cut = _CUT.search(text)
    if text.startswith(("{", "[")) and not cut:
        with suppress(ValueError, RecursionError):
            return Record("message", sender, json.loads(text))
    if cut:
        members = salvage(text[: cut.start()].removesuffix("..."), text[cut.end() :][-200:])
    else:
        members = salvage(text) if text.startswith("{") else _summarised(text)
    if "error" in members:
        code = members["error"].get("code") if isinstance(members["error"], dict) else None
        members["error"] = {"code": code if type(code) is int else 0, "message": ""}
    method = members.get("method")
    if isinstance(method, str):
        usable = is_id(members.get("id")) or method.startswith("notifications/")
    else:
        usable = bool(members.keys() & {"result", "error"})
    if not usable:
        return Record("message", sender, None, partial=True)
    is_whole = not text.startswith("{") and not members.keys() & {"params", "result", "error"}
    return Record("message", sender, {**members, "jsonrpc": "2.0"}, partial=not is_whole)


def _summarised(text: str) -> Json:
    summary = _SUMMARY.fullmatch(text)
    if summary is None:
        return {}
    members: Json = {} if summary["method"] is None else {"method": summary["method"]}
    if (shown := summary["id"]) not in (None, "null", "undefined"):
        members["id"] = int(shown) if re.fullmatch(r"-?\d{1,40}", shown) else shown.strip('"')
    if summary["body"]:
        members[summary["body"]] = {"code": int(summary["code"])} if summary["code"] else {}
    return members
