"""Any ordering of exchanges and of time, on one worker or two, against a model of the wire."""

import asyncio
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from unittest.mock import patch

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    Bundle,
    RuleBasedStateMachine,
    initialize,
    invariant,
    multiple,
    precondition,
    rule,
    run_state_machine_as_test,
)

from tests.http import harness
from tests.http.harness import (
    INITIALIZED,
    UPDATED,
    Reply,
    Tools,
    Web,
    call,
    cancel,
    request,
)
from tests.http.in_memory_redis import redis_in_memory
from tests.searches import briefly_and_in_full
from tests.simulator.support import needs_lupa

IDLE, CAPACITY = 1000, 3
WORKERS, URIS = st.integers(0, 1), st.sampled_from(["a:1", "a:2"])


@dataclass(eq=False)
class Session:
    headers: dict
    idle: float = 0
    alive: bool = True
    confirmed: bool = False
    uris: set = field(default_factory=set)
    stream: Reply | None = None
    stream_worker: Web | None = None
    heard: list = field(default_factory=list)
    has_missed_changes: bool = False


@dataclass(eq=False)
class Held:
    """A call that runs until the test releases it."""

    reply: Reply
    worker: Web
    session: Session | None
    id: int
    tag: int
    #: How much longer it will wait for `notifications/initialized`.
    patience: float = 0
    left: bool = False


