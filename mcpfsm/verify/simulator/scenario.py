"""One run: users act while things go wrong, then the faults end, and then everybody leaves."""

import asyncio
from collections.abc import Callable

from ...core.methods import RESOURCE_UPDATED
from .deployment import Deployment
from .faults import Faults
from .loop import Machine
from .plan import Plan
from .shop import Books, inbox_of, secret_of
from .simulation import Simulation
from .user import MOVES, NEWS, TOOLS_CHANGED, Order, User

#: How long "in the end" may take. It is longer than any timeout or pause in mcpfsm's defaults.
PATIENCE_SECONDS = 15 * 60
#: A call after the faults may still be the one that finds out about them.
_LAST_TRIES = 4


class Scenario:
    """It only acts, and notes what it sees. `invariants` judges."""

    def __init__(self, simulation: Simulation, plan: Plan) -> None:
        self.simulation, self.plan, self.books = simulation, plan, Books()
        self.deployment = Deployment(simulation, plan, self.books)
        self.users: list[User] = []
        #: For each change, its topic, its time and, with Redis, the one worker that knew of it.
        self.changes: list[tuple[str, float, Machine | None]] = []
        self.move_times: list[float] = []
        self.has_had_faults = False
        #: What was still so when patience ran out, in each phase.
        self.unanswered: list[Order] = []
        self.unheard: list[str] = []
        self.unserved: list[Order] = []
        self.left_running: list[str] = []

    async def play(self) -> None:
        simulation, plan = self.simulation, self.plan
        simulation.latency = plan.latency
        await self.deployment.start()
        for name, versions in plan.users.items():
            self.users.append(User(simulation, self.deployment, self.books, name, versions))
        await self._until(lambda: all(user.has_opened.is_set() for user in self.users))
        await self._storm()
        await self._recover()
        await self._wind_down()

    @property
    def present(self) -> list[User]:
        return [user for user in self.users if user.machine.is_alive]

    async def _storm(self) -> None:
        """Many steps come within one network delay of each other, since that is where races are."""
        simulation, random = self.simulation, self.simulation.random
        faults = Faults(simulation, self.plan, self.deployment, self.users)
        for _ in range(self.plan.steps):
            await asyncio.sleep(random.choice([0, simulation.delay(), 0.2, random.uniform(0, 3)]))
            kind = random.random()
            if kind < 0.25 and faults.possible:
                self.has_had_faults = True
                fault = random.choice(faults.possible)
                self.books.seen[f"fault: {fault}"] += 1
                getattr(faults, fault)()
            elif kind < 0.8:
                self.move_times.append(simulation.now)
                random.choice(self.present).move(random.choice(MOVES))
            else:
                self._change(random.choice([*NEWS, TOOLS_CHANGED, None]))
        await asyncio.sleep(max(faults.over_at - simulation.now, 0) + 1)

    async def _recover(self) -> None:
        """No request is sent until the changes are heard, since one could mend a deaf client."""
        self.simulation.note("the faults are over")
        self.books.seen["a subscriber has yet to hear when the faults end"] += bool(self._unheard())
        await self._until(lambda: not any(user.is_busy for user in self.users))
        self.unanswered = [o for user in self.present for o in user.orders if o.outcome is None]
        for is_last in (False, True):
            await self._until(lambda: not self._unheard())
            self.unheard = self.unheard or self._unheard()
            for topic in () if is_last else (*NEWS, TOOLS_CHANGED):
                self._change(topic)
        await asyncio.gather(*map(self._call_until_served, self.present))

    async def _call_until_served(self, user: User) -> None:
        for attempt in range(_LAST_TRIES):
            await asyncio.sleep(20 * attempt)
            await self._until(lambda: user.client.is_open)
            self.move_times.append(self.simulation.now)
            await user.machine.run(user.call(is_plain=True))
            if isinstance(user.orders[-1].outcome, dict):
                return
        self.unserved.append(user.orders[-1])

    async def _wind_down(self) -> None:
        simulation = self.simulation
        simulation.note("the users leave")
        leaving = {user: user.machine.start(user.leave()) for user in self.present}
        await self._until(lambda: all(task.done() for task in leaving.values()))
        for task in leaving.values():
            if task.done():
                task.result()
        await self._until(lambda: not self._work_in_progress())
        self.left_running += self._work_in_progress()
        stopping = asyncio.create_task(self.deployment.stop())
        await self._until(stopping.done)
        await asyncio.sleep(PATIENCE_SECONDS)
        quiet_from = simulation.now
        await asyncio.sleep(PATIENCE_SECONDS)
        for machine in simulation.machines[1:]:
            if machine.is_alive or machine.has_exited_cleanly:
                names = sorted(map(_name_of, asyncio.all_tasks(machine)))
                self.left_running += [f"{machine.name} has the task {name}" for name in names]
            if machine.last_active > quiet_from:
                self.left_running.append(f"{machine.name} keeps setting timers")

    def _work_in_progress(self) -> list[str]:
        simulation, running = self.simulation, self.books.running.values()
        exchanges = [each for site in simulation.sites.values() for each in site.open_exchanges]
        return [
            *(f"{machine.name} runs {tag}" for tag, machine in running if machine.is_alive),
            *(
                f"{p.machine.name} has not exited"
                for p in simulation.processes
                if p.machine.is_alive
            ),
            *(f"{exchange} is open" for exchange in exchanges),
        ]

    def _change(self, topic: str | None) -> None:
        """With no topic, something changes that only one user may hear of."""
        simulation, announce = self.simulation, self.deployment.announce
        if topic is not None:
            simulation.note(f"{topic} changes")
            method, params = (RESOURCE_UPDATED, {"uri": topic}) if topic in NEWS else (topic, None)
            worker = announce(method, params, None)
            if worker or not self.deployment.has_redis:
                self.changes.append((topic, simulation.now, worker))
        elif self.deployment.knows_users:
            owner = simulation.random.choice(self.users).name
            self.books.seen["a private change is announced"] += 1
            announce(RESOURCE_UPDATED, {"uri": f"{inbox_of(owner)}/{secret_of(owner)}"}, None)
            announce(RESOURCE_UPDATED, {"uri": f"{NEWS[0]}/{secret_of(owner)}"}, owner)

    def _owed(self) -> list[tuple[User, str, float]]:
        """Who has to hear of which change. One that only a dead worker knew of may be lost."""
        return [
            (user, topic, changed_at)
            for topic, changed_at, worker in self.changes
            if worker is None or worker.is_alive
            for user in self.present
            for watch in user.watches
            if topic in watch.topics and watch.since is not None and watch.since < changed_at
            if not (watch.is_refused and self.has_had_faults)
        ]

    def _unheard(self) -> list[str]:
        return [
            f"{user.name} never heard that {topic} changed at {changed_at:.3f} s"
            for user, topic, changed_at in self._owed()
            if user.heard.get(topic, -1) < changed_at
        ]

    async def _until(self, condition: Callable[[], bool]) -> None:
        began = self.simulation.now
        while not condition() and (waited := self.simulation.now - began) < PATIENCE_SECONDS:
            await asyncio.sleep(0.2 + waited / 4)


def _name_of(task: "asyncio.Task[object]") -> str:
    return str(getattr(task.get_coro(), "__qualname__", "?"))
