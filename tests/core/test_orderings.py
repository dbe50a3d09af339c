"""Legal and illegal orderings against the server, judged on the transcript alone."""

import itertools
from contextlib import suppress

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)

from mcpfsm import Closed, Lifecycle, LocalProtocolError, Request, ServerConfig, ServerDispatcher
from tests import wire
from tests.core.transcript import Transcript, skip_unless_validated
from tests.wire import FORM, IO, R1, R2, R3, R4, R5, SAMPLE

DECLARED = st.sampled_from(
    [
        {"tools": {"listChanged": True}, "logging": {}, "resources": {"subscribe": True}},
        {"tools": {}},
    ]
)
CAPABILITIES = st.sampled_from([{"roots": {}, "sampling": {}, "elicitation": {}}, {}])
VERSIONS = st.sampled_from([R2, R4, R1, R3, R5, "1999-01-01"])
CALLS = st.sampled_from(
    [
        ("tools/call", {"name": "x"}),
        ("tools/list", {}),
        ("prompts/list", {}),
        ("ping", {}),
        ("logging/setLevel", {"level": "error"}),
        ("resources/subscribe", {"uri": "a://b"}),
        ("subscriptions/listen", {"notifications": {"toolsListChanged": True}}),
        ("subscriptions/listen", {"notifications": {"resourceSubscriptions": ["a://b"]}}),
        ("server/discover", {}),
        ("no/such", {}),
    ]
)
ASKS = st.sampled_from(
    [
        ("roots/list", {}),
        ("sampling/createMessage", SAMPLE),
        ("elicitation/create", FORM),
        ("ping", {}),
    ]
)
RESULTS = {"tools/list": {"tools": []}, "tools/call": {"content": []}}
CHUNK = st.integers(1, 400)
PICK = st.integers(0, 7)
GUARDED = ("initialize", "ping", "tools/call", "tools/list", "resources/subscribe")
GUARDED += ("subscriptions/listen", "server/discover", "logging/setLevel")
HOOKS = ("on_enter_INITIALIZING", "on_enter_READY", "on_exit_READY", "on_enter_SHUTDOWN")
HOOKS += ("on_enter_CLOSED", "before_operate", "after_initialize", "after_shutdown")
#: What a guard or a callback does, in turn, each time that it is called.
ACTIONS = st.lists(
    st.sampled_from(["pass", "pass", "refuse", "raise", "ask", "log", "stop"]),
    min_size=1,
    max_size=4,
)


