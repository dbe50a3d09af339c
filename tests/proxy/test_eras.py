"""What each side sees of the other, in all four pairs of eras."""

import asyncio

import pytest

from mcpfsm import Lifecycle, Side
from mcpfsm.aio import RpcError
from tests import wire
from tests.http.harness import settle, virtual
from tests.proxy.harness import (
    ASKABLE,
    ERA_PAIRS,
    NEW,
    OLD,
    TOOLS_CHANGED,
    UPDATED,
    accepting,
    call_and_answer,
    proxied,
    report_in,
    until,
)
from tests.simulator.support import simulated
from tests.wire import IO, R1, R2, R3

each_pair = pytest.mark.parametrize(("host_era", "server_era"), ERA_PAIRS)
VISIT = {"mode": "url", "message": "Sign in.", "url": "https://shop.example/in"}


@each_pair
@virtual
async def test_a_host_is_told_who_the_server_is(host_era, server_era):
    async with proxied(server_era) as world:
        host = await world.host(host_era)
        if host_era == NEW:
            told = (await host.ask("server/discover"))["result"]
            info = told["_meta"][f"{IO}serverInfo"]
        else:
            told = host.answers(0)[0]["result"]
            info = told["serverInfo"]
        assert (info, told["instructions"]) == ({"name": "shop", "version": "7"}, "Buy.")
        assert told["capabilities"]["resources"] == {"subscribe": True}


@each_pair
@virtual
async def test_unknown_methods_and_meta_pass_through(host_era, server_era):
    async with proxied(server_era) as world:
        host = await world.host(host_era, capabilities={"experimental": {"acme": {}}})
        result = (await host.ask("acme/echo", {"acme/trace": "up"}, size=3))["result"]
        assert (result["got"]["size"], result["got"]["_meta"]["acme/trace"]) == (3, "up")
        assert result["_meta"]["acme/trace"] == "down"
        assert ("resultType" in result) == (host_era == NEW)
        opening = world.alive[0].received("initialize") or world.alive[0].received("acme/echo")
        assert '"experimental": {"acme": {}}' in wire.lines(*opening).decode()
        assert (f"{IO}protocolVersion" in result["got"]["_meta"]) == (server_era == NEW)
        assert (await host.ask("acme/other"))["error"]["code"] == -32601


@virtual
async def test_an_old_server_and_host_exchange_what_no_table_lists():
    async with proxied(OLD) as world:
        host = await world.host(OLD)
        [process] = world.alive
        process.say(wire.note("notifications/acme", n=1), wire.request("q", "acme/which"))
        host.send(wire.note("notifications/acme", n=2))
        host.send(wire.note("notifications/roots/list_changed"))
        await settle()
        host.send(wire.error(host.heard("acme/which")[0]["id"], 17))
        await settle()
        assert host.heard("notifications/acme")[0]["params"] == {"n": 1}
        assert process.received("notifications/acme")[0]["params"] == {"n": 2}
        assert process.received("notifications/roots/list_changed")
        assert wire.error("q", 17) in process.sent[Side.CLIENT]


@each_pair
@pytest.mark.parametrize(
    ("question", "reply"),
    [
        ({"method": "elicitation/create", "params": wire.FORM}, accepting("Ada")),
        ({"method": "sampling/createMessage", "params": wire.SAMPLE}, {"role": "assistant"}),
        ({"method": "roots/list"}, {"roots": []}),
    ],
)
@virtual
async def test_questions_are_answered_and_the_tool_runs_once(host_era, server_era, question, reply):
    async with proxied(server_era) as world:
        host, meta = await world.host(host_era), {"progressToken": "p"}
        answer, asked = await call_and_answer(
            host, lambda _: reply, meta=meta, tag="a", questions=2, question=question
        )
        assert [each["method"] for each in asked] == 2 * [question["method"]]
        assert (report_in(answer)["answers"], world.runs) == ([reply, reply], {"a": 1})
        steps = [each["params"] for each in host.heard("notifications/progress")]
        assert {each["progressToken"] for each in steps} == {"p"}
        assert host_era == NEW or [each["progress"] for each in steps] == [1, 2]


