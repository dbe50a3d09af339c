"""Rules of 2026-07-28, where each request carries its own version and capabilities."""

from ..connection import Connection
from ..message import Message
from ..methods import (
    ACKNOWLEDGED,
    CACHEABLE,
    LISTEN_FILTERS,
    MAY_NEED_INPUT,
    METHODS,
    lacking_for_input,
)
from ..vocabulary import (
    CLIENT,
    HANDSHAKE_VERSIONS,
    INVALID_PARAMS,
    META_CAPABILITIES,
    META_CLIENT_INFO,
    META_LOG_LEVEL,
    META_SERVER_INFO,
    META_SUBSCRIPTION,
    META_VERSION,
    METHOD_NOT_FOUND,
    MODERN,
    MODERN_VERSIONS,
    SERVER,
    TASKS_EXTENSION,
    UNSUPPORTED_VERSION,
    Json,
    is_integer,
    is_reserved_code,
    member,
    modern_among,
    never_published,
    reaches,
)
from ..wire import quote
from .base import UNKNOWN, Fault, Reaction, rule
from .capabilities import input_requests, undeclared
from .requests import ending

_ONLY = MODERN_VERSIONS
_META = "basic/index#meta"
_ROUND_TRIPS = "basic/patterns/mrtr#server-requirements-basic-workflow"


@rule(
    _META,
    f"Put {META_VERSION} and {META_CAPABILITIES} in params._meta.",
    must=_ONLY,
    code=INVALID_PARAMS,
)
def request_meta(conn: Connection, message: Message) -> Fault | None:
    """Each request names its version and the client's capabilities, or is refused."""
    if message.is_response:
        request = message.request
        if request is None or not request.refused or "resultType" not in message.body:
            return None
        fault = request_meta.guard(conn, request.message)
        if fault is None or fault is UNKNOWN:
            return fault
        return Fault(f"Served it, yet {fault.cause}", harmless=True)
    if message.partial:
        return UNKNOWN
    if not isinstance(message.meta.get(META_VERSION), str):
        return Fault(f"{quote(message.method)} names no protocol version.")
    if not isinstance(message.meta.get(META_CAPABILITIES), dict):
        return Fault(f"{quote(message.method)} names no client capabilities.")
    return None


@rule(_META, f"Put {META_CLIENT_INFO} in params._meta.", advice=_ONLY, reaction=Reaction.SERVE)
def client_info(conn: Connection, message: Message) -> Fault | None:
    """Each request says who the client is. Since a client may be set not to, this is advice."""
    if META_CLIENT_INFO in message.meta:
        return None
    return UNKNOWN if message.partial else Fault("The request does not identify the client.")


@rule(
    "basic/versioning#protocol-version-negotiation",
    "A server refuses such a request with -32022, and the client picks from data.supported.",
    must=_ONLY,
    code=UNSUPPORTED_VERSION,
    other_codes={METHOD_NOT_FOUND: f"to the probe, from a server without {MODERN}"},
)
def version_reject(conn: Connection, message: Message) -> Fault | None:
    """A request in a version that the server does not support is refused."""
    asked = message.request.message if message.request else message
    version = asked.meta.get(META_VERSION)
    if message.is_response:
        if (
            version in MODERN_VERSIONS
            or not isinstance(version, str)
            or "resultType" not in message.body
        ):
            return None
        listed = (conn.discovery or message.body).get("supportedVersions")
        unsupported = version not in listed if isinstance(listed, list) else None
        if not (unsupported or never_published(version)):
            return UNKNOWN
        cause = f"Served a request in {quote(version)}, which it does not support."
        return Fault(cause, left_open=version in HANDSHAKE_VERSIONS)
    role = conn.role
    if role.side is not SERVER or version in modern_among(role.versions):
        return None
    supported = modern_among(role.versions) or list(role.versions)
    # Clients take -32022 to a probe for a modern server, and would not fall back.
    is_legacy_probe = not modern_among(supported) and message.method == "server/discover"
    return Fault(
        f"This server does not serve {quote(version)} without a handshake.",
        left_open=True,  # Trying a version is how a client negotiates.
        code=METHOD_NOT_FOUND if is_legacy_probe else None,
        data={"supported": supported, "requested": version},
    )


@rule(
    "basic/patterns/index",
    "Ask for input with an input_required result.",
    must=_ONLY,
    reaction=Reaction.DROP,  # A client of that revision sends no responses either.
)
def direction(conn: Connection, message: Message) -> Fault | None:
    """With no handshake, the server sends no requests."""
    if message.revision not in MODERN_VERSIONS:
        return None
    return Fault(f"Sent the request {quote(message.method)}, which {MODERN} does not allow.")


