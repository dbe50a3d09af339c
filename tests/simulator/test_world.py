"""The stand-ins fail as the real things do."""

import asyncio
import importlib
import secrets
import time

import httpx2
import pytest

from mcpfsm.aio import Client, ConnectionClosed, Server
from mcpfsm.aio.http import HttpApp
from mcpfsm.verify.simulator.loop import Stuck
from mcpfsm.verify.simulator.simulation import Simulation
from tests.simulator.support import simulated

ERAS = pytest.mark.parametrize("version", ["2025-11-25", "2026-07-28"])


def napper(log):
    server = Server("napper", "1")

    @server.handler("tools/call")
    async def nap(call):
        try:
            for step in range(call.params.get("steps", 0)):
                await call.progress(step, message="." * 10_000)
                log.append(step)
            await asyncio.sleep(call.params.get("seconds", 0))
        finally:
            log.append("tidied up")
        return {"content": []}

    return server


def nap(client, **params):
    return client.request("tools/call", {"name": "nap", **params}, on_progress=lambda _: None)


def test_the_seed_decides_time_and_randomness_inside_only():
    async def look():
        await asyncio.sleep(3600)
        return time.monotonic(), time.time(), secrets.token_hex()

    def run(seed):
        with Simulation(seed) as sim:
            return sim.run(look())

    clock = time.monotonic
    assert run(1) == run(1) != run(2)
    assert run(1)[0] == 3600
    assert time.monotonic is clock
    assert secrets.token_hex() != secrets.token_hex()


def test_an_import_draws_nothing_from_the_seed(tmp_path, monkeypatch):
    (tmp_path / "draws_a_key.py").write_text("import os; KEY = os.urandom(8)")
    monkeypatch.syspath_prepend(tmp_path)

    def run():
        with Simulation(1):
            importlib.import_module("draws_a_key")
            return secrets.token_hex()

    assert run() == run()


def test_a_run_that_cannot_end_says_so():
    async def spin():
        while True:
            await asyncio.sleep(0)

    for work, why in [(asyncio.Event().wait, "no timer"), (spin, "without waiting")]:
        with pytest.raises(Stuck, match=why), Simulation() as sim:
            sim.run(work())


def test_an_exception_that_nobody_catches_is_noted():
    with Simulation() as sim:
        sim.machine("other").call_soon(lambda: 1 / 0)
        sim.run(asyncio.sleep(1))
    assert ["ZeroDivisionError" in error for error in sim.errors] == [True]


@ERAS
@simulated
async def test_a_process_that_crashes_does_not_tidy_up(sim, version):
    log = []
    sim.commands["napper"] = lambda: napper(log)
    async with Client(["napper"], versions=[version]) as client:
        asyncio.get_running_loop().call_later(1, sim.processes[0].crash, "Out of memory")
        with pytest.raises(ConnectionClosed, match="Out of memory"):
            await nap(client, seconds=5)
        await asyncio.sleep(10)
        assert log == []
        await client.open()
        await nap(client, seconds=5)
    assert [process.exit_status for process in sim.processes] == [-9, 0]


@ERAS
@pytest.mark.parametrize("over_http", [False, True])
@simulated
async def test_a_client_that_does_not_read_holds_the_tool_back(sim, version, over_http):
    log = []
    sim.commands["napper"] = lambda: napper(log)
    await sim.site().start(lambda: HttpApp(napper(log)))
    async with Client(sim.site().url if over_http else ["napper"], versions=[version]) as client:
        client.set_reading(False)
        call = asyncio.create_task(nap(client, steps=300))
        await asyncio.sleep(5)
        assert 0 < len(log) < 300
        client.set_reading(True)
        await call


@pytest.mark.parametrize(
    ("fault", "error"),
    [("cut", httpx2.ReadError), ("silence", httpx2.ReadTimeout)],
)
@simulated
async def test_a_request_that_is_lost_on_its_way_reaches_no_worker(sim, fault, error):
    site = sim.site()
    await site.start(lambda: HttpApp(napper([])))
    site.intercept = lambda exchange: getattr(exchange, fault)()
    async with httpx2.AsyncClient(verify=False, timeout=30) as http:
        with pytest.raises(error):
            await http.post(site.url, json={})
    assert [(each.worker, each.is_open) for each in site.exchanges] == [(None, False)]


@simulated
async def test_the_gateway_answers_for_itself(sim):
    site = sim.site()
    async with httpx2.AsyncClient(verify=False) as http:
        assert (await http.get(site.url)).status_code == 503
        site.intercept = lambda exchange: 429
        assert (await http.get(site.url)).headers["retry-after"] == "2"
        site.is_reachable = False
        with pytest.raises(httpx2.ConnectError):
            await http.get(site.url)


@ERAS
@simulated
async def test_a_worker_drains_or_crashes(sim, version):
    site, log, loop = sim.site(), [], asyncio.get_running_loop()
    for end in ("terminate", "crash"):
        worker = await site.start(lambda: HttpApp(napper(log)))
        async with Client(site.url, versions=[version]) as client:
            loop.call_later(1, getattr(worker, end))
            [outcome] = await asyncio.gather(nap(client, seconds=2), return_exceptions=True)
        await worker.exited.wait()
        assert isinstance(outcome, dict if end == "terminate" else ConnectionClosed)
        assert log == ["tidied up"]
