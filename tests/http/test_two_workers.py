"""Two endpoints and one store, with every store call, reply and note in any order, or failing.

What is expected comes from the statuses that clients saw, never from the endpoints' own state.
"""

import json
from collections import Counter
from dataclasses import dataclass

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from mcpfsm import Closed, Lifecycle, Ready, Response, ServerConfig
from tests.http import harness
from tests.http.bare import CAPABILITIES, Clock, Reply, Worker
from tests.http.harness import INITIALIZED, call, cancel, request
from tests.http.in_memory_redis import SteppedStore
from tests.searches import briefly_and_in_full
from tests.simulator.support import needs_lupa

IDLE = 100
NAMES = ("a", "b")
WORKERS, INDEX = st.sampled_from(NAMES), st.integers(0, 7)
ACTS = st.sampled_from(["finish", "cancel", "ask"])
SOME_WORKERS = st.sampled_from([("a",), ("b",), ("a", "b"), ("b", "a")])


@dataclass(eq=False)
class Session:
    headers: dict
    key: str
    #: A client has been told that it has ended.
    is_known_ended: bool = False
    #: The reply to its deletion was lost, so nobody was handed its last snapshot.
    lost_its_end: bool = False


@dataclass(eq=False)
class Sent:
    kind: str
    session: Session
    reply: Reply
    worker: Worker
    id: int
    after_the_end: bool
    #: The delivery that a cancel names, or the id that an answer does.
    about: object


