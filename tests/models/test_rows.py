"""A rule holds in every state and for every sender, not only where it was first shown.

These are the examples that mutants of the table called for, of what lies beyond the model.
"""

import logging

import pytest

from mcpfsm import (
    ClientConfig,
    ClientDispatcher,
    Limits,
    LocalProtocolError,
    Observer,
    ServerConfig,
    ServerDispatcher,
    Violation,
)
from tests.wire import (
    INITIALIZED,
    IO,
    R2,
    R4,
    SAMPLE,
    agreed,
    cancel,
    discovered,
    error,
    initialize,
    log,
    modern,
    modern_result,
    note,
    progress,
    request,
)

CLIENT, SERVER, EOF = "client", "server", None
OFFERED = {"tools": {"listChanged": True}, "logging": {}}
ASKABLE = {"sampling": {}}


def opening(version=R4):
    return [
        (CLIENT, initialize(0, version, ASKABLE)),
        (SERVER, agreed(0, version, OFFERED)),
        (CLIENT, INITIALIZED),
    ]


def ways_to_each_state(version=R4):
    ready = opening(version)
    return {
        "DISCONNECTED": [],
        "INITIALIZING": ready[:2],
        "READY": ready,
        "SHUTDOWN": [*ready, (CLIENT, EOF)],
        "CLOSED": [*ready, (CLIENT, EOF), (SERVER, EOF)],
    }


WAY_TO = ways_to_each_state()
PROBED = [(CLIENT, modern("p", "server/discover")), (SERVER, discovered("p", OFFERED))]
WANTS_LOGS = CLIENT, modern(1, "tools/call", meta={f"{IO}logLevel": "info"})


def watch(*steps):
    """What the last step broke, and the state that it left."""
    observer = Observer(midway=False)
    for sender, message in steps:
        found = (
            observer.observe_eof(sender) if message is EOF else observer.observe(sender, message)
        )
    return found, observer.state


def broken(*steps):
    return [violation.rule for violation in watch(*steps)[0]]


@pytest.mark.parametrize("state", WAY_TO)
@pytest.mark.parametrize(
    ("before", "message", "rules"),
    [
        pytest.param([], "not JSON", ["stdio-lines"], id="malformed"),
        pytest.param([], error(None, -32600), ["notification-one-way"], id="anonymous"),
        pytest.param([WANTS_LOGS], log("info"), [], id="modern log"),
    ],
)
def test_what_is_no_step_of_the_lifecycle_is_judged_alike_in_every_state(
    state, before, message, rules
):
    found, after = watch(*before, *WAY_TO[state], (SERVER, message))
    assert [each.rule for each in found] == (["after-close"] if state == "CLOSED" else rules)
    assert after == state


@pytest.mark.parametrize(
    ("state", "rules"),
    [("INITIALIZING", []), ("READY", []), ("SHUTDOWN", []), ("CLOSED", ["after-close"] * 2)],
)
def test_a_batch_is_legal_from_the_agreement_until_the_close(state, rules):
    found, after = watch(*ways_to_each_state(R2)[state], (SERVER, [log("info")]))
    assert ([each.rule for each in found], after) == (rules, state)


ASKERS = [(sender, state) for sender in (CLIENT, SERVER) for state in list(WAY_TO)[:3]]


@pytest.mark.parametrize(("sender", "state"), ASKERS)
def test_even_a_ping_needs_its_own_id_and_a_sound_token(sender, state):
    ping = sender, request(1, "ping")
    assert broken(*WAY_TO[state], ping) == []
    assert broken(*WAY_TO[state], ping, ping) == ["id-fresh"]
    odd = request(1, "ping", _meta={"progressToken": 0.5})
    assert broken(*WAY_TO[state], (sender, odd)) == ["progress-token"]


