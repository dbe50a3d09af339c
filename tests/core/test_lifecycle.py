"""The machine as an embedder uses it: guards, callbacks and the session."""

import copy
import json
import logging

import pytest
from transitions import EventData, Machine, MachineError

from mcpfsm import (
    ClientConfig,
    ClientDispatcher,
    Closed,
    Lifecycle,
    Notification,
    Observer,
    Ready,
    Request,
    ServerConfig,
    ServerDispatcher,
)
from mcpfsm.core.firing import Firing
from tests.wire import (
    FORM,
    INITIALIZED,
    R4,
    agreed,
    initialize,
    lines,
    modern,
    note,
    request,
    sent,
)

OFFERED = {"tools": {"listChanged": True}, "logging": {}}
CHANGED = "notifications/tools/list_changed"
CALLS = [request(1, "tools/call", name="x"), modern(1, "tools/call", name="x")]
in_both_eras = pytest.mark.parametrize("call", CALLS, ids=["handshake", "modern"])


@pytest.fixture
def lifecycle():
    return Lifecycle()


def server(lifecycle, **options):
    return ServerDispatcher(ServerConfig("s", "1", OFFERED, lifecycle=lifecycle), **options)


def ready(lifecycle, client=None):
    dispatcher = server(lifecycle)
    dispatcher.receive(lines(initialize(capabilities=client), INITIALIZED))
    dispatcher.data_to_send()
    return dispatcher


def requests_in(events):
    return [event for event in events if isinstance(event, Request)]


def error_for(dispatcher, message):
    assert requests_in(dispatcher.receive(message)) == []
    [answer] = sent(dispatcher)
    return answer["error"]


# Guards.


@in_both_eras
def test_a_guard_refuses_with_its_reason_and_its_name(lifecycle, call):
    @lifecycle.guard("tools/call", code=4029)
    def daily_quota(session, message):
        assert (message.method, message.params["name"]) == ("tools/call", "x")
        return "The quota is used up." if session.data.get("spent") else None

    dispatcher = ready(lifecycle)
    assert len(requests_in(dispatcher.receive({**call, "id": 5}))) == 1
    dispatcher.session.data["spent"] = True
    expected = {"code": 4029, "message": "The quota is used up.", "data": {"rule": "daily-quota"}}
    assert error_for(dispatcher, call) == expected
    assert len(requests_in(dispatcher.receive(request(2, "tools/list")))) == 1


def test_a_refused_initialize_can_be_tried_again(lifecycle):
    @lifecycle.guard("initialize")
    def needs_roots(session, message):
        return None if "roots" in message.params["capabilities"] else "Declare roots."

    dispatcher = server(lifecycle)
    assert error_for(dispatcher, initialize(0))["data"] == {"rule": "needs-roots"}
    assert dispatcher.state == "DISCONNECTED"
    assert "initialize failed" in error_for(dispatcher, request(1, "tools/list"))["message"]
    dispatcher.receive(lines(initialize(2, capabilities={"roots": {}}), INITIALIZED))
    assert dispatcher.state == "READY"


def test_guards_are_asked_in_order_and_only_after_the_protocols(lifecycle):
    asked = []

    @lifecycle.guard("tools/call")
    def first(session, message):
        asked.append("first")
        return "No."

    @lifecycle.guard("tools/call")
    def second(session, message):
        asked.append("second")

    assert error_for(server(lifecycle), CALLS[0])["data"] == {"rule": "initialize-first"}
    assert asked == []
    assert error_for(ready(lifecycle), CALLS[0])["data"] == {"rule": "first"}
    assert asked == ["first"]


@in_both_eras
@pytest.mark.parametrize(
    "mistake",
    [
        lambda dispatcher: 1 / 0,
        lambda dispatcher: False,
        lambda dispatcher: dispatcher.request("ping"),
        lambda dispatcher: dispatcher.shutdown(),
        lambda dispatcher: dispatcher.tick(),
    ],
)
def test_a_guard_that_raises_or_sends_refuses_and_tells_only_the_log(
    lifecycle, call, mistake, caplog
):
    @lifecycle.guard("tools/call")
    def faulty(session, message):
        return mistake(dispatcher)

    dispatcher = ready(lifecycle)
    expected = {"code": -32603, "message": "Internal error.", "data": {"rule": "faulty"}}
    assert error_for(dispatcher, call) == expected
    assert (dispatcher.state, dispatcher.in_flight) == ("READY", 0)
    assert "The guard faulty failed" in caplog.text


