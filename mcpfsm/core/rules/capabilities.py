"""Rules that keep each side within the revision and the capabilities that were declared."""

from attrs import evolve

from ..connection import Connection
from ..message import Message
from ..methods import (
    INPUT_METHODS,
    LIST_KEYS,
    MAY_BE_TASKS,
    RESOURCE_UPDATED,
    Capability,
    Method,
    covering,
    declares,
    lacking_for_input,
    lacks_context,
)
from ..vocabulary import (
    CLIENT,
    HANDSHAKE_VERSIONS,
    INVALID_PARAMS,
    LOG_LEVELS,
    META_LOG_LEVEL,
    METHOD_NOT_FOUND,
    MODERN,
    MODERN_VERSIONS,
    PEER,
    TASKS_VERSION,
    VERSIONS,
    Json,
    Side,
    reaches,
    since,
)
from ..wire import quote
from .base import UNKNOWN, Fault, Reaction, rule

_SUB_CAPABILITIES = since("2025-11-25")
_FEATURE_PAGES = {
    **{name: f"server/{name}" for name in ("tools", "prompts", "resources")},
    **{name: f"client/{name}" for name in ("roots", "sampling", "elicitation")},
    "logging": "server/utilities/logging",
    "completions": "server/utilities/completion",
    "tasks": "basic/utilities/tasks",
}
_WITH_A_LEVEL = frozenset({"logging/setLevel", "notifications/message"})


def undeclared(what: str, side: Side, path: Capability, *, left_open: bool = False) -> Fault:
    """The fault of using `what` although `side` did not declare `path`."""
    required: Json = {}
    for key in reversed(path):
        required = {key: required}
    cause = f"{what} needs the capability {'.'.join(path)}, which the {side} did not declare."
    data = {"requiredCapabilities": required} if side is CLIENT else None
    return Fault(cause, left_open=left_open, data=data)


def _gate(
    conn: Connection, message: Message, method: Method, side: Side, path: Capability
) -> Fault | None:
    """Whether `side` declared `path`, which `method` needs."""
    if not path:
        return None
    capabilities = conn.capabilities(side, message)
    if capabilities is None:
        return UNKNOWN
    if declares(capabilities, path):
        return None
    return undeclared(method.name, side, path, left_open=method.inferred)


@rule(
    "",
    "Check the name, or declare the method in the configuration of both sides.",
    advice=VERSIONS,
    code=METHOD_NOT_FOUND,
)
def method_known(conn: Connection, message: Message) -> Fault | None:
    """A method exists in the era in use, for its sender, as a request or a notification."""
    method = conn.role.methods.get(message.method)
    if method is None:
        # To an observer it may be an extension that both sides know.
        if conn.role.side is None or conn.role.relay:
            return None
        return Fault(f"{quote(message.method)} is no known method.")
    if method.sender is not message.sender and method.sender is not None:
        return Fault(f"{method.name} is for the {method.sender} to send.")
    if (message.id is None) != method.is_notification:
        return Fault(f"{method.name} {'needs an' if message.id is None else 'takes no'} id.")
    if message.revision in MODERN_VERSIONS and message.revision not in method.versions:
        return Fault(f"{method.name} does not exist in {MODERN}.")
    if message.revision not in MODERN_VERSIONS and method.versions == MODERN_VERSIONS:
        return Fault(f"{method.name} exists only in {MODERN}.")
    return None


@rule(
    "basic/lifecycle#operation",
    "Use only what the agreed revision has and the capabilities declare.",
    should=HANDSHAKE_VERSIONS[:2],
    must=HANDSHAKE_VERSIONS[2:],
    advice=MODERN_VERSIONS,
    code=METHOD_NOT_FOUND,
    if_tolerant=Reaction.EMPTY_LIST,
)
def negotiated_only(conn: Connection, message: Message) -> Fault | None:
    """Each side stays within the agreed revision and the declared capabilities."""
    method = conn.role.methods.get(message.method)
    if method is None:
        return None
    revision = message.revision
    if revision is not None and revision not in method.versions:
        return Fault(f"{method.name} does not exist in {revision}.")
    return _gate(conn, message, method, method.declarer(message.sender), method.needs(revision))