class Orderings(RuleBasedStateMachine):
    #: What the runs got to, since an invariant about something that never happens is worthless.
    reached: set
    lifecycle = None

    @initialize(
        declared=DECLARED, tolerant=st.booleans(), opening=st.none() | VERSIONS, early=st.booleans()
    )
    def start(self, declared, tolerant, opening, early):
        self.clock = wire.Clock()
        options = {"tolerant": tolerant, "request_timeout": 10, "lifecycle": self.lifecycle}
        config = ServerConfig("s", "1", declared, **options)
        self.server = ServerDispatcher(config, clock=self.clock)
        self.transcript = Transcript(declared, strict=not tolerant)
        numbers = itertools.count()
        self.ids = (n if n % 3 else str(n) for n in numbers)
        self.working, self.asked = [], []
        self.closings, self.input_ended = 0, False
        self.steps = itertools.count()
        self.request([("tools/list", {})] * early, False, 400)
        if opening:
            self.offer(opening, {"roots": {}, "elicitation": {}}, 400)
            self.request([("tools/list", {})] * early, False, 400)
            self.confirm(400)
            self.request([("ping", {})], opening == R2, 400)

    def send(self, message, chunk):
        if self.input_ended:
            return
        if self.server.state != "CLOSED":
            self.transcript.client_sent(message)
        data = message if isinstance(message, bytes) else wire.lines(message)
        for start in range(0, len(data), chunk):
            self.act(lambda start=start: self.server.receive(data[start : start + chunk]))

    def act(self, action):
        was_closed, events = self.server.state == "CLOSED", None
        with suppress(LocalProtocolError):  # We try illegal moves too; they must leave no trace.
            events = action()
        for event in events if isinstance(events, list) else ():
            self.working += [event] if isinstance(event, Request) else []
            self.closings += isinstance(event, Closed)
        output = wire.sent(self.server)
        assert not (was_closed and output)
        for message in output:
            self.transcript.server_sent(message)
            if isinstance(message, list):
                self.reached.add("batch")
            elif "error" in message:
                self.reached.add(message["error"].get("data", {}).get("rule"))
            else:
                self.reached.add(message.get("method") or message["result"].get("resultType"))
                self.asked += [message["id"]] if "method" in message and "id" in message else []

    def call(self, call):
        id = next(self.ids)
        return wire.request(id, call[0], **call[1], _meta={"progressToken": id})

    @rule(version=VERSIONS, capabilities=CAPABILITIES, chunk=CHUNK)
    def offer(self, version, capabilities, chunk):
        self.send(wire.initialize(next(self.ids), version, capabilities), chunk)

    @rule(chunk=CHUNK)
    def confirm(self, chunk):
        self.send(wire.INITIALIZED, chunk)

    @rule(calls=st.lists(CALLS, min_size=1, max_size=3), batch=st.booleans(), chunk=CHUNK)
    def request(self, calls, batch, chunk):
        messages = [self.call(call) for call in calls]
        for message in [messages] if batch else messages:
            self.send(message, chunk)

    @rule(call=CALLS, version=st.sampled_from([R5, R5, R4]), capabilities=CAPABILITIES, chunk=CHUNK)
    def request_modern(self, call, version, capabilities, chunk):
        id = next(self.ids)
        meta = {"progressToken": id, f"{IO}logLevel": "info"}
        options = {"version": version, "capabilities": capabilities, "meta": meta}
        self.send(wire.modern(id, call[0], **options, **call[1]), chunk)

    @rule(capabilities=CAPABILITIES, ask=ASKS)
    def need_input(self, capabilities, ask):
        self.request_modern(("tools/call", {"name": "x"}), R5, capabilities, 400)
        if self.working:
            self.work(0, "lpi", ask)

    @rule(pick=PICK, chunk=CHUNK)
    def cancel(self, pick, chunk):
        ids = ["unknown", *self.transcript.requests]
        self.send(wire.cancel(ids[~pick % len(ids)]), chunk)

    @rule(junk=st.sampled_from([b"junk\n", b"\xff\n", b"7\n"]), chunk=CHUNK)
    def send_junk(self, junk, chunk):
        self.send(junk, chunk)

    @rule(pick=PICK, chunk=CHUNK)
    def answer_the_server(self, pick, chunk):
        self.send(wire.result(self.asked[pick % len(self.asked)] if self.asked else 0), chunk)

    @precondition(lambda self: self.working)
    @rule(pick=PICK, moves=st.lists(st.sampled_from("plirf"), min_size=1, max_size=3), ask=ASKS)
    def work(self, pick, moves, ask):
        call, server = self.working[~pick % len(self.working)], self.server
        asking = {"x": {"method": ask[0], "params": ask[1]}}
        needed = {"resultType": "input_required", "inputRequests": asking}
        for move in moves:
            if move == "p":
                self.act(lambda: server.progress(call, next(self.steps) % 5))
            elif move == "l":
                self.act(lambda: server.log("warning", "x", related=call))
            elif move == "i" and call.version == R5:
                self.act(lambda: server.respond(call, needed))
            elif move == "r":
                self.act(lambda: server.respond(call, RESULTS.get(call.method, {})))
            elif move == "f":
                self.act(lambda: server.fail(call, -32002, "no"))

    @rule(ask=ASKS, seconds=st.sampled_from([0, 10]))
    def ask(self, ask, seconds):
        self.act(lambda: self.server.request(*ask))
        self.wait(seconds)

    @rule()
    def announce(self):
        self.act(lambda: self.server.notify("notifications/tools/list_changed"))
        self.act(lambda: self.server.notify("notifications/resources/updated", {"uri": "a://b"}))
        self.act(lambda: self.server.log("info", "x"))

    @rule(seconds=st.sampled_from([0.5, 5, 10]))
    def wait(self, seconds):
        self.clock.now += seconds
        self.act(self.server.tick)

    @precondition(lambda self: len(self.transcript.requests) > 6)
    @rule(by_eof=st.booleans())
    def shut_down(self, by_eof):
        self.input_ended |= by_eof
        self.act(self.server.receive_eof if by_eof else self.server.shutdown)

    def teardown(self):
        if hasattr(self, "server"):
            self.act(self.server.shutdown)
            self.request([("ping", {})], False, 400)
            self.wait(5)
            assert (self.server.state, self.closings) == ("CLOSED", 1)
            self.transcript.check_complete()


