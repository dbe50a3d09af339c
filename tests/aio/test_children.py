"""No process outlives its connection, and a server that stops reading costs no memory."""

import asyncio
import subprocess
import sys
import tracemalloc

import pytest

from mcpfsm.aio import Client, ConnectionClosed, RequestTimeout
from mcpfsm.aio.process import ServerProcess
from tests.aio.support import (
    BUSY,
    all_end,
    awkward,
    both_eras,
    is_running,
    python,
    run,
    until,
)

MEGABYTE = {"text": "x" * 1_000_000}


@pytest.mark.parametrize("how", ["stubborn", "leaves a child"])
@run
async def test_closing_leaves_no_process(how):
    async with Client(awkward(how), exit_timeout=0.2) as client:
        pids = (await client.request("tools/list"))["pids"]
        assert all(map(is_running, pids))
    await client.close()
    await all_end(pids)


@pytest.mark.parametrize("ending", ["crash", "close stdout"])
@run
async def test_a_lost_server_is_stopped_without_waiting_for_close(ending):
    async with Client(awkward("stubborn"), exit_timeout=0.1) as client:
        for _ in range(2):
            pids = (await client.request("tools/list"))["pids"]
            with pytest.raises(ConnectionClosed):
                await client.request("tools/call", {"name": ending})
            await all_end(pids)
            await client.open()


@run
async def test_opening_twice_at_once_starts_one_process():
    client = Client(awkward("refuses"))
    outcomes = await asyncio.gather(client.open(), client.open(), return_exceptions=True)
    await client.close()
    assert [type(outcome) for outcome in outcomes] == [type(None), RuntimeError]


@run
async def test_cancelling_the_close_kills_at_once():
    client = Client(awkward("stubborn"), exit_timeout=600)
    await client.open()
    pids = (await client.request("tools/list"))["pids"]
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(client.close(), 0.1)
    await all_end(pids)


def test_a_program_that_forgets_to_close_leaves_no_process():
    script = f"""if True:
        import asyncio
        from mcpfsm.aio import Client
        client, loop = Client({awkward("stubborn")!r}), asyncio.new_event_loop()
        loop.run_until_complete(client.open())
        print(*loop.run_until_complete(client.request("tools/list"))["pids"])
    """
    done = subprocess.run([sys.executable, "-c", script], input=b"", capture_output=True)
    pids = list(map(int, done.stdout.split()))
    assert len(pids) == 2, done.stderr
    asyncio.run(all_end(pids))


@both_eras
@run
async def test_reopening_renews_the_subscriptions_and_reports_the_gap(version):
    heard = []
    async with Client(BUSY, versions=[version], on_notification=heard.append) as client:
        async with client.subscription("a://b"):
            with pytest.raises(ConnectionClosed):
                await client.request("tools/call", {"name": "die"})
            await client.open()
            assert heard[-1].params == {"uri": "a://b"}
            await client.request("tools/call", {"name": "touch"})
        await client.request("tools/call", {"name": "touch"})
    assert [event.params["uri"] for event in heard if "uri" in event.params] == ["a://b"] * 2


@run
async def test_requests_for_a_server_that_stopped_reading_are_not_kept():
    async with Client(awkward("refuses"), exit_timeout=0.1) as client:
        await client.request("tools/call", {"name": "stop reading"})
        tracemalloc.start()
        try:
            calls = [client.request("tools/call", MEGABYTE, timeout=0.05) for _ in range(300)]
            outcomes = await asyncio.gather(*calls, return_exceptions=True)
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert {type(outcome) for outcome in outcomes} == {RequestTimeout}
    assert "not sent" in str(outcomes[-1])
    assert peak < 12_000_000


@run
async def test_large_requests_to_a_server_that_reads_all_get_through():
    async with Client(awkward("refuses")) as client:
        results = await asyncio.gather(*(client.request("tools/list", MEGABYTE) for _ in range(12)))
    assert ["pids" in result for result in results] == [True] * 12


@run
async def test_what_cannot_wait_for_a_stopped_server_closes_the_connection():
    options = {"capabilities": {"roots": {"listChanged": True}}, "exit_timeout": 0.1}
    async with Client(awkward("refuses"), **options) as client:
        pid, _ = (await client.request("tools/call", {"name": "stop reading"}))["pids"]

        async def flood():
            for _ in range(50):
                client.notify("notifications/roots/list_changed", MEGABYTE)
                await asyncio.sleep(0)

        with pytest.raises(ConnectionClosed, match="stopped reading"):
            await flood()
        await all_end([pid])


@run
async def test_output_can_be_paused_and_none_is_lost():
    chunks, errors, ended = [], [], asyncio.Event()
    code = "import sys; print('up', file=sys.stderr); sys.stdout.buffer.write(b'x' * 3_000_000)"
    process = await ServerProcess.start(
        python(code), chunks.append, ended.set, on_stderr=errors.append
    )
    try:
        process.pause_reading()
        await until(lambda: errors)
        await asyncio.sleep(0.1)
        assert sum(map(len, chunks)) <= 64 * 1024
        assert process.exit_status is None
        process.resume_reading()
        await ended.wait()
    finally:
        await process.stop(60)
    assert (b"".join(chunks), process.exit_status) == (b"x" * 3_000_000, 0)


@pytest.mark.parametrize("how", ["refuses", "leaves a child"])
@run
async def test_a_process_that_was_left_behind_is_noticed(how):
    process = await ServerProcess.start(awkward(how), print, lambda: None)
    process.close_stdin()
    await process.exited.wait()
    assert process.has_descendants == (how == "leaves a child")
    await process.stop(0.1)
    await until(lambda: not process.has_descendants)  # A kill takes a moment.
