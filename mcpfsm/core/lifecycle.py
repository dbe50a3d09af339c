"""The table as a `transitions` machine, to which embedders add guards and callbacks.

One machine serves any number of connections. They are never added to it as models, since that
costs memory for each and time in proportion to their number. Each firing is handed its own.

The stock `Event` tries one transition after another until the conditions of one hold, and says
only whether any did. Ours looks up the one row for the state, kind and sender, asks only the
conditions that concern the message's method, and returns a `Verdict` that says which rules were
broken. `tests/core/test_stock_machine.py` holds it equal to a stock machine with the same rows.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, TypeVar

from attrs import evolve
from transitions import EventData, Machine, MachineError
from transitions.core import Condition

from . import effects
from .connection import ConnectionState
from .firing import Firing
from .log_fields import log_fields
from .machine import (
    Fixed,
    FixedEvent,
    FixedList,
    FixedMachine,
    FixedState,
    FixedTransition,
    logger,
)
from .message import Kind, Message
from .methods import METHODS, Method
from .rules.base import Fault, Guard, GuardedRule
from .session import Session, UserCode
from .table import EDGES, NO_EDGE, RULES, Edge
from .user_guards import UserGuard, UserRule, user_rule
from .verdict import Verdict
from .vocabulary import INVALID_REQUEST, PEER, Side, is_id

GuardT = TypeVar("GuardT", bound=UserGuard)
#: A callback that sends on every firing would otherwise never let its dispatcher return.
_MOST_CHAINED_FIRINGS = 1000


class RuleCondition(Fixed, Condition):
    """One guard of one edge. `func` is the guard, and `rule` has its id and its fix."""

    def __init__(self, rule: GuardedRule) -> None:
        super().__init__(rule.func if isinstance(rule, UserRule) else rule.guard)  # type: ignore[arg-type]
        self.rule = rule
        self._freeze()

    def __repr__(self) -> str:
        return f"<Condition {self.rule.id}>"

    def check(self, event_data: EventData) -> bool:
        """Whether this guard lets the event's message through."""
        session: Session = event_data.model  # type: ignore[assignment]
        message: Message = event_data.args[0]  # type: ignore[index]
        return bool(_ask([self.rule], session, message, Verdict(None)))


class EdgeTransition(FixedTransition):
    """One row of the table, from one of its sources."""

    def __init__(self, edge: Edge, source: ConnectionState) -> None:
        # Beginning to shut down a second time does not enter SHUTDOWN again.
        self.destination = None if edge.destination is source else edge.destination
        super().__init__(source.name, self.destination and self.destination.name)  # type: ignore[arg-type]
        self.edge = edge
        self.conditions = FixedList(map(RuleCondition, edge.rules))
        # The same conditions, arranged for speed.
        self.guards_for_any = _guards_for(None, edge.rules)
        named = {method for rule in edge.rules for method in rule.methods or ()}
        self.guards_for = {method: _guards_for(method, edge.rules) for method in named}
        self.user_rules: list[UserRule] = []
        self.no_fault = Verdict(edge)
        self._freeze()

    def add_user_rule(self, rule: UserRule) -> None:
        self.user_rules.append(rule)
        if self.edge.kind is Kind.MODERN_REQUEST and rule.concerns("initialize"):
            # As after a handshake, no other guard hears of a caller whom this one refuses.
            place = sum(each.sees_initialize for each in self.user_rules)
            rule = evolve(rule, sees_initialize=True)
            self.user_rules.insert(place, rule)
        list.append(self.conditions, RuleCondition(rule))


def _guards_for(
    method: str | None, rules: Iterable[GuardedRule]
) -> tuple[tuple[Guard, GuardedRule], ...]:
    return tuple((rule.guard, rule) for rule in rules if rule.concerns(method))


