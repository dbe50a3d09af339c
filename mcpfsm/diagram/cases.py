"""What is served and what is refused in each state, found by putting examples to the machine.

The table cannot be read for this: a row's guards may let `ping` through and stop all else. Each
example is well formed, and meets a strict receiver. INITIALIZING is taken once `initialize` has
been answered.
"""

from collections.abc import Iterator, Sequence
from functools import cache

from attrs import evolve, frozen

from ..core.connection import Connection, ConnectionState
from ..core.lifecycle import STOCK, Lifecycle
from ..core.message import Kind, Message
from ..core.methods import ACKNOWLEDGED, LOG, PROGRESS
from ..core.parse import parse
from ..core.role import Role
from ..core.rules.base import GuardedRule
from ..core.session import Session
from ..core.table import CLOSED, DISCONNECTED, INITIALIZING, OPEN, Edge
from ..core.user_guards import UserRule
from ..core.vocabulary import (
    CLIENT,
    HANDSHAKE_VERSIONS,
    META_CAPABILITIES,
    META_CLIENT_INFO,
    META_LOG_LEVEL,
    META_SERVER_INFO,
    META_SUBSCRIPTION,
    META_VERSION,
    MODERN,
    MODERN_VERSIONS,
    PEER,
    SERVER,
    VERSIONS,
    Json,
    Side,
)

_INFO = {"name": "example", "version": "1"}
_CLIENT_HAS, _SERVER_HAS = {"listChanged": True}, {"tools": {"listChanged": True}, "logging": {}}
_TOOLS_CHANGED = "notifications/tools/list_changed"
#: The table treats these as it treats no other request.
_EXCEPTIONS = ("initialize", "ping")
#: An example of any other method stands for all the methods of its kind.
_EXAMPLES_OF_THEMSELVES = (*_EXCEPTIONS, "server/discover", "subscriptions/listen")


@frozen
class Case:
    """What becomes of one sort of message in one state."""

    sender: Side
    label: str
    method: str
    edge: Edge | None
    #: `None` if it is served.
    stopped_by: GuardedRule | None

    def guards(self, lifecycle: Lifecycle) -> list[UserRule]:
        """The user's guards that are asked about it, each with only the methods that apply."""
        edge = self.edge
        if edge is None or self.stopped_by:
            return []

        def applies(rule: UserRule, method: str) -> bool:
            if not evolve(rule, methods=frozenset([method])).stands_on(edge):
                return False
            if method == "initialize" and edge.kind is Kind.MODERN_REQUEST:
                return True
            is_general = self.method not in _EXAMPLES_OF_THEMSELVES and method not in _EXCEPTIONS
            return is_general or method == self.method

        return [
            evolve(rule, methods=methods)
            for rule in lifecycle._rules_on(edge)
            if isinstance(rule, UserRule)
            and (methods := frozenset(name for name in rule.methods or () if applies(rule, name)))
        ]


@frozen
class _Example:
    sender: Side
    label: str
    message: Json
    #: What has to come first, such as the request that it answers.
    given: Sequence[tuple[Side, Json]] = ()
    #: Faulty forms of it, which are worth showing only where it is served.
    variants: Sequence["_Example"] = ()


@cache
def cases_in(state: ConnectionState, revision: str | None) -> tuple[Case, ...]:
    """With no `revision`, those of the newest handshake and a request of 2026-07-28."""
    if revision in MODERN_VERSIONS:
        examples = _modern_examples()
    else:
        examples = _handshake_examples(revision or HANDSHAKE_VERSIONS[-1])
    if revision is None:
        examples.insert(1, _Example(CLIENT, f"{MODERN} requests", _modern_request("tools/list")))
    return tuple(_try(examples, state, revision))


def _try(
    examples: Sequence[_Example], state: ConnectionState, revision: str | None
) -> Iterator[Case]:
    for example in examples:
        versions = (revision,) if revision else VERSIONS
        conn = Connection(Role(side=PEER[example.sender], tolerant=False, versions=versions))
        conn.speaks_modern = revision in MODERN_VERSIONS
        session = Session(conn)
        opening = [] if revision in MODERN_VERSIONS else _opening(conn.role.handshake_versions[-1])
        opening = opening[: {DISCONNECTED: 0, INITIALIZING: 2}.get(state)]
        for sender, value in (*opening, *example.given):
            STOCK._judge(session, parse(conn, sender, {"jsonrpc": "2.0", **value}))
        for kind in [Kind.STOP] * (state not in OPEN) + [Kind.DRAINED] * (state is CLOSED):
            STOCK._judge(session, Message(CLIENT, kind, conn.revision))
        message = parse(conn, example.sender, {"jsonrpc": "2.0", **example.message})
        verdict = STOCK._judge(session, message)
        yield Case(example.sender, example.label, message.method, verdict.edge, verdict.stopped_by)
        if verdict:
            yield from _try(example.variants, state, revision)


