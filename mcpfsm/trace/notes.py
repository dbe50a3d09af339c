"""What a log says about a connection besides its messages, in the few words that all hosts share.

A file in `formats/` turns its host's lines into notes. It does not interpret the reason that the
host gives for an error: most hosts pass on the words of the same few libraries, so `reason_for`
does that once for all of them.
"""

import re
from enum import Enum, auto


class Reason(Enum):
    """What the text of a host's error comes to."""

    HTTP_STATUS = auto()
    CLOSED = auto()
    ERROR_ANSWER = auto()
    REJECTED_MESSAGE = auto()
    VERSION = auto()
    UNREACHABLE = auto()
    NOT_RUNNABLE = auto()
    TIMEOUT = auto()
    OTHER = auto()


_STATUS = re.compile(
    r"\b(?:HTTP(?:/[\d.]+)?|status(?: code| \w+ error)?)[ :(]{1,3}([3-5]\d\d)\b"
    r"|\b([3-5]\d\d) (?:status\b|Unauthorized|Forbidden|Not Found|Bad Request)"
    r"|(?:^|: )(?:Unauthorized|Auth required)\b"
)
# The first match wins. A server's own error can hold any words, so it comes before the rest.
_REASONS = {
    Reason.CLOSED: r"error -(32000|1): Connection\s?closed",
    Reason.ERROR_ANSWER: r"(MCP error|MPC|JSON-RPC error:?) (?!-32001|-2:)-?\d+:",
    Reason.REJECTED_MESSAGE: r"ZodError|invalid_(union|type)|unrecognized_keys|match any variant",
    Reason.VERSION: r"protocol version",
    Reason.UNREACHABLE: r"ECONNREFUSED|ENOTFOUND|fetch failed|error sending request|certificate"
    r"|Connection refused|Could not resolve|(Unable to|Couldn't) connect|connect to \S+ port",
    Reason.NOT_RUNNABLE: r"\bspawn\b.*\b(?-i:E[A-Z]{4,}|UNKNOWN)\b|(program|executable) not found"
    r"|command \S+ .*not found|^(?!.*handshak).*\(os error \d+\)|^cannot start ",
    Reason.TIMEOUT: r"timed? ?out|deadline has elapsed",
}
_PATTERNS = {reason: re.compile(words, re.I) for reason, words in _REASONS.items()}
#: As Node and as Bun put it. This is tried first, since a command line can hold any words.
_SPAWN_FAILED = re.compile(
    r"^(\w*Error: )?([Ss]pawn\b.*\b(E[A-Z]{4,}|UNKNOWN)\b|E[A-Z]{4,}: .*_spawn\b)"
)
_CLOSED = re.compile(r"(connection|client|channel|transport) closed|EPIPE|broken pipe", re.I)


def status_in(text: str) -> int | None:
    """The HTTP status that a host's error names."""
    found = _STATUS.search(text)
    return int(found[1] or found[2] or 401) if found else None


def reason_for(text: str) -> Reason:
    if _SPAWN_FAILED.match(text):
        return Reason.NOT_RUNNABLE
    if status_in(text) and not _PATTERNS[Reason.ERROR_ANSWER].search(text[:40]):
        return Reason.HTTP_STATUS
    for reason, pattern in _PATTERNS.items():
        if pattern.search(text):
            return reason
    return Reason.CLOSED if _CLOSED.search(text) else Reason.OTHER
