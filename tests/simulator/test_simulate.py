"""`simulate`, on servers such as its users write."""

import asyncio
import re
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import httpx2
import pytest

from mcpfsm import Lifecycle, Workflow
from mcpfsm.aio import Server
from mcpfsm.cli import main as mcpfsm
from mcpfsm.verify import Report, VerifyError, simulate
from mcpfsm.verify.simulator import real_io, trial

DONE = {"content": []}
CONFIRM = {
    "method": "elicitation/create",
    "params": {
        "message": "Buy?",
        "requestedSchema": {"type": "object", "properties": {"sure": {"type": "boolean"}}},
    },
}


def shop(buy, **handler_options):
    """What builds a server with one credit, which a guard checks. `buy(books, call)` spends it."""

    def build():
        lifecycle, books = Lifecycle(), SimpleNamespace(credits=1, served=0)

        @lifecycle.guard("tools/call")
        def has_credit(session, message):
            return None if books.credits > 0 else "No credit is left."

        server = Server("shop", "1", lifecycle=lifecycle, state_key="k" * 16)
        server.books = books

        @server.handler("tools/call", **handler_options)
        async def call_tool(call):
            return await buy(books, call) or DONE

        return server

    return build


def served_once(server):
    assert server.books.served <= 1, "One credit bought two."


def run(build, invariant=served_once, **options):
    return simulate(
        build, **{"calls": {"buy": {}}, "invariant": invariant, "seed": 1, "runs": 100} | options
    )


async def spend_late(books, call):
    await asyncio.sleep(30)
    books.credits -= 1
    books.served += 1


async def spend_first(books, call):
    if books.credits < 1:
        return DONE | {"isError": True}
    books.credits -= 1
    await asyncio.sleep(30)
    books.served += 1
    return DONE


@pytest.fixture(params=["with Redis", "without"])
def either_way(request, monkeypatch):
    if request.param == "without":
        monkeypatch.setattr(trial, "can_share_state", lambda: False)
    elif not trial.can_share_state():
        pytest.skip("Redis in memory needs lupa")


def test_a_credit_that_is_spent_late_is_found_shrunk_repeated_and_drawn(tmp_path, capfd):
    report = run(shop(spend_late))
    assert isinstance(report, Report)
    [finding] = report.findings
    assert finding.message.startswith("served_once failed: One credit bought two. On one worker:")
    assert finding.message.count("client") == 2
    assert "; at once client" in finding.message
    assert not finding.intermittent
    with pytest.raises(AssertionError, match=r"seed=(\d+), runs=1") as raised:
        report.check()
    seed = int(str(raised.value).partition("seed=")[2].partition(",")[0])
    assert run(shop(spend_late), seed=seed, runs=1).findings == [finding]
    assert mcpfsm(["diagram", str(finding.save(tmp_path))]) == 0
    assert capfd.readouterr().out == report.diagram()
    assert report.diagram().count("tools/call") >= 2


@pytest.mark.parametrize("options", [{}, {"as_task": "optional"}])
def test_the_mended_server_is_spared(either_way, options):
    report = run(shop(spend_first, **options), runs=8)
    assert report.findings == []
    assert ["lupa" in each for each in report.warnings] == [True] * (not trial.can_share_state())


@pytest.mark.slow
def test_a_quota_that_each_worker_keeps_for_itself_is_found(either_way):
    served = []

    async def buy(books, call):
        if books.credits:
            books.credits -= 1
            served.append(call.principal)

    def build():
        served.clear()
        return shop(buy)()

    def once(server):
        return len(served) <= 1

    assert "On two workers" in run(build, once).findings[0].message
    assert run(build, once, workers=1, runs=20).findings == []


async def lose_the_credit_if_cancelled(books, call):
    try:
        await asyncio.sleep(30)
    except asyncio.CancelledError:
        books.served = 2
        raise


async def serve_though_declined(books, call):
    if (await call.ask({"sure": CONFIRM}))["sure"]["action"] == "decline":
        books.served = 2


