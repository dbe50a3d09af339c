"""Bytes to JSON values and back, within limits."""

import json
import math
import re
from contextlib import suppress
from enum import Enum, auto
from functools import partial
from typing import Any

from attrs import Factory, define, field, frozen
from attrs.validators import gt, le

from .vocabulary import Json


@frozen(kw_only=True)
class Limits:
    """What one connection accepts. Past a limit, that one message is refused."""

    message_bytes: int = field(default=32 * 1024 * 1024, validator=gt(0))
    #: Also the most messages in one batch.
    in_flight: int = field(default=1024, validator=gt(0))
    subscriptions: int = field(default=1024, validator=gt(0))
    # The ceiling keeps clear of the recursion limit, which the json module shares with its caller.
    nesting: int = field(default=128, validator=[gt(0), le(512)])
    #: A value of three bytes, `[],`, takes 64 once built. A member's name counts as a value too.
    values: int = field(default=2_000_000, validator=gt(0))


class Defect(Enum):
    """The ways in which input can fail to be a JSON-RPC message."""

    SIZE = auto()
    ENCODING = auto()
    #: Not JSON, or JSON that is no attempt at a message.
    TEXT = auto()
    ENVELOPE = auto()
    ID = auto()
    #: A response's result or error.
    OUTCOME = auto()


@frozen
class Malformed:
    """Why some input is no JSON-RPC message, and which top-level members were still readable."""

    defect: Defect
    cause: str
    readable: Json = Factory(dict)


def _reject_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


_decoder = json.JSONDecoder(parse_constant=_reject_constant)
_new_encoder = partial(
    json.JSONEncoder, separators=(",", ":"), allow_nan=False, check_circular=False
)
_encoder, _ascii_encoder = _new_encoder(ensure_ascii=False), _new_encoder()
_TOO_DEEP = "The value is circular, or nested too deeply for JSON."
#: JSON allows these in a string, but some readers of lines and of event streams break at them.
_LINE_BREAKS = {"\x85": "\\u0085", "\u2028": "\\u2028", "\u2029": "\\u2029"}
_MEMBER_NAME = re.compile(r'\s*[{,]\s*"(\w+)"\s*:\s*')
_LAST_ID = re.compile(r'[{,]\s*"id"\s*:\s*(-?\d{1,40}|"[^"\\]*")\s*}\s*$')
_SALVAGE_BYTES = 4096
_OPENING_BRACE = ord("{")
_COUNTED_AT_ONCE = 1024 * 1024
_is_not_blank = re.compile(rb"[^ \t\r\xef\xbb\xbf]").search
_STRING_OR_CONSTANT = re.compile(r'"(?:[^"\\]+|\\.)*+"|Infinity|NaN')


def encode(value: object) -> bytes:
    """One line of JSON in UTF-8. Raises `ValueError` or `TypeError` for what JSON cannot hold."""
    try:
        text = _encoder.encode(value)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    if text.isascii():
        return text.encode()
    for line_break, escape in _LINE_BREAKS.items():
        text = text.replace(line_break, escape)
    return text.encode(errors="backslashreplace")  # Half a surrogate pair gets JSON's own escape.


def encode_received(value: object) -> bytes:
    """Like `encode`, for storing what a peer sent. It is ASCII, so its text's length is its size.

    `1e999` is valid JSON, which Python reads as infinity and then refuses to write.
    """
    try:
        return _ascii_encoder.encode(value).encode()
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    except ValueError:
        text = json.dumps(value, separators=(",", ":"))
    return _STRING_OR_CONSTANT.sub(_as_json, text).encode()


def _as_json(token: re.Match[str]) -> str:
    if token[0] == "NaN":
        _reject_constant(token[0])
    return "1e999" if token[0] == "Infinity" else token[0]


def quote(value: object) -> str:
    """A peer's value, short and free of control characters, to go inside a sentence."""
    if isinstance(value, dict | list):
        return "an object" if isinstance(value, dict) else "an array"
    if isinstance(value, str):
        short = value if len(value) <= 80 else value[:77] + "..."
        return json.dumps(short).replace("\x7f", "\\u007f")
    return json.dumps(value, default=repr)[:80]


