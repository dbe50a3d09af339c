"""One owner has one process: who shares what, and who has to go."""

import asyncio
import re
from contextlib import AsyncExitStack, suppress

import httpx2
import pytest

from mcpfsm.aio import ConnectionClosed, RpcError
from tests import wire
from tests.proxy.deployed import NEW, OLD, UPDATED, Deployment, work
from tests.simulator.support import simulated

each_host = pytest.mark.parametrize("era", [OLD, NEW])


class Session:
    """A handshake-era host that opens no stream, and never opens another session."""

    def __init__(self, shop, name=None):
        accept = "application/json, text/event-stream"
        self._url, self._headers = shop.site.url, {"accept": accept, "x-user": name or ""}

    async def open(self):
        reply = await self.post(wire.initialize(0, OLD, {"elicitation": {}}))
        self._headers["mcp-session-id"] = reply.headers["mcp-session-id"]
        await self.post(wire.INITIALIZED)
        return self

    async def post(self, message):
        async with httpx2.AsyncClient(trust_env=False, timeout=None) as client:
            return await client.post(self._url, json=message, headers=self._headers)

    async def call(self, tool="work", more=None, **arguments):
        params = {"name": tool, "arguments": arguments, **(more or {})}
        return await self.post(wire.request(1, "tools/call", **params))


@each_host
@simulated
async def test_a_host_on_stdio_has_one_process_whatever_overlaps(sim, era):
    shop = Deployment(sim, OLD).on_stdio()
    async with shop.host(era) as host:
        await work(host, use="staging")
        calls = [work(host, seconds=number % 3, ask=f"q{number}") for number in range(8)]
        assert await asyncio.gather(*calls) == [("staging", f"q{number}") for number in range(8)]
    assert len(shop.started) == 1


@simulated
async def test_a_principal_has_one_process_whatever_its_requests_declare(sim):
    shop = await Deployment(sim, OLD).on_http()
    async with (
        shop.host(NEW, "ann") as ann,
        shop.host(NEW, "ann", handlers={}) as her_script,
        shop.host(NEW, "bob") as bob,
    ):
        await work(ann, use="staging")
        calls = work(ann, seconds=1, ask="a"), work(her_script, seconds=2), work(bob, ask="b")
        assert await asyncio.gather(*calls) == [
            ("staging", "a"),
            ("staging", None),
            ("production", "b"),
        ]
        assert (shop.asked, len(shop.alive)) == ([(bob, "b"), (ann, "a")], 2)


@simulated
async def test_a_capability_that_is_declared_false_calls_for_no_other_process(sim):
    shop = await Deployment(sim, OLD).on_http()
    async with shop.host(NEW, "ann", capabilities={"roots": {"listChanged": False}}) as ann:
        for _ in range(3):
            await ann.request("tools/list")
    assert len(shop.started) == 2  # With the probe's.


@simulated
async def test_a_question_outlasts_the_call_that_happened_to_carry_it(sim):
    async def answer_slowly(params):
        await asyncio.sleep(10)
        return {"action": "accept", "content": {"name": "late"}}

    shop = Deployment(sim, OLD).on_stdio()
    async with shop.host(NEW, handlers={"elicitation/create": answer_slowly}) as host:
        calls = work(host, seconds=1, ask="a"), work(host, seconds=2)
        assert [answer for _, answer in await asyncio.gather(*calls)] == ["late", None]


@simulated
async def test_principals_hear_only_their_own_processes_changes(sim):
    shop = await Deployment(sim, OLD).on_http()
    async with shop.host(NEW, "ann") as ann, ann.subscription("shop://a"):
        [anns] = shop.alive
        async with shop.host(NEW, "bob") as bob, bob.subscription("shop://a"):
            anns.machine.call_soon(anns.server.announce, UPDATED, {"uri": "shop://a"})
            await asyncio.sleep(1)
    assert [each.method for each in shop.heard] == [UPDATED]


@pytest.mark.parametrize(("share", "processes"), [(False, 3), (True, 2)])
@simulated
async def test_each_session_has_a_process_until_it_ends(sim, share, processes):
    shop = await Deployment(sim, OLD).on_http(share=share, idle_timeout=100)
    async with shop.host(OLD, "ann"), shop.host(OLD, "ann"):
        async with shop.host(OLD, "bob") as bob:
            await work(bob)
            assert len(shop.alive) == processes
        await asyncio.sleep(120 if share else 1)
        assert len(shop.alive) == processes - 1