@virtual
async def test_a_parked_call_is_resumed_once_by_its_own_caller_with_its_own_request():
    async with proxied(OLD) as world:
        ann, bob = await world.host(NEW, "ann"), await world.host(NEW, "bob")
        params = {"name": "work", "arguments": {"tag": "a", "questions": 1}}
        asked = (await ann.ask("tools/call", **params))["result"]
        [name], state = asked["inputRequests"], asked["requestState"]
        retry = {**params, "inputResponses": {name: accepting("Ann")}, "requestState": state}
        for host, wrong in [(bob, {}), (ann, {"name": "other"}), (ann, {"requestState": "x"})]:
            assert (await host.ask("tools/call", **retry | wrong))["error"]["code"] == -32602
        again = (await ann.ask("tools/call", **retry | {"inputResponses": {}}))["result"]
        assert again["inputRequests"] == asked["inputRequests"]
        assert (await ann.ask("tools/call", **retry))["error"]["code"] == -32602
        answer = await ann.ask("tools/call", **retry | {"requestState": again["requestState"]})
        assert (report_in(answer)["answers"], world.runs) == ([accepting("Ann")], {"a": 1})


@virtual
async def test_the_state_of_another_proxy_is_passed_on():
    params = {"name": "work", "arguments": {"tag": "a", "questions": 1}}
    async with proxied(OLD) as inner:
        asked = (await (await inner.host(NEW)).ask("tools/call", **params))["result"]
    async with proxied(NEW) as outer:
        await (await outer.host(NEW)).ask(
            "tools/call", **params, requestState=asked["requestState"]
        )
        [sent] = outer.alive[0].received("tools/call")
        assert sent["params"]["requestState"] == asked["requestState"]


@simulated
async def test_a_parked_call_expires(sim):
    async with proxied(OLD, state_lifetime=20) as world:
        host, params = (
            await world.host(NEW),
            {"name": "w", "arguments": {"tag": "a", "questions": 1}},
        )
        state = (await host.ask("tools/call", **params))["result"]["requestState"]
        await asyncio.sleep(21)
        assert not world.running
        assert world.alive[0].received("notifications/cancelled")
        late = await host.ask("tools/call", **params, requestState=state)
        assert (late["error"]["code"], world.runs) == (-32602, {"a": 1})


@each_pair
@virtual
async def test_a_cancel_reaches_the_server_and_its_late_answer_stops_here(host_era, server_era):
    async with proxied(server_era) as world:
        host = await world.host(host_era)
        id = host.begin("tools/call", {"progressToken": 1}, name="w", arguments={"hold": True})
        await until(lambda: world.running)
        [process] = world.alive
        [sent] = process.received("tools/call")
        host.send(wire.cancel(id))
        process.say(wire.progress(sent["params"]["_meta"]["progressToken"], 1))
        await until(lambda: not world.running)
        process.say(wire.modern_result(sent["id"], content=[]))
        assert "result" in await host.call()
        assert host.answers(id) == host.heard("notifications/progress") == []


@each_pair
@virtual
async def test_logs_keep_to_the_hosts_level(host_era, server_era):
    async with proxied(server_era) as world:
        host, meta = await world.host(host_era), {f"{IO}logLevel": "notice"}
        if host_era == OLD:
            meta = (await host.ask("logging/setLevel", level="notice"))["result"]
        for level in ("info", "error"):
            await host.call(meta=meta, tag=level, steps=1, level=level)
        await host.call(tag="unasked", steps=host_era == NEW, level="error")
        assert [each["params"]["data"] for each in host.heard("notifications/message")] == ["error"]


@each_pair
@virtual
async def test_changes_reach_those_who_subscribed(host_era, server_era):
    async with proxied(server_era) as world:
        host = await world.host(host_era)
        id = await host.subscribe("shop://a")
        await host.subscribe("shop://secret")
        [process] = world.alive
        for uri in ("shop://a", "shop://b", "shop://secret"):
            process.server.announce(UPDATED, {"uri": uri})
        process.server.announce(TOOLS_CHANGED)
        await settle()
        [update] = host.heard(UPDATED)
        tag = {"_meta": {f"{IO}subscriptionId": id}} if host_era == NEW else {}
        assert update["params"] == {"uri": "shop://a", **tag}
        assert len(host.heard(TOOLS_CHANGED)) == (2 if host_era == NEW else 1)  # One a listen.
        if host_era == NEW:
            host.send(wire.cancel(id))
        else:
            await host.ask("resources/unsubscribe", uri="shop://a")
        await settle()
        assert not process.driver.dispatcher.wants(UPDATED, {"uri": "shop://a"})


