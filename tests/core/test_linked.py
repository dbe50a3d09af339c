"""Our client and our server, joined by queues with random delays."""

from collections import Counter
from contextlib import suppress

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from mcpfsm import (
    VERSIONS,
    ClientConfig,
    ClientDispatcher,
    Failed,
    LocalProtocolError,
    Observer,
    Request,
    Response,
    ServerConfig,
    ServerDispatcher,
    Violation,
)
from tests.core.transcript import skip_unless_validated, validate
from tests.searches import briefly_and_in_full
from tests.wire import FORM, R5, Clock, parsed

SIDES = st.sampled_from(["client", "server"])
PEER = {"client": "server", "server": "client"}
SOME_VERSIONS = st.just(VERSIONS) | st.sets(st.sampled_from(VERSIONS), min_size=1)
OFFERED = {"tools": {"listChanged": True}, "logging": {}, "resources": {"subscribe": True}}
CALLS = {
    "client": [
        ("tools/call", {"name": "x"}),
        ("logging/setLevel", {"level": "error"}),
        ("logging/setLevel", {"level": "debug"}),
        ("resources/subscribe", {"uri": "a://b"}),
        ("resources/unsubscribe", {"uri": "a://b"}),
        ("subscriptions/listen", {"notifications": {"toolsListChanged": True}}),
    ],
    "server": [("roots/list", None), ("elicitation/create", FORM), ("ping", None)],
}
PICK = st.integers(0, 5)


class Linked(RuleBasedStateMachine):
    @initialize(
        ours=SOME_VERSIONS, theirs=SOME_VERSIONS, tolerant=st.booleans(), fast=st.booleans()
    )
    def connect(self, ours, theirs, tolerant, fast):
        self.clock = Clock()
        askable = {"roots": {}, "elicitation": {}}
        client = ClientConfig("c", "1", askable, versions=ours, log_level="info")
        server = ServerConfig("s", "1", OFFERED, versions=theirs, tolerant=tolerant)
        self.ends = {
            "client": ClientDispatcher(client, clock=self.clock),
            "server": ServerDispatcher(server, clock=self.clock),
        }
        # With no version in common, the two rightly complain of each other's.
        self.versions_differ = set(ours) != set(theirs)
        self.queues = dict.fromkeys(PEER, b"")
        self.working = {side: [] for side in PEER}
        self.made = {side: [] for side in PEER}
        self.outcomes = Counter()
        self.observer = Observer(midway=False)
        self.act("client", list)
        for side in ["client", "server"] * 3 * fast:
            self.deliver(side, 10**6)

    def act(self, side, action):
        events = None
        with suppress(LocalProtocolError):
            events = action()
        for event in events if isinstance(events, list) else ():
            if isinstance(event, Violation):
                assert event.rule in ("version-reject", "version-disconnect", "initialize-hint")
                assert self.versions_differ
            elif isinstance(event, Request):
                self.working[side].append(event)
            elif isinstance(event, Response | Failed):
                self.outcomes[side, event.id] += 1
                assert self.outcomes[side, event.id] == 1
        data = self.ends[side].data_to_send()
        self.queues[side] += data
        for message in parsed(data):
            assert {found.level for found in self.observer.observe(side, message)} <= {"advice"}
            if side == "client" and "method" in message:
                self.validate(message)
        return events

    def validate(self, message):
        # After a late probe both eras are open, and progress is on a request of the handshake's.
        is_progress = message["method"] == "notifications/progress"
        agreement = self.ends["server" if is_progress else "client"].agreement
        version = agreement.version if agreement else VERSIONS[-2]
        if message["method"] in ("server/discover", "notifications/initialized"):
            version = R5 if "id" in message else VERSIONS[-2]
        validate(message, version, "ClientRequest" if "id" in message else "ClientNotification")

    @rule(sender=SIDES, size=st.sampled_from([10**6, 200, 30]))
    def deliver(self, sender, size):
        data, self.queues[sender] = self.queues[sender][:size], self.queues[sender][size:]
        self.act(PEER[sender], lambda: self.ends[PEER[sender]].receive(data))

    @rule(side=SIDES, pick=PICK, arrives=st.booleans())
    def request(self, side, pick, arrives):
        if self.ends[side].agreement is None:
            return
        call = CALLS[side][pick % len(CALLS[side])]
        made = self.act(side, lambda: self.ends[side].request(*call, timeout=4, progress=True))
        self.made[side] += [] if made is None else [made]
        if arrives:
            self.deliver(side, 10**6)

    @rule(side=SIDES, pick=PICK)
    def cancel(self, side, pick):
        if self.made[side]:
            made = self.made[side].pop(~pick % len(self.made[side]))
            self.act(side, lambda: self.ends[side].cancel(made))

    @rule(side=SIDES, pick=PICK, finish=st.booleans(), value=PICK)
    def work(self, side, pick, finish, value):
        if not self.working[side]:
            return
        end, call = self.ends[side], self.working[side][~pick % len(self.working[side])]
        self.act(side, lambda: end.progress(call, value))
        if side == "server":
            self.act(side, lambda: end.log("info", "x", related=call))
        if finish:
            self.act(side, lambda: end.respond(call, {}))

    @rule()
    def announce(self):
        server = self.ends["server"]
        self.act("server", lambda: server.notify("notifications/tools/list_changed"))
        self.act(
            "server", lambda: server.notify("notifications/resources/updated", {"uri": "a://b"})
        )

    @rule(seconds=st.sampled_from([1, 3]))
    def wait(self, seconds):
        self.clock.now += seconds
        for side, end in self.ends.items():
            self.act(side, end.tick)

    @rule(side=SIDES)
    def stop(self, side):
        if self.clock.now > 3:
            self.act(side, self.ends[side].shutdown)

    def teardown(self):
        if not hasattr(self, "ends"):
            return
        for side in ["client", "server"] * 2:
            self.deliver(side, 10**6)
        agreements = [end.agreement for end in self.ends.values()]
        if all(agreements) and agreements[0].version != R5:
            assert agreements[0] == agreements[1]
        for side, end in self.ends.items():
            self.act(side, end.receive_eof)
        self.wait(5)
        assert [end.state for end in self.ends.values()] == ["CLOSED", "CLOSED"]
        assert all(self.outcomes[side, made] for side in PEER for made in self.made[side])


@briefly_and_in_full(30)
def test_linked(examples):
    run_state_machine_as_test(Linked, settings=settings(max_examples=examples))
    skip_unless_validated()