# Callers with no principal.


@simulated
async def test_strangers_are_offered_only_sessions_in_front_of_an_old_server(sim):
    shop = await Deployment(sim, OLD).on_http()
    async with shop.host(None) as one, shop.host(None) as other, shop.host(None, "ann") as ann:
        await work(one, use="a secret")
        assert await work(other) == ("production", None)
        assert [each.agreement.version for each in (one, other, ann)] == [OLD, OLD, NEW]
    with pytest.raises(ConnectionClosed):
        await shop.host(NEW).open()


@simulated
async def test_strangers_never_meet_in_a_server_that_has_become_old(sim):
    shop = await Deployment(sim, OLD, NEW).on_http()
    async with shop.host(None) as host:
        await work(host)
        assert host.agreement.version == NEW
        Deployment(sim, OLD)
        shop.alive[0].crash()
        await asyncio.sleep(0.5)
        with pytest.raises(RpcError, match="was not sent"):
            await work(host, use="a secret")


@each_host
@simulated
async def test_strangers_who_share_are_asked_only_when_no_other_can_be_meant(sim, era):
    shop = await Deployment(sim, OLD).on_http(share=True)
    async with shop.host(era) as one, shop.host(era) as other:
        assert await work(one, use="staging", ask="a") == ("staging", "a")
        waiting = asyncio.create_task(work(other, seconds=5))
        with pytest.raises(RpcError, match="cannot tell which host"):
            await work(one, seconds=1, ask="a secret")
        assert await waiting == ("staging", None)
        assert shop.asked == [(one, "a")]


@each_host
@pytest.mark.parametrize("overlaps", [True, False])
@simulated
async def test_a_question_that_follows_a_cancel_reaches_no_other_stranger(sim, era, overlaps):
    shop = await Deployment(sim, OLD).on_http(share=True)
    async with shop.host(era) as one, shop.host(era) as other:
        later = asyncio.create_task(asyncio.sleep(0) if not overlaps else work(other, seconds=9))
        with suppress(TimeoutError):
            await asyncio.wait_for(work(one, seconds=3, ask="a secret", stubborn=True), 1)
        await later
        await asyncio.sleep(1.5)
        assert (await work(other, seconds=9, ask="b"))[1] == "b"
        assert shop.asked == [(other, "b")]
    sim.errors.clear()  # The stubborn handler has met the proxy's error.


# Idleness and the cap.


@simulated
async def test_a_process_lasts_as_long_as_its_session_and_no_longer(sim):
    shop = await Deployment(sim, OLD).on_http(session_timeout=500, idle_timeout=10)
    session = await Session(shop).open()
    await session.call(use="staging")
    await asyncio.sleep(400)
    assert "staging" in (await session.call()).text
    await asyncio.sleep(520)
    assert ((await session.call()).status_code, shop.alive) == (404, [])


@simulated
async def test_a_process_with_no_session_ends_when_idle_but_not_while_its_task_runs(sim):
    shop = await Deployment(sim, NEW).on_http(idle_timeout=10)
    async with shop.host(NEW, "ann") as ann:
        task = await ann.start_task({"name": "render", "arguments": {"seconds": 100}})
        await asyncio.sleep(500)
        assert "production" in str(await task.result())
        await asyncio.sleep(15)
        assert shop.alive == []
        await ann.start_task({"name": "render"})
        await asyncio.sleep(3600 + 15)
        assert shop.alive == []


@simulated
async def test_a_session_is_not_idle_while_its_task_runs(sim):
    shop = await Deployment(sim, OLD).on_http(session_timeout=10, max_processes=1)
    session = await Session(shop).open()
    created = await session.call("render", {"task": {}}, seconds=100)
    await asyncio.sleep(500)
    assert "as many servers" in (await (await Session(shop).open()).call()).text
    task_id = re.search(r'"taskId":"(\w+)"', created.text)[1]
    assert (
        "production" in (await session.post(wire.request(2, "tasks/result", taskId=task_id))).text
    )
    await asyncio.sleep(20)
    assert shop.alive == []