def test_a_guard_drops_a_notification(lifecycle):
    @lifecycle.guard("notifications/roots/list_changed")
    def muted(session, message):
        return "Muted." if session.data else None

    dispatcher = ready(lifecycle, {"roots": {"listChanged": True}})
    changed = note("notifications/roots/list_changed")
    assert [type(event) for event in dispatcher.receive(changed)] == [Notification]
    dispatcher.session.data["muted"] = True
    assert [event.rule for event in dispatcher.receive(changed)] == ["muted"]
    assert sent(dispatcher) == []


def test_a_guard_holds_for_the_peer_alone(lifecycle):
    @lifecycle.guard("tools/call", "elicitation/create")
    def never(session, message):
        return "No."

    config = ClientConfig("c", "1", {"elicitation": {}}, versions=[R4], lifecycle=lifecycle)
    client = ClientDispatcher(config)
    client.receive(agreed(1, capabilities=OFFERED))
    client.request("tools/call")
    assert sent(client)[-1]["method"] == "tools/call"
    assert error_for(client, request(1, "elicitation/create", **FORM))["data"]["rule"] == "never"
    assert client.refusal("elicitation/create", FORM)["data"]["rule"] == "never"
    assert client.refusal("roots/list", {}) is None


def test_an_observer_reports_a_guard_and_follows_on(lifecycle):
    @lifecycle.guard("initialize")
    def nobody(session, message):
        return "No."

    entered = []
    lifecycle.on_enter_READY(lambda event: entered.append(event.model.agreement.version))
    observer = Observer(lifecycle=lifecycle)
    [found] = observer.observe("client", initialize())
    assert (found.rule, found.level, found.by) == ("nobody", "advice", "client")
    assert observer.observe("server", agreed()) + observer.observe("client", INITIALIZED) == []
    assert entered == [R4]


def allow(session, message):
    pass


async def allow_later(session, message):
    pass


def id_fresh(session, message):
    pass


@pytest.mark.parametrize(
    ("register", "why"),
    [
        (lambda guard: guard(allow), "Name the method"),
        (lambda guard: guard(), "Name the method"),
        (lambda guard: guard("tool/call"), "Did you mean 'tools/call'"),
        (lambda guard: guard("notifications/cancelled"), "cannot be refused"),
        (lambda guard: guard("ping", code=-32050), "does not reserve"),
        (lambda guard: guard("ping")(allow_later), "plain def"),
        (lambda guard: guard("ping")(lambda session, message: None), "define it with def"),
        (lambda guard: guard("ping")(id_fresh), "a rule id-fresh already"),
        (lambda guard: guard("ping")(guard("ping")(allow)), "a rule allow already"),
    ],
)
def test_a_guard_that_could_not_work_is_refused_at_once(lifecycle, register, why):
    with pytest.raises((TypeError, ValueError), match=why):
        register(lifecycle.guard)


def test_guards_are_the_conditions_of_their_transitions(lifecycle):
    lifecycle.guard("tools/call")(allow)
    events = []
    lifecycle.finalize_event = events.append
    dispatcher = server(lifecycle)
    dispatcher.receive(CALLS[0])
    [event, _] = events
    assert event.transition in lifecycle.get_transitions("operate", source="DISCONNECTED")
    first, *_, last = event.transition.conditions
    assert (first.rule.id, first.check(event)) == ("initialize-first", False)
    assert (last.func, last.check(event)) == (allow, True)


def test_what_is_added_to_one_lifecycle_affects_no_other(lifecycle):
    heard = []
    other = Lifecycle()

    @other.guard("initialize")
    def nobody(session, message):
        return "No."

    other.on_enter_READY(heard.append)
    other.before_initialize(heard.append)
    other.after_state_change.append(heard.append)
    assert (ready(lifecycle).state, ready(None).state, heard) == ("READY", "READY", [])


# Callbacks.


