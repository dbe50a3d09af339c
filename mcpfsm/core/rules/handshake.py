"""Rules about opening and closing: order, versions, and the agreement."""

from ..connection import Connection, ConnectionState
from ..message import Ending, Kind, Message
from ..methods import METHODS, lacking
from ..vocabulary import (
    CLIENT,
    HANDSHAKE_VERSIONS,
    INVALID_PARAMS,
    META_CAPABILITIES,
    META_VERSION,
    MISSING_CAPABILITY,
    MODERN,
    MODERN_VERSIONS,
    PEER,
    SERVER,
    UNSUPPORTED_VERSION,
    VERSIONS,
    Json,
    member,
    never_published,
)
from ..wire import encode, quote
from .base import UNKNOWN, Fault, Reaction, rule

_OPENING = "basic/lifecycle#initialization"
_NEGOTIATION = "basic/lifecycle#version-negotiation"


def _lacking_members(body: Json, identity: str) -> str:
    wanted = {"protocolVersion": str, "capabilities": dict, identity: dict}
    return ", ".join(key for key, kind in wanted.items() if not isinstance(body.get(key), kind))


@rule(
    _OPENING,
    "Open with initialize (protocolVersion, capabilities, clientInfo), or put "
    f"{META_VERSION} and {META_CAPABILITIES} in each request's params._meta.",
    must=HANDSHAKE_VERSIONS,
    code=INVALID_PARAMS,
)
def initialize_first(conn: Connection, message: Message) -> Fault | None:
    """A client opens with a complete `initialize`. Only `ping` may come sooner."""
    has_opened = conn.offer is not None or conn.recording.midway
    if has_opened or message.sender is SERVER or message.method == "ping":
        return None
    if message.partial and (message.kind is Kind.INITIALIZE or not conn.recording.handshake_era):
        return UNKNOWN
    if message.kind is Kind.INITIALIZE:
        missing = _lacking_members(message.body, "clientInfo")
        return Fault(f"The initialize request lacks a valid {missing}.") if missing else None
    if conn.rejected:
        why = "the last initialize failed"
    elif conn.recording.reconnected:
        why = "the client reconnected without a new handshake"
    else:
        why = "initialize was never sent"
    if message.exchange is not None:
        why += ", or this POST lacks its Mcp-Session-Id header"
    # A notification need not name its era, so one that we do not know may be of 2026-07-28.
    unclear = message.id is None and message.method not in METHODS
    return Fault(f"{quote(message.method)} came before initialization: {why}.", left_open=unclear)


@rule(_OPENING, "Wait for the initialize result.", should=HANDSHAKE_VERSIONS)
def client_waits(conn: Connection, message: Message) -> Fault | None:
    """A client sends no request but `ping` until `initialize` is answered."""
    if conn.answer is None and message.method != "ping":
        return Fault(f"{quote(message.method)} came before initialize was answered.")
    return None


@rule(
    _OPENING,
    "Send notifications/initialized after the initialize result, before other requests.",
    must=HANDSHAKE_VERSIONS,
    if_tolerant=Reaction.SERVE,
)
def send_initialized(conn: Connection, message: Message) -> Fault | None:
    """A client confirms the handshake. Going on without it is advice until it is too late."""
    if message.kind is Kind.EOF:
        if conn.early_request is None:
            return None
        cause = (
            f"{quote(conn.early_request.method)} came before initialization: "
            "the connection ended, and notifications/initialized was never sent."
        ) + _misnamed_confirmation(conn, conn.early_request)
        return Fault(cause, harmless=True, blamed=conn.early_request)
    if message.method in ("ping", "logging/setLevel"):
        return None
    why = "notifications/initialized has not been sent"
    if message.exchange is not None:
        why += ", or this POST overtook it"
    cause = f"{quote(message.method)} came before initialization: {why}."
    return Fault(cause + _misnamed_confirmation(conn, message), left_open=True)


def _misnamed_confirmation(conn: Connection, early: Message) -> str:
    if early.method == "notifications/initialized":
        return " With an id it is a request, and does not count."
    if "initialized" in (early.method, conn.last_notification.get(CLIENT)):
        return ' The client sent "initialized", which is not its name.'
    return ""


@rule(_OPENING, "Send it once, after the initialize result.", advice=VERSIONS)
def initialized_order(conn: Connection, message: Message) -> Fault | None:
    """`notifications/initialized` follows the initialize result. Elsewhere it opens nothing."""
    if conn.recording.midway:
        return UNKNOWN
    if conn.answer is None:
        return Fault("notifications/initialized came before any initialize result.")
    if conn.confirmed or conn.state is ConnectionState.READY:
        return Fault("notifications/initialized came a second time.")
    return None


@rule(
    _OPENING,
    "Use the agreement that stands, or open a new connection.",
    advice=HANDSHAKE_VERSIONS,
    if_tolerant=Reaction.SERVE,
)
def initialize_once(conn: Connection, message: Message) -> Fault | None:
    """A connection has one handshake."""
    return Fault("The connection is already initialized.")


@rule(
    _OPENING,
    "Keep the first agreement. To negotiate again takes a new connection.",
    advice=HANDSHAKE_VERSIONS,
)
def agreement_stands(conn: Connection, message: Message) -> Fault | None:
    """A second `initialize` changes nothing that the first one settled."""
    first = conn.offer if message.sender is CLIENT else conn.answer
    if first is None:
        return None
    if message.partial or not first.keys() & {"clientInfo", "serverInfo"}:
        return UNKNOWN
    for key in ("protocolVersion", "capabilities", "clientInfo", "serverInfo"):
        if first.get(key) != message.body.get(key):
            return Fault(f"The connection is already initialized, with another {key}.")
    return None