async def serve_each_time_that_the_answer_comes(books, call):
    await call.ask({"sure": CONFIRM})
    state = call.params.get("requestState")
    books.served += 2 * (state is not None and getattr(books, "last", None) == state)
    books.last = state


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (shop(lose_the_credit_if_cancelled), ("cancels", "closes", "vanishes")),
        (shop(serve_though_declined), ("answers decline",)),
        (shop(serve_each_time_that_the_answer_comes, rerun=True), ("its last call again",)),
    ],
)
def test_clients_give_up_decline_and_repeat(build, words):
    [finding] = run(build, workers=1, principals=["ada"]).findings
    assert any(word in finding.message for word in words)


def test_both_eras_and_each_principal_call_and_fill_in_a_form():
    seen = set()

    async def note(books, call):
        answer = (await call.ask({"sure": CONFIRM}))["sure"]
        if answer.get("content") == {"sure": True}:
            seen.add((call.version, call.principal))

    assert run(shop(note), runs=15, principals=["Zoë", None], workers=1).findings == []
    assert seen == {(era, who) for era in ("2025-11-25", "2026-07-28") for who in ("Zoë", None)}


def orders(edges):
    """What builds a server whose orders have these edges, and which notes what is done to them."""

    def build():
        shape = {"states": ["open", "paid", "shipped"], "initial": "open", "transitions": edges}
        workflow = Workflow("order", opened_by="create", handle="order_id", **shape)
        server = Server("shop", "1", workflows=[workflow])

        @server.handler("tools/call")
        async def call_tool(call):
            await asyncio.sleep(1)
            DONE_TO.append((call.workflow.id, call.params["name"]))
            return DONE | {"structuredContent": {"order_id": call.workflow.id}}

        DONE_TO.clear()
        return server

    return build


DONE_TO = []
EDGES = [["pay", "open", "paid"], ["ship", "paid", "shipped"]]


def never_shipped_and_refunded(server):
    assert not any(tool == "refund" and (order, "ship") in DONE_TO for order, tool in DONE_TO)


@pytest.mark.slow
def test_handles_are_passed_along_a_workflow_s_edges():
    build = orders([*EDGES, ["refund", "*", None]])
    [finding] = run(build, never_shipped_and_refunded, calls=(), workers=1).findings
    assert sorted(re.findall(r"\) calls (\w+)", finding.message)) == [
        "create",
        "pay",
        "refund",
        "ship",
    ]


def test_a_right_workflow_is_spared(either_way):
    build = orders([*EDGES, ["refund", "paid", None, lambda event: False]])
    report = run(build, never_shipped_and_refunded, calls=(), runs=12)
    assert report.findings == []
    assert report.warnings[0].startswith("No call of refund succeeded.")


def test_a_tool_that_runs_off_its_workflow_s_path_is_a_finding(monkeypatch):
    monkeypatch.setattr(Workflow, "_enter", lambda *arguments: None)
    [finding] = run(orders(EDGES), lambda server: True, calls=(), workers=1).findings
    assert finding.rule == "workflow-path"
    assert "pay ran on an instance of order that was paid" in finding.message


def test_a_handler_that_raises_is_reported_and_so_is_a_tool_that_never_succeeds():
    async def fail(books, call):
        raise KeyError("price")

    report = run(shop(fail), runs=3, workers=1)
    [finding] = report.findings
    assert (finding.rule, finding.level) == ("uncaught-exception", "should")
    assert finding.message.startswith("KeyError: 'price'")
    assert finding.message.count("client") == 1
    assert report.warnings[0].startswith("No call of buy succeeded.")


def test_a_function_in_a_thread_sleeps_in_virtual_time_and_may_block():
    def spend(books):
        with sqlite3.connect(":memory:") as database:
            [(price,)] = database.execute("select 1")
        database.close()
        time.sleep(30)
        books.credits, books.served = books.credits - price, books.served + 1

    threads = threading.active_count()
    [finding] = run(shop(lambda books, call: asyncio.to_thread(spend, books))).findings
    assert finding.rule == "invariant"
    assert threading.active_count() == threads


