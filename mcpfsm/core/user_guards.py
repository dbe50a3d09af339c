"""An embedder's guard, as a rule like the protocol's own.

It can only refuse, only what a peer starts, and only after the protocol's guards have passed. A
refusal is an answer that any application may give, so the properties of the formal model hold
whatever guards are added.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import TypeAlias

from attrs import evolve, field, frozen

from .log_fields import described, log_fields
from .machine import logger
from .message import Kind, Message
from .methods import (
    ACKNOWLEDGED,
    LISTEN_FILTERS,
    MAY_NEED_INPUT,
    METHODS,
    RESOURCE_UPDATED,
    Method,
    as_method,
)
from .role import Role
from .rules.base import Fault, GuardedRule, levels
from .rules.handshake import shutting_down
from .session import Session, UserCode
from .table import Edge
from .vocabulary import (
    INTERNAL_ERROR,
    META_CAPABILITIES,
    META_CLIENT_INFO,
    VERSIONS,
    is_reserved_code,
    member,
)

UserGuard: TypeAlias = Callable[[Session, Message], str | None]

_SUBSCRIBE, _LISTEN = "resources/subscribe", "subscriptions/listen"
#: Refusing one of these would leave the two sides disagreeing about where they are.
_PART_OF_THE_LIFECYCLE = (
    "notifications/initialized",
    "notifications/cancelled",
    "notifications/progress",
    ACKNOWLEDGED,
)


@frozen(eq=False, kw_only=True)
class UserRule(GuardedRule):
    func: UserGuard = field(repr=False)
    #: It is shown each 2026-07-28 request as the `initialize` that its `_meta` stands for.
    sees_initialize: bool = False

    def stands_on(self, edge: Edge) -> bool:
        """Whether a message of one of its methods can take `edge`."""
        if shutting_down in edge.rules:
            return False  # No request gets past that.
        methods = {*(self.methods or ())}
        if _LISTEN in methods:
            methods.add(_SUBSCRIBE)
        return any(_can_take(edge, name) for name in methods)

    def ask(self, session: Session, message: Message) -> Fault | None:
        side = session._conn.role.side
        if message.sender is side or brings_ticket(session._conn.role, message):
            return None
        if self.sees_initialize:
            message = _as_initialize(message)
        elif not self.concerns(message.method):
            # A guard on listens also holds for the handshake era's way to hear of a resource.
            # A subscription that is part of a listen has been put to it already, with the listen.
            if message.method != _SUBSCRIBE or message.request or not self.concerns(_LISTEN):
                return None
            wanted = {LISTEN_FILTERS[RESOURCE_UPDATED]: [message.body.get("uri")]}
            message = evolve(message, method=_LISTEN, body={"notifications": wanted})
        # An observer reports a refusal, but cannot assume that the receiver made it.
        harmless = side is None
        outer, session._running = session._running, UserCode.GUARD
        try:
            reason = self.func(session, evolve(message))
            if not isinstance(reason, str | None):
                raise TypeError(f"A guard returns a reason to refuse, or None, not {reason!r}.")
        except Exception:
            fields = log_fields(session, message)
            logger.exception(
                "The guard %s failed on %s.", self.id, described(message), extra=fields
            )
            return Fault("Internal error.", code=INTERNAL_ERROR, harmless=harmless)
        finally:
            session._running = outer
        return None if reason is None else Fault(reason, harmless=harmless)


def brings_ticket(role: Role, message: Message) -> bool:
    """Whether this is the retry of a parked call, which only ever reaches that call."""
    state = message.body.get("requestState")
    return (
        isinstance(state, str)
        and role.ticket_prefix is not None
        and state.startswith(role.ticket_prefix)
        and message.kind is Kind.MODERN_REQUEST
        and message.method in MAY_NEED_INPUT
    )


def _as_initialize(request: Message) -> Message:
    # A name is optional in that revision, and a guard written for the handshake may rely on one.
    info = {"name": "", "version": "", **member(request.meta, META_CLIENT_INFO)}
    capabilities = member(request.meta, META_CAPABILITIES)
    offer = {"protocolVersion": request.revision, "capabilities": capabilities, "clientInfo": info}
    return evolve(request, method="initialize", body=offer)


def _can_take(edge: Edge, name: str) -> bool:
    sender = METHODS[name].sender if name in METHODS else None
    if sender and edge.sender and sender is not edge.sender:
        return False
    if name == "initialize":
        return edge.kind in (Kind.INITIALIZE, Kind.MODERN_REQUEST)
    if name in (_LISTEN, "server/discover"):
        return edge.kind is Kind.MODERN_REQUEST
    if not name.startswith("notifications/"):
        return edge.kind in (Kind.REQUEST, Kind.MODERN_REQUEST)
    if name == "notifications/message":
        return edge.kind in (Kind.LOG, Kind.MODERN_LOG)
    return edge.kind in (Kind.NOTIFICATION, Kind.STREAMED)


def user_rule(methods: Sequence[str | Method], code: int) -> Callable[[UserGuard], UserRule]:
    """Check the arguments of `Lifecycle.guard`, and return what makes a rule of the function."""
    names = frozenset(as_method(method).name for method in methods)
    if not names:
        raise TypeError('Name the method, as in @lifecycle.guard("tools/call").')
    if any("*" in name for name in names):
        raise ValueError("There are no wildcards. Name each method, or use a middleware.")
    for name in names.intersection(_PART_OF_THE_LIFECYCLE):
        raise ValueError(f"{name} is part of the lifecycle itself, and cannot be refused.")
    if type(code) is not int or is_reserved_code(code):
        raise ValueError(f"The code is an integer that MCP does not reserve; got {code!r}.")

    def make(guard: UserGuard) -> UserRule:
        if inspect.iscoroutinefunction(guard):
            raise TypeError("A guard is a plain def. To await something, use a middleware.")
        name = getattr(guard, "__name__", type(guard).__name__)
        if not name.isidentifier():
            raise TypeError("A guard's name is its rule's id, so define it with def.")
        return UserRule(
            name.strip("_").replace("_", "-"),
            summary=guard.__doc__ or "",
            fix="",
            levels=levels(advice=VERSIONS),
            code=code,
            guard=lambda conn, message: None,
            methods=names,
            func=guard,
        )

    return make