@rule(
    "server/tools#capabilities",
    "Declare the capability, or stop offering the feature.",
    must=VERSIONS,
    reaction=Reaction.SERVE,
)
def declare_capability(conn: Connection, message: Message) -> Fault | None:
    """A side declares each feature that it notifies about or serves."""
    if message.is_response and message.sender is conn.role.side:
        return None  # We serve only what `negotiated_only` has let in.
    method = conn.role.methods.get(message.method)
    if method is None or message.error is not None:
        return None
    fault = _gate(conn, message, method, message.sender, method.needs(message.revision)[:1])
    if fault is None or fault is UNKNOWN:
        return fault
    page = _FEATURE_PAGES.get(method.needs(message.revision)[0])
    section = (
        f"{page}#capabilities" if page and message.revision in (None, *method.versions) else None
    )
    if not message.is_response:
        return Fault(fault.cause, left_open=fault.left_open, section=section)
    if message.partial:
        return UNKNOWN
    if message.method in LIST_KEYS and not message.body.get(LIST_KEYS[message.method]):
        return None
    # An empty completion or a failed call may be no more than a polite refusal.
    unclear = message.method == "completion/complete" or bool(message.body.get("isError"))
    return Fault(
        f"Served it, yet {fault.cause}", left_open=fault.left_open or unclear, section=section
    )


@rule(
    "server/tools#capabilities",
    "Serve the list, even if it is empty, or do not declare the capability.",
    must=MODERN_VERSIONS,
    advice=HANDSHAKE_VERSIONS,
    methods=("tools/list", "prompts/list", "resources/list", "roots/list"),
    reaction=Reaction.SERVE,
)
def stable_lists(conn: Connection, message: Message) -> Fault | None:
    """A side serves the lists that it declares."""
    if message.error is None or message.error["code"] != METHOD_NOT_FOUND:
        return None
    if message.request is None or message.request.refused:
        return None
    feature = message.method.partition("/")[0]
    capabilities = conn.capabilities(message.sender, message)
    if capabilities is None or message.request.ambiguous:
        return UNKNOWN
    if declares(capabilities, (feature,)):
        cause = f"Declared {feature}, yet answered {message.method} with -32601."
        return Fault(cause, section=f"{_FEATURE_PAGES[feature]}#capabilities")
    return None


def _sub_capability(conn: Connection, message: Message) -> Fault | None:
    capabilities = conn.capabilities(CLIENT, message)
    if capabilities is None or message.partial:
        return UNKNOWN
    path = lacking_for_input(capabilities, message.method, message.body)
    return undeclared(f"This {message.method}", CLIENT, path) if path else None


@rule(
    "client/sampling#tools-in-sampling",
    "Leave out tools and toolChoice.",
    must=_SUB_CAPABILITIES,
    code=INVALID_PARAMS,
    methods=("sampling/createMessage",),
)
def sampling_tools(conn: Connection, message: Message) -> Fault | None:
    """Sampling with tools needs `sampling.tools`."""
    return _sub_capability(conn, message)


@rule(
    "client/elicitation#capabilities",
    "Use a mode that the client declared.",
    must=_SUB_CAPABILITIES,
    code=INVALID_PARAMS,
    methods=("elicitation/create",),
)
def elicitation_mode(conn: Connection, message: Message) -> Fault | None:
    """An elicitation uses a declared mode."""
    return _sub_capability(conn, message)


@rule(
    "client/sampling#capabilities",
    "Leave out includeContext.",
    should=_SUB_CAPABILITIES,
    reaction=Reaction.SERVE,
)
def sampling_context(conn: Connection, message: Message) -> Fault | None:
    """Sampling with context needs `sampling.context`."""
    if message.is_response and "inputRequests" not in message.body:
        return None
    asks = input_requests(message) if message.is_response else [(message.method, message.body)]
    for method, params in asks:
        capabilities = conn.capabilities(CLIENT, message)
        if capabilities is not None and lacks_context(capabilities, method, params):
            return undeclared("includeContext", CLIENT, ("sampling", "context"))
    return None