@pytest.mark.parametrize(
    ("steps", "rules"),
    [
        ([(CLIENT, request(0, "ping")), opening()[0]], ["id-fresh"]),
        ([opening()[0], opening()[0]], ["initialize-once", "id-fresh"]),
        (
            [*opening()[:2], (CLIENT, request(1, "roots/list"))],
            ["send-initialized", "method-known"],
        ),
        ([*opening()[:2], (CLIENT, request(1, "logging/setLevel"))], ["log-bad-level"]),
        (
            [*opening()[:2], (CLIENT, request(1, "tools/call", task={}))],
            ["send-initialized", "task-gate"],
        ),
        ([*opening(), (SERVER, request(1, "tools/list"))], ["method-known"]),
        (
            [*opening(), (SERVER, request(1, "sampling/createMessage", **SAMPLE, task={}))],
            ["task-gate"],
        ),
        ([(CLIENT, modern(1, "tools/call", meta={f"{IO}logLevel": "loud"}))], ["log-bad-level"]),
        ([(CLIENT, modern(1, "tools/call", meta={"progressToken": 0.5}))], ["progress-token"]),
        (
            [*PROBED, (CLIENT, modern(1, "prompts/get")), (SERVER, modern_result(1))],
            ["declare-capability"],
        ),
        ([*PROBED, WANTS_LOGS, (CLIENT, cancel(1)), (SERVER, log("info"))], ["cancel-silence"]),
        ([*PROBED, WANTS_LOGS, (SERVER, log("loud"))], ["log-bad-level"]),
        ([*PROBED, (CLIENT, EOF), (SERVER, EOF), (SERVER, log("info"))], ["after-close"]),
        (
            [
                PROBED[0],
                (SERVER, discovered("p", {"tools": {}})),
                WANTS_LOGS,
                (SERVER, log("info")),
            ],
            ["declare-capability"],
        ),
    ],
)
def test_a_rule_applies_on_its_less_travelled_rows(steps, rules):
    assert broken(*steps) == rules


@pytest.mark.parametrize(
    "steps",
    [
        [*opening(), (SERVER, log("info"))],
        [*opening(), (SERVER, note("notifications/tools/list_changed"))],
        [*PROBED, WANTS_LOGS, (SERVER, log("info"))],
    ],
)
def test_an_error_with_no_id_is_traced_to_the_notification_before_it(steps):
    (violation,), _ = watch(*steps, (CLIENT, error(None, -32601)))
    assert violation.level == "must"
    assert steps[-1][1]["method"] in violation.message


@pytest.mark.parametrize("state", list(WAY_TO)[:4])
def test_progress_is_legal_until_the_close(state):
    asked = CLIENT, modern(1, "tools/call", meta={"progressToken": "t"})
    assert watch(asked, *WAY_TO[state], (SERVER, progress("t", 1))) == ([], state)


def test_a_request_whose_era_a_log_hides_is_not_passed_as_within_the_capabilities():
    observer = Observer(midway=False)
    assert observer.observe(CLIENT, request(1, "tools/list"), partial=True) == []
    assert "negotiated-only" in observer.not_judged


def reported(dispatcher, *messages):
    events = [event for message in messages for event in dispatcher.receive(message)]
    return [event.rule for event in events if isinstance(event, Violation)]


@pytest.mark.parametrize("stage", range(3))
def test_the_servers_limit_on_requests_holds_at_each_stage_of_the_handshake(stage):
    dispatcher = ServerDispatcher(ServerConfig("s", "1", OFFERED, limits=Limits(in_flight=1)))
    handshake = [initialize(), INITIALIZED][:stage]
    assert reported(dispatcher, *handshake, modern(1, "tools/call")) == []
    assert reported(dispatcher, request(2, "ping")) == ["in-flight-limit"]


@pytest.mark.parametrize(("relay", "rules"), [(False, ["method-known"]), (True, [])])
def test_only_a_relay_lets_an_unknown_method_through(relay, rules):
    dispatcher = ServerDispatcher(ServerConfig("s", "1", OFFERED, relay=relay))
    assert reported(dispatcher, modern(1, "acme/reindex")) == rules


def test_the_clients_limit_on_requests_holds():
    config = ClientConfig("c", "1", ASKABLE, versions=[R4], limits=Limits(in_flight=1))
    dispatcher = ClientDispatcher(config)
    assert reported(dispatcher, agreed(1), request(1, "sampling/createMessage", **SAMPLE)) == []
    assert reported(dispatcher, request(2, "ping")) == ["in-flight-limit"]


def test_a_second_answer_after_the_close_is_refused_for_the_close():
    dispatcher = ServerDispatcher(ServerConfig("s", "1", OFFERED))
    (asked,) = dispatcher.receive(modern(1, "tools/call"))
    dispatcher.respond(asked, {})
    dispatcher.shutdown()
    with pytest.raises(LocalProtocolError, match="after-close"):
        dispatcher.respond(asked, {})


def test_shutting_down_twice_breaks_no_rule(caplog):
    dispatcher = ServerDispatcher(ServerConfig("s", "1", OFFERED))
    dispatcher.receive(modern(1, "tools/call"))
    dispatcher.shutdown()
    with caplog.at_level(logging.DEBUG, "mcpfsm.machine"):
        dispatcher.shutdown()
    assert "SHUTDOWN --shutdown--> SHUTDOWN" in caplog.text