class Trigger(FixedEvent):
    """The rows of the table that share a trigger."""

    machine: Lifecycle

    def __init__(self, name: str, machine: Machine, edges: Sequence[Edge]) -> None:
        self.rows: dict[tuple[ConnectionState, Kind, Side], EdgeTransition] = {}
        transitions = []
        for edge in edges:
            for source in edge.sources:
                transitions.append(transition := EdgeTransition(edge, source))
                for sender in [edge.sender] if edge.sender else PEER:
                    self.rows.setdefault((source, edge.kind, sender), transition)
        super().__init__(name, machine, transitions)

    def trigger(self, session: Session, message: Message | None = None) -> Verdict:  # type: ignore[override]
        """Judge `message`, and take its edge unless a guard stops it.

        If one does, our own message has changed nothing, and a peer's has changed only the ledger.
        """
        if type(message) is not Message:
            raise MachineError("Only a message fires this machine. Give it to a dispatcher.")
        if session._running is not None:
            session._forbid_in_guard()
        conn = session._conn
        source = conn.state
        transition = self.rows.get((source, message.kind, message.sender))
        if transition is None:
            verdict = _ask([NO_EDGE], session, message, Verdict(None))
        else:
            # This is `_ask`, spelled out for the protocol's guards since they run on every message.
            verdict = transition.no_fault
            for guard, rule in transition.guards_for.get(message.method, transition.guards_for_any):
                fault = guard(conn, message)
                if fault is not None:
                    verdict = verdict.with_fault(conn.role, message, rule, fault)
                    if verdict.stopped_by is not None:
                        break
            if transition.user_rules and verdict:
                verdict = _ask(transition.user_rules, session, message, verdict)

        machine = self.machine
        has_callbacks: object = machine._finalize_event
        if verdict.stopped_by is None and transition is not None:
            transition.edge.effect(conn, message)
            if transition.destination is not None:
                conn.state = transition.destination
                has_callbacks = machine._has_state_callbacks() or has_callbacks
            has_callbacks = (
                has_callbacks
                or transition.before
                or transition.after
                or machine._before_state_change
                or machine._after_state_change
            )
        elif message.sender is not conn.role.side:
            assert verdict.fault is not None
            effects.refuse(conn, message, verdict.fault.meant_for or message.request)
        if has_callbacks:
            shown = (_for_callbacks(message),)
            event: EventData = Firing(machine.states[source], self, machine, session, shown, {})
            event.transition, event.result = transition, bool(verdict)
            session._due.append(event)
        if logger.isEnabledFor(logging.DEBUG):
            _log(source, self.name, session, message, verdict)
        return verdict


def _ask(
    rules: Iterable[GuardedRule], session: Session, message: Message, verdict: Verdict
) -> Verdict:
    """Add the answers of `rules` to `verdict`, as far as the first that stops the message."""
    conn = session._conn
    for rule in rules:
        fault: Fault | None = None
        if isinstance(rule, UserRule):
            fault = rule.ask(session, message)
        elif rule.concerns(message.method):
            fault = rule.guard(conn, message)
        if fault is not None:
            verdict = verdict.with_fault(conn.role, message, rule, fault)
            if not verdict:
                break
    return verdict


def _for_callbacks(message: Message) -> Message:
    """A copy. To the table an `id` marks a request, but a callback wants one on an answer too."""
    has_id = message.is_response and is_id(message.reference)
    return evolve(message, id=message.reference if has_id else message.id)


def _log(source: str, trigger: str, session: Session, message: Message, verdict: Verdict) -> None:
    outcome = f"stopped by {verdict.stopped_by.id}" if verdict.stopped_by else session.state
    what = f"{message.kind.value} {ascii(message.method[:80]) if message.method else ''}"
    parts = source, trigger, outcome, message.sender, what.strip()
    logger.debug("%s --%s--> %s: %s's %s", *parts, extra=log_fields(session, message))