@rule(
    _OPENING,
    "Answer initialize with protocolVersion, capabilities and serverInfo.",
    must=HANDSHAKE_VERSIONS,
)
def initialize_result(conn: Connection, message: Message) -> Fault | None:
    """The initialize result is complete."""
    if message.partial:
        return UNKNOWN
    missing = _lacking_members(message.body, "serverInfo")
    return Fault(f"The initialize result lacks a valid {missing}.") if missing else None


@rule(
    _NEGOTIATION,
    "Echo the offered version only if it is supported. Otherwise name the newest that is.",
    must=HANDSHAKE_VERSIONS,
    reaction=Reaction.SERVE,
)
def version_answer(conn: Connection, message: Message) -> Fault | None:
    """A server agrees only to a handshake revision that it supports."""
    version = message.body.get("protocolVersion")
    if version in HANDSHAKE_VERSIONS:
        return None
    if version in MODERN_VERSIONS:
        return Fault(f"Agreed on {MODERN}, which has no handshake.", left_open=True)
    if isinstance(version, str) and never_published(version):
        return Fault(f"Agreed on {quote(version)}, which is no revision of the protocol.")
    return UNKNOWN


@rule(_NEGOTIATION, "Upgrade one side, so that they share a version.", advice=HANDSHAKE_VERSIONS)
def version_disconnect(conn: Connection, message: Message) -> Fault | None:
    """The server names a version that the client speaks. Otherwise the client leaves."""
    version, usable = message.body.get("protocolVersion"), conn.role.handshake_versions
    if conn.role.side is CLIENT and version not in usable:
        return Fault(f"The server chose {quote(version)}; the client speaks {', '.join(usable)}.")
    return None


@rule(
    f"{MODERN}/basic/versioning#backward-compatibility-with-initialization-based-versions",
    f"Send no initialize, and put {META_VERSION} in each request's params._meta.",
    advice=HANDSHAKE_VERSIONS,
    code=UNSUPPORTED_VERSION,
)
def initialize_hint(conn: Connection, message: Message) -> Fault | None:
    """`initialize` goes only to a server with a handshake. The refusal names its versions."""
    if not conn.role.handshake_versions:
        data = {"supported": [MODERN], "requested": message.body["protocolVersion"]}
        return Fault(f"This server speaks {MODERN} only, which has no handshake.", data=data)
    return None


@rule(
    "basic/lifecycle#error-handling",
    "Declare the capabilities in data.requiredCapabilities.",
    advice=VERSIONS,
    code=INVALID_PARAMS,
    other_codes={MISSING_CAPABILITY: f"in {MODERN}"},
    modern_section="basic/index#meta",
)
def missing_capability(conn: Connection, message: Message) -> Fault | None:
    """A client declares what the server was configured to require."""
    required = conn.role.required_capabilities
    if not required or message.method == "server/discover":
        return None
    if message.kind is Kind.INITIALIZE:
        declared, code = message.body["capabilities"], None
    else:
        declared, code = member(message.meta, META_CAPABILITIES), MISSING_CAPABILITY
    if missing := lacking(declared, required):
        cause = f"This server needs the client capabilities {encode(missing).decode()}."
        return Fault(cause, code=code, data={"requiredCapabilities": missing})
    return None


@rule(_OPENING, "Hold it back until notifications/initialized.", should=HANDSHAKE_VERSIONS)
def server_waits(conn: Connection, message: Message) -> Fault | None:
    """A server sends no request but `ping` before `initialized`, nor notifies before its result."""
    if message.sender is CLIENT or message.method == "ping":
        return None
    if message.id is not None:
        return Fault(f"{quote(message.method)} came before notifications/initialized.")
    # A client that has given up on `initialize` does not read the result.
    given_up = conn.opening is not None and conn.opening.ending is Ending.CANCELLED
    if conn.answer is None and not conn.recording.midway and not given_up:
        return Fault(f"{quote(message.method)} came before the initialize result.", left_open=True)
    return None


@rule(
    "basic/lifecycle#shutdown",
    "Open a new connection for new work.",
    advice=VERSIONS,
    crosses=True,
)
def shutting_down(conn: Connection, message: Message) -> Fault | None:
    """No request starts once shutdown has begun."""
    return Fault(f"{quote(message.method)} came while the connection was shutting down.")


@rule(
    "basic/lifecycle#shutdown",
    "Answer the requests in flight before closing.",
    advice=VERSIONS,
    reaction=Reaction.SERVE,
    crosses=True,
)
def unanswered(conn: Connection, message: Message) -> Fault | None:
    """A side answers what it owes before it closes."""
    ledger = conn.ledgers[PEER[message.sender]]
    owed = [
        pending.message
        for pending in ledger
        if not (pending.refused or pending.answer_optional or pending in ledger.listens)
    ]
    if not owed:
        return None
    if PEER[message.sender] in conn.recording.hidden_endings:
        return UNKNOWN
    others = f" and {len(owed) - 1} more" if len(owed) > 1 else ""
    first = f"{quote(owed[0].method)} (id {quote(owed[0].id)})"
    return Fault(f"Closed without answering {first}{others}.")


@rule("basic/lifecycle#shutdown", "Open a new connection.", advice=VERSIONS, crosses=True)
def after_close(conn: Connection, message: Message) -> Fault | None:
    """Nothing follows CLOSED."""
    return Fault("The connection is closed.")
