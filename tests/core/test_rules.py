"""Every rule can be kept and broken. The table only measures whether the examples are complete."""

import pytest

from mcpfsm import (
    ClientConfig,
    ClientDispatcher,
    Limits,
    Observer,
    ServerConfig,
    ServerDispatcher,
    Violation,
)
from mcpfsm.core.lifecycle import Trigger
from mcpfsm.core.table import EDGES, RULES
from tests.core.examples import EOF, EXAMPLES, READY
from tests.wire import INITIALIZED, R1, R4, R5, agreed, error, initialize, modern


def show(observer, step):
    sender, message = step
    return observer.observe_eof(sender) if message is EOF else observer.observe(sender, message)


def verdict(before, last):
    observer = Observer(midway=False)
    for step in before:
        show(observer, step)
    return [(found.rule, found.level, found.by) for found in show(observer, last)]


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.rule)
def test_observed(example):
    assert verdict(example.before, example.good) == []
    assert verdict(example.before, example.bad) == [(example.rule, example.level, example.bad[0])]


def server(**options):
    return ServerDispatcher(ServerConfig("s", "1", {"tools": {}}, **options))


ROOTS = {"roots": {}}
TWO_CALLS = [modern(1, "tools/call"), modern(2, "tools/call")]
# These depend on an endpoint's own configuration, which no observer knows.
CONFIGURED = {
    "initialize-hint": (lambda: server(versions=[R5]), [modern(1, "tools/list")], [initialize()]),
    "missing-capability": (
        lambda: server(required_capabilities=ROOTS),
        [initialize(capabilities=ROOTS)],
        [initialize()],
    ),
    "in-flight-limit": (lambda: server(limits=Limits(in_flight=1)), TWO_CALLS[:1], TWO_CALLS),
    "version-disconnect": (
        lambda: ClientDispatcher(ClientConfig("c", "1", versions=[R4])),
        [agreed(1, R4)],
        [agreed(1, R1)],
    ),
}


@pytest.mark.parametrize("rule", CONFIGURED)
def test_configured(rule):
    make, good, bad = CONFIGURED[rule]
    for messages, expected in ((good, []), (bad, [rule])):
        dispatcher = make()
        events = [event for message in messages for event in dispatcher.receive(message)]
        assert [event.rule for event in events if isinstance(event, Violation)] == expected


def test_every_rule_has_an_example():
    assert {example.rule for example in EXAMPLES} | set(CONFIGURED) == set(RULES)


def test_every_edge_fires(monkeypatch):
    met, taken, real = set(), set(), Trigger.trigger

    def trigger(event, session, message):
        verdict = real(event, session, message)
        (taken if verdict else met).add(verdict.edge)
        return verdict

    monkeypatch.setattr(Trigger, "trigger", trigger)
    for example in EXAMPLES:
        verdict(example.before, example.good)
        verdict(example.before, example.bad)
    verdict([("client", initialize())], ("server", error(0, -32603)))
    verdict([*READY[:2], ("server", EOF)], ("client", INITIALIZED))
    server().shutdown()
    assert met | taken >= set(EDGES)
    # The rows that are never taken are those that exist to refuse.
    refusing = {edge.rules[-1].id for edge in set(EDGES) - taken}
    assert refusing == {"shutting-down", "response-shape"}
