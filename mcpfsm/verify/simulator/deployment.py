"""The server, and perhaps a proxy in front of it, as an operator would run them."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any

from ...aio import Proxy
from ...aio.http import HttpApp
from ...aio.server.base import BaseServer
from ...core.vocabulary import Json
from .loop import Machine
from .plan import USERS, Plan, Tier
from .shop import LIFETIME_SECONDS, Books, build_shop, keep_inboxes_private
from .simulation import Simulation
from .web import Site, headers_of, principal_in

_RESTART_SECONDS = (0.1, 1, 5)


class Deployment:
    def __init__(self, simulation: Simulation, plan: Plan, books: Books) -> None:
        self._simulation, self._plan, self._books = simulation, plan, books
        #: Those of each server that starts from now on.
        self.versions = plan.server_versions
        #: Until then, a server that starts on stdio dies soon after.
        self.crashes_until = 0.0
        self._shops: dict[Machine, BaseServer] = {}
        self._supervisors: list[asyncio.Task[None]] = []
        self.has_redis = plan.has_redis
        #: Behind one proxy on HTTP, or on stdio, a server cannot tell who is calling.
        self.knows_users = plan.server is not Tier.STDIO and plan.proxy is not Tier.HTTP

    async def start(self) -> None:
        simulation, plan = self._simulation, self._plan
        simulation.commands["shop"] = self._shop
        if plan.server is not Tier.STDIO:
            site, redis = simulation.site("shop"), simulation.redis.url if self.has_redis else None
            for _ in range(2 if plan.server is Tier.TWO_WORKERS else 1):
                await self._supervise(site, self._shop, redis=redis)
        if plan.proxy is Tier.HTTP:
            await self._supervise(simulation.site("proxy"), partial(self._proxy, "proxy"))
        for user in USERS:
            simulation.commands[f"proxy-of-{user}"] = partial(self._proxy, user)

    async def stop(self) -> None:
        for supervisor in self._supervisors:
            supervisor.cancel()
        for site in reversed(self._simulation.sites.values()):
            for worker in site.workers:
                if worker.machine.is_alive:
                    worker.terminate()
                    await worker.exited.wait()

    def address_for(self, user: str) -> tuple[list[str] | str, dict[str, str] | None]:
        """The command or the URL that a user's client is given, and its headers."""
        if self._plan.proxy is None:
            return self._address("shop", self._plan.server, user)
        if self._plan.proxy is Tier.STDIO:
            return [f"proxy-of-{user}"], None
        return self._address("proxy", Tier.HTTP, user)

    def announce(self, method: str, params: Json | None, principal: str | None) -> Machine | None:
        """Every server hears of a change, or with Redis only one does, which is returned."""
        shops = [each for each in self._shops.items() if each[0].is_alive]
        if self.has_redis:
            serving = [worker.machine for worker in self._simulation.site("shop").serving]
            shops = [each for each in shops if each[0] in serving]
            shops = self._simulation.random.sample(shops, min(len(shops), 1))
        for machine, shop in shops:
            machine.call_soon(partial(shop.announce, method, params, principal=principal))
        return shops[0][0] if self.has_redis and shops else None

    def _address(
        self, name: str, tier: Tier, caller: str
    ) -> tuple[list[str] | str, dict[str, str] | None]:
        if tier is Tier.STDIO:
            return [name], None
        return self._simulation.site(name).url, headers_of(caller)

    def _shop(self) -> BaseServer:
        simulation = self._simulation
        machine = simulation.current_machine()
        if simulation.now < self.crashes_until and self._plan.server is Tier.STDIO:
            [process] = [each for each in simulation.processes if each.machine is machine]
            simulation.loop.call_later(simulation.random.choice([0, 0.5]), process.crash)
        self._shops[machine] = build_shop(self._books, self.versions)
        return self._shops[machine]

    def _proxy(self, caller: str) -> BaseServer:
        target, headers = self._address("shop", self._plan.server, caller)
        proxy = Proxy(
            target,
            headers=headers,
            idle_timeout=LIFETIME_SECONDS,
            state_lifetime=LIFETIME_SECONDS,
            call_timeout=4 * LIFETIME_SECONDS,
        )
        if caller not in USERS:
            proxy.middleware(keep_inboxes_private)
        return proxy

    async def _supervise(self, site: Site, build: Callable[[], BaseServer], **options: Any) -> None:
        def build_app() -> HttpApp:
            return HttpApp(
                build(),
                allowed_hosts=[site.host],
                principal=principal_in,
                idle_timeout=LIFETIME_SECONDS,
                **options,
            )

        async def restart_whenever_it_exits() -> None:
            current = worker
            while True:
                await current.exited.wait()
                await asyncio.sleep(self._simulation.random.choice(_RESTART_SECONDS))
                current = await site.start(build_app)

        worker = await site.start(build_app)
        self._supervisors.append(asyncio.create_task(restart_whenever_it_exits()))