def test_callbacks_run_in_the_stock_order_and_get_the_session():
    order = []

    def noting(name):
        return lambda event: order.append((name, event.state.name, event))

    options = ("before_state_change", "after_state_change", "finalize_event", "on_final")
    stock = Machine(states=["SHUTDOWN", {"name": "CLOSED", "final": True}], initial="SHUTDOWN")
    stock.add_transition("close", "SHUTDOWN", "CLOSED")
    stock.send_event = True
    lifecycle = Lifecycle()
    dispatcher = server(lifecycle)
    [call] = requests_in(dispatcher.receive(CALLS[1]))
    dispatcher.shutdown()
    dispatcher.respond(call, {})
    for machine in (stock, lifecycle):
        for name in options:
            setattr(machine, name, noting(name))
        for name in ("before_close", "after_close", "on_exit_SHUTDOWN", "on_enter_CLOSED"):
            getattr(machine, name)(noting(name))
    stock.close()
    expected = [entry[:2] for entry in order]
    order.clear()
    dispatcher.tick()
    assert len(expected) == 8
    assert [entry[:2] for entry in order] == expected
    assert {(type(event), event.model) for *_, event in order} == {(Firing, dispatcher.session)}
    assert issubclass(Firing, EventData)


def test_each_state_is_entered_once_and_not_by_a_restore(lifecycle):
    entered = []
    for state in lifecycle.states.values():
        state.on_enter.append(lambda event: entered.append(event.state.name))
    first = ready(lifecycle)
    second = ServerDispatcher.restore(first.config, first.snapshot())
    [call] = requests_in(second.receive(CALLS[0]))
    second.shutdown()
    second.receive_eof()
    second.respond(call, {})
    second.tick()
    assert entered == ["INITIALIZING", "READY", "SHUTDOWN", "CLOSED"]


def test_a_callback_may_send_and_comes_before_the_next_message(lifecycle):
    lifecycle.on_enter_INITIALIZING(lambda event: dispatcher.request("ping"))
    lifecycle.on_enter_READY(lambda event: dispatcher.notify(CHANGED))
    dispatcher = server(lifecycle)
    dispatcher.receive(lines(initialize(), INITIALIZED, request(7, "ping")))
    output = [message.get("method", message.get("id")) for message in sent(dispatcher)]
    assert output == [0, "ping", CHANGED, 7]


def test_a_callback_that_shuts_down_takes_no_events_from_the_caller(lifecycle):
    lifecycle.on_enter_READY(lambda event: dispatcher.shutdown("enough"))
    dispatcher = server(lifecycle)
    events = dispatcher.receive(lines(initialize(), INITIALIZED))
    assert events == [Ready(dispatcher.agreement), Closed("enough")]


def test_a_callback_that_raises_is_logged_and_breaks_nothing(caplog):
    heard = []
    lifecycle = Lifecycle(on_exception=lambda event: heard.append(type(event.error)))
    lifecycle.before_initialized(lambda event: 1 / 0)
    lifecycle.on_enter_READY(lambda event: heard.append(event.model.state))
    assert ready(lifecycle).state == "READY"
    assert heard == [ZeroDivisionError, "READY"]
    assert [record.levelno for record in caplog.records] == [logging.ERROR]


def test_callbacks_that_send_for_ever_are_stopped(lifecycle, caplog):
    dispatcher = ready(lifecycle)
    lifecycle.after_operate(lambda event: dispatcher.notify(CHANGED))
    dispatcher.notify(CHANGED)
    assert 1 < len(sent(dispatcher)) < 2000
    assert "keep sending" in caplog.text


def test_a_clients_callbacks_follow_its_own_handshake(lifecycle):
    moves = []
    lifecycle.after_state_change = lambda event: moves.append(event.transition.dest)
    client = ClientDispatcher(ClientConfig("c", "1", versions=[R4], lifecycle=lifecycle))
    assert moves == ["INITIALIZING"]
    client.receive(agreed(1))
    assert moves == ["INITIALIZING", None, "READY"]
    assert client.session.agreement == client.agreement