class Exchanges(RuleBasedStateMachine):
    sessions = Bundle("sessions")

    @initialize(count=st.integers(1, 2))
    def start(self, count):
        self.runner = asyncio.Runner(loop_factory=harness.VirtualLoop)
        self.stack, self.tools = AsyncExitStack(), Tools()
        self.redis = self.stack.enter_context(redis_in_memory(self.runner.get_loop().time))
        # The model has no turns, which can hold a tool's first call back for a moment.
        self.stack.enter_context(patch("mcpfsm.http.server.post._TOOLS_REMEMBERED", 0))
        handover = "mcpfsm.http.server.streaming_channel._HANDOVER_SECONDS"
        self.stack.enter_context(patch(handover, 0.0005))
        # Hours pass here, and most of the test's time would go to polling.
        for pause in (
            "reader.BLOCK_SECONDS",
            "store.BLOCK_SECONDS",
            "store._LONGEST_COLLECTION_SECONDS",
        ):
            self.stack.enter_context(patch(f"mcpfsm.aio.http.redis.{pause}", IDLE // 4))
        self.count = count
        self.workers = [self._new_worker() for _ in range(count)]
        self.known, self.held, self.tags = [], [], 0

    def teardown(self):
        if hasattr(self, "runner"):
            self.runner.run(self.stack.aclose())
            self.runner.close()

    @rule(target=sessions, worker=WORKERS, steps=st.integers(0, 3))
    def open(self, worker, steps):
        """Some sessions start further on, or few runs would get as far as a busy stream."""
        (reply,) = self._do(lambda: self._on(worker).post(harness.initialize(), {"user": "ada"}))
        assert reply.status == (200 if sum(s.alive for s in self.known) < CAPACITY else 503)
        if reply.status == 503:
            return multiple()
        session = Session({"mcp-session-id": reply.headers["mcp-session-id"], "user": "ada"})
        self.known.append(session)
        if steps >= 1:
            self.confirm(session, worker + 1)
        if steps >= 2:
            self.change_subscriptions_at_once(session, {"a:1": (True, worker)})
            self.open_stream(session, worker)
        return session

    @rule(session=sessions, worker=WORKERS)
    def confirm(self, session, worker):
        self._in(session, worker, "POST", INITIALIZED, 202)
        session.confirmed = True
        for held in self._held_in(session):
            held.patience = 0

    @rule(session=sessions, worker=WORKERS, id=st.integers(0, 1))
    def call_in_session(self, session, worker, id):
        self.tags += 1
        reply = self._in(session, worker, "POST", call("hold", id, tag=self.tags), None)
        if session.alive:
            patience = 0 if session.confirmed else 1
            self.held.append(Held(reply, self._on(worker), session, id, self.tags, patience))

    @rule(worker=WORKERS, id=st.integers(0, 1))
    def call_alone(self, worker, id):
        self.tags += 1
        (reply,) = self._do(lambda: self._on(worker).modern(call("hold", id, tag=self.tags)))
        self.held.append(Held(reply, self._on(worker), None, id, self.tags))

    @precondition(lambda self: any(not held.patience for held in self.held))
    @rule(data=st.data(), how=st.sampled_from(["release", "cancel", "hang up"]), worker=WORKERS)
    def end_call(self, data, how, worker):
        running = [held for held in self.held if not held.patience]
        held = running[data.draw(st.integers(0, len(running) - 1))]
        is_alone = [other.id for other in self._held_in(held.session)].count(held.id) == 1
        if how == "hang up":
            self._do(held.reply.hang_up)
            held.left = True
            if held.session is None:
                self.held.remove(held)
        elif how == "cancel" and held.session and is_alone:
            self._in(held.session, worker, "POST", cancel(held.id), 202)
            self._ended(held)
            assert held.reply.messages == []
        else:
            self._do(self.tools.gates[held.tag].set)
            answer = self._ended(held)
            assert held.left or answer["result"]["structuredContent"] == {"tag": held.tag}

    @rule(
        session=sessions,
        wanted=st.dictionaries(URIS, st.tuples(st.booleans(), WORKERS), min_size=1),
    )
    def change_subscriptions_at_once(self, session, wanted):
        if not (session.alive and session.confirmed):
            return
        posts = [
            lambda uri=uri, on=on, worker=worker: self._on(worker).post(
                request(f"resources/{'' if on else 'un'}subscribe", {"uri": uri}, uri),
                session.headers,
            )
            for uri, (on, worker) in wanted.items()
        ]
        assert all(reply.result == {} for reply in self._do(*posts))
        session.idle = 0
        session.uris = session.uris - set(wanted) | {uri for uri in wanted if wanted[uri][0]}
        self.announce(0)

    @rule(session=sessions, worker=WORKERS)
    def open_stream(self, session, worker):
        stream = self._in(session, worker, "GET", b"", 200)
        assert session.stream is None or session.stream.complete
        if session.alive:
            session.stream, session.stream_worker = stream, self._on(worker)
            session.heard = sorted(session.uris) if session.has_missed_changes else []
            session.has_missed_changes = False

    @rule(session=sessions)
    def close_stream(self, session):
        if session.stream:
            self._do(session.stream.hang_up)
            session.stream = None

    @rule(worker=WORKERS)
    def announce(self, worker):
        for uri in ("a:1", "a:2"):
            self._do(lambda uri=uri: self._on(worker).tools.server.announce(UPDATED, {"uri": uri}))
            for session in self.known:
                session.heard += [uri] if uri in session.uris else []
                session.has_missed_changes |= session.stream is None

    @rule(session=sessions, worker=WORKERS, user=st.sampled_from(["ada", "bob"]))
    def delete(self, session, worker, user):
        if user != "ada":
            self._in(
                Session(session.headers | {"user": user}, alive=False), worker, "DELETE", b"", 404
            )
            return
        self._in(session, worker, "DELETE", b"", 204)
        for held in self._held_in(session):
            assert "error" in self._ended(held) or held.left
        assert session.stream is None or session.stream.complete
        session.alive, session.stream = False, None

    @rule(seconds=st.sampled_from([0.3, 2, 0.6 * IDLE, 1.3 * IDLE]))
    def time_passes(self, seconds):
        self.runner.run(asyncio.sleep(seconds))
        for held in [held for held in self.held if held.patience]:
            held.patience -= seconds
            if held.patience < 0:
                assert self._ended(held)["error"]["data"]["rule"] == "send-initialized"
        for session in self.known:
            session.idle = 0 if session.stream or self._held_in(session) else session.idle + seconds
            session.alive &= session.idle < IDLE
            if session.stream or not session.alive:  # Asking any other would restart its idle time.
                self._in(session, 0, "POST", request("ping", id="probe"), 200)

    @precondition(lambda self: self.count == 2 and not any(held.patience for held in self.held))
    @rule(worker=WORKERS)
    def restart(self, worker):
        old = self.workers[worker]
        started = self.runner.get_loop().time()
        self.runner.run(old.app.drain())
        self.workers[worker] = self._new_worker()
        for held in [held for held in self.held if held.worker is old]:
            assert "error" in self._ended(held) or held.left
        for session in self.known:
            session.idle += self.runner.get_loop().time() - started
            if session.stream and session.stream_worker is old:
                assert session.stream.complete
                session.stream = None

    @invariant()
    def exactly_the_held_calls_run_and_none_is_answered(self):
        assert self.tools.running == {held.tag for held in self.held if not held.patience}
        assert not any(held.reply.messages or held.reply.complete for held in self.held)

    @invariant()
    def a_stream_hears_each_change_that_it_asked_for_once(self):
        for session in self.known:
            if session.stream:
                updates = [each for each in session.stream.messages if each["method"] == UPDATED]
                assert [each["params"]["uri"] for each in updates] == session.heard
                assert not session.stream.complete

    @invariant()
    def only_work_keeps_a_session_live(self):
        working = {(held.worker, held.session) for held in self.held if held.session}
        working |= {(session.stream_worker, session) for session in self.known if session.stream}
        assert sum(len(web.app._runner.endpoint._sessions.live) for web in self.workers) == len(
            working
        )

    def _new_worker(self):
        tools = Tools()
        tools.gates, tools.running = self.tools.gates, self.tools.running
        url = self.redis.url if self.count == 2 else None
        web = Web(tools, idle_timeout=IDLE, max_sessions=CAPACITY, redis=url)
        self.runner.run(self.stack.enter_async_context(web.app.lifespan()))
        self._do()
        return web

    def _on(self, worker):
        return self.workers[worker % self.count]

    def _do(self, *actions):
        async def act():
            outcomes = [action() for action in actions]
            await harness.settle()
            return outcomes

        return self.runner.run(act())

    def _in(self, session, worker, verb, message, status):
        (reply,) = self._do(lambda: self._on(worker).send(verb, message, session.headers))
        assert reply.status == (status if session.alive else 404)
        session.idle = 0
        return reply

    def _held_in(self, session):
        return [held for held in self.held if held.session is session]

    def _ended(self, held):
        """Its one answer, if it has one and the client is still there."""
        self.held.remove(held)
        assert held.reply.task.done()
        assert held.reply.task.exception() is None
        assert held.reply.complete != held.left
        assert [answer["id"] for answer in held.reply.messages] in ([], [held.id])
        return held.reply.messages[0] if held.reply.messages else {}


@needs_lupa
@briefly_and_in_full(20)
def test_orderings(examples):
    search = settings(max_examples=examples, stateful_step_count=40)
    run_state_machine_as_test(Exchanges, settings=search)
