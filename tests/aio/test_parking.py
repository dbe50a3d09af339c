"""A 2026-07-28 call that asks, on the wire: its tickets, its bounds, and its worker's end."""

import asyncio
import json
from collections import Counter

import httpx2
import pytest

from mcpfsm import Lifecycle, TaskLifecycle
from mcpfsm.aio import Client, RpcError, Server, TaskOptions
from mcpfsm.aio.http import HttpApp
from tests.http.harness import in_modern_form, request
from tests.simulator.support import needs_lupa, simulated
from tests.wire import FORM, IO, R4, R5

YES, NO = {"action": "accept"}, {"action": "decline"}
CAN_ANSWER = {f"{IO}clientCapabilities": {"elicitation": {}}}
stores = pytest.mark.parametrize("workers", [1, pytest.param(2, marks=needs_lupa)])


def question(text):
    return {"method": "elicitation/create", "params": {**FORM, "message": text}}


class Shop:
    """Its one tool asks about each of `items`, and takes `seconds` over each that is accepted."""

    def __init__(self, sim, rerun=False, **options):
        self.sim, self.rerun, self.options = sim, rerun, options
        self.site, self.story, self.counts = sim.site(), [], Counter()

    async def open(self, workers=1):
        self.redis = self.sim.redis.url if workers > 1 and not self.rerun else None
        for _ in range(workers):
            await self.site.start(self.build)
        self.workers = list(self.site.workers)
        return self

    def build(self):
        lifecycle = Lifecycle()
        server = Server("shop", "1", lifecycle=lifecycle, logging=True, **self.options)
        server.handler("tools/call", rerun=self.rerun)(self.buy)
        server.on_close(lambda session: self.story.append("closed"))

        @lifecycle.guard("tools/call")
        def counts_calls(session, message):
            self.counts["guard"] += 1

        @server.middleware
        async def count(call, proceed):
            self.counts["middleware"] += call.method == "tools/call"
            return await proceed(call)

        def principal(scope):
            return dict(scope["headers"]).get(b"user", b"").decode() or None

        return HttpApp(server, redis=self.redis, principal=principal, allow_anonymous=True)

    async def buy(self, call):
        arguments, bought = call.params.pop("arguments"), []
        try:
            for item in arguments["items"]:
                answers = await call.ask({"sure": question(item)})
                if answers["sure"] == YES:
                    self.story.append(item)
                    bought.append(item)
                    for step in range(arguments.get("steps", 0)):
                        await call.progress(step, message="." * 1000)
                    await asyncio.sleep(arguments.get("seconds", 0))
        except asyncio.CancelledError:
            self.story.append("cancelled")
            raise
        return {"content": [], "bought": bought, "padding": "." * arguments.get("size", 0)}

    async def post(self, params, user="ada", worker=0, method="tools/call"):
        """The result or the error, with what came before it under `heard`."""
        self.site.workers = [self.workers[worker % len(self.workers)]]
        params = {**params, "_meta": {**CAN_ANSWER, "progressToken": f"at {self.sim.now}"}}
        message, headers = in_modern_form(request(method, params))
        headers |= {"user": user} if user else {}
        headers |= {"mcp-name": params["taskId"]} if "taskId" in params else {}
        async with httpx2.AsyncClient(verify=False, timeout=None) as http:
            reply = await http.post(self.site.url, json=message, headers=headers)
        lines = [line.removeprefix("data:") for line in reply.text.splitlines() if "{" in line]
        *heard, last = map(json.loads, lines)
        assert all(
            each["params"]["progressToken"] == params["_meta"]["progressToken"] for each in heard
        )
        return (last.get("result") or last["error"]) | {"heard": [e["params"] for e in heard]}

    async def ask(self, *items, user="ada", answer=YES, **arguments):
        """Begin a call, and return the params of the retry that answers its first question."""
        params = {"name": "buy", "arguments": {"items": items, **arguments}}
        return retry(params, await self.post(params, user), answer)


def retry(params, asked, answer=YES):
    answers = dict.fromkeys(asked["inputRequests"], answer)
    return params | {"requestState": asked["requestState"], "inputResponses": answers}


def is_gone(reply):
    return reply["code"] == -32602 and "Start the call again" in reply["message"]


@stores
@simulated
async def test_a_repeat_of_a_retry_gets_the_same_reply_and_runs_nothing(sim, workers):
    shop = await Shop(sim).open(workers)
    first = await shop.ask("tea", "jam")
    asked = await shop.post(first, worker=1)
    assert await shop.post(first) == asked
    second = retry(first, asked, NO)
    done = await shop.post(second, worker=1)
    assert done["bought"] == ["tea"]
    assert await shop.post(second) == done
    for spent in (first, retry(first, asked, YES)):
        assert "has been used" in (await shop.post(spent))["message"]
    assert [each for each in shop.story if each != "closed"] == ["tea"]
    assert shop.counts == {"guard": 1, "middleware": 1}


