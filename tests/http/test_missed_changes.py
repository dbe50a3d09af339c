"""A session that had no GET stream when a change was announced hears of it on its next."""

import asyncio
import json
from contextlib import AsyncExitStack, asynccontextmanager

import pytest

from mcpfsm.aio import RpcError
from mcpfsm.http.server.change_log import Audience, Change, ChangeLog
from tests.http.harness import TOOLS_CHANGED, UPDATED, Tools, request, serving, settle, virtual
from tests.http.in_memory_redis import redis_in_memory, snapshots_in

on_one_worker_and_two = pytest.mark.parametrize("count", [1, 2])
EVERYTHING = [TOOLS_CHANGED, "a:1", "a:2"]


async def allow(call):
    if call.params["uri"].endswith("secret"):
        raise RpcError(-32002, "There is no such resource.")
    if call.params["uri"].endswith("slow"):
        await asyncio.sleep(3)
    return {}


class Site:
    """A session of ada's that has subscribed to a:1 and a:2."""

    def __init__(self, stack, redis):
        self._stack, self.redis, self.workers = stack, redis, []
        self.allow = allow

    async def start(self):
        tools = Tools()
        tools.server.handler("resources/subscribe")(self._allow)
        worker = serving(tools, redis=self.redis and self.redis.url)
        self.workers.append(await self._stack.enter_async_context(worker))

    async def open_session(self):
        self.session = await self.workers[0].open(headers={"user": "ada"})
        for uri in ("a:1", "a:2"):
            await self.workers[0].post(request("resources/subscribe", {"uri": uri}), self.session)

    async def _allow(self, call):
        return await self.allow(call)

    async def announce(self, *changes, principal=None):
        for change in changes:
            message = (change,) if change == TOOLS_CHANGED else (UPDATED, {"uri": change})
            self.workers[0].tools.server.announce(*message, principal=principal)
        await settle()

    async def get(self, worker=-1):
        stream = self.workers[worker].send("GET", headers=self.session)
        await asyncio.sleep(5)
        assert stream.status == 200
        return stream


@asynccontextmanager
async def site_of(count):
    async with AsyncExitStack() as stack:
        clock = asyncio.get_running_loop().time
        site = Site(stack, stack.enter_context(redis_in_memory(clock)) if count > 1 else None)
        for _ in range(count):
            await site.start()
        await site.open_session()
        yield site


def heard(stream):
    return [each.get("params", {}).get("uri", each["method"]) for each in stream.messages]


async def hang_up(stream):
    stream.hang_up()
    await settle()


@on_one_worker_and_two
@virtual
async def test_the_first_stream_gets_each_change_once_if_the_session_may_hear_it(count):
    async with site_of(count) as site:
        await site.announce("a:1", TOOLS_CHANGED, "a:1", "a:3", "a:2/part", "a:2/secret")
        await site.announce("a:2/bob's", principal="bob")
        await site.announce("a:2/ada's", principal="ada")
        expected = [TOOLS_CHANGED, "a:1", "a:2/ada's", "a:2/part"]
        assert sorted(heard(await site.get())) == sorted(expected)


@on_one_worker_and_two
@virtual
async def test_a_session_is_owed_nothing_from_before_it_began(count):
    async with site_of(count) as site:
        await site.announce(*EVERYTHING)
        await site.open_session()
        assert heard(await site.get()) == []


@on_one_worker_and_two
@virtual
async def test_a_later_stream_gets_only_what_no_earlier_one_carried(count):
    async with site_of(count) as site:
        first = await site.get(0)
        await site.announce("a:1")
        await hang_up(first)
        await site.announce("a:2")
        second = await site.get()
        await site.announce(TOOLS_CHANGED)
        third = await site.get(0)  # It replaces the second.
        assert [heard(each) for each in (first, second, third)] == [
            ["a:1"],
            ["a:2", TOOLS_CHANGED],
            [],
        ]


@virtual
async def test_a_change_that_comes_before_the_missed_ones_are_sent_is_not_sent_twice():
    async with site_of(2) as site:
        await site.announce("a:1", "a:2")
        opening = asyncio.create_task(site.get())
        await asyncio.sleep(0.5)
        await site.announce("a:2")
        assert heard(await opening) == ["a:2", "a:1"]


@on_one_worker_and_two
@virtual
async def test_an_update_whose_check_outlasts_its_stream_goes_on_the_next(count):
    async with site_of(count) as site:
        first = await site.get(0)
        await site.announce("a:1/slow")
        await hang_up(first)
        await asyncio.sleep(10)
        assert (heard(first), heard(await site.get())) == ([], ["a:1/slow"])