def _result(conn: Connection, message: Message) -> Json | None:
    """The result, if it is one that this revision governs.

    A handshake-era server may serve a modern request while ignoring its `_meta`. That is no fault.
    """
    request = message.request
    if message.error is not None or request is None or message.partial:
        return None
    if request.message.meta.get(META_VERSION) not in MODERN_VERSIONS:
        return None
    body = message.body
    return (
        body
        if _is_held_to_modern(conn) or "resultType" in body or "supportedVersions" in body
        else None
    )


def _is_held_to_modern(conn: Connection) -> bool:
    """After `initialize`, a server of both eras may keep to the handshake's on this connection."""
    return conn.speaks_modern and conn.offer is None


def _no_result(message: Message) -> Fault | None:
    return UNKNOWN if message.partial and message.error is None else None


@rule(
    "server/discover#response",
    "Answer with supportedVersions and capabilities.",
    must=_ONLY,
    methods=("server/discover",),
)
def discover(conn: Connection, message: Message) -> Fault | None:
    """The discover result is complete."""
    result = _result(conn, message)
    if result is None:
        return _no_result(message)
    for key, kind in (("supportedVersions", list), ("capabilities", dict)):
        if not isinstance(result.get(key), kind):
            return Fault(f"The discover result lacks a valid {key}.")
    return None


@rule(
    "basic/index#result-responses",
    'Set resultType to "complete" or "input_required".',
    must=_ONLY,
)
def result_type(conn: Connection, message: Message) -> Fault | None:
    """A result says which type it is. One that does not is read as complete."""
    kind = message.body.get("resultType")
    if kind in ("complete", "input_required"):
        return None
    if kind == "task" and message.method == "tools/call":
        return None  # `task-created` judges it.
    if _result(conn, message) is None:
        return _no_result(message)
    if kind == "task":
        return Fault(f"{quote(message.method)} was answered with a task. Only tools/call may be.")
    if kind is None:
        return Fault(f"The result of {quote(message.method)} has no resultType.", harmless=True)
    # An extension may add a type, but only one that both sides have declared.
    ours, theirs = conn.capabilities(CLIENT, message), conn.capabilities(SERVER, message)
    shared = set(member(ours or {}, "extensions")) - {TASKS_EXTENSION}  # Its type is known.
    if theirs is not None:
        shared &= set(member(theirs, "extensions"))
    if isinstance(kind, str) and (ours is None or shared):
        return UNKNOWN
    return Fault(f"The resultType {quote(kind)} belongs to no extension that both declared.")


@rule(
    _META, f"Put {META_SERVER_INFO} in each result's _meta.", should=_ONLY, reaction=Reaction.SERVE
)
def server_info(conn: Connection, message: Message) -> Fault | None:
    """A result says who the server is. Outside discovery it may be set not to: that is advice."""
    if META_SERVER_INFO in member(message.body, "_meta"):
        return None
    if _result(conn, message) is None:
        return _no_result(message)
    cause = "The result does not identify the server."
    if message.method == "server/discover":
        return Fault(cause, section="server/discover#discoverresult")
    return Fault(cause, left_open=True)


@rule(
    "server/utilities/caching#cacheable-results",
    'Add ttlMs, an integer from 0, and cacheScope, "public" or "private".',
    must=_ONLY,
    methods=CACHEABLE,
    reaction=Reaction.SERVE,
)
def cache_hints(conn: Connection, message: Message) -> Fault | None:
    """Discovery, lists and reads say how they may be cached."""
    result = _result(conn, message)
    if result is None:
        return _no_result(message)
    if result.get("resultType", "complete") != "complete":
        return None
    ttl = result.get("ttlMs")
    if is_integer(ttl) and ttl >= 0 and result.get("cacheScope") in ("public", "private"):
        return None
    return Fault(f"The result of {message.method} lacks a valid ttlMs or cacheScope.")


@rule(
    "basic/index#error-codes",
    "Use -32602 for an unknown resource, and codes outside -32768 to -32000 for your own errors.",
    must=_ONLY,
    reaction=Reaction.SERVE,
)
def error_code(conn: Connection, message: Message) -> Fault | None:
    """No retired or reserved error code is sent."""
    if message.error is None:
        return None
    code = message.error["code"]
    if not is_reserved_code(code):
        return None
    if message.partial or not (_is_held_to_modern(conn) or conn.role.side is SERVER):
        return UNKNOWN
    return Fault(f"The error code {code} is retired or reserved in {MODERN}.")


@rule(
    "basic/patterns/mrtr#supported-requests",
    f"Ask for input only in {', '.join(MAY_NEED_INPUT)}.",
    must=_ONLY,
)
def mrtr_methods(conn: Connection, message: Message) -> Fault | None:
    """Only three methods may end in `input_required`."""
    if message.body.get("resultType") != "input_required" or message.method in MAY_NEED_INPUT:
        return None
    return UNKNOWN if message.partial else Fault(f"{quote(message.method)} asked for input.")


