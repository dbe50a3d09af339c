"""Rules about the form of a message, whatever it says."""

from ..connection import Connection
from ..message import Message
from ..vocabulary import BATCHING_VERSION, PARSE_ERROR, VERSIONS, since
from ..wire import Defect
from .base import UNKNOWN, Fault, rule

_BATCH_BANNED = since("2025-06-18")


def _has(message: Message, defect: Defect) -> Fault | None:
    malformed = message.malformed
    return Fault(malformed.cause) if malformed and malformed.defect is defect else None


@rule(
    "basic/transports#stdio",
    "Write one JSON-RPC message a line, and send any other output to stderr.",
    must=VERSIONS,
    code=PARSE_ERROR,
)
def stdio_lines(conn: Connection, message: Message) -> Fault | None:
    """Each line is JSON, and a server prints nothing but messages."""
    return _has(message, Defect.TEXT)


@rule(
    "basic/transports",
    "Encode messages as UTF-8.",
    must=VERSIONS[1:],
    advice=VERSIONS[:1],
    code=PARSE_ERROR,
)
def utf8(conn: Connection, message: Message) -> Fault | None:
    """Messages are UTF-8."""
    return _has(message, Defect.ENCODING)


@rule(
    "basic/index#messages",
    'Send an object such as {"jsonrpc": "2.0", "id": 1, "method": "tools/list", "params": {}}.',
    must=VERSIONS,
)
def jsonrpc(conn: Connection, message: Message) -> Fault | None:
    """A message is a JSON-RPC 2.0 request, notification or response."""
    return _has(message, Defect.ENVELOPE)


@rule(
    "basic/index#requests",
    "Give a request a string or an integer as its id, and a notification none.",
    must=VERSIONS,
)
def id_type(conn: Connection, message: Message) -> Fault | None:
    """An id is a string or an integer."""
    return _has(message, Defect.ID)


@rule(
    "basic/index#responses",
    "Send either a result object, or an error with an integer code and a message.",
    must=VERSIONS,
)
def response_shape(conn: Connection, message: Message) -> Fault | None:
    """A response has a result or an error."""
    return _has(message, Defect.OUTCOME)


@rule("", "Send less at once, or raise the receiver's limits.", advice=VERSIONS)
def message_limit(conn: Connection, message: Message) -> Fault | None:
    """A message stays within the receiver's limits of size, nesting and batch length."""
    limit = conn.role.limits.in_flight
    if conn.role.side and message.members and len(message.members) > limit:
        return Fault(f"The batch has over {limit} messages.")
    return _has(message, Defect.SIZE)


@rule(
    f"{BATCHING_VERSION}/basic/lifecycle#initialization",
    "Send initialize on its own.",
    must=(BATCHING_VERSION,),
    advice=set(VERSIONS) - {BATCHING_VERSION},
    methods=("initialize",),
)
def batch_no_initialize(conn: Connection, message: Message) -> Fault | None:
    """`initialize` is never part of a batch."""
    if message.revision in _BATCH_BANNED:
        return None  # The batch itself is the graver fault, which `no_batch` names.
    return Fault("The batch contains initialize.")


@rule(
    "basic/transports#stdio",
    "Send each message on its own.",
    must=_BATCH_BANNED,
    advice=set(VERSIONS) - set(_BATCH_BANNED),
)
def no_batch(conn: Connection, message: Message) -> Fault | None:
    """Batches exist in 2025-03-26 only, and are never empty."""
    if not message.members:
        return Fault("The batch is empty.")
    if message.revision is None and (conn.recording.midway or conn.answer is not None):
        return UNKNOWN
    if message.revision != BATCHING_VERSION:
        return Fault(f"Sent a batch without having agreed on {BATCHING_VERSION}.")
    return None