@stores
@simulated
async def test_a_ticket_is_for_its_principal_and_its_request(sim, workers):
    shop = await Shop(sim).open(workers)
    good = await shop.ask("tea")
    state = good["requestState"]
    for params, user in [
        (good, "bob"),
        (good, None),
        (good | {"arguments": {"items": ["gold"]}}, "ada"),
        (good | {"requestState": state + "0"}, "ada"),
        (good | {"requestState": state[:-1] + "1"}, "ada"),
        (good | {"requestState": state[:-34] + "0" * 32 + ".0"}, "ada"),
        (good | {"requestState": state + "é\n"}, "ada"),
    ]:
        assert is_gone(await shop.post(params, user, worker=1))
    assert shop.counts == {"guard": 1, "middleware": 1}  # None of these began a call.
    assert (await shop.post(good))["bought"] == ["tea"]


@simulated
async def test_what_is_no_answer_to_an_open_question_is_asked_again(sim):
    shop = await Shop(sim).open()
    params = await shop.ask("tea", "jam")
    assert (await shop.post(params | {"inputResponses": []}))["code"] == -32602
    asked = await shop.post(params | {"inputResponses": {"sure": 1, "sure-1": YES}})
    assert asked["inputRequests"] == {"sure": question("tea")}
    asked = await shop.post(retry(params, asked))
    again = await shop.post(retry(params, asked) | {"inputResponses": {"sure": YES}})
    assert list(again["inputRequests"].values()) == [question("jam")]
    unasked = {"name": "buy", "arguments": {"items": ["gin"]}, "inputResponses": {"sure": YES}}
    assert "inputRequests" in await shop.post(unasked)


@stores
@simulated
async def test_an_unanswered_call_is_cancelled_before_its_session_closes(sim, workers):
    shop = await Shop(sim, state_lifetime=30).open(workers)
    params = await shop.ask("tea")
    await asyncio.sleep(29)
    assert shop.story == []
    await asyncio.sleep(2)
    assert shop.story == ["cancelled", "closed"]
    assert is_gone(await shop.post(params, worker=1))
    assert shop.counts["middleware"] == 1


@stores
@simulated
async def test_each_question_has_the_whole_lifetime_and_work_has_no_limit(sim, workers):
    shop = await Shop(sim, state_lifetime=10).open(workers)
    params = await shop.ask("tea", "jam", seconds=35)
    for _ in range(2):
        await asyncio.sleep(9)
        reply = await shop.post(params, worker=1)
        params = retry(params, reply) if "inputRequests" in reply else None
    assert reply["bought"] == ["tea", "jam"]


@stores
@simulated
async def test_every_report_after_an_answer_arrives_in_order(sim, workers):
    shop = await Shop(sim).open(workers)
    done = await shop.post(await shop.ask("tea", steps=300), worker=1)
    assert [each["progress"] for each in done["heard"]] == list(range(300))


@stores
@simulated
async def test_a_cancel_of_the_retry_cancels_the_call_unless_a_repeat_took_over(sim, workers):
    shop = await Shop(sim).open(workers)
    for is_repeated in (True, False):
        params = await shop.ask("tea", seconds=10)
        waiting = asyncio.create_task(shop.post(params, worker=1))
        await asyncio.sleep(1)
        repeat = is_repeated and asyncio.create_task(shop.post(params))
        await asyncio.sleep(1)
        waiting.cancel()
        await asyncio.sleep(1)
        assert ("cancelled" in shop.story) != is_repeated
        assert (await repeat)["bought"] == ["tea"] if repeat else is_gone(await shop.post(params))


@needs_lupa
@pytest.mark.parametrize("how", ["crash", "terminate"])
@simulated
async def test_a_call_whose_worker_has_gone_is_not_run_anew(sim, how):
    shop = await Shop(sim).open(2)
    params = await shop.ask("tea")
    getattr(shop.workers[0], how)()
    await shop.workers[0].exited.wait()
    assert shop.story == ([] if how == "crash" else ["cancelled", "closed"])
    assert is_gone(await shop.post(params, worker=1))
    assert ("tea" in shop.story, shop.counts["middleware"]) == (False, 1)


@needs_lupa
@simulated
async def test_a_call_outlasts_the_worker_that_only_carries_its_retry(sim):
    shop = await Shop(sim).open(2)

    async def accept(params):
        shop.site.workers = shop.workers[1:]
        return YES

    shop.site.workers = shop.workers[:1]
    async with Client(shop.site.url, handlers={"elicitation/create": accept}) as client:
        params = {"name": "buy", "arguments": {"items": ["tea"], "seconds": 20}}
        buying = asyncio.create_task(client.request("tools/call", params))
        await asyncio.sleep(2)
        shop.workers[1].terminate()
        await shop.workers[1].exited.wait()
        shop.site.workers = shop.workers[:1]
        assert (await buying)["bought"] == ["tea"]
    assert "cancelled" not in shop.story