def printable(text: str) -> str:
    """`text` with whatever could steer a terminal, or break a line, spelled out as an escape."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def decode(data: bytes, limits: Limits) -> Any:
    """The JSON value in one whole message, or a `Malformed`."""
    if len(data) > limits.message_bytes:
        return _past_limit(data, f"The message is over {limits.message_bytes} bytes.")
    if len(data) > limits.values and count_values(data, limits.values) > limits.values:
        return _past_limit(data, f"The message has over {limits.values} values.")
    try:
        text = data.decode().strip("\ufeff \t\r\n")
    except UnicodeDecodeError as error:
        return Malformed(Defect.ENCODING, f"Byte {error.start} of the message is not UTF-8.")
    try:
        value, end = _decoder.raw_decode(text)
    except ValueError:
        return not_json(text)
    except RecursionError:
        pass
    else:
        if end < len(text):
            return not_json(text)
        if len(data) <= 2 * limits.nesting or not _too_deep(data, value, limits.nesting):
            return value
    return _past_limit(data, f"The message is nested over {limits.nesting} deep.")


def count_values(data: bytes, enough: float = math.inf) -> int:
    """About how many values and member names JSON text holds, without building any of them.

    Each but the first follows one of `[{,:` outside a string, so an empty array or object counts
    twice. Counting stops once it has passed `enough`.
    """
    if b"\\" in data:
        data = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    count, in_string = 1, 0
    for start in range(0, len(data), _COUNTED_AT_ONCE):
        pieces = data[start : start + _COUNTED_AT_ONCE].split(b'"')
        outside = b"".join(pieces[in_string::2])
        count += len(outside) - len(outside.translate(None, b"[{,:"))
        in_string ^= (len(pieces) - 1) % 2
        if count > enough:
            break
    return count


def not_json(text: str) -> Malformed:
    return Malformed(Defect.TEXT, f"Sent text that is not JSON: {quote(text.strip())}.")


def _too_deep(data: bytes, value: object, limit: int) -> bool:
    if data.count(b"{") + data.count(b"[") <= limit:
        return False
    level: list[Any] = [value] if isinstance(value, dict | list) else []
    for _ in range(limit):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) is dict or type(child) is list
        ]
    return bool(level)


def _past_limit(data: bytes, cause: str) -> Malformed:
    return Malformed(Defect.SIZE, cause, salvage_bytes(data))


def salvage_bytes(data: bytes) -> Json:
    """The members readable at the two ends of a message that cannot be decoded."""
    head, tail = (
        part.decode("utf-8-sig", "replace")
        for part in (data[:_SALVAGE_BYTES], data[-_SALVAGE_BYTES:])
    )
    return salvage(head, tail)


def salvage(head: str, tail: str = "", *, inner: bool = False) -> Json:
    """The members readable at the two ends of an object.

    The one that was cut becomes an object of those of its own members that are whole.
    """
    members: Json = {}
    position = 0
    while name := _MEMBER_NAME.match(head, position):
        try:
            value, position = _decoder.raw_decode(head, name.end())
        except (ValueError, RecursionError):
            position = len(head)
        if position < len(head):  # A number at the very end may have lost digits.
            members[name[1]] = value
        elif not inner:
            members[name[1]] = salvage(head[name.end() :], inner=True)
    if last_id := _LAST_ID.search(tail):
        with suppress(ValueError):
            members["id"] = json.loads(last_id[1])
    return members


@define
class LineSplitter:
    """Cuts a byte stream into lines, in linear time and bounded memory.

    A line that passes `limit` is handed over at once, as far as it has come, so that `decode`
    refuses it. Its remainder is skipped.
    """

    limit: int
    _partial: bytearray = field(init=False, factory=bytearray)
    _skipping: bool = field(init=False, default=False)

    def feed(self, data: bytes) -> list[bytes]:
        """The lines that `data` completes, blank ones left out."""
        lines = data.split(b"\n")
        rest = lines.pop()
        is_between_lines = not (rest or self._partial or self._skipping)
        if is_between_lines and len(lines) == 1 and data[0] == _OPENING_BRACE:
            return lines  # One whole message, which is what nearly every read brings.
        if lines and self._skipping:
            self._skipping = False
            del lines[0]
        elif lines and self._partial:
            lines[0] = self._take() + lines[0]
        if rest and not self._skipping:
            self._partial += rest
            if len(self._partial) > self.limit:
                self._skipping = True
                lines.append(self._take())
        return [*filter(_is_not_blank, lines)]

    def _take(self) -> bytes:
        line = bytes(self._partial)
        self._partial.clear()
        return line
