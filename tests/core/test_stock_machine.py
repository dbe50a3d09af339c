"""`Lifecycle` has its own `Event` and `Transition`, for speed. They have to act as the stock ones.

A stock `transitions.Machine` is built from the same rows, with every guard as an ordinary
condition. Over the lockstep's graph, it is asked about each message just before `Lifecycle` is.
"""

from types import SimpleNamespace

import pytest
from transitions import Machine

from mcpfsm import ConnectionState, Lifecycle
from mcpfsm.core import lifecycle
from mcpfsm.core.lifecycle import Trigger
from mcpfsm.core.table import EDGES
from mcpfsm.core.verdict import Verdict
from models import graph, lockstep

GRAPHS = graph.load()
#: `make test` takes every so many runs of each graph, and `make prove` takes them all.
STRIDE = 25


def selects(edge):
    def condition(event):
        message = event.args[0]
        return message.kind is edge.kind and edge.sender in (None, message.sender)

    return condition


def passes(rule):
    def condition(event):
        model, message = event.model, event.args[0]
        fault = rule.guard(model.conn, message) if rule.concerns(message.method) else None
        if fault is not None:
            model.verdict = model.verdict.with_fault(model.conn.role, message, rule, fault)
        return bool(model.verdict)

    return condition


def takes(edge):
    return lambda event: setattr(event.model, "edge", edge)


def stock_machine():
    options = {"send_event": True, "auto_transitions": False, "ignore_invalid_triggers": True}
    machine = Machine(None, ConnectionState, "DISCONNECTED", **options)
    for edge in EDGES:
        conditions = [selects(edge), *map(passes, edge.rules)]
        machine.add_transition(
            edge.trigger, list(edge.sources), edge.destination, conditions, after=takes(edge)
        )
    return machine


@pytest.fixture
def compared(monkeypatch):
    """Make every firing a comparison, and collect the edges that both machines took."""
    stock, real, taken = stock_machine(), Trigger.trigger, []

    def trigger(event, session, message):
        model = SimpleNamespace(
            state=session.state, conn=session._conn, verdict=Verdict(None), edge=None
        )
        went_through = stock.events[event.name].trigger(model, message)
        verdict = real(event, session, message)
        assert (bool(verdict), session.state) == (went_through, model.state)
        assert model.edge is (verdict.edge if verdict else None)
        if verdict.edge is not None:
            assert verdict.violations == model.verdict.violations
            assert verdict.not_judged == model.verdict.not_judged
        taken.append(model.edge)
        return verdict

    monkeypatch.setattr(Trigger, "trigger", trigger)
    monkeypatch.setattr(lifecycle, "STOCK", Lifecycle())
    monkeypatch.setattr("transitions.core._LOGGER.disabled", True)
    return taken


@pytest.mark.parametrize("stride", [STRIDE, pytest.param(1, marks=pytest.mark.slow)])
def test_it_does_what_a_stock_machine_does(compared, stride):
    for each in GRAPHS.values():
        for run in list(lockstep.runs(each))[::stride]:
            assert lockstep.play(each, run) is None
    triggers = {edge.trigger for edge in compared if edge}
    assert triggers >= {"initialize", "initialized", "operate", "shutdown", "close"}
    assert None in compared


def test_it_lists_what_a_stock_machine_lists():
    ours, stock = Lifecycle(), stock_machine()
    for state in ConnectionState:
        assert ours.get_triggers(state) == stock.get_triggers(state)
    for trigger in stock.events:
        pairs = zip(ours.get_transitions(trigger), stock.get_transitions(trigger), strict=True)
        for mine, theirs in pairs:
            # Ours does not leave and enter a state in order to stay in it.
            assert (mine.source, mine.dest or mine.source) == (
                theirs.source,
                theirs.dest or theirs.source,
            )
            assert len(mine.conditions) == len(theirs.conditions) - 1