@each_pair
@virtual
async def test_an_unknown_resource_has_the_code_of_the_hosts_era(host_era, server_era):
    async with proxied(server_era) as world:
        answer = await (await world.host(host_era)).ask("resources/read", uri="shop://none")
        assert answer["error"]["code"] == (-32602 if host_era == NEW else -32002)


@pytest.mark.parametrize(("code", "seen"), [(7, 7), (-32020, -32603), (-32050, -32603)])
@virtual
async def test_a_new_host_gets_no_code_that_its_revision_has_taken(code, seen):
    async with proxied(OLD) as world:
        answer = await (await world.host(NEW)).call(tag="a", error=[code, "No."])
        assert (answer["error"]["code"], world.runs) == (seen, {"a": 1})
        assert seen == code or str(code) in answer["error"]["message"]


@virtual
async def test_a_demand_to_visit_a_url_becomes_a_question():
    async with proxied(OLD) as world:
        data = {"elicitations": [{**VISIT, "elicitationId": "e"}]}
        params = {"name": "work", "arguments": {"error": [-32042, "Sign in first.", data]}}
        host = await world.host(NEW)
        [(name, asked)] = (await host.ask("tools/call", **params))["result"][
            "inputRequests"
        ].items()
        assert asked == {"method": "elicitation/create", "params": VISIT}
        refusal = {name: {"action": "decline"}}
        assert "error" in await host.ask("tools/call", **params, inputResponses=refusal)
        unable = await world.host(NEW, capabilities={})
        assert (await unable.ask("tools/call", **params))["error"]["code"] == -32021


@virtual
async def test_an_old_host_gets_a_new_servers_messages_in_its_own_form():
    async with proxied(NEW) as world:
        host, visit = await world.host(OLD), {"method": "elicitation/create", "params": VISIT}
        _, [asked] = await call_and_answer(host, accepting, tag="a", questions=1, question=visit)
        assert isinstance(asked["params"]["elicitationId"], str)
        listed = (await host.ask("tools/list"))["result"]
        assert (list(listed), list(listed["tools"][0])) == (["tools"], ["name", "inputSchema"])
        schemas = listed["tools"][1]["inputSchema"]["properties"]
        assert schemas == {"any": {}, "none": {"not": {}}, "text": {"type": "string"}}


@pytest.mark.parametrize(
    ("output", "texts", "wanted"),
    [
        ([41, "я"], [], ['[41, "я"]']),
        (None, [], ["null"]),
        ([1], ["One row."], ["One row.", "[1]"]),
        ([1], ["[ 1 ]"], ["[ 1 ]"]),
    ],
)
@virtual
async def test_an_old_host_gets_output_that_is_no_object_as_text(output, texts, wanted):
    def blocks(texts):
        return [{"type": "text", "text": text} for text in texts]

    async with proxied(NEW) as world:
        more = {"structuredContent": output, "content": blocks(texts)}
        answer = await (await world.host(OLD)).call(more=more)
        assert answer["result"] == {"content": blocks(wanted)}


@virtual
async def test_what_cannot_be_mapped_gets_an_error_that_says_so():
    async with proxied(NEW) as world:
        answer = await (await world.host(R2)).call(tag="a", questions=1)
        assert "cannot be passed on to the host" in answer["error"]["message"]
    async with proxied(OLD) as world:
        await (await world.host(NEW)).call()
        world.alive[0].say(wire.request("q", "roots/list"))
        await settle()
        assert "no call open" in world.alive[0].sent[Side.CLIENT][-1]["error"]["message"]


