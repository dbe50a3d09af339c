"""The table as a `transitions` machine, and the one function that fires it.

A single machine serves every connection. Connections are never added to it as models: each
trigger is handed its own, so a connection costs the machine no memory and no time to set up.
"""

import logging
from collections.abc import Iterable

from transitions import EventData, Machine, MachineError, State, Transition

from . import effects
from .connection import Connection, ConnectionState
from .message import Kind, Message
from .rules.base import UNKNOWN, Breach, Fault, GuardedRule, Reaction
from .table import EDGES, NO_EDGE, Edge
from .violation import Level

#: Every firing is logged here at DEBUG.
logger = logging.getLogger("mcpfsm.machine")


class _GuardedEdge(Transition):
    """One row, from one of its sources.

    The stock class would stop at the first failed guard without saying which it was, and would
    write a line to the host's log for each callback.
    """

    def __init__(self, source: str, dest: str, *unused: object, edge: Edge) -> None:
        super().__init__(source, dest)
        self.edge, self.kind = edge, edge.kind
        self.guards = tuple((rule.guard, rule) for rule in edge.rules)

    def execute(self, event_data: EventData) -> bool:
        message: Message = event_data.args[0]  # type: ignore[index]
        if message.kind is not self.kind:
            return False
        edge = self.edge
        if edge.sender is not None and edge.sender is not message.sender:
            return False
        conn: Connection = event_data.model  # type: ignore[assignment]
        message.edge = edge
        for guard, rule in self.guards:
            fault = guard(conn, message)
            if fault is not None and _stops(conn, message, rule, fault):
                return False
        edge.effect(conn, message)
        if self.dest is not None:
            event_data.machine.set_state(self.dest, conn)
        return True


def _stops(conn: Connection, message: Message, rule: GuardedRule, fault: Fault) -> bool:
    """Note a guard's complaint on the message, and say whether it stops the message."""
    level = rule.level(message.revision)
    if level is None and message.revision is not None:
        return False
    if level is None or fault is UNKNOWN:
        message.unjudged += (rule,)
        return False
    own = message.sender is conn.stance.side
    if fault.open or (rule.crosses and not own):
        level = Level.ADVICE
    message.breaches += (Breach(rule, fault, level, message.sender),)
    if own:
        return True
    if fault.harmless or rule.reaction is Reaction.SERVE:
        return False
    return rule.reaction is Reaction.REFUSE or not conn.stance.tolerant


class _NamedState(State):
    """Keeps its name, which the stock class derives from the enum twice in each trigger."""

    name = ""

    def __init__(self, name: ConnectionState) -> None:
        super().__init__(name, final=name is ConnectionState.CLOSED)
        self.name = name.name


class Lifecycle(Machine):
    """The `transitions` machine for a table of edges."""

    transition_cls = _GuardedEdge

    def __init__(self, edges: Iterable[Edge]) -> None:
        # With automatic transitions, `to_READY` would skip the handshake.
        super().__init__(
            model=None,
            states=[_NamedState(state) for state in ConnectionState],
            initial=ConnectionState.DISCONNECTED,
            auto_transitions=False,
        )
        self.trigger_of: dict[Kind, str] = {}
        for edge in edges:
            self.trigger_of[edge.kind] = edge.trigger
            self.add_transition(edge.trigger, list(edge.sources), edge.destination, edge=edge)

    def get_model_state(self, model: object) -> State:
        return self.states[model.state]  # type: ignore[attr-defined]


MACHINE = Lifecycle(EDGES)


def judge(conn: Connection, message: Message) -> bool:
    """Fire the machine for `message`, and say whether it went through.

    Either way, `message.breaches` has the rules that it broke. If it was stopped, the last of
    them stopped it. Our own message then changed nothing, and a peer's changed only the ledger.
    """
    source, trigger = conn.state, MACHINE.trigger_of[message.kind]
    try:
        taken = MACHINE.events[trigger].trigger(conn, message)
    except MachineError:  # The trigger has no row at all in this state.
        taken = False
    if not taken:
        if message.edge is None:
            fault = NO_EDGE.guard(conn, message)
            assert fault is not None
            _stops(conn, message, NO_EDGE, fault)
        if message.sender is not conn.stance.side:
            effects.refuse(conn, message)
    if logger.isEnabledFor(logging.DEBUG):
        outcome = conn.state if taken else f"stopped by {message.breaches[-1].rule.id}"
        what = f"{message.kind.value} {ascii(message.method[:80]) if message.method else ''}"
        logger.debug(
            "%s --%s--> %s: %s's %s", source, trigger, outcome, message.sender, what.strip()
        )
    return taken
