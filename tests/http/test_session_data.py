"""A change to `session.data` is kept, or the request that made it fails."""

import asyncio
import copy
import json
from contextlib import AsyncExitStack, asynccontextmanager

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcpfsm import Lifecycle
from mcpfsm.aio import Client, RpcError, Server
from mcpfsm.core.session_data import UnkeptData, updated
from mcpfsm.http.server.post import Posts
from tests.http.harness import LEGACY, MODERN, Web, call, settle, virtual
from tests.http.in_memory_redis import redis_in_memory, snapshots_in

WRITES = {
    "set": lambda data: data.__setitem__("a", 1),
    "append": lambda data: data.setdefault("a", []).append(1),
    "update": lambda data: data.update(a=1),
    "merge": lambda data: data.__ior__({"a": 1}),
}
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(0, 2),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from("ab"), inner),
)


class Cart:
    """Its tools are its methods, and `ran` has each call that reached one."""

    def __init__(self, ran):
        lifecycle = Lifecycle()
        self.server, self.ran, self.sessions = Server("cart", "1", lifecycle=lifecycle), ran, []

        @lifecycle.guard("tools/call")
        def one_coupon(session, message):
            if (name := message.params["name"]).startswith("coupon"):
                if any(key.startswith("coupon") for key in session.data):
                    return "There is one coupon to a session."
                session.data[name] = True
            return None

        @self.server.handler("tools/call")
        async def call_tool(call):
            name = call.params["name"]
            self.ran.append(name)
            self.sessions.append(call.session)
            tool = getattr(self, name, self.wait)
            return {"content": [], "value": await tool(call.session, **call.params["arguments"])}

    async def wait(self, session, seconds=0):
        await asyncio.sleep(seconds)

    async def read(self, session):
        return session.data

    async def write(self, session, how):
        WRITES[how](session.data)

    async def add(self, session, item, after=0):
        items = session.data.setdefault("items", [])
        if after:
            await asyncio.sleep(after)
        items.append(item)

    async def count(self, session, after=0):
        if after:
            await asyncio.sleep(after)
        session.data["count"] = session.data.get("count", 0) + 1

    async def spoil(self, session):
        session.data.update(kept=1, socket=object())


@asynccontextmanager
async def two_workers():
    """Yields the workers, a session's headers, and the calls that have run on either."""
    async with AsyncExitStack() as stack:
        redis, ran = stack.enter_context(redis_in_memory(asyncio.get_running_loop().time)), []
        workers = [Web(Cart(ran), idle_timeout=100, redis=redis.url) for _ in range(2)]
        for web in workers:
            web.redis = redis
            await stack.enter_async_context(web.app.lifespan())
        await settle()
        yield workers, await workers[0].open(), ran


async def data_of(web, session):
    return (await web.post(call("read"), session)).result["value"]


def outcome(reply):
    return "result" if "result" in reply.messages[-1] else reply.error["data"]["rule"]