@pytest.mark.parametrize("kind", ["mcp.server.mcpserver.MCPServer", "fastmcp.FastMCP"])
def test_a_wrapped_server_s_plain_def_tool_runs(kind):
    module, _, name = kind.rpartition(".")
    new_server = getattr(pytest.importorskip(module, reason=f"needs {module}"), name)
    from mcpfsm.sdk import wrap

    def build():
        mcp, books = new_server("shop"), SimpleNamespace(credits=1, served=0)

        @mcp.tool()
        def buy() -> str:
            if books.credits > 0:
                time.sleep(30)
                books.credits, books.served = books.credits - 1, books.served + 1
            return "Done."

        server = wrap(mcp)
        server.books = books
        return server

    assert [finding.rule for finding in run(build, runs=20).findings] == ["invariant"]


def test_a_sleep_that_blocks_the_loop_is_virtual_too():
    async def block(books, call):
        began = time.monotonic()
        time.sleep(20)
        books.served = 2 * (time.monotonic() - began > 19)

    assert run(shop(block), workers=1).failing()


async def post():
    async with httpx2.AsyncClient() as http:
        await http.post("http://localhost/mcp")


async def start_a_thread():
    threading.Thread(target=print).start()


async def wait_for_the_loop_in_a_thread():
    loop, woken = asyncio.get_running_loop(), threading.Event()
    await asyncio.to_thread(lambda: (loop.call_soon_threadsafe(woken.set), woken.wait(1)))


@pytest.mark.parametrize(
    ("reach_out", "words"),
    [
        (lambda: asyncio.open_connection("127.0.0.1", 1), "uses a socket"),
        (lambda: asyncio.create_subprocess_exec(sys.executable, "-V"), "starts a process"),
        (post, "HTTP request to localhost"),
        (start_a_thread, "starts a thread"),
        (lambda: asyncio.get_running_loop().run_in_executor(ThreadPoolExecutor(), int), "executor"),
        (wait_for_the_loop_in_a_thread, "blocks a thread"),
    ],
)
def test_real_waiting_gets_a_message_even_if_the_handler_catches_it(reach_out, words, monkeypatch):
    async def handle(books, call):
        try:
            await reach_out()
        except Exception:
            return DONE

    monkeypatch.setattr(real_io, "BLOCKING_SECONDS", 0.05)
    with pytest.raises(VerifyError, match=f"The server .*{words}.*stand-in"):
        run(shop(handle))


def test_state_that_build_does_not_reset_is_named_as_the_cause():
    served = []

    async def buy(books, call):
        served.append(call)

    with pytest.raises(VerifyError, match="has to reset"):
        run(shop(buy), lambda server: len(served) < 20, workers=1)


async def not_plain(server):
    pass


def fails_to_start():
    server = shop(spend_first)()
    server.on_startup(lambda: 1 / 0)
    return server


ONE_SERVER = shop(spend_first)()


@pytest.mark.parametrize(
    ("build", "options", "error", "words"),
    [
        (ONE_SERVER, {}, TypeError, "not the server itself"),
        (lambda: ONE_SERVER, {}, VerifyError, "new one"),
        (lambda: None, {}, TypeError, "not NoneType"),
        (fails_to_start, {}, ZeroDivisionError, "zero"),
        (shop(spend_first), {"invariant": not_plain}, TypeError, "plain function"),
        (shop(spend_first), {"invariant": lambda server: server.typo}, AttributeError, "typo"),
        (shop(spend_first), {"calls": {}}, ValueError, "at least one call"),
        (shop(spend_first), {"principals": "ada"}, TypeError, "list of names"),
    ],
)
def test_a_mistake_in_the_arguments_is_raised(build, options, error, words):
    with pytest.raises(error, match=words):
        run(build, **options)


def test_it_can_be_called_from_a_coroutine():
    async def test():
        report = run(shop(spend_late), workers=1)
        await asyncio.sleep(0)
        return report

    assert asyncio.run(test()).failing()


def test_it_needs_only_the_extra_verify():
    script = (
        "import sys\n"
        "sys.modules.update(dict.fromkeys(['lupa', 'redis', 'uvicorn', 'httptools', 'uvloop']))\n"
        "from mcpfsm.aio import Server\n"
        "from mcpfsm.verify import simulate\n"
        "build = lambda: Server('empty', '1')\n"
        "print(simulate(build, calls={'buy': {}}, invariant=lambda server: True, runs=4))"
    )
    assert "lupa and redis" in subprocess.check_output([sys.executable, "-c", script], text=True)