@pytest.mark.parametrize("version", [R1, R2, OLD])
@virtual
async def test_an_old_server_with_no_tasks_is_offered_its_hosts_revision(version):
    async with proxied(OLD, lambda world: setattr(world, "as_task", None)) as world:
        await world.host(version)
        [offer] = world.alive[0].received("initialize")
        assert (offer["params"]["protocolVersion"], offer["params"]["clientInfo"]) == (
            version,
            wire.INFO,
        )


@virtual
async def test_neither_side_sees_the_others_mistakes():
    async with proxied(OLD) as world:
        host = await world.host(R2)
        [process] = world.alive
        calls = [wire.request(id, "tools/call", name="work") for id in ("x", "y")]
        host.send(calls, wire.cancel("never"), wire.initialize("again"))
        process.say(wire.result(None), wire.result(99), wire.progress("none", 1), wire.log("loud"))
        await settle()
        refusal, batch = host.sent[Side.SERVER][1:]
        assert ("error" in refusal, sorted(each["id"] for each in batch)) == (True, ["x", "y"])
        methods = [each["method"] for each in process.sent[Side.CLIENT]]
        assert (methods.count("initialize"), methods.count("tools/call")) == (1, 2)
        assert "notifications/cancelled" not in methods


@each_pair
@virtual
async def test_a_task_is_waited_for_where_the_host_asks_for_none(host_era, server_era):
    async with proxied(server_era) as world:
        host, reply = await world.host(host_era), accepting("Ada")
        answer, _ = await call_and_answer(host, lambda _: reply, "render", tag="a", questions=1)
        assert (report_in(answer)["answers"], world.runs) == ([reply], {"a": 1})
        assert world.alive[0].received("tasks/get")


@pytest.mark.parametrize("is_on_stdio", [True, False])
@pytest.mark.parametrize("version", [R1, R3])
@virtual
async def test_a_task_is_waited_for_where_the_hosts_revision_has_none(version, is_on_stdio):
    def prepare(world):
        world.versions.append(NEW)
        if is_on_stdio:
            world.proxy.preview(wire.initialize(0, version, ASKABLE))

    async with proxied(OLD, prepare) as world:
        host, roots = await world.host(version), {"roots": []}
        question = {"method": "roots/list"}
        answer, _ = await call_and_answer(
            host, lambda _: roots, "render", tag="a", questions=1, question=question
        )
        assert (report_in(answer)["answers"], world.runs) == ([roots], {"a": 1})
        assert "content" in (await host.ask("tools/call", name="render", task={}))["result"]
        assert "tasks" not in host.answers(0)[0]["result"]["capabilities"]
        assert not host.heard("notifications/tasks/status")


@pytest.mark.parametrize("era", [OLD, NEW])
@virtual
async def test_a_task_passes_through_within_an_era(era):
    async with proxied(era) as world:
        host = await world.host(era, capabilities=wire.TASKS_EXTENSION if era == NEW else {})
        params = {"name": "render", "arguments": {"tag": "a", "hold": True}}
        created = (await host.ask("tools/call", **params, **({"task": {}} if era == OLD else {})))[
            "result"
        ]
        id = created.get("task", created)["taskId"]
        assert (await host.ask("tasks/get", taskId=id))["result"]["status"] == "working"
        world.gates["a"].set()
        await settle()
        assert (await host.ask("tasks/get", taskId=id))["result"]["status"] == "completed"


@each_pair
@virtual
async def test_guards_and_middleware_stand_in_front_of_the_server(host_era, server_era):
    lifecycle = Lifecycle()

    @lifecycle.guard("tools/call")
    def no_shredding(session, message):
        return "Not here." if message.params["name"] == "shred" else None

    async def only_ann(call, proceed):
        if call.principal != "ann":
            raise RpcError(403, "Who are you?")
        return await proceed(call)

    def prepare(world):
        world.proxy.middleware(only_ann)

    async with proxied(server_era, prepare, lifecycle=lifecycle) as world:
        ann, bob = await world.host(host_era, "ann"), await world.host(host_era, "bob")
        assert "Not here." in (await ann.call("shred", tag="a"))["error"]["message"]
        assert (await bob.call(tag="b"))["error"]["code"] == 403
        assert "result" in await ann.call(tag="c")
        assert world.runs == {"c": 1}