def input_requests(message: Message) -> list[tuple[str, Json]]:
    """The well-formed requests inside an `input_required` result, as method and params."""
    if message.body.get("resultType") != "input_required":
        return []
    requests = message.body.get("inputRequests")
    return [
        (request["method"], request["params"] if isinstance(request.get("params"), dict) else {})
        for request in (requests.values() if isinstance(requests, dict) else ())
        if isinstance(request, dict) and request.get("method") in INPUT_METHODS
    ]


@rule(
    "basic/utilities/tasks#tool-level-negotiation",
    "Leave out params.task.",
    must=(TASKS_VERSION,),
    methods=MAY_BE_TASKS,
    reaction=Reaction.SERVE_WITHOUT_TASK,
)
def task_gate(conn: Connection, message: Message) -> Fault | None:
    """A request asks for a task only where the receiver declared that. It is served plainly."""
    if "task" not in message.body:
        return None
    receiver = PEER[message.sender]
    capabilities = conn.capabilities(receiver, message)
    if capabilities is None:
        return UNKNOWN
    path = ("tasks", "requests", *message.method.split("/"))
    if declares(capabilities, path):
        return None
    fault = undeclared("params.task", receiver, path)
    if message.method == "tools/call":
        return fault
    return evolve(fault, only_should=True, section="basic/utilities/tasks#capability-negotiation")


@rule(
    "server/utilities/logging#log-levels",
    f"Use one of {', '.join(LOG_LEVELS)}.",
    advice=VERSIONS,
    code=INVALID_PARAMS,
)
def log_bad_level(conn: Connection, message: Message) -> Fault | None:
    """A log level is one of the eight."""
    if message.method in _WITH_A_LEVEL:
        level = message.body.get("level")
    elif META_LOG_LEVEL in message.meta and message.revision in MODERN_VERSIONS:
        level = message.meta[META_LOG_LEVEL]
    else:
        return None
    if message.partial:
        return UNKNOWN
    return None if level in LOG_LEVELS else Fault(f"{quote(level)} is no log level.")


def _in_flight(conn: Connection, method: str) -> bool:
    return any(pending.message.method == method for pending in conn.ledgers[CLIENT])


@rule(
    "server/utilities/logging#setting-log-level",
    "Send only the level that was set, and those above it.",
    advice=HANDSHAKE_VERSIONS,
    reaction=Reaction.SERVE,
)
def log_threshold(conn: Connection, message: Message) -> Fault | None:
    """After `logging/setLevel`, less severe logs stop."""
    level = message.body.get("level")
    if conn.log_level is None or reaches(level, conn.log_level):
        return None
    if (
        message.partial
        or conn.ledgers[CLIENT].cancelled_logs
        or _in_flight(conn, "logging/setLevel")
    ):
        return UNKNOWN
    cause = f"Logged at {quote(level)} after the level was set to {conn.log_level}."
    return Fault(cause, may_be_reordered=message.exchange is not None)


@rule(
    "server/resources#subscriptions",
    "Announce only the resources that the client has subscribed to.",
    advice=HANDSHAKE_VERSIONS,
    methods=(RESOURCE_UPDATED,),
    reaction=Reaction.SERVE,
)
def updated_subscribed(conn: Connection, message: Message) -> Fault | None:
    """An update is for a subscribed resource."""
    uri = message.body.get("uri")
    if covering(conn.subscriptions, uri) is not None:
        return None
    if (
        # Only the server knows which URIs are parts of which.
        conn.subscriptions
        or conn.ledgers[CLIENT].cancelled_subscribe
        or CLIENT in conn.recording.hidden_params
        or conn.recording.midway
        or _in_flight(conn, "resources/subscribe")
    ):
        return UNKNOWN
    cause = f"Announced an update of {quote(uri)}, to which nobody subscribed."
    return Fault(cause, may_be_reordered=message.exchange is not None)
