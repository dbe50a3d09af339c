"""What goes wrong. Each public method of `Faults` is one of `plan.FAULTS`."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from .deployment import Deployment
from .pipes import Process
from .plan import BOTH, NEW, OLD, Plan, Tier
from .shop import secret_of
from .simulation import Simulation
from .user import User
from .web import Exchange, Site, Worker

T = TypeVar("T")

_STATUSES = (401, 429, 503)
_SPELL_SECONDS = (0.3, 1, 4, 4, 20, 45)


class Faults:
    def __init__(
        self, simulation: Simulation, plan: Plan, deployment: Deployment, users: list[User]
    ) -> None:
        self._simulation, self._deployment, self._users = simulation, deployment, users
        self._random = simulation.random
        #: The plan's faults that its deployment can have.
        self.possible = [
            name
            for name in plan.faults
            if (deployment.has_redis or not name.startswith("redis"))
            and (simulation.sites or name not in ("cut", "silence", "outage"))
            and (simulation.sites or not name.endswith("_some"))
            and (plan.server is Tier.STDIO or name != "crash_loop")
        ]
        #: When the last of those that take time is over.
        self.over_at = 0.0

    # Processes.

    def crash(self) -> None:
        for victim in self._one_of(self._servers()):
            if isinstance(victim, Process):
                victim.crash(f"Segmentation fault near {secret_of('operator')}")
            else:
                victim.crash()

    def drain(self) -> None:
        for victim in self._one_of(self._servers()):
            victim.terminate()

    def crash_loop(self) -> None:
        self._deployment.crashes_until = self._spell("each new server dies", lambda: None)
        self.crash()

    def redeploy(self) -> None:
        deployment = self._deployment
        deployment.versions = self._random.choice([OLD, NEW, BOTH])
        self._simulation.note(f"the server is redeployed, with {', '.join(deployment.versions)}")
        for victim in self._servers():
            if victim.machine.name.startswith("shop"):
                victim.terminate()

    def stall(self) -> None:
        for machine in self._one_of([each.machine for each in [*self._users, *self._servers()]]):
            machine.stalled_until = self._spell(f"{machine.name} reads nothing", lambda: None)

    def vanish(self) -> None:
        for user in self._one_of(self._users[1:]):
            self._simulation.note(f"{user.name} vanishes")
            user.machine.end()

    # The network.

    def cut(self) -> None:
        for exchange in self._some_exchanges():
            exchange.cut()

    def silence(self) -> None:
        for exchange in self._some_exchanges():
            exchange.silence()

    def outage(self) -> None:
        status = self._random.choice([*_STATUSES, None])
        if status is not None:
            self._intercept(f"answers {status}", lambda exchange: status)
            return
        site = self._site()
        site.is_reachable = False
        self._spell(f"{site.host} is out of reach", lambda: setattr(site, "is_reachable", True))

    def refuse_some(self) -> None:
        self._intercept("refuses some", lambda _: self._random.choice([*_STATUSES, *[None] * 6]))

    def lose_some(self) -> None:
        def lose(exchange: Exchange) -> None:
            if self._random.random() < 0.3:
                how = self._random.choice([exchange.cut, exchange.cut, exchange.silence])
                if self._random.random() < 0.3:
                    how()
                else:  # The worker has the request, and the client may not get the reply.
                    self._simulation.loop.call_later(self._random.choice([0, 0.01]), how)

        self._intercept("loses some", lose)

    # Redis.

    def redis_down(self) -> None:
        self._simulation.redis.stop()
        self._spell("Redis is down", self._simulation.redis.start)

    def redis_forgets(self) -> None:
        self._simulation.redis.lose_data()
        self._simulation.note("Redis loses its data")
        self.redis_down()

    def redis_silent(self) -> None:
        redis = self._simulation.redis
        redis.is_silent = True
        self._spell("Redis is silent", lambda: setattr(redis, "is_silent", False))

    def redis_loses_replies(self) -> None:
        redis = self._simulation.redis
        until = self._spell("Redis loses some replies", lambda: None)
        redis.loses_reply = lambda _: self._simulation.now < until and self._random.random() < 0.3

    def _spell(self, what: str, on_end: Callable[[], object]) -> float:
        """Returns the time at which it ends."""
        simulation, seconds = self._simulation, self._random.choice(_SPELL_SECONDS)
        simulation.note(f"for {seconds} s, {what}")
        simulation.loop.call_later(seconds, on_end)
        self.over_at = max(self.over_at, simulation.now + seconds)
        return simulation.now + seconds

    def _intercept(self, what: str, intercept: Callable[[Exchange], int | None]) -> None:
        site = self._site()
        until = self._spell(f"the gateway of {site.host} {what}", lambda: None)
        site.intercept = lambda each: intercept(each) if self._simulation.now < until else None

    def _site(self) -> Site:
        return self._random.choice(list(self._simulation.sites.values()))

    def _some_exchanges(self) -> list[Exchange]:
        exchanges = self._site().open_exchanges
        return exchanges if self._random.random() < 0.5 else self._one_of(exchanges)

    def _servers(self) -> list[Process | Worker]:
        simulation = self._simulation
        workers = [worker for site in simulation.sites.values() for worker in site.workers]
        every: list[Process | Worker] = [*simulation.processes, *workers]
        return [each for each in every if each.machine.is_alive]

    def _one_of(self, options: Sequence[T]) -> list[T]:
        return [self._random.choice(options)] if options else []
