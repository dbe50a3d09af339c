"""The shipped server, client and observer do what the Promela model does, on every edge."""

from functools import cache

import pytest
from attrs import evolve

from mcpfsm.core import lifecycle
from mcpfsm.core.table import EDGES
from models import graph, lockstep
from models.mutations import machine_for

graphs = cache(graph.load)
# States and edges. A model that shrinks by accident would still agree with the code.
SIZES = {
    "eras-client": (212, 5_030),
    "eras-observer": (4_450, 35_270),
    "eras-server": (771, 12_844),
    "eras-server-tolerant": (1_061, 16_708),
    "handshake-client": (16, 324),
    "handshake-observer": (4_841, 45_819),
    "handshake-server": (161, 3_471),
    "handshake-server-tolerant": (261, 5_331),
    "requests-client": (359, 7_311),
    "requests-observer": (1_395, 14_902),
    "requests-server": (459, 8_591),
    "requests-server-tolerant": (459, 8_591),
}
QUICK = ("handshake-client", "handshake-server", "requests-client", "requests-server")
each_graph = pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name not in QUICK)) for name in SIZES]
)


def test_the_graphs_have_their_known_sizes():
    sizes = {
        name: (len(each.states), sum(len(state.edges) for state in each.states))
        for name, each in graphs().items()
    }
    assert sizes == SIZES


@each_graph
def test_the_runs_take_every_edge(name):
    states, taken = graphs()[name].states, set()
    for run in lockstep.runs(graphs()[name]):
        here = 0
        for given in run:
            taken.add((here, given))
            here = states[here].edges[given].target
    assert len(taken) == SIZES[name][1]


@each_graph
def test_model_and_code_agree(name):
    if disagreement := lockstep.walk(graphs()[name]):
        pytest.fail(str(disagreement), pytrace=False)


def test_a_disagreement_comes_with_only_the_inputs_that_it_needs(monkeypatch):
    lax = [
        evolve(edge, rules=tuple(rule for rule in edge.rules if rule.id != "progress-increases"))
        for edge in EDGES
    ]
    monkeypatch.setattr(lifecycle, "STOCK", machine_for(lax))
    found = lockstep.walk(graphs()["requests-observer"])
    assert found.what == "the model has dropped [progress-increases], and the code seen []"
    assert [given.kind for given in found.run[:3]] == ["initialize", "result", "initialized"]
    assert [given.kind for given in found.run[4:]] == ["progress", "progress"]
