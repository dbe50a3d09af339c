"""What an embedder is given, tried through a client in memory."""

import asyncio
import logging
import subprocess
import sys

import pytest

from mcpfsm import Lifecycle, LocalProtocolError, Method
from mcpfsm.aio import Client, ConnectionClosed, RpcError, Server
from tests.aio.support import both_eras, until
from tests.simulator.support import simulated
from tests.wire import FORM, R4, R5, ROOT

UPDATED = "notifications/resources/updated"
NAME = {"method": "elicitation/create", "params": FORM}
ROOTS = {"method": "roots/list"}
ACME = Method("acme/reindex", ("experimental", "acme"))


async def nothing(_):
    return {}


def serving(handler=nothing, **options):
    server = Server("s", "1", **options)
    server.handler("tools/call")(handler)
    return server


def call(client, name="t"):
    return client.request("tools/call", {"name": name}, timeout=30)


# The session, and its hooks.


@both_eras
@simulated
async def test_a_call_knows_its_id_headers_and_session(version):
    seen = []

    async def count(call):
        seen.append((call.id, call.session))
        return {"about": [call.principal, dict(call.headers)]}

    server = serving(count)
    options = {"versions": [version], "principal": "ada", "headers": {"X-Tenant": "7"}}
    async with Client(server, **options) as ada, Client(server, versions=[version]) as other:
        results = [(await call(client))["about"] for client in (ada, ada, other)]
    tenant = {"x-tenant": "7"}
    assert results == [["ada", tenant], ["ada", tenant], [None, {}]]
    (first_id, first), (second_id, second), (_, third) = seen
    assert first_id != second_id
    assert (first.id == second.id) == (version != R5)
    assert second.id != third.id


@both_eras
@simulated
async def test_hooks_run_once_and_in_order(version):
    story = []

    async def handle(call):
        story.append("call")
        return {}

    server = serving(handle)
    server.on_startup(lambda: story.append("startup"))
    server.on_shutdown(lambda: story.append("shutdown"))

    @server.on_ready
    async def slow(session):
        await asyncio.sleep(0.02)
        story.append(f"ready {session.agreement.version}")

    @server.on_close
    async def release(session):
        await asyncio.sleep(0)
        story.append(f"close {session.state}")

    async with Client(server, versions=[version]) as client:
        await call(client)
    await client.close()
    ready = [f"ready {R4}"] if version == R4 else []
    assert story == ["startup", *ready, "call", "close CLOSED", "shutdown"]


@simulated
async def test_a_hook_that_fails_or_hangs_stops_no_other(sim, caplog):
    server, ran = serving(drain_timeout=0), []
    for register in (server.on_ready, server.on_close):
        register(lambda session: 1 / 0)
        register(lambda session: ran.append(session.state))
        register(lambda session: 1 / 0)
    server.on_close(lambda session: asyncio.sleep(600))
    async with Client(server, versions=[R4]) as client:
        assert await call(client) == {}
    assert ran == ["READY", "CLOSED"]
    assert caplog.text.count("hook failed") == 4
    assert "on_close hook was cancelled" in caplog.text
    sim.errors.clear()


@simulated
async def test_on_close_runs_after_the_handlers_have_ended():
    story = []

    async def wait(call):
        try:
            story.append("started")
            await asyncio.sleep(600)
        finally:
            await asyncio.sleep(0.01)
            story.append("cleaned up")

    server = serving(wait, drain_timeout=0)
    server.on_close(lambda session: story.append("closed"))
    async with Client(server) as client:
        pending = asyncio.create_task(call(client))
        await until(lambda: story)
    with pytest.raises((RpcError, ConnectionClosed)):
        await pending
    assert story == ["started", "cleaned up", "closed"]


@simulated
async def test_clients_that_connect_together_wait_for_one_start_up():
    server, started = serving(), []

    @server.on_startup
    async def start():
        await asyncio.sleep(0.02)
        started.append(True)

    async def visit():
        async with Client(server):
            return len(started)

    assert await asyncio.gather(visit(), visit()) == [1, 1]


# Guards and middleware.


@both_eras
@simulated
async def test_a_guard_refuses_before_any_middleware(version):
    lifecycle, passed = Lifecycle(), []

    @lifecycle.guard("tools/call")
    def only_echo(session, message):
        return None if message.params["name"] == "echo" else f"Not for {session.principal}."

    server = serving(lifecycle=lifecycle)

    @server.middleware
    async def note(call, proceed):
        passed.append(call.params["name"])
        return await proceed(call)

    async with Client(server, versions=[version], principal="ada") as client:
        await call(client, "echo")
        with pytest.raises(RpcError, match="Not for ada") as refused:
            await call(client, "rm")
    assert (refused.value.data["rule"], passed) == ("only-echo", ["echo"])