class Lifecycle(FixedMachine):
    """The protocol's table, with your own guards and callbacks. Pass it as `lifecycle=`.

        lifecycle = Lifecycle()
        lifecycle.on_enter_READY(lambda event: print(event.model.agreement))

    A callback gets a `Firing`, which is an `EventData`. Its `model` is the `Session`, and `args[0]`
    is the `Message`. Callbacks run once the message is settled, so they may send, and one that
    raises is logged. `options` are the stock machine's for callbacks, such as `on_final`.
    """

    _edges: ClassVar[Sequence[Edge]] = EDGES
    # What the stock class keeps behind its properties. Reading them directly is faster.
    _before_state_change: list[Any]
    _after_state_change: list[Any]
    _finalize_event: list[Any]

    def __init__(self, **options: Any) -> None:
        states = [FixedState(state, state is ConnectionState.CLOSED) for state in ConnectionState]
        super().__init__(states, self._triggers, options)
        self._user_rules: dict[str, UserRule] = {}
        self._trigger_of: dict[Kind, Trigger] = {
            edge.kind: self.events[edge.trigger]  # type: ignore[misc]
            for edge in self._edges
        }

    def guard(
        self, *methods: str | Method, code: int = INVALID_REQUEST
    ) -> Callable[[GuardT], GuardT]:
        """Register `def name(session, message)`, which returns a reason to refuse, or `None`.

        It is asked about a peer's request or notification of one of `methods`, in either era,
        once the protocol's own guards have let that through. A refused request gets an error with
        `code`, the reason, and `data.rule`, which is the function's name with hyphens.

        2026-07-28 has no handshake, so there a guard on `initialize` is asked about every request.
        """
        for name in (each for each in methods if isinstance(each, str) and each not in METHODS):
            if name in self.events:
                raise ValueError(f'{name} is a trigger. A guard takes methods, as "tools/call".')
        make_rule = user_rule(methods, code)

        def register(guard: GuardT) -> GuardT:
            rule = make_rule(guard)
            if rule.id in RULES or rule.id in self._user_rules:
                raise ValueError(f"There is a rule {rule.id} already. Give the guard another name.")
            self._user_rules[rule.id] = rule
            for transition in self._edge_transitions():
                if rule.stands_on(transition.edge):
                    transition.add_user_rule(rule)
            return guard

        return register

    # For dispatchers, the observer and the diagrams.

    def _judge(self, session: Session, message: Message) -> Verdict:
        """Fire the machine for `message`."""
        return self._trigger_of[message.kind].trigger(session, message)

    def _run_due(self, session: Session) -> None:
        """Run the callbacks of the firings so far, and of those that the callbacks cause."""
        if session._running is not None or not session._due:
            return  # If a callback is sending, the loop below is already under way.
        due, session._running = session._due, UserCode.CALLBACK
        allowed = len(due) + _MOST_CHAINED_FIRINGS
        try:
            for number, event in enumerate(due):
                if number == allowed:
                    logger.error("Callbacks keep sending messages that fire callbacks. Stopped.")
                    break
                self._run_callbacks(event)
        finally:
            session._due, session._running = [], None

    def _would_allow(self, session: Session, message: Message) -> bool:
        """Whether the protocol's guards would let `message` through. Nothing changes."""
        key = session.state, message.kind, message.sender
        transition = self._trigger_of[message.kind].rows.get(key)
        return bool(transition and _ask(transition.edge.rules, session, message, Verdict(None)))

    def _ask_user_guards(self, session: Session, message: Message) -> Verdict:
        """Ask about a request that is part of another message, and so takes no edge of its own."""
        return _ask(self._user_rules.values(), session, message, Verdict(None))

    def _log_fields(self, event: Any) -> Mapping[str, object]:
        return log_fields(event.model, event.args[0])

    def _has_guard_on(self, method: str) -> bool:
        return any(rule.concerns(method) for rule in self._user_rules.values())

    def _rules_on(self, edge: Edge) -> Sequence[GuardedRule]:
        return [*edge.rules, *(rule for rule in self._user_rules.values() if rule.stands_on(edge))]

    def _has_state_callbacks(self) -> bool:
        states = self.states.values()
        return bool(self.on_final) or any(state.on_enter or state.on_exit for state in states)

    def _triggers(self, machine: Machine) -> Iterator[Trigger]:
        for name in dict.fromkeys(edge.trigger for edge in self._edges):
            yield Trigger(name, machine, [edge for edge in self._edges if edge.trigger == name])

    def _edge_transitions(self) -> Sequence[EdgeTransition]:
        return self.get_transitions()  # type: ignore[return-value]


#: Judges for whoever brings no lifecycle. It is never handed out, so nothing is ever added to it.
STOCK = Lifecycle()