@pytest.mark.parametrize(("is_asked", "seconds"), [(False, 61), (True, 661)])
@simulated
async def test_at_the_cap_a_host_that_has_vanished_loses_its_session(sim, is_asked, seconds):
    shop = await Deployment(sim, OLD).on_http(max_processes=1)
    vanished, next_one = await Session(shop).open(), await Session(shop).open()
    await vanished.call(use="staging")
    if is_asked:
        with suppress(TimeoutError):
            await asyncio.wait_for(vanished.call(ask="Sure?"), 0.5)
    await asyncio.sleep(seconds - 5)
    assert "as many servers" in (await next_one.call()).text
    await asyncio.sleep(5)
    assert "production" in (await next_one.call()).text
    assert ((await vanished.call()).status_code, len(shop.alive)) == (404, 1)


@pytest.mark.parametrize("greedy", ["bob", None])
@simulated
async def test_no_caller_keeps_more_than_a_share_of_the_processes(sim, greedy):
    shop = await Deployment(sim, OLD).on_http(max_processes=6)
    async with AsyncExitStack() as stack:
        sessions = [await Session(shop, greedy).open() for _ in range(6)]
        for session in sessions:
            stack.callback(asyncio.create_task(session.call(seconds=30)).cancel)
        await asyncio.sleep(1)
        anns = [await Session(shop, "ann").open() for _ in range(4)]
        served = ["production" in (await session.call()).text for session in anns]
        assert (served, len(shop.alive)) == ([True, True, True, False], 6)
        ping = wire.request(2, "ping")
        assert sorted([(await each.post(ping)).status_code for each in sessions]) == [
            *(3 * [200]),
            *(3 * [404]),
        ]


@simulated
async def test_abandoned_questions_take_one_process_and_only_their_principals_share(sim):
    shop = await Deployment(sim, OLD).on_http(max_processes=2, state_lifetime=100)
    async with shop.host(NEW, "bob") as bob, shop.host(NEW, "ann") as ann:
        params = {"name": "work", "arguments": {"ask": "Sure?"}}
        for _ in range(20):
            assert "requestState" in await bob.request("tools/call", params, follow=False)
        assert (await work(ann, ask="a"), len(shop.alive)) == (("production", "a"), 2)
        async with asyncio.timeout(5):  # None of these three goes to a call that he has left.
            assert await work(bob, ask="b", names="qrs") == ("production", "b")


@simulated
async def test_parked_calls_count_against_their_principals_bytes(sim, monkeypatch):
    from mcpfsm.aio.server.tasks import options

    small = options.TaskOptions(max_bytes_per_principal=50_000)
    monkeypatch.setattr(options, "TaskOptions", lambda: small)
    shop = await Deployment(sim, OLD).on_http()
    async with shop.host(NEW, "bob") as bob, shop.host(NEW, "ann") as ann:
        params = {"name": "work", "arguments": {"ask": "Sure?", "load": 60_000 * "x"}}
        await bob.request("tools/call", params, follow=False)
        with pytest.raises(RpcError, match="as many tasks and unanswered questions"):
            await bob.request("tools/call", params, follow=False)
        assert await work(ann, ask="a") == ("production", "a")


# What one caller could learn of another.


@each_host
@pytest.mark.parametrize("other", ["bob", None])
@simulated
async def test_behind_a_url_a_task_is_its_principals_alone(sim, era, other):
    shop = await Deployment(sim, OLD, NEW).with_remote_server()
    await shop.on_http(headers={"x-user": "the-proxy"})
    async with shop.host(era, "ann") as ann, shop.host(era, other) as bob:
        task = await ann.start_task({"name": "render", "arguments": {"seconds": 5}})
        for method in (
            "tasks/get",
            "tasks/cancel",
            "tasks/result" if era == OLD else "tasks/update",
        ):
            with pytest.raises(RpcError, match="no such task"):
                await bob.request(method, {"taskId": task.id, "inputResponses": {}})
        async with shop.host(era, "ann") as ann_again:
            if era == OLD:
                lists = [(await each.request("tasks/list"))["tasks"] for each in (ann_again, bob)]
                assert [len(each) for each in lists] == [1, 0]
            assert "production" in str(await (await ann_again.find_task(task.id)).result())


@simulated
async def test_a_remote_caller_gets_a_reference_to_the_servers_stderr(sim, caplog):
    shop = await Deployment(sim, OLD).on_http()
    async with shop.host(OLD) as host:
        asyncio.get_running_loop().call_later(1, lambda: shop.alive[0].crash("password=hunter2"))
        with pytest.raises(RpcError) as failed:
            await work(host, seconds=5)
    reference = re.search(r"reference (\w+)", failed.value.message)[1]
    assert "hunter2" not in repr(failed.value.args)
    assert any(reference in line and "hunter2" in line for line in caplog.messages)
