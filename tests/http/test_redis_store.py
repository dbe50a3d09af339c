"""The Redis store by itself, against a real Redis."""

import asyncio
import secrets
import time
from contextlib import ExitStack, asynccontextmanager, suppress

import pytest

from mcpfsm.aio.http.redis import RedisStore
from tests.http.harness import UPDATED, initialize, real, serving
from tests.http.processes import until
from tests.http.redis_server import Redis, Relay, needs_redis

pytestmark = needs_redis
MIB = 1024 * 1024


class Heard:
    def __init__(self):
        self.notes, self.changed, self.announced, self.expired, self.losses = [], [], [], [], 0

    def on_note(self, key, note):
        self.notes.append((key, note))

    def on_changed(self, key):
        self.changed.append(key)

    def on_announcement(self, method, params, principal):
        self.announced.append((method, params, principal))

    def on_own_announcement(self, method, params, principal):
        pass

    def on_position(self, position):
        pass

    def on_announcements_lost(self):
        self.losses += 1

    def on_expired(self, key, snapshot):
        self.expired.append((key, snapshot))


@pytest.fixture(scope="module")
def redis(tmp_path_factory):
    with ExitStack() as stack:
        yield Redis(tmp_path_factory.mktemp("redis"), stack)


@pytest.fixture
def own_redis(tmp_path):
    with ExitStack() as stack:
        yield Redis(tmp_path, stack)


@pytest.fixture
def worker(redis):
    """Starts the stores of one server, each with what it has `heard`."""
    name = secrets.token_hex(4)

    @asynccontextmanager
    async def start(url=redis.url, idle_timeout=600, capacity=10):
        store = RedisStore(url, name, idle_timeout, capacity)
        store.heard, store.prefix = Heard(), f"mcpfsm:{name}:"
        chores = asyncio.create_task(store.run(store.heard))
        await asyncio.sleep(0)
        try:
            yield store
        finally:
            chores.cancel()
            with suppress(asyncio.CancelledError):
                await chores

    return start


async def eventually(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.01)


async def hold(*stores, key="k"):
    await stores[0].create(key, "first")
    for store in stores:
        assert await store.load(key) == "first"


async def hears(listening, announcing):
    """Wait until everything that `announcing` has announced so far has been heard."""
    marker = (UPDATED, {"uri": secrets.token_hex(4)}, None)
    announcing.announce(*marker)
    await eventually(lambda: marker in listening.heard.announced[-2:])


@real
async def test_a_swap_needs_the_stored_snapshot_and_tells_the_other_holders(worker):
    async with worker(capacity=1) as a, worker(capacity=1) as b:
        await hold(a, b)
        assert not await b.create("another", "first")
        assert await a.swap("k", "first", "second") == "second"
        assert await b.swap("k", "first", "third") == "second"
        await eventually(lambda: b.heard.changed == ["k"])
        assert [await b.delete("k"), await a.delete("k")] == ["second", None]
        await eventually(lambda: a.heard.changed == ["k"])
        assert [await a.load("k"), await a.swap("k", "second", "third")] == [None, None]


@real
async def test_a_note_reaches_only_those_it_is_for(worker, redis):
    async with worker() as a, worker() as b, worker() as c, worker() as d:
        await hold(a, b, c, d)
        d.release("k")
        await eventually(lambda: redis.ask("ZCARD", f"{a.prefix}holders:k") == 3)
        await a.send("k", b"for b", to=b.worker)
        await a.send("k", b"for nobody", to="\ud800")
        await a.send("k", b"for all")
        await d.load("k")
        await a.send("k", b"last")
        await eventually(lambda: all(("k", b"last") in each.heard.notes for each in (b, c, d)))
        assert [[note for _, note in each.heard.notes] for each in (a, b, c, d)] == [
            [],
            [b"for b", b"for all", b"last"],
            [b"for all", b"last"],
            [b"last"],
        ]