@both_eras
@simulated
async def test_a_clients_guard_refuses_a_question_in_either_era(version):
    lifecycle, asked = Lifecycle(), []

    @lifecycle.guard("elicitation/create")
    def no_questions(session, message):
        return "The user is away."

    async def elicit(params):
        asked.append(params)
        return {"action": "accept"}

    async def ask(call):
        return await call.ask({"name": NAME})

    options = {"lifecycle": lifecycle, "handlers": {"elicitation/create": elicit}}
    async with Client(serving(ask), versions=[version], **options) as client:
        with pytest.raises(RpcError, match="The user is away"):
            await call(client)
    assert asked == []


@simulated
async def test_both_sides_callbacks_get_their_own_session():
    theirs, ours, entered = Lifecycle(), Lifecycle(), []
    theirs.on_enter_READY(lambda event: entered.append(event.model.principal))
    ours.on_enter_READY(lambda event: entered.append(event.model))
    options = {"versions": [R4], "principal": "ada", "lifecycle": ours}
    async with Client(serving(lifecycle=theirs), **options) as client:
        await call(client)
        assert entered == [client.session, "ada"]


@both_eras
@simulated
async def test_middleware_nests_and_may_change_or_replace_a_call(version):
    async def echo(call):
        return {"path": [call.params["name"]]}

    server = serving(echo)

    @server.middleware
    async def outer(call, proceed):
        if call.params["name"] == "refused":
            raise RpcError(-32001, "No.")
        return {"path": ["outer", *(await proceed(call))["path"]]}

    @server.middleware
    async def inner(call, proceed):
        call.params = {"name": call.params["name"].upper()}
        return {"path": ["inner", *(await proceed(call))["path"]]}

    async with Client(server, versions=[version]) as client:
        assert (await call(client, "a"))["path"] == ["outer", "inner", "A"]
        with pytest.raises(RpcError, match="-32001"):
            await call(client, "refused")


def test_mistakes_with_middleware_are_named():
    server = serving()
    with pytest.raises(TypeError, match="async def"):
        server.middleware(lambda call, proceed: proceed(call))
    assert server.config
    with pytest.raises(RuntimeError, match="before the server starts"):
        server.middleware(nothing)


# Announcements and subscriptions.


def notes(refused_by):
    """A server on which nobody may subscribe to `notes://all/theirs`."""
    lifecycle = Lifecycle()
    server = serving(subscribe=True, lifecycle=lifecycle)
    server.handler("resources/read")(nothing)

    async def check(call):
        await asyncio.sleep(0)
        if call.method == "resources/subscribe" and call.params["uri"] == "notes://all/theirs":
            raise RpcError(-32602, "Not yours.")
        return {}

    async def layer(call, proceed):
        return await check(call) or await proceed(call)

    def own_notes(session, message):
        return "Not yours." if message.params["uri"] == "notes://all/theirs" else None

    match refused_by:
        case "handler":
            server.handler("resources/subscribe")(check)
        case "middleware":
            server.middleware(layer)
        case "guard":
            lifecycle.guard("resources/subscribe")(own_notes)
    return server


@pytest.mark.parametrize("refused_by", ["handler", "middleware", "guard"])
@both_eras
@simulated
async def test_a_refused_subscription_is_not_had_in_any_era_nor_through_a_parent(
    version, refused_by
):
    server, heard = notes(refused_by), []
    async with Client(server, versions=[version], on_notification=heard.append) as client:
        with pytest.raises(RpcError):
            await client.subscription("notes://all/theirs").__aenter__()
        async with client.subscription("notes:", "notes://all"):
            for uri in ("notes://all/theirs", "notes://all/mine"):
                server.announce(UPDATED, {"uri": uri})
            await until(lambda: heard)
            await call(client)
    assert [event.params["uri"] for event in heard] == ["notes://all/mine"]


@simulated
async def test_a_listen_gets_the_part_that_was_granted(caplog):
    server, heard = notes("handler"), []
    uris = "notes://all/theirs", "notes://all/mine"
    async with Client(server, on_notification=heard.append) as client, client.subscription(*uris):
        for uri in uris:
            server.announce(UPDATED, {"uri": uri})
        await call(client)
    assert [event.params["uri"] for event in heard] == ["notes://all/mine"]
    assert "did not grant a subscription to notes://all/theirs" in caplog.text


