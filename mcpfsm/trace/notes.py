"""What a log says about a connection besides its messages, in the few words that all hosts share.

A file in `formats/` turns its host's lines into notes. It does not interpret the reason that the
host gives for an error: most hosts pass on the words of the same few libraries, so `reason_for`
does that once for all of them.
"""

import re
from enum import Enum, auto
from functools import lru_cache
from http import HTTPStatus

from ..monitor.note import shortened


class Reason(Enum):
    """What the text of a host's error comes to."""

    #: A host took the `endpoint` event of HTTP+SSE for a message.
    ENDPOINT_EVENT = auto()
    NOT_JSON = auto()
    HTTP_STATUS = auto()
    STREAM_LOST = auto()
    CLOSED = auto()
    ERROR_ANSWER = auto()
    REJECTED_MESSAGE = auto()
    #: The server says that a request came before the handshake was complete.
    TOO_EARLY = auto()
    VERSION = auto()
    UNREACHABLE = auto()
    NOT_RUNNABLE = auto()
    TIMEOUT = auto()
    OTHER = auto()


_STATUS_OF_WORDS = {
    **{status.phrase.lower(): status.value for status in HTTPStatus if status >= 400},
    # What the official SDKs' servers say with a status, which a host often quotes without it.
    "auth required": 401,
    "authentication required": 401,
    "needs authentication": 401,
    "session not found": 404,
    "could not find session": 404,
    "session terminated": 404,
    "missing session id": 400,
    "no valid session id": 400,
    "invalid host header": 421,
    "invalid origin header": 403,
}
_PHRASES = "|".join(status.phrase for status in HTTPStatus if status >= 300)
_STATUS = re.compile(
    r"\b(?:HTTP(?:/[\d.]+| error| status)?|[sS]tatus(?:[ _]?[cC]ode| \w{1,9} error)?)"
    r"""[ :(="']{1,4}([3-5]\d\d)\b"""
    rf"|\b([3-5]\d\d)(?: status\b|:? \(?(?:{_PHRASES}))"
    r"|Error: ([45]\d\d) [A-Z]"
    r"""|\b(?:GET|POST) +/\S{0,900}+[ :=>-]{1,4}([3-5]\d\d)\b"""
)
_STATUS_IN_WORDS = re.compile(
    rf"(?:SSE stream|to endpoint|HTTP error): ({_PHRASES})|(?:^|: )(Unauthorized|Not Acceptable)\b"
    r"|(?i:(session (?:not found|terminated)|could not find session|(?:missing|no valid) session id"
    r"|invalid (?:host|origin) header|auth(?:entication)? required|needs authentication))"
)
_ANSWER = re.compile(
    r"(?:MCP error|MPC|JSON-?RPC error):? (?!-32001|-2:)-?\d+:|\bcode\W{1,4}-32(?!001)\d{3}\b"
    r"|McpError: (?!MCP error|Timed out|Request timed|Session terminated)|\(-32(?!001)\d{3}\)",
    re.I,
)
#: The official clients report a lost connection as if the server had answered with this error.
_CLOSED_AS_ANSWER = re.compile(r"(?:error:? -\d+|McpError): Connection\s?closed", re.I)
#: As Node and as Bun put it. This is tried first, since a command line can hold any words.
_SPAWN_FAILED = re.compile(
    r"\b[Ss]pawn\b.{0,600}? (?!ERROR)(E[A-Z]{4,}|UNKNOWN)\b|\bE[A-Z]{4,}: .{0,200}_spawn\b"
)
_ENDPOINT_EVENT = re.compile(
    r"""(?:parse message: |Unexpected token '/', )\\?"(?:https?://[^/"]{1,300})?/[^"\s]{0,300}"""
    r"""(?:(?i:session_?id)=|(?<=message))|[Uu]nknown SSE event: endpoint"""
)
# The complaints of each language's JSON parser, less those that a blank line earns too.
_NOT_JSON = re.compile(
    r"is not valid JSON|JSON at position \d|JSON Parse error: Unexpected (token|identifier)"
    r"|Failed to parse message: ?\"|invalid character '.{1,4}' (looking for|after|in literal)"
    r"|serde error (expected|trailing|invalid)|Invalid JSON: (expected|trailing|invalid)"
    r"|Unrecognized token '|Failed to parse JSONRPC message from server"
)
#: The text was a web page or a file, or a server got it from its client.
_NOT_FROM_STDOUT = re.compile(
    r"""['"]<|token <|\bHTTP|\bSSE|\.json\b|^[^"]{0,200}(?i:config|settings)|from stream"""
)
NO_ANSWER = (
    r"(did ?n[o']t|never) (respond|answer|reply)|no (response|answer|reply) .{0,40}\bwithin"
    r"|could ?n[o']t connect .{0,40}\b(after|within) \d+ ?s(econds)?\W*$"
)
# The first match wins.
_REASONS = {
    Reason.REJECTED_MESSAGE: r"^(?![^\[{]{0,200}(config|settings).*ZodError).*?"
    r"(ZodError|invalid_(union|type)|unrecognized_keys|match any variant"
    r"|invalid (result|response) for|validation errors? for (JSONRPC|\w{1,40}Result))",
    Reason.TOO_EARLY: r"request before initiali[sz]",
    Reason.VERSION: r"protocol version",
    Reason.STREAM_LOST: r"\bstream (was )?(disconnected|terminated|dropped)|TypeError: terminated"
    r"|SSE error: undefined",
    Reason.UNREACHABLE: r"ECONNREFUSED|ENOTFOUND|EAI_AGAIN|(?<!tools )fetch failed"
    r"|error sending request"
    r"|certificate|Connection ?refused|actively refused|Could not resolve|no such host|getaddrinfo"
    r"|(Unable to|Couldn't) connect(?! to (the )?MCP)|connect to \S+ port|Connect(Error|Exception)",
    Reason.NOT_RUNNABLE: r"(program|executable( file)?) not found|Cannot run program|fork/exec "
    r"|(?<!for )command \S+ .{0,80}not found|failed to spawn|^cannot start "
    r"|^(?!.*(handshak|broken pipe)).*\(os error \d+\)",
    Reason.TIMEOUT: rf"timed? ?out|deadline (has elapsed|exceeded)|took over \d|{NO_ANSWER}",
    Reason.CLOSED: r"(connection|client|channel|transport)( was| is)? ?(closed|lost|dropped|reset)"
    r"|EPIPE|ECONNRESET|broken pipe|hang up|: Not connected|: EOF\b|(Closed|Broken)ResourceError",
}
_PATTERNS = {reason: re.compile(words, re.I) for reason, words in _REASONS.items()}