@real
async def test_a_note_is_stored_or_refused_when_redis_has_lost_who_holds_the_session(worker, redis):
    async with worker() as a, worker() as b:
        await hold(a, b)
        await eventually(lambda: redis.ask("EXISTS", f"{a.prefix}worker:{a.worker}"))
        redis.ask("DEL", f"{a.prefix}holders:k")
        await b.send("k", b"answer", to=a.worker)
        await eventually(lambda: a.heard.notes == [("k", b"answer")])
        with pytest.raises(ConnectionError, match="out of reach"):
            await b.send("k", b"answer", to="0" * 16)
        assert not redis.ask("KEYS", f"{a.prefix}inbox:{'0' * 16}*")


@pytest.mark.slow
@real
async def test_a_note_waits_for_a_worker_that_is_cut_off_and_a_full_inbox_refuses(worker, redis):
    note = "é".encode() * 11 * MIB
    async with Relay(redis.port).serving() as relay, worker(relay.url) as a, worker() as b:
        await hold(a, b)
        relay.cut()
        await b.send("k", note)
        await b.send("k", note)
        with pytest.raises(ConnectionError, match="fallen behind"):
            await b.send("k", note)
        relay.port = redis.port
        await eventually(lambda: len(a.heard.notes) == 2)
        await eventually(lambda: not redis.ask("EXISTS", f"{a.prefix}inbox:{a.worker}:state"))
        assert a.heard.notes == [("k", note)] * 2


@real
async def test_the_last_of_a_burst_is_heard_and_equal_changes_are_merged(worker):
    changes = [(UPDATED, {"uri": f"a:{n}"}, None) for n in range(15_000)]
    log = ("notifications/message", {"level": "info", "data": "é\n"}, "ada")
    async with worker() as a:
        async with worker() as b:
            for announcement in [*changes, changes[0], log, log]:
                b.announce(*announcement)
        await eventually(lambda: len(a.heard.announced) >= 15_002)
    assert (a.heard.announced, a.heard.losses) == ([*changes, log, log], 0)
    assert b.heard.announced == []


@real
async def test_announcements_past_the_queue_are_reported_as_lost(worker):
    async with worker() as a, worker() as b:
        for n in range(9):
            b.announce(UPDATED, {"uri": str(n) * MIB})
        await hears(a, b)
        assert (a.heard.losses, b.heard.losses) == (1, 1)


@pytest.mark.parametrize(("megabytes", "losses"), [(2, 0), (17, 1)])
@pytest.mark.slow
@real
async def test_a_worker_that_was_cut_off_catches_up_or_learns_that_it_cannot(
    worker, redis, megabytes, losses
):
    async with (
        Relay(redis.port).serving() as relay,
        worker(relay.url) as a,
        worker() as b,
        worker() as c,
    ):
        await hears(a, b)
        relay.cut()
        for _ in range(megabytes):
            b.announce(UPDATED, {"uri": "x" * MIB})
            await hears(c, b)
        relay.port = redis.port
        await hears(a, b)
        assert a.heard.losses == losses
        assert (a.heard.announced[1:] == c.heard.announced[1:]) == (not losses)


@pytest.mark.parametrize("persistent", [True, False])
@real
async def test_announcements_outlast_a_restart_or_are_reported_as_lost(
    worker, own_redis, persistent
):
    async with worker(own_redis.url) as a, worker(own_redis.url) as b:
        await hears(a, b)
        own_redis.stop()
        with pytest.raises(ConnectionError):
            await b.load("k")
        b.announce(UPDATED, {"uri": "meanwhile"})
        own_redis.start(persistent)
        if persistent:
            await eventually(lambda: len(a.heard.announced) == 2)
            assert a.heard.losses == 0
        else:
            await eventually(lambda: a.heard.losses)