@pytest.mark.parametrize(
    "attempt",
    [
        "machine.add_state('PAUSED')",
        "machine.states['PAUSED'] = None",
        "machine.add_transition('skip', 'DISCONNECTED', 'READY')",
        "machine.add_ordered_transitions()",
        "machine.remove_transition('initialized')",
        "del machine.events['close']",
        "machine.events['close'].transitions['SHUTDOWN'].clear()",
        "machine.events['close'].transitions['READY'].append(transition)",
        "machine.events['close'].add_transition(transition)",
        "transition.conditions.clear()",
        "transition.conditions.append(print)",
        "transition.conditions = []",
        "transition.conditions[0].func = print",
        "transition.dest = 'READY'",
        "transition.execute(None)",
        "transition.add_callback('prepare', print)",
        "machine.prepare_operate(print)",
        "machine.prepare_event = print",
        "machine.add_model(object())",
        "machine.set_state('READY', session)",
        "machine.dispatch('initialized')",
        "machine.events['initialized'].trigger(session)",
        "machine.initial = 'READY'",
        "machine.send_event = False",
        "machine.queued = True",
        "machine.ignore_invalid_triggers = True",
        "machine.states['READY'].final = True",
        "machine.on_enter_READY = print",
    ],
)
def test_what_cannot_be_honoured_raises(lifecycle, attempt):
    transition = lifecycle.get_transitions("operate")[0]
    names = {"machine": lifecycle, "transition": transition, "session": server(lifecycle).session}
    with pytest.raises(MachineError, match=r"\w+ \w+ \w+"):
        exec(attempt, names)
    assert ready(lifecycle).state == "READY"


@pytest.mark.parametrize(
    "attempt",
    [
        lambda: Lifecycle(queued=True),
        lambda: Lifecycle(after_state_change=allow_later),
        lambda: Lifecycle().on_enter_READY(allow_later),
        lambda: Lifecycle().on_final.extend([allow_later]),
        lambda: Lifecycle().on_enter_READY(7),
        lambda: ServerConfig("s", "1", lifecycle=Machine()),
    ],
)
def test_what_would_be_ignored_raises(attempt):
    with pytest.raises(TypeError):
        attempt()


def test_a_callback_can_be_added_as_a_decorator(lifecycle):
    heard = []

    @lifecycle.on_enter_READY
    def audit(event):
        heard.append(event.model.id)

    assert [ready(lifecycle).session.id] == heard
    assert lifecycle.states["READY"].on_enter == [audit]


# The session.


def test_the_session_travels_in_the_snapshot():
    first = server(None, principal="ada")
    first.receive(lines(initialize(), INITIALIZED))
    first.session.data["cart"] = [1, {"a": None}]
    second = ServerDispatcher.restore(first.config, first.snapshot()).session
    assert (second.id, second.principal, second.state) == (first.session.id, "ada", "READY")
    assert (second.data, second.agreement) == ({"cart": [1, {"a": None}]}, first.agreement)
    assert json.loads(first.snapshot())["format"] == 1
    assert server(None).session.id != second.id


def test_data_that_is_not_json_fails_the_snapshot_and_loses_nothing():
    dispatcher = ready(None)
    dispatcher.session.data["file"] = object()
    with pytest.raises(TypeError):
        dispatcher.snapshot()
    assert dispatcher.state == "READY"


@pytest.mark.parametrize("name", ["state", "id", "principal", "agreement", "data"])
def test_the_session_cannot_be_reassigned(name):
    with pytest.raises(AttributeError):
        setattr(server(None).session, name, "READY")


def test_user_code_cannot_change_a_message(lifecycle):
    def tamper(session, message):
        message.method = "prompts/get"

    lifecycle.guard("tools/call")(tamper)
    lifecycle.after_operate(lambda event: tamper(event.model, event.args[0]))
    dispatcher = ready(lifecycle)
    [asked] = dispatcher.receive(lines(request(1, "tools/call", name="x")))
    assert asked.method == asked._pending.message.method == "tools/call"


def test_a_wildcard_is_refused_since_it_would_guard_nothing(lifecycle):
    for pattern in ("*", "tools/*"):
        with pytest.raises(ValueError, match="wildcards"):
            lifecycle.guard(pattern)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_is_refused_since_it_would_share_callbacks(lifecycle, duplicate):
    with pytest.raises(MachineError, match="Make a new machine"):
        duplicate(lifecycle)


def test_a_callback_written_as_a_method_is_refused_since_it_would_never_run():
    subclass = type("Audited", (Lifecycle,), {"on_enter_READY": print})
    with pytest.raises(TypeError, match=r"on_enter_READY\(callback\)"):
        subclass()


@pytest.mark.parametrize("trigger", ["operate", "initialized", "shutdown"])
def test_a_trigger_is_no_method_to_guard(trigger):
    with pytest.raises(ValueError, match=f"{trigger} is a trigger"):
        Lifecycle().guard("tools/call", trigger)
