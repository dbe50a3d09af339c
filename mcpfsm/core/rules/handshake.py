"""Rules about opening and closing: order, versions, and the agreement."""

from ..config import ServerConfig
from ..connection import Connection, ConnectionState
from ..ledger import Ending
from ..message import Kind, Message
from ..methods import lacking
from ..vocabulary import (
    CLIENT,
    HANDSHAKE_VERSIONS,
    INVALID_PARAMS,
    META_CAPABILITIES,
    META_VERSION,
    MISSING_CAPABILITY,
    MODERN,
    PEER,
    SERVER,
    UNSUPPORTED_VERSION,
    VERSIONS,
    Json,
    member,
    never_published,
)
from ..wire import encode, quote
from .base import UNKNOWN, Fault, Reaction, Verdict, rule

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
def initialize_first(conn: Connection, message: Message) -> Verdict:
    """A client opens with a complete `initialize`. Only `ping` may come sooner."""
    if message.method == "ping":
        return None
    if message.opaque and (message.kind is Kind.INITIALIZE or not conn.told_handshake):
        return UNKNOWN
    if message.kind is Kind.INITIALIZE:
        missing = _lacking_members(message.body, "clientInfo")
        return Fault(f"The initialize request lacks a valid {missing}.") if missing else None
    if conn.rejected:
        why = "initialize failed, and was not tried again"
    elif conn.reconnected:
        why = "the client reconnected without a new handshake"
    else:
        why = "initialize was never sent"
    if message.exchange is not None:
        why += ", or this POST lacks its Mcp-Session-Id header"
    return Fault(f"{quote(message.method)} came before initialization: {why}.")


@rule(_OPENING, "Wait for the initialize result.", should=HANDSHAKE_VERSIONS)
def client_waits(conn: Connection, message: Message) -> Verdict:
    """A client sends no request but `ping` until `initialize` is answered."""
    if conn.answer is None and message.method != "ping":
        return Fault(f"{quote(message.method)} came before initialize was answered.")
    return None


@rule(
    _OPENING,
    "Send notifications/initialized after the initialize result, before other requests.",
    must=HANDSHAKE_VERSIONS,
    reaction=Reaction.REFUSE_IF_STRICT,
)
def send_initialized(conn: Connection, message: Message) -> Verdict:
    """A client confirms the handshake. Going on without it is advice until it is too late."""
    if message.kind is Kind.EOF:
        if conn.hasty is None:
            return None
        cause = (
            f"{quote(conn.hasty.method)} came before initialization: "
            "the connection ended, and notifications/initialized was never sent."
        ) + _near_miss(conn, conn.hasty)
        return Fault(cause, harmless=True, culprit=conn.hasty)
    if message.method in ("ping", "logging/setLevel"):
        return None
    why = "notifications/initialized has not been sent"
    if message.exchange is not None:
        why += ", or this POST overtook it"
    cause = f"{quote(message.method)} came before initialization: {why}."
    return Fault(cause + _near_miss(conn, message), open=True)


def _near_miss(conn: Connection, early: Message) -> str:
    if early.method == "notifications/initialized":
        return " With an id it is a request, and does not count."
    if "initialized" in (early.method, conn.notified.get(CLIENT)):
        return ' The client sent "initialized", which is not its name.'
    return ""


@rule(_OPENING, "Send it once, after the initialize result.", advice=VERSIONS)
def initialized_order(conn: Connection, message: Message) -> Verdict:
    """`notifications/initialized` follows the initialize result. Elsewhere it opens nothing."""
    if conn.midway:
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
    reaction=Reaction.REFUSE_IF_STRICT,
)
def initialize_once(conn: Connection, message: Message) -> Verdict:
    """A connection has one handshake."""
    return Fault("The connection is already initialized.")


@rule(
    _OPENING,
    "Keep the first agreement. To negotiate again takes a new connection.",
    advice=HANDSHAKE_VERSIONS,
)
def agreement_stands(conn: Connection, message: Message) -> Verdict:
    """A second `initialize` changes nothing that the first one settled."""
    first = conn.offer if message.sender is CLIENT else conn.answer
    if first is None:
        return None
    if message.opaque or not first.keys() & {"clientInfo", "serverInfo"}:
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
def initialize_result(conn: Connection, message: Message) -> Verdict:
    """The initialize result is complete."""
    if message.opaque:
        return UNKNOWN
    missing = _lacking_members(message.body, "serverInfo")
    return Fault(f"The initialize result lacks a valid {missing}.") if missing else None