def _request(method: str, **params: object) -> Json:
    return {"id": 1, "method": method, "params": params}


def _notification(method: str, **params: object) -> Json:
    return {"method": method, "params": params}


def _opening(revision: str) -> list[tuple[Side, Json]]:
    version = {"protocolVersion": revision}
    offer = _request("initialize", **version, capabilities={"roots": _CLIENT_HAS}, clientInfo=_INFO)
    answer = {**version, "capabilities": _SERVER_HAS, "serverInfo": _INFO}
    return [
        (CLIENT, {**offer, "id": 0}),
        (SERVER, {"id": 0, "result": answer}),
        (CLIENT, _notification("notifications/initialized")),
    ]


def _handshake_examples(revision: str) -> list[_Example]:
    (_, initialize), _, (_, initialized) = _opening(revision)
    examples = [
        _Example(CLIENT, "initialize", {**initialize, "id": 1}),
        _Example(CLIENT, "initialized", initialized),
    ]
    for sender, declared, undeclared, notice in (
        (CLIENT, "tools/list", "prompts/list", "notifications/roots/list_changed"),
        (SERVER, "roots/list", "sampling/createMessage", _TOOLS_CHANGED),
    ):
        variant = _Example(sender, "requests for an undeclared feature", _request(undeclared))
        examples += [
            _Example(sender, "ping", _request("ping")),
            _Example(sender, "requests", _request(declared), variants=[variant]),
            _Example(sender, "notifications", _notification(notice)),
            _Example(
                sender, "answers", {"id": 1, "result": {}}, [(PEER[sender], _request("ping"))]
            ),
        ]
    return examples


def _modern_request(method: str, meta: Json | None = None, **params: object) -> Json:
    usual = {META_VERSION: MODERN, META_CAPABILITIES: {"roots": {}}, META_CLIENT_INFO: _INFO}
    return _request(method, **params, _meta=usual | (meta or {}))


def _modern_examples() -> list[_Example]:
    def call(meta: Json | None = None) -> list[tuple[Side, Json]]:
        return [(CLIENT, _modern_request("tools/call", meta, name="example"))]

    def result(kind: str, **members: object) -> Json:
        return {"id": 1, "result": {"resultType": kind, "_meta": signed, **members}}

    def asking(method: str) -> Json:
        return result("input_required", inputRequests={"key": {"method": method, "params": {}}})

    signed, tagged = {META_SERVER_INFO: _INFO}, {META_SUBSCRIPTION: 1}
    wanted, log = {"toolsListChanged": True}, _notification(LOG, level="error", data="")
    listen = _modern_request("subscriptions/listen", notifications=wanted)
    granted = _notification(ACKNOWLEDGED, notifications=wanted, _meta=tagged)
    listening = [(CLIENT, listen), (SERVER, granted)]
    faulty_requests = [
        _Example(CLIENT, label, message)
        for label, message in (
            ("requests that name no capabilities", call({META_CAPABILITIES: None})[0][1]),
            ("requests in another revision", call({META_VERSION: VERSIONS[0]})[0][1]),
            ("initialize", _opening(HANDSHAKE_VERSIONS[-1])[0][1]),
            ("ping", _modern_request("ping")),
        )
    ]
    undeclared = _Example(
        SERVER, "input_required for an undeclared feature", asking("sampling/createMessage"), call()
    )
    unasked = _Example(SERVER, "logs that no request asked for", log, call())
    stray = _Example(SERVER, "changes outside a listen", _notification(_TOOLS_CHANGED), listening)
    progress = _notification(PROGRESS, progressToken=1, progress=1)
    change = _notification(_TOOLS_CHANGED, _meta=tagged)
    return [
        _Example(CLIENT, "server/discover", _modern_request("server/discover")),
        _Example(CLIENT, "subscriptions/listen", listen),
        _Example(CLIENT, "requests with _meta", call()[0][1], variants=faulty_requests),
        _Example(CLIENT, "cancels", _notification("notifications/cancelled", requestId=1), call()),
        _Example(SERVER, "results", result("complete", content=[]), call()),
        _Example(SERVER, "input_required", asking("roots/list"), call(), [undeclared]),
        _Example(SERVER, "progress", progress, call({"progressToken": 1})),
        _Example(SERVER, "logs", log, call({META_LOG_LEVEL: "info"}), [unasked]),
        _Example(SERVER, "changes on a listen", change, listening, [stray]),
        _Example(SERVER, "requests", _request("roots/list"), call()),
    ]
