"""What `models/sessions.pml` asks of two workers, each in an ordering that puts it to the test."""

import asyncio
import json
from contextlib import asynccontextmanager

import pytest

from mcpfsm import Closed
from tests.http.bare import Clock, Worker
from tests.http.harness import (
    INITIALIZED,
    Tools,
    call,
    initialize,
    request,
    serving,
    settle,
    virtual,
)
from tests.http.in_memory_redis import SteppedStore, redis_in_memory, snapshots_in

IDLE = 100
LIST, WITHOUT_NOTES = request("tools/list"), ("call", "reply")


class Pair:
    """Workers "a" and "b", with one session that is READY."""

    def __init__(self):
        self.clock, self.headers = Clock(), {}
        self.workers = {name: Worker(self.clock, worker_name=name) for name in "ab"}
        self.store = SteppedStore(self.workers, IDLE, self.clock)
        self.headers = {"mcp-session-id": self.ask("a", initialize()).headers["mcp-session-id"]}
        self.ask("a", INITIALIZED)

    def send(self, name, message=b"", verb="POST"):
        return self.workers[name].send(verb, message, self.headers)

    def ask(self, name, message=b"", verb="POST"):
        """Notes do not arrive, so no worker hears of another's change but by asking the store."""
        reply = self.send(name, message, verb)
        self.store.settle(WITHOUT_NOTES)
        return reply

    def steps(self, name, *moves):
        assert all(self.store.move(name, what) for what in moves)

    def subscribe(self, name, uri):
        """As far as the call that saves it."""
        reply = self.send(name, request("resources/subscribe", {"uri": uri}))
        self.steps(name, "call", "reply")
        return reply

    def finish_call(self, name, **data):
        worker = self.workers[name]
        delivery = worker.calls.pop(0)
        if data:
            delivery.dispatcher.session.data.update(data)
        worker.respond(delivery, {"content": []})
        worker.tick()

    def call_once(self, name):
        """A worker's first call of a tool takes a turn, whose writes restart the idle time too."""
        self.ask(name, call("hold", 99))
        self.finish_call(name)
        self.store.settle(WITHOUT_NOTES)

    @property
    def stored(self):
        (snapshot,) = self.store.snapshots.values()
        return json.loads(snapshot)


@pytest.fixture
def pair():
    return Pair()


@pytest.mark.parametrize("earlier", [LIST, call("hold")], ids=["idle copy", "copy at work"])
def test_a_worker_with_a_copy_still_asks_the_store(pair, earlier):
    pair.ask("b", earlier)
    assert pair.ask("a", verb="DELETE").status == 204
    assert pair.ask("b", LIST).status == 404


def test_a_load_that_began_before_a_request_came_does_not_admit_it(pair):
    before = pair.send("b", LIST)
    pair.steps("b", "call")
    deleting = pair.send("a", verb="DELETE")
    pair.steps("a", "call", "reply", "call", "reply")
    assert deleting.status == 204
    after = pair.ask("b", LIST)
    assert (before.status in (200, 404), after.status) == (True, 404)


def test_an_idle_copy_takes_in_what_another_worker_has_changed(pair):
    for name, value in ("a", 1), ("b", 2), ("a", 3):
        reply = pair.ask(name, call("write"))
        seen = pair.workers[name].calls[0].dispatcher.session.data.get("n", 0)
        pair.finish_call(name, n=seen + 1)
        pair.store.settle(WITHOUT_NOTES)
        assert (reply.status, pair.stored["data"]) == (200, {"n": value})


def test_a_save_does_not_bring_back_a_deleted_session(pair):
    pair.ask("b", call("write"))
    pair.ask("a", verb="DELETE")
    pair.finish_call("b", late=True)
    pair.store.settle(WITHOUT_NOTES)
    assert pair.ask("a", LIST).status == 404


@pytest.mark.parametrize("late", ["renew", "release"])
def test_a_worker_that_was_cut_off_does_not_bring_back_an_expired_session(pair, late):
    pair.ask("b", call("hold"))
    pair.clock.now += IDLE + 1
    assert pair.ask("a", LIST).status == 404
    pair.store.run("b", late, *pair.store.snapshots)
    assert pair.ask("a", LIST).status == 404


def test_changes_on_both_workers_at_once_are_both_kept(pair):
    replies = [pair.subscribe(name, f"{name}:1") for name in "ab"]
    pair.store.settle(WITHOUT_NOTES)
    assert [reply.status for reply in replies] == [200, 200]
    assert pair.stored["subscriptions"] == ["a:1", "b:1"]


def test_an_answer_waits_for_its_save_and_fails_with_it(pair):
    reply = pair.subscribe("a", "a:1")
    pair.store.collect_calls()
    assert reply.status is None
    pair.store.calls["a"].popleft().fail("The store is down.")
    pair.workers["a"].tick()
    assert reply.status == 503


def test_a_change_made_during_a_save_gets_a_save_of_its_own(pair):
    replies = [pair.ask("a", call("write", number)) for number in (1, 2)]
    pair.finish_call("a", first=True)
    pair.steps("a", "call")
    pair.finish_call("a", second=True)
    pair.store.settle()
    assert [reply.status for reply in replies] == [200, 200]
    assert pair.stored["data"] == {"first": True, "second": True}


def test_a_request_at_the_last_moment_restarts_the_idle_time(pair):
    pair.call_once("b")
    pair.clock.now += IDLE - 1
    pair.ask("b", call("hold"))
    pair.clock.now += 2
    pair.store.collect_expired("a")
    assert not any(isinstance(event, Closed) for event, _ in pair.workers["a"].events)


@pytest.mark.parametrize(("idle_for", "status"), [(IDLE - 1, 200), (IDLE + 1, 404)])
def test_the_idle_time_counts_from_the_end_of_the_last_request(pair, idle_for, status):
    pair.call_once("a")
    pair.ask("a", call("hold"))
    pair.clock.now += 10
    pair.finish_call("a")
    pair.store.settle()
    pair.clock.now += idle_for
    assert pair.ask("b", LIST).status == status


# Renewal is `RedisStore`'s own work, so these run whole workers.


@asynccontextmanager
async def whole_workers():
    with redis_in_memory(asyncio.get_running_loop().time) as redis:
        options = {"redis": redis.url, "idle_timeout": IDLE}
        async with serving(Tools(), **options) as first, serving(Tools(), **options) as second:
            yield redis, first, second


@virtual
async def test_work_on_one_worker_keeps_a_session_and_then_it_expires():
    async with whole_workers() as (redis, first, second):
        session = await first.open()
        held = second.post(call("hold", tag="t"), session)
        await asyncio.sleep(2 * IDLE)
        second.tools.gates["t"].set()
        assert (await held).result
        assert (await first.post(LIST, session)).status == 200
        await asyncio.sleep(IDLE + 10)
        assert snapshots_in(redis, "test") == {}


@virtual
async def test_a_stream_ends_although_no_notice_of_its_session_s_end_came():
    async with whole_workers() as (redis, first, _):
        stream = first.send("GET", headers=await first.open())
        await settle()
        redis.execute("DEL", *redis.execute("KEYS", "mcpfsm:test:session:*"))
        await asyncio.sleep(IDLE / 2)
        assert (stream.status, stream.complete) == (200, True)