@needs_lupa
@simulated
async def test_an_outage_loses_neither_an_answer_nor_a_result(sim):
    shop = await Shop(sim).open(2)
    params = await shop.ask("tea", seconds=5)
    sim.redis.stop()
    waiting = asyncio.create_task(shop.post(params, worker=1))
    refused = await shop.post({"name": "buy", "arguments": {"items": ["jam"]}})
    assert "cannot be reached" in refused["message"]
    sim.redis.start()
    await asyncio.sleep(4)
    sim.redis.stop()
    await asyncio.sleep(60)
    sim.redis.start()
    assert (await waiting)["bought"] == ["tea"]


@stores
@pytest.mark.parametrize(
    "limit", [{"max_tasks_per_principal": 2}, {"max_bytes_per_principal": 15_000}]
)
@simulated
async def test_unanswered_calls_use_up_only_their_callers_share(sim, workers, limit):
    shop = await Shop(sim, task_options=TaskOptions(max_tasks=4, **limit)).open(workers)
    one_more = {"name": "buy", "arguments": {"items": ["jam"]}}
    for _ in range(4):
        await shop.ask("tea", user=None)
    parked = [await shop.ask("tea", note="." * 10_000) for _ in range(2)]
    for user in ("ada", None):
        assert (await shop.post(one_more, user, worker=1))["data"] == {"rule": "task-limit"}
    for _ in range(6):  # A call that has been answered makes way for the next.
        assert (await shop.post(await shop.ask("jam", user="bob", size=20_000), "bob"))["bought"]
    assert (await shop.post(parked[0]))["bought"]
    assert "inputRequests" in await shop.post(one_more)


@simulated
async def test_a_parked_call_is_no_task_to_a_client_or_a_callback(sim):
    fired = []
    options = TaskOptions(lifecycle=TaskLifecycle(finalize_event=fired.append))
    server = Server("shop", "1", task_options=options)

    @server.handler("tools/call", as_task={"other": "required"})
    async def ask(call):
        return await call.ask({"sure": question("tea")})

    async with Client(server, principal="ada", capabilities={"elicitation": {}}) as client:
        asked = await client.request("tools/call", {"name": "buy"}, follow=False)
        task_id = asked["requestState"].split(".")[-2]
        with pytest.raises(RpcError, match="no task"):
            await client.find_task(task_id)
        with pytest.raises(LookupError):
            await server.finish_task(task_id, {})
        assert (await client.request("tools/call", retry({"name": "buy"}, asked)))["sure"] == YES
    assert fired == []


@pytest.mark.parametrize("version", [R4, R5])
@simulated
async def test_a_question_that_the_handler_gave_up_is_not_taken_for_the_next(sim, version):
    server = Server("shop", "1")

    @server.handler("tools/call")
    async def ask(call):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(call.ask({"sure": question("tea")}), 1)
        return await call.ask({"sure": question("gold")})

    async def slowly(params):
        await asyncio.sleep(2)
        return YES if params["message"] == "tea" else NO

    async with Client(
        server, versions=[version], handlers={"elicitation/create": slowly}
    ) as client:
        assert (await client.request("tools/call", {"name": "buy"}))["sure"] == NO


@simulated
async def test_a_method_that_cannot_ask_in_2026_says_so(sim):
    server = Server("shop", "1")

    @server.handler("tools/list")
    async def ask(call):
        return await call.ask({"sure": question("tea")})

    async with Client(server, capabilities={"elicitation": {}}) as client:
        with pytest.raises(RpcError, match="only tools/call, prompts/get, resources/read can ask"):
            await client.request("tools/list")
    with pytest.raises(ValueError, match="can be rerun"):
        server.handler("prompts/list", rerun=True)


# rerun=True.


@simulated
async def test_workers_that_share_only_a_key_run_the_call_again_for_each_round(sim):
    shop = await Shop(sim, rerun=True, state_key="k" * 16).open(2)
    first = await shop.ask("tea", "jam", "jam")
    second = retry(first, await shop.post(first, worker=1), NO)
    third = retry(first, await shop.post(second))
    assert (await shop.post(third, worker=1))["bought"] == ["tea", "jam"]
    assert shop.counts == {"guard": 4, "middleware": 4}
    assert "not issued" in (await shop.post(third, "bob"))["message"]


@simulated
async def test_in_a_rerun_an_answer_counts_only_for_the_question_that_was_seen(sim):
    server, trash, seen = Server("shop", "1"), ["tmp.log"], []

    @server.handler("tools/call", rerun=True)
    async def empty_trash(call):
        answers = await call.ask({"sure": question(", ".join(trash))})
        await call.ask({"other": question("Rate us.")})
        return {"deleted": trash if answers["sure"] == YES else []}

    async def user(params):
        seen.append(params["message"])
        if seen[-1] == "Rate us." and len(trash) == 1:
            trash.append("thesis.tex")
        return YES if params["message"] == "tmp.log" else NO

    async with Client(server, handlers={"elicitation/create": user}) as client:
        unasked = {"name": "empty", "inputResponses": {"sure": YES, "other": YES}}
        assert (await client.request("tools/call", unasked))["deleted"] == []
    assert seen == ["tmp.log", "Rate us.", "tmp.log, thesis.tex"]