@simulated
async def test_a_subscribe_handler_that_asks_a_question_grants_nothing_to_a_listen():
    server = serving(subscribe=True)

    @server.handler("resources/subscribe")
    async def confirm_first(call):
        return await call.ask({"sure": NAME})

    async with Client(server, handlers={"elicitation/create": nothing}) as client:
        with pytest.raises(RpcError, match="did not grant"):
            await client.subscription("notes://all/theirs").__aenter__()


@both_eras
@simulated
async def test_an_announcement_for_a_principal_reaches_no_other(version):
    server, heard = notes(None), {"ada": [], "bob": [], None: []}
    clients = [
        Client(server, versions=[version], principal=name, on_notification=events.append)
        for name, events in heard.items()
    ]
    ada, bob, nobody = clients
    async with (
        ada,
        bob,
        nobody,
        ada.subscription("notes://all"),
        bob.subscription("notes://all"),
        nobody.subscription("notes://all"),
    ):
        server.announce(UPDATED, {"uri": "notes://all/private"}, principal="ada")
        server.announce(UPDATED, {"uri": "notes://all/public"})
        await asyncio.gather(*map(call, clients))
    assert {name: [event.params["uri"] for event in events] for name, events in heard.items()} == {
        "ada": ["notes://all/private", "notes://all/public"],
        "bob": ["notes://all/public"],
        None: ["notes://all/public"],
    }


@both_eras
@simulated
async def test_leaving_one_subscription_keeps_another_to_the_same_uri(version):
    server, heard = notes(None), []
    client = Client(server, versions=[version], on_notification=heard.append)
    async with client, client.subscription("notes://all/a"):
        async with client.subscription("notes://all/a"):
            pass
        await call(client)
        server.announce(UPDATED, {"uri": "notes://all/a"})
        await call(client)
    assert len(heard) == 1


# Questions from several tasks.


async def in_a_task_group(*questions):
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(question) for question in questions]
    return [task.result() for task in tasks]


async def in_nested_task_groups(*questions):
    return (await in_a_task_group(in_a_task_group(*questions)))[0]


async def gathering_exceptions(*questions):
    return await asyncio.gather(*questions, return_exceptions=True)


@pytest.mark.parametrize(
    "together", [in_a_task_group, in_nested_task_groups, asyncio.gather, gathering_exceptions]
)
@both_eras
@simulated
async def test_tasks_can_ask_side_by_side(version, together):
    runs = []

    async def ask(call):
        runs.append(call.id)
        return {"answers": await together(call.ask({"name": NAME}), call.ask({"roots": ROOTS}))}

    async def answer(params):
        return {"action": "decline"} if "message" in params else {"roots": []}

    handlers = dict.fromkeys(["elicitation/create", "roots/list"], answer)
    async with Client(serving(ask), versions=[version], handlers=handlers) as client:
        result = await call(client)
    assert result["answers"] == [{"name": {"action": "decline"}}, {"roots": {"roots": []}}]
    assert len(runs) == 1


@both_eras
@pytest.mark.parametrize("has_middleware", [False, True])
@simulated
async def test_changing_the_params_does_not_spoil_a_question(version, has_middleware):
    async def ask_twice(call):
        await call.ask({"first": ROOTS})
        del call.params["arguments"]["path"]
        return await call.ask({"second": ROOTS})

    async def stamp(call, proceed):
        call.params["arguments"]["request"] = call.id
        return await proceed(call)

    async def roots(params):
        return {"roots": []}

    server = serving(ask_twice, state_key="text, as from the environment")
    if has_middleware:
        server.middleware(stamp)
    async with Client(server, versions=[version], handlers={"roots/list": roots}) as client:
        result = await client.request("tools/call", {"name": "t", "arguments": {"path": "a"}})
    assert result["second"] == {"roots": []}


@both_eras
@simulated
async def test_middleware_that_rewrites_a_uri_does_not_move_the_subscription(version):
    server, heard = notes(None), []

    @server.middleware
    async def rewrite(call, proceed):
        call.params["uri"] = "file:///notes/all"
        return await proceed(call)

    client = Client(server, versions=[version], on_notification=heard.append)
    async with client, client.subscription("notes://all"):
        for uri in ("file:///notes/all", "notes://all"):
            server.announce(UPDATED, {"uri": uri})
        await until(lambda: heard)
    assert [event.params["uri"] for event in heard] == ["notes://all"]