@pytest.mark.slow
@real
async def test_one_worker_gets_each_expired_session_and_a_held_one_stays(worker, redis):
    options = {"idle_timeout": 4, "capacity": 1000}
    async with worker(**options) as a, worker(**options) as b:
        await hold(a, key="held")
        idle = [(f"k{n:03}", f"snapshot {n}") for n in range(250)]
        await asyncio.gather(*(b.create(*each) for each in idle))
        await eventually(lambda: len(a.heard.expired + b.heard.expired) >= 250)
        assert sorted(a.heard.expired + b.heard.expired) == idle
        assert await b.load("k000") is None
        assert await a.swap("held", "first", "last") == "last"
        a.release("held")
        await eventually(lambda: ("held", "last") in a.heard.expired + b.heard.expired)
    assert all(redis.ask("PTTL", key) != -1 for key in redis.ask("KEYS", f"{a.prefix}*"))


@real
async def test_a_last_snapshot_is_not_lost_with_the_reply_that_carried_it(worker, redis):
    async with Relay(redis.port).serving() as relay, worker(relay.url) as a:
        await a.create("deleted", "its snapshot")
        relay.drop_reply_with = b"its snapshot"
        assert await a.delete("deleted") == "its snapshot"
        assert relay.drop_reply_with is None

    async with Relay(redis.port).serving() as relay, worker(relay.url, idle_timeout=1) as a:
        await a.create("expired", "its snapshot")
        relay.drop_reply_with = b"its snapshot"
        await eventually(lambda: a.heard.expired)
        assert (a.heard.expired, relay.drop_reply_with) == ([("expired", "its snapshot")], None)


@pytest.mark.slow
@real
async def test_a_busy_worker_does_not_take_its_own_delay_for_a_failure(worker, redis, caplog):
    async with worker(f"{redis.url}?socket_timeout=0.25") as a:
        await hold(a)
        loads = asyncio.gather(*(a.load("k") for _ in range(4000)))
        for _ in range(5):
            await asyncio.sleep(0)
            time.sleep(0.3)  # A turn of the loop that is longer than the timeout.
        assert await loads == ["first"] * 4000
    assert caplog.messages == []


@real
async def test_a_missing_right_is_named_in_the_log(worker, own_redis, caplog):
    own_redis.ask("ACL SETUSER", "mcpfsm", "-evalsha")
    async with worker(own_redis.url) as a:
        with pytest.raises(ConnectionError):
            await a.load("k")
    [warning] = caplog.messages
    assert "evalsha" in warning


@pytest.mark.slow
@real
async def test_it_leaves_a_primary_that_was_demoted(worker, own_redis, redis):
    async with Relay(own_redis.port).serving() as relay, worker(relay.url) as a, worker() as b:
        await hold(a, key="old")
        await hold(b)
        # The new primary refuses it, so the old one stays as it was, but read-only.
        own_redis.ask("CONFIG SET", "masterauth", "wrong")
        own_redis.ask("REPLICAOF", "127.0.0.1", redis.port)
        with pytest.raises(ConnectionError):
            await a.load("k")
        relay.port = redis.port
        assert await a.load("k") == "first"
        await b.send("k", b"note")
        await eventually(lambda: a.heard.notes == [("k", b"note")])


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Of one shard, on which every command with one key works."""
    with ExitStack() as stack:
        folder = tmp_path_factory.mktemp("cluster")
        node = Redis(folder, stack, "--cluster-enabled", "yes")
        node.ask("CLUSTER ADDSLOTS", *range(16384), db=0)
        until(lambda: "ok" in str(node.ask("CLUSTER INFO", db=0))[:30])
        yield node


@pytest.mark.parametrize("database", ["/0", "/1"])
@real
async def test_a_cluster_is_refused_at_the_start(cluster, database):
    with pytest.raises(ConnectionError, match="cluster mode off"):
        async with serving(redis=cluster.url.removesuffix("/1") + database):
            pass


@real
async def test_a_cluster_that_comes_up_later_serves_no_session(cluster):
    async with (
        Relay(None).serving() as relay,
        serving(redis=relay.url.removesuffix("/1")) as web,
    ):
        relay.port = cluster.port
        assert (await web.post(initialize())).status == 503