class EmbeddedOrderings(Orderings):
    """The same, with an embedder's guards and callbacks, some of which raise or send."""

    def __init__(self):
        super().__init__()
        self.lifecycle, self.entered, self.guards = Lifecycle(), [], itertools.count()
        self.actions_left = 20
        for state in self.lifecycle.states.values():
            state.on_enter.append(lambda event: self.entered.append(event.state.name))

    def doing(self, actions):
        actions = itertools.cycle(actions)

        def user_code(*args):
            self.actions_left -= 1
            action = next(actions) if self.actions_left > 0 else "pass"
            if action == "raise":
                raise ZeroDivisionError
            if action == "ask":
                self.server.request("ping")
            elif action == "log":
                self.server.log("error", "x")
            elif action == "stop" and len(self.transcript.requests) > 6:
                assert self.server.shutdown() == []
            return "No." if action == "refuse" else None

        return user_code

    @initialize(
        guards=st.dictionaries(st.sampled_from(GUARDED), ACTIONS, min_size=1),
        callbacks=st.dictionaries(st.sampled_from(HOOKS), ACTIONS, min_size=1),
    )
    def embed(self, guards, callbacks):
        for method, actions in guards.items():
            guard = self.doing(actions)
            guard.__name__ = f"own_{next(self.guards)}"
            self.lifecycle.guard(method)(guard)
        for hook, actions in callbacks.items():
            getattr(self.lifecycle, hook)(self.doing(actions))

    def teardown(self):
        super().teardown()
        if hasattr(self, "server"):
            assert self.entered[:-2] in ([], ["INITIALIZING"], ["INITIALIZING", "READY"])
            assert self.entered[-2:] == ["SHUTDOWN", "CLOSED"]


@pytest.mark.parametrize("machine", [Orderings, EmbeddedOrderings])
def test_a_few_orderings(machine):
    machine.reached = set()
    run_state_machine_as_test(machine, settings=settings(max_examples=20))
    skip_unless_validated()


@pytest.mark.slow
@pytest.mark.timeout(3600)
def test_orderings_with_guards_and_callbacks(caplog):
    EmbeddedOrderings.reached = set()
    run_state_machine_as_test(
        EmbeddedOrderings, settings=settings(max_examples=max(60, settings().max_examples))
    )
    assert EmbeddedOrderings.reached >= {"own-0", "ping", "notifications/message", "complete"}
    failures = {record.exc_info[0] for record in caplog.records}
    assert failures >= {ZeroDivisionError, RuntimeError}
    assert AssertionError not in failures
    skip_unless_validated()


@pytest.mark.slow
@pytest.mark.timeout(3600)
def test_orderings():
    Orderings.reached = set()
    examples = max(200, settings().max_examples)
    run_state_machine_as_test(Orderings, settings=settings(max_examples=examples))
    assert Orderings.reached >= {
        *("batch", "complete", "input_required", "roots/list", "notifications/cancelled"),
        *("notifications/progress", "notifications/message", "notifications/tools/list_changed"),
        *("initialize-first", "send-initialized", "agreement-stands", "shutting-down"),
    }
    skip_unless_validated()