class TwoWorkers(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.clock, self.fired, lifecycle = Clock(), Counter(), Lifecycle()
        for state in ("READY", "CLOSED"):
            getattr(lifecycle, f"on_enter_{state}")(
                lambda event, state=state: self.fired.update([(state, event.model.id)])
            )
        config = ServerConfig("test", "1", CAPABILITIES, lifecycle=lifecycle)
        self.workers = {name: Worker(self.clock, config, worker_name=name) for name in NAMES}
        self.store = SteppedStore(self.workers, IDLE, self.clock)
        self.sessions, self.sent = [], []

    # Clients.

    @initialize(confirm_on=SOME_WORKERS, how=st.none() | ACTS, name=WORKERS)
    def start(self, confirm_on, how, name):
        self.open("a", confirm_on, settle=how is not None)
        if how is not None:
            self.act_on_call(0, name, how)

    @precondition(lambda self: sum(s.key in self.store.snapshots for s in self.sessions) < 2)
    @rule(name=WORKERS, confirm_on=SOME_WORKERS, settle=st.booleans())
    def open(self, name, confirm_on, settle):
        """It goes on to a call, or few runs would get as far as one."""
        self.settle()
        before = set(self.store.snapshots)
        reply = self.workers[name].send("POST", harness.initialize(), principal="ada")
        self.settle()
        (key,) = set(self.store.snapshots) - before
        self.sessions.append(Session({"mcp-session-id": reply.headers["mcp-session-id"]}, key))
        self.send("confirm", confirm_on, 0, False)
        self.send("call", [name], 0, settle)

    @rule(
        kind=st.sampled_from(["confirm", "call", "call", "subscribe", "GET", "DELETE"]),
        names=SOME_WORKERS,
        index=st.integers(0, 1),
        settle=st.booleans(),
    )
    def send(self, kind, names, index, settle):
        for name in names:
            self._send(kind, name, self.sessions[-1 - index % len(self.sessions)])
        if settle:
            self.settle()

    @precondition(lambda self: self._unfinished())
    @rule(index=INDEX)
    def disconnect(self, index):
        sent = _pick(self._unfinished(), index)
        sent.worker.endpoint.disconnect(sent.reply.exchange)
        sent.worker.tick()

    @precondition(lambda self: self._running())
    @rule(index=INDEX, name=WORKERS, how=ACTS)
    def act_on_call(self, index, name, how):
        worker, delivery = _pick(self._running(), index)
        session = next(s for s in self.sessions if s.key == delivery.dispatcher.session.id)
        if how == "finish":
            self._finish(worker, delivery)
        elif how == "cancel":
            self._send("cancel", name, session, cancel(delivery.event.id), delivery)
        else:
            asked = delivery.dispatcher.request("roots/list", related=delivery.event)
            delivery.flush()
            answer = {"jsonrpc": "2.0", "id": asked, "result": {"roots": []}}
            self._send("answer", name, session, answer, asked)

    # The store, and time.

    @rule(
        moves=st.lists(
            st.tuples(WORKERS, st.sampled_from(["call", "call", "reply", "reply", "note"])),
            min_size=1,
            max_size=8,
        )
    )
    def store_moves(self, moves):
        for name, what in moves:
            self.store.move(name, what)

    @rule(name=WORKERS, took_effect=st.booleans())
    def store_fails(self, name, took_effect):
        self.store.collect_calls()
        calls, replies = self.store.calls[name], self.store.replies[name]
        if took_effect and replies:
            failed, _ = replies.popleft()
            for session in self.sessions:
                if (failed.operation, failed.arguments[0]) == ("delete", session.key):
                    session.lost_its_end = True
        elif calls and calls[0].operation != "release":
            failed = calls.popleft()
        else:
            return
        failed.fail("The store is down.")
        self.workers[name].tick()

    @rule()
    def settle(self):
        self.store.settle()
        self._what_got_202_has_arrived()

    @rule(seconds=st.sampled_from([0.5, 2, 0.6 * IDLE, 1.2 * IDLE]), name=WORKERS)
    def time_passes(self, seconds, name):
        until = self.clock.now + seconds
        self.settle()
        while self.clock.now < until:
            dues = [each.endpoint.deadline for each in self.workers.values()]
            self.store.renew()
            soonest = min(until, self.clock.now + IDLE / 2, *(d for d in dues if d is not None))
            self.clock.now = max(self.clock.now, soonest)
            for worker in self.workers.values():
                worker.tick()
            self.settle()
        working = {delivery.dispatcher.session.id for _, delivery in self._running()}
        self.store.collect_expired(name)
        assert working <= set(self.store.snapshots), "A session expired with work in flight."
        self.settle()

    # What has to hold.

    @invariant()
    def an_ended_session_never_serves_again(self):
        for sent in self.sent:
            assert not sent.after_the_end or sent.reply.status in (None, 404, 503)
            if sent.reply.status in (204, 404):
                sent.session.is_known_ended = True

    @invariant()
    def no_acknowledged_change_is_lost(self):
        snapshots = self.store.snapshots
        for sent in self.sent:
            if sent.session.key not in snapshots:
                continue
            stored = json.loads(snapshots[sent.session.key])
            if sent.kind == "confirm" and sent.reply.status == 202:
                assert stored["state"] == "READY"
            elif any("result" in each for each in sent.reply.messages):
                assert f"a:{sent.id}" in (*stored["subscriptions"], *stored.get("data", ()))

    @invariant()
    def a_transition_fires_once_at_most(self):
        told = Counter(
            (type(event), session.id)
            for worker in self.workers.values()
            for event, session in worker.events
            if isinstance(event, Ready | Closed) and session.principal == "ada"
        )
        assert set(self.fired.values()) <= {1}
        names = {"READY": Ready, "CLOSED": Closed}
        assert told == {(names[state], key): 1 for state, key in self.fired}

    def teardown(self):
        """Everything comes to an end, and leaves nothing behind."""
        self.time_passes(15, "a")
        for worker, delivery in self._running():
            self._finish(worker, delivery)
        self.time_passes(61, "a")  # A question whose answer met a failing store times out.
        self.settle()
        self.no_acknowledged_change_is_lost()
        streams = Counter(sent.session for sent in self._unfinished())
        assert all(sent.kind == "GET" for sent in self._unfinished())
        assert set(streams.values()) <= {1}
        while self._unfinished():
            self.disconnect(0)
        self.time_passes(IDLE + 1, "b")
        assert not self.store.snapshots
        self.a_transition_fires_once_at_most()
        for session in self.sessions:
            assert self.fired["CLOSED", session.key] or session.lost_its_end
        for sent in self.sent:
            answers = [each for each in sent.reply.messages if "method" not in each]
            assert [each.get("id", sent.id) for each in answers] in ([], [sent.id])
        for worker in self.workers.values():
            assert (worker.endpoint.channels(), worker.endpoint._budget.spent) == ([], 0)

    def _what_got_202_has_arrived(self):
        snapshots = self.store.snapshots
        for sent in self.sent:
            if sent.reply.status != 202 or sent.session.key not in snapshots:
                continue
            if sent.kind == "confirm":
                assert self.fired["READY", sent.session.key]
            elif sent.kind == "cancel":
                assert sent.about.event.finished
            elif sent.kind == "answer":
                events = [event for each in self.workers.values() for event, _ in each.events]
                assert [e.id for e in events if isinstance(e, Response)].count(sent.about) == 1

    def _send(self, kind, name, session, message=None, about=None):
        number, worker = len(self.sent), self.workers[name]
        message = message or {
            "confirm": INITIALIZED,
            "call": call("write", number),
            "subscribe": request("resources/subscribe", {"uri": f"a:{number}"}, number),
        }.get(kind, b"")
        reply = worker.send("POST" if message else kind, message, session.headers, "ada")
        self.sent.append(Sent(kind, session, reply, worker, number, session.is_known_ended, about))

    def _finish(self, worker, delivery):
        delivery.dispatcher.session.data[f"a:{delivery.event.id}"] = True
        worker.respond(delivery, {"content": []})
        worker.tick()

    def _running(self):
        workers = self.workers.values()
        return [(w, each) for w in workers for each in w.calls if not each.event.finished]

    def _unfinished(self):
        return [sent for sent in self.sent if not sent.reply.exchange.finished]


def _pick(items, index):
    return items[index % len(items)]


@needs_lupa
@briefly_and_in_full(25)
def test_two_workers(examples):
    search = settings(max_examples=examples, stateful_step_count=30)
    run_state_machine_as_test(TwoWorkers, settings=search)