@both_eras
@simulated
async def test_a_handler_that_takes_the_uri_out_does_not_lose_the_subscription(version):
    server, heard = serving(subscribe=True), []

    @server.handler("resources/subscribe")
    async def subscribe(call):
        del call.params["uri"]
        return {}

    client = Client(server, versions=[version], on_notification=heard.append)
    async with client, client.subscription("notes://all"):
        server.announce(UPDATED, {"uri": "notes://all"})
        await until(lambda: heard)
    assert [event.params["uri"] for event in heard] == ["notes://all"]


@simulated
async def test_headers_in_memory_ignore_case_as_they_do_over_http():
    async def read(call):
        return {"tenant": call.headers["X-TENANT"]}

    async with Client(serving(read), headers={"X-Tenant": "7"}) as client:
        assert (await call(client))["tenant"] == "7"


@both_eras
@simulated
async def test_an_error_in_a_task_group_is_still_answered(sim, version, caplog):
    async def fail(error):
        raise error

    async def handle(call):
        match call.params["name"]:
            case "lacks a capability":
                await in_a_task_group(call.ask({"roots": ROOTS}))
            case "has a bug":
                await in_a_task_group(fail(RpcError(-32001, "No.")), fail(KeyError()))
            case _:
                await in_a_task_group(fail(BaseException()))

    async with Client(serving(handle), versions=[version]) as client:
        with pytest.raises(RpcError, match="roots"):
            await call(client, "lacks a capability")
        for name in ("has a bug", "raises what is no Exception"):
            with pytest.raises(RpcError, match="Internal error"):
                await call(client, name)
    assert [record.levelno for record in caplog.records] == [logging.ERROR] * 2
    sim.errors.clear()


@both_eras
@simulated
async def test_middleware_can_ask_too(version):
    async def ask(call):
        return await call.ask({"roots": ROOTS})

    server = serving(ask)

    @server.middleware
    async def confirm(call, proceed):
        return await call.ask({"sure": NAME}) | await proceed(call)

    async def answer(params):
        return {"action": "accept"} if "message" in params else {"roots": []}

    handlers = dict.fromkeys(["elicitation/create", "roots/list"], answer)
    async with Client(server, versions=[version], handlers=handlers) as client:
        result = await call(client)
    assert (result["sure"], result["roots"]) == ({"action": "accept"}, {"roots": []})


# Capabilities and methods of one's own.


@both_eras
@simulated
async def test_a_server_keeps_the_capabilities_and_methods_that_it_is_given(version):
    unserved = Method("acme/other", ("experimental", "other"))
    given = {"prompts": {}, "experimental": {"acme": {"level": 2}}, "tools": {"listChanged": True}}
    server = serving(capabilities=given, methods=[ACME, unserved])
    server.handler("acme/reindex")(nothing)
    assert server.config.method("acme/reindex") == ACME
    assert server.config.method("acme/other") == unserved
    async with Client(server, versions=[version], methods=[ACME, unserved]) as client:
        assert client.agreement.server_capabilities == given
        assert (await client.request("prompts/list"))["prompts"] == []
        await client.request("acme/reindex")
        with pytest.raises(LocalProtocolError, match="other"):
            await client.request("acme/other")


@simulated
async def test_a_clients_handler_for_its_own_method_declares_the_capability():
    confirm = Method("acme/confirm", ("experimental", "acme"), sender=None)
    options = {"methods": [confirm], "capabilities": {"experimental": {"other": {}}}}

    async def show(call):
        return call.client_capabilities

    async with Client(serving(show), handlers={confirm.name: nothing}, **options) as client:
        assert (await call(client))["experimental"] == {"acme": {}, "other": {}}


def test_a_principal_is_only_for_a_server_in_memory():
    with pytest.raises(TypeError, match="principal"):
        Client(["server"], principal="ada")


@pytest.mark.slow
def test_the_example():
    shown = subprocess.check_output(
        [sys.executable, ROOT / "examples/embedding.py", "--check"], text=True
    )
    assert shown.splitlines() == [
        "ada: Kept as note 1.",
        "ada: Kept as note 2.",
        "ada: Buy milk. Call home.",
        "ada: Kept as note 1.",
        "ada: note is not allowed now: this quota is open, and note needs quota_left. "
        "No other tool is allowed.",
        "ada: Water the plants.",
        "bob: Kept as note 1.",
        "bob: Mend the fence.",
        "The quota held in 20 simulated runs.",
    ]
