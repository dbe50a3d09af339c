"""In no interleaving do the shipped client and server find fault with each other."""

import json
from functools import cache

import pytest
from attrs import evolve

from mcpfsm.core import lifecycle
from mcpfsm.core.table import EDGES, RULES
from mcpfsm.monitor.record import Record
from models import lockstep, pair
from models.mutations import machine_for
from models.scenes import SCENES


@cache
def searched(name):
    return pair.Search(SCENES[name]).run().tripped


LARGE = ("asking", "both-ways", "mixing", "opening-dual", "streams-subscribing")


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.slow] * n.startswith(LARGE)) for n in SCENES]
)
def test_neither_accuses_the_other(name):
    # A scene that never reached its negotiation would pass for the wrong reason.
    assert searched(name) >= SCENES[name].negotiates_by | SCENES[name].reorders


@pytest.mark.slow
def test_the_rules_that_trip_when_messages_cross_are_exactly_the_marked_ones():
    tripped = set().union(
        *(searched(name) - scene.negotiates_by - scene.reorders for name, scene in SCENES.items())
    )
    assert tripped == {rule.id for rule in RULES.values() if rule.crosses}
    assert tripped == lockstep.CROSSING


def test_a_failure_prints_a_shortest_trace(monkeypatch):
    def unmarked(rule):
        return evolve(rule, crosses=False) if rule.id == "cancel-stop" else rule

    edges = [evolve(edge, rules=tuple(map(unmarked, edge.rules))) for edge in EDGES]
    monkeypatch.setattr(lifecycle, "STOCK", machine_for(edges))
    with pytest.raises(pair.Failure) as failure:
        pair.Search(SCENES["subscribing-handshake-dual"]).run()
    headline, *lines = str(failure.value).splitlines()
    assert "the client accused its peer of cancel-stop" in headline
    opened, *records = (Record.from_json(json.loads(line)) for line in lines)
    assert opened.kind == "open"
    assert [(record.sender, record.message.get("method")) for record in records] == [
        ("client", "initialize"),
        ("server", None),
        ("client", "notifications/initialized"),
        ("client", "resources/subscribe"),
        ("client", "notifications/cancelled"),
        ("server", None),
    ]
