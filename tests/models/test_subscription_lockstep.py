"""The subscription's table against its model, and the client against both."""

import asyncio
import random
from contextlib import suppress

import pytest

from mcpfsm.aio import Client, ConnectionClosed, RequestTimeout, RpcError, Server
from mcpfsm.aio.http import HttpApp
from mcpfsm.core.rows import Table
from mcpfsm.core.subscription import SUBSCRIPTION, Input, State
from mcpfsm.verify.simulator.simulation import Simulation
from models import steps
from tests.wire import R4, R5

STEPS = steps.load("subscription")
URI, UPDATED = "notes://a", "notifications/resources/updated"
#: Longer than the silence after which a stream is given up, with the longest pause after it.
CALM_SECONDS = 420
#: Our server replays no stream, and a holder that is live does not count as overdue.
OUT_OF_REACH = {("restarting", "resume", "none", "live"), ("live", "overdue", "none", "live")}


def as_step(state, given, effect, destination):
    return state.value, given.value, effect.value if effect else "none", destination.value


def test_the_table_has_the_models_steps_and_no_others():
    assert {as_step(*key, *row) for key, row in SUBSCRIPTION.rows.items()} == STEPS


def test_an_input_with_no_row_raises():
    with pytest.raises(RuntimeError, match="no row for grant in live"):
        SUBSCRIPTION.step(State.LIVE, Input.GRANT)


class Walk:
    """Holders come and go while the network fails and the server changes its mind."""

    def __init__(self, sim, seed):
        self.sim, self.random = sim, random.Random(seed)
        self.is_calm = self.refuses = False
        self.heard, self.holders, self.inside = [], [], {}

    def build(self):
        self.server = server = Server("notes", "1", subscribe=True)

        @server.handler("resources/subscribe")
        async def subscribe(call):
            await asyncio.sleep(self.random.choice([0, 0, 2]))
            if self.refuses:
                raise RpcError(-32602, "No.")
            return {}

        @server.handler("resources/unsubscribe")
        async def unsubscribe(call):
            await asyncio.sleep(self.random.choice([0, 2]))
            return {}

        return HttpApp(server)

    def intercept(self, exchange):
        if self.is_calm or self.random.random() < 0.75:
            return None
        if self.random.random() < 0.5:
            asyncio.get_running_loop().call_later(self.random.random() / 10, exchange.cut)
            return None
        return self.random.choice([401, 429, 503])

    async def hold(self, client, wait):
        told = []
        with suppress(ConnectionClosed, RequestTimeout, RpcError):
            async with client.subscription(URI, on_lost=told.append, wait=wait):
                self.inside[asyncio.current_task()] = told
                await asyncio.Future()

    async def move(self, client, site):
        choose = self.random.choice
        match choose(["enter"] * 4 + ["leave"] * 4 + ["cut", "silence", "mind", "reopen"]):
            case "enter" if len(self.holders) < 2:
                self.holders.append(asyncio.create_task(self.hold(client, choose([None, 0, 1]))))
            case "leave" if self.holders:
                self.holders.pop(self.random.randrange(len(self.holders))).cancel()
            case "cut" if site.open_exchanges:
                choose(site.open_exchanges).cut()
            case "silence" if site.open_exchanges:
                choose(site.open_exchanges).silence()
            case "mind":
                self.refuses = self.random.random() < 0.4
            case "reopen":
                await client.close()
                self.is_calm = True
                await client.open()
                self.is_calm = False
        await asyncio.sleep(choose([0, 0.01, 0.5, 3]))

    async def run(self, version):
        site = self.sim.site()
        worker = await site.start(self.build)

        async def change_is_heard():
            await asyncio.sleep(CALM_SECONDS)
            self.heard.clear()
            worker.machine.call_soon(self.server.announce, UPDATED, {"uri": URI})
            await asyncio.sleep(5)
            return bool(self.heard)

        async with Client(
            site.url, versions=[version], on_notification=self.heard.append
        ) as client:
            site.intercept = self.intercept
            for _ in range(80):
                await self.move(client, site)
            self.is_calm = True
            is_heard = await change_is_heard()
            for holder in self.holders:
                assert holder.done() or is_heard or self.inside[holder], "A holder is deaf."
                holder.cancel()
            assert not await change_is_heard(), "The server still holds the subscription."


def test_the_client_takes_each_of_the_models_steps_and_keeps_its_promises(monkeypatch):
    taken, step = set(), Table.step

    def noting(table, state, given):
        row = step(table, state, given)
        if table is SUBSCRIPTION:
            taken.add(as_step(state, given, *row))
        return row

    monkeypatch.setattr(Table, "step", noting)
    for seed in range(200):
        with Simulation(seed) as sim:
            try:
                sim.run(Walk(sim, seed).run(R5 if seed % 3 == 0 else R4))
            except AssertionError as error:
                error.add_note(f"Seed {seed}.")
                raise
        assert not sim.errors, (seed, sim.errors[0])
        if STEPS - taken == OUT_OF_REACH:
            break
    assert STEPS - taken == OUT_OF_REACH