@rule(
    _NEGOTIATION,
    "Echo the offered version only if it is supported. Otherwise name the newest that is.",
    must=HANDSHAKE_VERSIONS,
    reaction=Reaction.SERVE,
)
def version_answer(conn: Connection, message: Message) -> Verdict:
    """A server agrees only to a handshake revision that it supports."""
    version = message.body.get("protocolVersion")
    if version in HANDSHAKE_VERSIONS:
        return None
    if version == MODERN:
        return Fault(f"Agreed on {MODERN}, which has no handshake.", open=True)
    if isinstance(version, str) and never_published(version):
        return Fault(f"Agreed on {quote(version)}, which is no revision of the protocol.")
    return UNKNOWN


@rule(_NEGOTIATION, "Upgrade one side, so that they share a version.", advice=HANDSHAKE_VERSIONS)
def version_disconnect(conn: Connection, message: Message) -> Verdict:
    """A client leaves if it cannot speak the version that the server names."""
    version, usable = message.body.get("protocolVersion"), conn.stance.handshake_versions
    if conn.stance.side is CLIENT and version not in usable:
        return Fault(f"The server chose {quote(version)}; the client speaks {', '.join(usable)}.")
    return None


@rule(
    "",
    f"Send no initialize, and put {META_VERSION} in each request's params._meta.",
    advice=HANDSHAKE_VERSIONS,
    code=UNSUPPORTED_VERSION,
)
def initialize_hint(conn: Connection, message: Message) -> Verdict:
    """A server with no handshake revision refuses `initialize`, naming its versions."""
    if conn.stance.side is SERVER and not conn.stance.handshake_versions:
        data = {"supported": [MODERN], "requested": message.body["protocolVersion"]}
        return Fault(f"This server speaks {MODERN} only, which has no handshake.", data=data)
    return None


@rule("", "Declare the capabilities in data.requiredCapabilities.", advice=VERSIONS)
def missing_capability(conn: Connection, message: Message) -> Verdict:
    """A client declares what the server was configured to require."""
    config = conn.stance
    if not isinstance(config, ServerConfig) or not config.required_capabilities:
        return None
    if message.method == "server/discover":
        return None
    if message.kind is Kind.INITIALIZE:
        declared, code = message.body["capabilities"], INVALID_PARAMS
    else:
        declared, code = member(message.meta, META_CAPABILITIES), MISSING_CAPABILITY
    if missing := lacking(declared, config.required_capabilities):
        cause = f"This server needs the client capabilities {encode(missing).decode()}."
        return Fault(cause, code=code, data={"requiredCapabilities": missing})
    return None


@rule(_OPENING, "Hold it back until notifications/initialized.", should=HANDSHAKE_VERSIONS)
def server_waits(conn: Connection, message: Message) -> Verdict:
    """A server sends no request but `ping` before `initialized`, nor notifies before its result."""
    if message.sender is CLIENT or message.method == "ping":
        return None
    if message.id is not None:
        return Fault(f"{quote(message.method)} came before notifications/initialized.")
    # A client that has given up on `initialize` does not read the result.
    given_up = conn.opening is not None and conn.opening.ending is Ending.CANCELLED
    if conn.answer is None and not conn.midway and not given_up:
        return Fault(f"{quote(message.method)} came before the initialize result.", open=True)
    return None


@rule(
    "basic/lifecycle#shutdown",
    "Open a new connection for new work.",
    advice=VERSIONS,
    crosses=True,
)
def shutting_down(conn: Connection, message: Message) -> Verdict:
    """No request starts once shutdown has begun."""
    return Fault(f"{quote(message.method)} came while the connection was shutting down.")


@rule(
    "basic/lifecycle#shutdown",
    "Answer the requests in flight before closing.",
    advice=VERSIONS,
    reaction=Reaction.SERVE,
    crosses=True,
)
def unanswered(conn: Connection, message: Message) -> Verdict:
    """A side answers what it owes before it closes."""
    ledger = conn.ledgers[PEER[message.sender]]
    owed = [
        pending.message
        for pending in ledger
        if not (pending.refused or pending.excused or pending in ledger.listens)
    ]
    if not owed:
        return None
    if ledger.blurred:
        return UNKNOWN
    others = f" and {len(owed) - 1} more" if len(owed) > 1 else ""
    first = f"{quote(owed[0].method)} (id {quote(owed[0].id)})"
    return Fault(f"Closed without answering {first}{others}.")


@rule("basic/lifecycle#shutdown", "Open a new connection.", advice=VERSIONS, crosses=True)
def after_close(conn: Connection, message: Message) -> Verdict:
    """Nothing follows CLOSED."""
    return Fault("The connection is closed.")
