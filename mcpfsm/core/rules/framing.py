"""Rules about the form of a message, whatever it says."""

from ..connection import Connection
from ..message import Message
from ..vocabulary import BATCHING_VERSION, PARSE_ERROR, VERSIONS, since
from .base import UNKNOWN, Fault, Verdict, rule

_BATCH_BANNED = since("2025-06-18")


def _flaw(message: Message, rule_id: str) -> Verdict:
    flaw = message.flaw
    return Fault(flaw.cause) if flaw and flaw.rule == rule_id else None


@rule(
    "basic/transports#stdio",
    "Write one JSON-RPC message a line, and send any other output to stderr.",
    must=VERSIONS,
    code=PARSE_ERROR,
)
def stdio_lines(conn: Connection, message: Message) -> Verdict:
    """Each line is JSON, and a server prints nothing but messages."""
    return _flaw(message, "stdio-lines")


@rule(
    "basic/transports",
    "Encode messages as UTF-8.",
    must=VERSIONS[1:],
    advice=VERSIONS[:1],
    code=PARSE_ERROR,
)
def utf8(conn: Connection, message: Message) -> Verdict:
    """Messages are UTF-8."""
    return _flaw(message, "utf8")


@rule(
    "basic/index#messages",
    'Send an object such as {"jsonrpc": "2.0", "id": 1, "method": "tools/list", "params": {}}.',
    must=VERSIONS,
)
def jsonrpc(conn: Connection, message: Message) -> Verdict:
    """A message is a JSON-RPC 2.0 request, notification or response."""
    return _flaw(message, "jsonrpc")


@rule(
    "basic/index#requests",
    "Give a request a string or an integer as its id, and a notification none.",
    must=VERSIONS,
)
def id_type(conn: Connection, message: Message) -> Verdict:
    """An id is a string or an integer."""
    return _flaw(message, "id-type")


@rule(
    "basic/index#responses",
    "Send either a result object, or an error with an integer code and a message.",
    must=VERSIONS,
)
def response_shape(conn: Connection, message: Message) -> Verdict:
    """A response has a result or an error."""
    return _flaw(message, "response-shape")


@rule("", "Send less at once, or raise the receiver's limits.", advice=VERSIONS)
def message_limit(conn: Connection, message: Message) -> Verdict:
    """A message stays within the receiver's limits of size, nesting and batch length."""
    limit = conn.stance.limits.in_flight
    if conn.stance.side and message.members and len(message.members) > limit:
        return Fault(f"The batch has over {limit} messages.")
    return _flaw(message, "message-limit")


@rule(
    "basic/lifecycle#initialization",
    "Send initialize on its own.",
    must=VERSIONS[1:],
    advice=VERSIONS[:1],
)
def batch_no_initialize(conn: Connection, message: Message) -> Verdict:
    """`initialize` is never part of a batch."""
    return Fault("The batch contains initialize.") if message.method == "initialize" else None


@rule(
    "basic/transports#stdio",
    "Send each message on its own.",
    must=_BATCH_BANNED,
    advice=set(VERSIONS) - set(_BATCH_BANNED),
)
def no_batch(conn: Connection, message: Message) -> Verdict:
    """Batches exist in 2025-03-26 only, and are never empty."""
    if not message.members:
        return Fault("The batch is empty.")
    if message.revision is None and (conn.midway or conn.answer is not None):
        return UNKNOWN
    if message.revision != BATCHING_VERSION:
        return Fault(f"Sent a batch without having agreed on {BATCHING_VERSION}.")
    return None
