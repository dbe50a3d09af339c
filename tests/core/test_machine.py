"""What we rely on in `transitions`, and the mistakes in a table that it would accept silently."""

import itertools
import logging
import weakref
from collections import Counter

import transitions

from mcpfsm import ConnectionState, ServerConfig, ServerDispatcher, Side
from mcpfsm.core import lifecycle
from mcpfsm.core.message import Kind
from mcpfsm.core.table import EDGES
from tests.wire import INITIALIZED, initialize, lines, request

CONFIG = ServerConfig("s", "1", {"tools": {}})
SESSION = lines(initialize(), INITIALIZED, request(1, "ping"), request(2, "nope")) + b"junk\n"


def test_every_message_in_and_out_fires_the_real_machine_once(monkeypatch):
    fired, real = [], lifecycle.Trigger.trigger

    def trigger(event, *args):
        fired.append(event.name)
        return real(event, *args)

    monkeypatch.setattr(lifecycle.Trigger, "trigger", trigger)
    dispatcher = ServerDispatcher(CONFIG)
    dispatcher.receive(SESSION)
    assert len(dispatcher.data_to_send().splitlines()) == 4
    dispatcher.receive_eof()
    assert fired == ["initialize"] * 2 + ["initialized"] + ["operate"] * 6 + ["shutdown", "close"]


def test_one_machine_moves_connections_that_it_does_not_hold():
    first, second = ServerDispatcher(CONFIG), ServerDispatcher(CONFIG)
    first.receive(SESSION)
    assert (first.state, second.state) == ("READY", "DISCONNECTED")
    connection = weakref.ref(first._conn)
    del first
    assert connection() is None
    assert isinstance(lifecycle.STOCK, transitions.Machine)


def test_no_trigger_skips_the_handshake():
    expected = {"initialize", "reject", "initialized", "operate", "shutdown", "close"}
    assert set(lifecycle.STOCK.events) == expected


def test_a_host_that_logs_at_info_hears_nothing(caplog):
    caplog.set_level(logging.INFO)
    ServerDispatcher(CONFIG).receive(SESSION)
    assert caplog.records == []


def test_kind_sender_and_state_select_at_most_one_row():
    keys = Counter(
        (edge.kind, *pair)
        for edge in EDGES
        for pair in itertools.product([edge.sender] if edge.sender else Side, edge.sources)
    )
    assert max(keys.values()) == 1
    assert {kind for kind, _, _ in keys} == set(Kind)
    assert len({(edge.kind, edge.trigger) for edge in EDGES}) == len(Kind)
    assert ConnectionState.CLOSED not in {state for _, _, state in keys}
