"""Records from the things that several hosts log alike: a message, stderr, and an end."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from ...core.vocabulary import Json, Side, is_id
from ...core.wire import salvage
from ...monitor.note import NoteKind
from ...monitor.record import Record, note_record
from .lines import Entry, Line

_CUT = re.compile(r"\[\d+ chars truncated\]")
_SUMMARY = re.compile(
    r'(?:method="(?P<method>[^"]*)" ?)?(?:id=(?P<id>"[^"]*"|\S+) ?)?'
    r"(?:(?P<body>params|result|error)(?:\(code=(?P<code>-?\d{1,9}))?.*)?"
)
_decoder = json.JSONDecoder(strict=False)


def logged_message(sender: Side, text: str) -> Record:
    """What a log makes of a message is the log's doing, so none of it is ever malformed."""
    cut = _CUT.search(text)
    if text.startswith(("{", "[")) and not cut:
        with suppress(ValueError, RecursionError):
            return Record("message", sender, _decoder.raw_decode(text)[0])
    if cut:
        members = salvage(text[: cut.start()].removesuffix("..."), text[cut.end() :][-200:])
    else:
        members = salvage(text, text[-200:]) if text.startswith("{") else _summarised(text)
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


def take_json(entry: Entry, start: int) -> str:
    """The JSON at `start` in `entry`. The lines that it was wrapped onto leave the entry."""
    text = entry.text[start:].strip()
    if not entry.following or _CUT.search(text):
        return text
    parts = [text, *(line.strip() for _, line in entry.following)]
    try:
        value, end = _decoder.raw_decode(whole := "".join(parts))
    except (ValueError, RecursionError):
        return text
    if not isinstance(value, dict | list):
        return text
    taken, length = 0, len(text)
    while length < end:
        taken += 1
        length += len(parts[taken])
    del entry.following[:taken]
    return whole[:end]


def stderr(lines: Iterable[Line]) -> Iterator[Record]:
    for number, text in lines:
        for part in text.splitlines():
            if part.strip():
                yield note_record(NoteKind.STDERR, part, line=number)


def closed(*sides: Side) -> list[Record]:
    return [Record("eof", side) for side in sides]