@rule(
    _ROUND_TRIPS,
    "Give inputRequests (elicitation, sampling or roots), a requestState string, or both.",
    must=_ONLY,
)
def mrtr_shape(conn: Connection, message: Message) -> Fault | None:
    """An `input_required` result says what it wants."""
    body = message.body
    if body.get("resultType") != "input_required":
        return None
    requests = body.get("inputRequests", {})
    if "inputRequests" not in body and "requestState" not in body:
        return Fault("The input_required result has neither inputRequests nor requestState.")
    if not isinstance(body.get("requestState", ""), str):
        return Fault("The requestState is not a string.")
    if not isinstance(requests, dict) or len(input_requests(message)) != len(requests):
        return Fault("inputRequests holds something that a client cannot be asked for.")
    return None


@rule(_ROUND_TRIPS, "Ask only for what the request's capabilities declare.", must=_ONLY)
def mrtr_declared(conn: Connection, message: Message) -> Fault | None:
    """An `input_required` result asks only for what the client declared."""
    for method, params in input_requests(message):
        capabilities = conn.capabilities(CLIENT, message)
        if capabilities is None or message.partial:
            return UNKNOWN
        if path := lacking_for_input(capabilities, method, params):
            return undeclared(method, CLIENT, path)
    return None


@rule(
    "server/utilities/logging#per-request-log-level",
    f"Log only during a request that set {META_LOG_LEVEL}, at that level or above.",
    must=_ONLY,
)
def log_opt_in(conn: Connection, message: Message) -> Fault | None:
    """A server logs only for a request in flight that asked for it, and never on a listen."""
    if META_SUBSCRIPTION in message.meta:
        return Fault("Logged on the stream of a listen.")
    request, level, ledger = message.request, message.body.get("level"), conn.ledgers[CLIENT]
    if request and not request.ending and reaches(level, request.message.meta.get(META_LOG_LEVEL)):
        return None
    if message.partial or CLIENT in conn.recording.hidden_params:
        return UNKNOWN
    # Keeping to the level is only a MAY. What is forbidden is to log where none was set.
    some_level_is_set = any(
        each.message.revision in MODERN_VERSIONS for each in ledger.wanting_logs
    )
    cause = f"Logged at {quote(level)}, which no request in flight had asked for."
    return Fault(cause, left_open=some_level_is_set)


@rule(
    _META,
    f"Send it on an open subscriptions/listen, with that request's id as {META_SUBSCRIPTION}.",
    must=_ONLY,
)
def listen_id(conn: Connection, message: Message) -> Fault | None:
    """A change, an acknowledgement or a server's cancel names an open listen."""
    ledger = conn.ledgers[CLIENT]
    if message.request in ledger.listens or _is_of_an_extension(conn, message):
        return None
    if message.partial or (message.reference is not None and not ledger.ended.complete):
        return UNKNOWN
    # A server may end a listen with a result, a cancel, or both.
    is_cancel = message.method == "notifications/cancelled"
    if is_cancel and ending(ledger.ended, message):
        return None
    section = "basic/patterns/cancellation#behavior-requirements" if is_cancel else None
    return Fault(f"{quote(message.method)} names no open listen.", section=section)


def _is_of_an_extension(conn: Connection, message: Message) -> bool:
    """A method that we do not know may be open-ended, and have notifications of its own."""
    request, known = message.request, conn.role.methods
    if request is None or request.ending is not None:
        return False
    return request.message.method not in known and message.method not in METHODS


@rule(
    "basic/patterns/subscriptions#acknowledgment",
    f"Begin each listen with {ACKNOWLEDGED}.",
    must=_ONLY,
)
def listen_ack_first(conn: Connection, message: Message) -> Fault | None:
    """The acknowledgement leads each listen."""
    listen = message.request
    closes = message.method == "subscriptions/listen" and "resultType" in message.body
    if not (closes if message.is_response else message.method in LISTEN_FILTERS):
        return None
    if listen is None or listen.granted is not None:
        return None
    if message.partial or CLIENT in conn.recording.hidden_params:
        return UNKNOWN
    what = "The result" if closes else message.method
    return Fault(f"{what} came before the listen was acknowledged.", harmless=closes)


@rule(
    "basic/patterns/subscriptions#opening-a-stream",
    "Send only the types that the listen asked for.",
    must=_ONLY,
)
def listen_filter(conn: Connection, message: Message) -> Fault | None:
    """A listen carries only the notifications that it asked for."""
    listen = message.request
    if listen is None or message.method not in LISTEN_FILTERS:
        return None
    if message.partial or listen.message.partial:
        return UNKNOWN
    if member(listen.message.body, "notifications").get(LISTEN_FILTERS[message.method]):
        return None
    return Fault(f"Sent {message.method} on a listen that did not ask for it.")