@on_one_worker_and_two
@virtual
async def test_what_a_stalled_stream_never_wrote_goes_on_the_next(count):
    async with site_of(count) as site:
        first = await site.get(0)
        first.reading.clear()
        await site.announce("a:1")
        await site.announce("a:2")
        await hang_up(first)
        assert heard(await site.get()) == ["a:1", "a:2"]


@on_one_worker_and_two
@pytest.mark.parametrize("others", [[f"b:{n}" for n in range(1024)], ["b:" + "x" * 2**20]])
@virtual
async def test_past_the_bound_everything_is_said_to_have_changed(count, others):
    async with site_of(count) as site:
        await site.announce("a:1", *others)
        assert heard(await site.get()) == EVERYTHING


@on_one_worker_and_two
@pytest.mark.parametrize("others", [[f"b:{n}" for n in range(1025)], ["b:" + "x" * 2**20]])
@virtual
async def test_changes_for_one_principal_do_not_push_out_those_for_another(count, others):
    async with site_of(count) as site:
        await site.announce("a:1/ada's", principal="ada")
        await site.announce("a:2/part")
        await site.announce(*others, principal="bob")
        assert heard(await site.get()) == ["a:2/part", "a:1/ada's"]


def test_changes_for_one_session_do_not_push_out_those_for_another():
    log = ChangeLog()
    log.advance(0)
    log.advance(1)
    log.add(Change(UPDATED, "a:1"), Audience(session_id="quiet"))
    for number in range(10_000):
        log.add(Change(UPDATED, f"b:{number}"), Audience(session_id="busy"))
    assert log.between(0, 1, None, "quiet") == [Change(UPDATED, "a:1")]
    assert log.between(0, 1, None, "busy") is None


@pytest.mark.parametrize("uri", ["a:1", "a:" + "x" * 2**20], ids=["kept", "too long to keep"])
def test_past_its_bound_the_log_forgets_the_principal_whose_last_change_is_oldest(uri):
    log = ChangeLog()
    log.advance(0)
    for position in range(1, 8194):
        log.advance(position)
        log.add(Change(UPDATED, uri), Audience(principal=str(position)))
    assert log.between(0, log.position, "1", "id") is None
    assert log.between(0, log.position, "ada", "id") is None
    assert log.between(1, log.position, "ada", "id") == []


@virtual
async def test_an_update_that_passes_its_check_as_the_stream_is_replaced_is_sent_once():
    async with site_of(2) as site:
        first, endpoint = await site.get(0), site.workers[0].app._runner.endpoint
        (session,) = endpoint.channels()

        async def allow_as_another_worker_takes_the_stream(call):
            asyncio.get_running_loop().call_soon(endpoint.on_note, session.key, b"s")
            return {}

        site.allow = allow_as_another_worker_takes_the_stream
        await site.announce("a:1/part")
        site.allow = allow
        assert heard(first) + heard(await site.get()) == ["a:1/part"]


@pytest.mark.parametrize(("changes", "expected"), [([], []), (["a:1"], EVERYTHING)])
@virtual
async def test_a_worker_that_started_later_knows_whether_anything_was_announced(changes, expected):
    async with site_of(2) as site:
        await site.announce(*changes)
        await site.start()
        assert heard(await site.get()) == expected


@virtual
async def test_the_stream_after_lost_announcements_is_told_that_everything_has_changed():
    async with site_of(2) as site:
        first = await site.get()
        site.redis.execute("DEL", "mcpfsm:test:announcements:state")
        await asyncio.sleep(5)
        assert first.complete
        assert heard(await site.get()) == EVERYTHING
        await site.open_session()
        assert heard(await site.get()) == []


@virtual
async def test_a_worker_whose_last_read_reaches_redis_after_its_sign_off_is_not_taken_for_dead():
    async with site_of(2) as site:
        stream, commands = await site.get(), []
        site.redis.loses_reply = commands.extend
        async with serving(redis=site.redis.url):
            await settle()
        (sign_off,) = [each for each in commands if each[-1] == b"sign_off"]
        site.redis.execute(*sign_off[:-1], "acknowledge")
        await asyncio.sleep(70)
        assert not stream.complete


@virtual
async def test_a_session_of_an_earlier_release_is_told_that_everything_has_changed():
    async with site_of(2) as site:
        ((key, text),) = snapshots_in(site.redis, "test").items()
        stored = json.loads(text)
        del stored["toldUntil"]
        site.redis.execute("SET", f"mcpfsm:test:session:{key}", json.dumps(stored))
        assert heard(await site.get()) == EVERYTHING
        assert heard(await site.get(0)) == []