def status_in(text: str) -> int | None:
    """The HTTP status that a host's error names."""
    if found := _STATUS.search(text):
        return int(found[found.lastindex or 0])
    found = _STATUS_IN_WORDS.search(text)
    return _STATUS_OF_WORDS.get(found[found.lastindex or 0].lower()) if found else None


def reason_for(text: str) -> Reason:
    return _reason_for(shortened(text))


@lru_cache(maxsize=64)  # The reader, the history and the diagnosis each ask about the same line.
def _reason_for(text: str) -> Reason:
    if _SPAWN_FAILED.search(text):
        return Reason.NOT_RUNNABLE
    if _CLOSED_AS_ANSWER.search(text):
        return Reason.CLOSED
    # A server's own error can hold any words, so only those before it count.
    if answer := _ANSWER.search(text):
        is_transports = status_in(text[: answer.start()]) or _is_about_session(text)
        return Reason.HTTP_STATUS if is_transports else Reason.ERROR_ANSWER
    if _ENDPOINT_EVENT.search(text):
        return Reason.ENDPOINT_EVENT
    if _NOT_JSON.search(text) and not _NOT_FROM_STDOUT.search(re.sub(r' \\?"[^<].*', "", text)):
        return Reason.NOT_JSON
    if status_in(text):
        return Reason.HTTP_STATUS
    return next((why for why, words in _PATTERNS.items() if words.search(text)), Reason.OTHER)


def _is_about_session(text: str) -> bool:
    words = _STATUS_IN_WORDS.search(text)
    return bool(words and "session" in words[0].lower())
