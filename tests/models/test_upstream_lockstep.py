"""The upstream's table against its model, and the proxy's code against both."""

import asyncio
import itertools
import random

from mcpfsm.aio import Client, ConnectionClosed, Server
from mcpfsm.aio.proxy.upstream import (
    FAILED_SECONDS,
    FIRST_PAUSE_SECONDS,
    MOST_LOSSES,
    REST_SECONDS,
    STEADY_SECONDS,
    Upstream,
)
from mcpfsm.core.rows import Table
from mcpfsm.core.upstream import UPSTREAM
from mcpfsm.core.vocabulary import LOG_LEVELS
from mcpfsm.verify.simulator.simulation import Simulation
from models import steps
from tests.wire import R4

STEPS = steps.load("upstream")
#: A start, a sync and an ending take less than this together.
SLACK = 2
ENDING = 0.3


def as_step(state, given, effect, destination):
    return state.value, given.value, effect.value if effect else "none", destination.value


def test_the_table_has_the_models_steps_and_no_others():
    assert {as_step(*key, *row) for key, row in UPSTREAM.rows.items()} == STEPS


class SlowToClose(Client):
    """A process that has died may leave a descendant, which takes a while to end."""

    async def close(self):
        await super().close()
        if asyncio.current_task() is not self.opening:
            await asyncio.sleep(ENDING)

    async def open(self):
        self.opening = asyncio.current_task()
        await super().open()

    opening = None


class Walk:
    """Requests come while processes fail. It judges by what it sees, and never by the state."""

    def __init__(self, sim, seed):
        self.sim, self.random = sim, random.Random(seed)
        self.fails = self.is_stopped = self.was_asked = False
        self.requests, self.faults = [], []
        #: The losses in a row, the time of the last, and when the present process was synced.
        self.losses, self.lost_at, self.synced_at = 0, -1000.0, None
        self.places = asyncio.Semaphore(1)
        self.levels = itertools.cycle(LOG_LEVELS)
        sim.commands["shop"] = self.build

    @property
    def alive(self):
        return [each for each in self.sim.processes if each.exit_status is None]

    def require(self, holds, fault):
        self.faults += [] if holds else [fault]

    def build(self):
        self.require(len(self.alive) == 1, "Two processes run at once.")
        self.require(self.was_asked, "A process starts before any request.")
        pause = FAILED_SECONDS if self.losses >= MOST_LOSSES else FIRST_PAUSE_SECONDS
        self.require(
            self.sim.now - self.lost_at >= ENDING + pause - 0.001, "A loss has no pause after it."
        )
        if self.fails:
            self.note_loss()
            raise RuntimeError("It cannot start.")
        server = Server("shop", "1", logging=True, relay=True)
        self.upstream.log_level = next(self.levels)
        server.on_startup(lambda: asyncio.sleep(0.3))

        @server.middleware
        async def set_level(call, proceed):
            await asyncio.sleep(0.3)
            if call.params["level"] == self.upstream.log_level:
                self.synced_at = self.sim.now
            return {}

        return server

    def note_loss(self):
        has_lasted = self.synced_at is not None and self.sim.now - self.synced_at > STEADY_SECONDS
        self.losses = 1 if has_lasted else self.losses + 1
        self.lost_at, self.synced_at = self.sim.now, None

    async def request(self):
        began, was_stopped, self.was_asked = self.sim.now, self.is_stopped, True
        is_failed = self.losses >= MOST_LOSSES and 1 < began - self.lost_at < FAILED_SECONDS
        try:
            await self.upstream.ready()
        except ConnectionClosed:
            is_due = self.losses >= MOST_LOSSES and self.sim.now - self.lost_at < 6
            self.require(self.is_stopped or is_due, "A request is refused early.")
        else:
            is_synced = self.synced_at is not None or self.sim.now - self.lost_at < 0.1
            self.require(self.upstream.client.is_open and is_synced, "A request is sent early.")
            self.require(not (self.is_stopped or is_failed), "A request is not refused.")
        patience = 0 if was_stopped or is_failed else (MOST_LOSSES + 1) * SLACK
        self.require(self.sim.now - began <= patience, "A request waits too long.")

    async def move(self):
        match self.random.choice(["request"] * 3 + ["crash"] * 2 + ["mood"]):
            case "request":
                self.requests.append(asyncio.create_task(self.request()))
            case "crash" if self.alive:
                self.note_loss()
                self.alive[0].crash()
            case "mood":
                self.fails = self.random.random() < 0.5
        await asyncio.sleep(self.random.choice([0.05, 0.05, 0.2, 0.2, 0.45, 1.5, 3, 12]))

    async def run(self):
        self.upstream = Upstream(SlowToClose(["shop"], versions=[R4]), self.places)
        for _ in range(self.random.choice([0, 2, 5, 30, 30, 60])):
            await self.move()
        if self.was_asked and self.random.random() < 0.3:
            self.fails = False
            await asyncio.sleep(FAILED_SECONDS + REST_SECONDS + SLACK)
            assert self.synced_at is not None, "The server is left down."
        is_quiet, started = self.sim.now - self.lost_at > 0.4, len(self.sim.processes)
        has_nothing_to_end = is_quiet and not self.alive
        self.is_stopped = True
        self.upstream.stop()
        assert self.upstream.stopped.is_set() or not has_nothing_to_end, "A stop takes time."
        is_ending = self.alive or self.sim.now - self.lost_at < ENDING - 0.001
        assert not (self.upstream.stopped.is_set() and is_ending), "The place is freed early."
        self.requests.append(asyncio.create_task(self.request()))
        await asyncio.wait_for(self.upstream.stopped.wait(), 3 * SLACK)
        assert not self.alive, "A process is left."
        await asyncio.sleep(2 * REST_SECONDS)
        assert len(self.sim.processes) == started, "A process starts after the stop."
        assert all(each.done() and not each.exception() for each in self.requests)
        await asyncio.wait_for(self.places.acquire(), 1)
        assert self.places.locked(), "The place is freed twice."
        assert not self.faults, self.faults[0]


def walk(seeds):
    for seed in range(seeds):
        with Simulation(seed) as sim:
            try:
                sim.run(Walk(sim, seed).run())
            except AssertionError as error:
                error.add_note(f"Seed {seed}.")
                raise
        assert not sim.errors, (seed, sim.errors[0])


def test_the_upstream_keeps_its_promises():
    walk(60)


def test_the_upstream_takes_each_of_the_models_steps_and_no_others(monkeypatch):
    taken, step = set(), Table.step

    def noting(table, state, given):
        row = step(table, state, given)
        if table is UPSTREAM:
            taken.add(as_step(state, given, *row))
        return row

    monkeypatch.setattr(Table, "step", noting)
    walk(120)
    assert taken == STEPS