@virtual
async def test_200_appends_at_once_on_two_workers_are_all_made_and_all_kept():
    async with two_workers() as (workers, session, ran):

        async def shopper(first):
            for item in range(first, first + 50):
                assert (
                    await workers[(item + first // 50) % 2].post(
                        call("add", item, item=item), session
                    )
                ).result

        await asyncio.gather(*map(shopper, range(0, 200, 50)))
        assert sorted((await data_of(workers[1], session))["items"]) == [*range(200)]
        assert ran.count("add") == 200


@virtual
async def test_a_server_that_keeps_no_data_stops_taking_turns():
    async with two_workers() as ((web, _), session, _):
        commands, swaps = [], []
        web.redis.loses_reply = commands.extend
        for _ in range(2):
            assert (await web.post(call("wait"), session)).result
            await settle()
            swaps.append(sum(b"swap" in each for each in commands))
            commands.clear()
        assert swaps == [2, 0]


@virtual
async def test_of_two_equal_changes_outside_any_turn_one_fails_and_bystanders_do_not(monkeypatch):
    monkeypatch.setattr(Posts, "_needs_claim", lambda *arguments: False)
    async with two_workers() as (workers, session, ran):
        bystanders = [web.post(call("wait", 9, seconds=5), session) for web in workers]
        replies = await asyncio.gather(*(w.post(call("count", after=1), session) for w in workers))
        assert sorted(map(outcome, replies)) == ["http-unsaved", "result"]
        assert [outcome(await each) for each in bystanders] == ["result"] * 2
        assert [await data_of(web, session) for web in workers] == [{"count": 1}] * 2
        assert ran.count("count") == 2


@pytest.mark.parametrize("second", ["coupon", "coupon of another key"])
@virtual
async def test_a_guard_s_check_and_set_is_atomic(second, monkeypatch):
    async with two_workers() as (workers, _, ran):
        for refusal in ("one-coupon", "one-coupon", "http-data-conflict"):
            session = await workers[0].open()
            if refusal == "http-data-conflict":  # A turn is a courtesy, and safety needs none.
                monkeypatch.setattr(Posts, "_needs_claim", lambda *arguments: False)
            replies = [
                web.post(call(name), session)
                for web, name in zip(workers, ["coupon", second], strict=True)
            ]
            assert sorted([outcome(await each) for each in replies]) == [refusal, "result"]
            assert [*await data_of(workers[1], session)] == ran[:1]
            assert ran[1:] == ["read"]
            ran.clear()


@virtual
async def test_a_list_held_across_an_await_is_still_the_session_s():
    async with two_workers() as (workers, session, _):
        await workers[0].post(call("add", item="first"), session)
        slow = workers[0].post(call("add", 2, item="third", after=1), session)
        await asyncio.sleep(0.5)
        assert (await workers[1].post(call("add", item="second"), session)).result
        assert (await slow).result
        assert await data_of(workers[1], session) == {"items": ["first", "second", "third"]}


@virtual
async def test_no_call_waits_for_a_slow_one_or_long_for_a_dead_worker():
    async with two_workers() as ((first, second), session, _):
        clock = asyncio.get_running_loop().time
        await first.post(call("count"), session)
        first.post(call("wait", 2, seconds=60), session)
        await settle()
        began = clock()
        assert (await second.post(call("count"), session)).result
        assert clock() - began < 0.1
        await settle()
        for key, text in snapshots_in(second.redis, "cart").items():
            claimed = json.dumps(json.loads(text) | {"claimant": "dead"})
            second.redis.execute("SET", f"mcpfsm:cart:session:{key}", claimed)
        began = clock()
        assert (await second.post(call("count"), session)).result
        assert clock() - began == pytest.approx(2)
        assert await data_of(first, session) == {"count": 3}


@pytest.mark.parametrize("name", [*WRITES, "coupon"])
@virtual
async def test_a_write_in_a_2026_07_28_request_fails_over_http_and_in_memory(name, caplog):
    message = call("write", how=name) if name in WRITES else call(name)
    web = Web(Cart([]))
    async with web.app.lifespan(), Client(web.tools.server, versions=[MODERN]) as client:
        assert (await web.modern(message)).error["code"] == -32603
        with pytest.raises(RpcError, match="Internal error"):
            await client.request("tools/call", message["params"])
        assert (await client.request("tools/call", call("read")["params"]))["value"] == {}
    assert caplog.text.count("RuntimeError: This write to session.data would be lost") == 2
    assert "by call.principal" in caplog.text


@virtual
async def test_a_value_that_is_not_json_fails_its_request_over_http_and_in_memory(caplog):
    web = Web(Cart([]))
    async with web.app.lifespan(), Client(web.tools.server, versions=[LEGACY]) as client:
        session = await web.open()
        assert outcome(await web.post(call("spoil"), session)) == "http-unsaved"
        with pytest.raises(RpcError, match="not JSON"):
            await client.request("tools/call", call("spoil")["params"])
        assert await data_of(web, session) == {"kept": 1}
        assert (await client.request("tools/call", call("read")["params"]))["value"] == {"kept": 1}
    assert caplog.text.count("session.data['socket'] is not JSON") == 2


@virtual
async def test_a_session_that_was_kept_past_its_work_can_be_read_and_not_written():
    web = Web(Cart([]))
    async with web.app.lifespan():
        await web.post(call("count"), await web.open())
        await settle()
        (kept,) = web.tools.sessions
        assert kept.data == {"count": 1}
        with pytest.raises(RuntimeError, match="would be lost"):
            kept.data["count"] = 2


@virtual
async def test_a_dict_that_was_kept_past_its_work_cannot_be_written_either():
    cart, held = Cart([]), []

    @cart.server.middleware
    async def hold(call, proceed):
        held.append(call.session.data)
        return await proceed(call)

    web = Web(cart)
    async with web.app.lifespan():
        session = await web.open()
        for _ in range(2):  # On a copy that was loaded, and on one that was kept.
            assert (await web.post(call("count"), session)).result
            await settle()
            with pytest.raises(RuntimeError, match="would be lost"):
                held[-1]["count"] = 9
        assert await data_of(web, session) == {"count": 2}


@virtual
async def test_in_memory_each_2026_07_28_request_has_a_session_that_closes():
    cart, closed = Cart([]), []
    cart.server.on_close(closed.append)
    async with Client(cart.server) as client:
        for _ in range(2):
            await client.request("tools/call", call("read")["params"])
        await settle()
        assert closed == cart.sessions
    assert len({session.id for session in closed}) == len(closed) == 2


def test_unkept_data_allows_what_changes_nothing_and_copies_as_a_plain_dict():
    data = UnkeptData(a=[1])
    assert (data.pop("b", None), data.setdefault("a"), data.update()) == (None, [1], None)
    assert type(copy.deepcopy(data)) is type(data.copy()) is dict
    for change in (data.clear, data.popitem, lambda: data.pop("a"), lambda: data.__delitem__("a")):
        with pytest.raises(RuntimeError):
            change()


@given(VALUES, VALUES)
def test_an_update_in_place_gives_the_other_worker_s_value(ours, theirs):
    ours, text = json.loads(json.dumps(ours)), json.dumps(theirs)
    assert json.dumps(updated(ours, json.loads(text))) == text


def test_an_update_in_place_follows_an_item_that_has_moved_or_changed():
    first, second, third = ours = [{"n": 1}, {"n": 2}, {"n": 3}]
    updated(ours, [{"n": 2}, {"n": 9}, {"n": 4}])
    assert (ours[0] is second, ours[2] is third, first) == (True, True, {"n": 1})
