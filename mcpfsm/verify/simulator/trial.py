"""One script, played against a user's server."""

import asyncio
import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from typing import Any
from weakref import WeakSet

from ...aio import Call, Client
from ...aio.http import HttpApp
from ...aio.server.base import BaseServer
from ...aio.server.call import Handler
from ...core.methods import INPUT_METHODS
from ...core.vocabulary import HANDSHAKE_VERSIONS, MODERN, Json, member
from ..errors import VerifyError
from .loop import Machine, Stuck
from .paths import Paths
from .real_io import SealedSimulation
from .script import Caller, CallerStep, Script
from .user import FAILURES
from .web import headers_of, principal_in

INVARIANT, WORKFLOW, UNCAUGHT = "invariant", "workflow-path", "uncaught-exception"
#: How long a client waits for a call, and then how long the handlers that nobody waits for get.
PATIENCE_SECONDS = 15 * 60
#: Workers poll Redis, so each virtual second with it costs real time.
_PATIENCE_WITH_REDIS_SECONDS = 60
#: No real host has this name, so a handler's own request is never taken for a client's.
_HOST = "simulated.invalid"
_BUILT: WeakSet[BaseServer] = WeakSet()


def can_share_state() -> bool:
    return all(map(find_spec, ("lupa", "redis")))


class Trial:
    """`Trial(...).play()` leaves what happened in the attributes, or raises `VerifyError`."""

    def __init__(
        self, build: Callable[[], BaseServer], invariant: Callable[[Any], object], script: Script
    ) -> None:
        self._build, self._invariant, self.script = build, invariant, script
        self.simulation = SealedSimulation(script.seed)
        self._site = self.simulation.site(_HOST)
        self.servers: list[BaseServer] = []
        #: What went wrong, by the name of its rule, and how many records there were by then.
        self.failures: dict[str, tuple[str, int]] = {}
        #: Each call that has ended, oldest first: its tool's name, and its result or its error.
        self.outcomes: list[tuple[str, Json | Exception]] = []
        self._connections: dict[int, _Connection] = {}
        self._work: list[tuple[Machine, asyncio.Task[None]]] = []
        self._running_handlers = 0
        self._paths = Paths(partial(self._fail, WORKFLOW))
        #: The invariant's own exception, which is no finding.
        self._mistake: Exception | None = None

    def play(self) -> "Trial":
        simulation = self.simulation
        try:
            with simulation:
                simulation.run(self._serve_and_act())
        except Stuck as stuck:
            raise VerifyError(f"The run of seed {self.script.seed} cannot end. {stuck}") from None
        except Exception:
            self._raise_refusal()
            raise
        self._raise_refusal()
        if self._mistake is not None:
            raise self._mistake
        if simulation.errors:
            self.failures[UNCAUGHT] = simulation.errors[0], len(simulation.records)
        return self

    def _raise_refusal(self) -> None:
        if refusal := self.simulation.refusal:
            raise VerifyError(
                f"The server {refusal}. The simulator's time is virtual, so it cannot wait for "
                "that. Let build() put a stand-in there that awaits asyncio.sleep, or use a "
                "blocking call, directly or through asyncio.to_thread."
            ) from refusal

    async def _serve_and_act(self) -> None:
        site, script = self._site, self.script
        shared = self.simulation.redis.url if can_share_state() else None
        redis = shared if script.workers > 1 else None
        for _ in range(script.workers):
            worker = await site.start(partial(self._new_app, redis))
            if worker.failure is not None:
                raise worker.failure
        for worker, server in zip(site.workers, self.servers, strict=True):
            self._check(server)
            worker.machine.after_callback = partial(self._check, server)
        if not self._is_decided:
            await self._act()
            await self._until(self._have_calls_ended, 2 * PATIENCE_SECONDS)
            patience = _PATIENCE_WITH_REDIS_SECONDS if redis else PATIENCE_SECONDS
            await asyncio.sleep(1)  # A request may be on its way from a client that has gone.
            await self._until(lambda: not self._running_handlers, patience)
        elif self.failures:
            self._mistake = VerifyError(
                "The invariant fails before any client has connected. build() has to reset all "
                f"the state that the server uses. It said: {self.failures[INVARIANT][0]}"
            )
        await self._stop()

    async def _act(self) -> None:
        for step in self.script.steps:
            if step.waits:
                await self._until(self._have_calls_ended, 2 * PATIENCE_SECONDS)
            await asyncio.sleep(step.pause)
            if self._is_decided:
                return
            if step.move in ("call", "repeat"):
                connection = self._connections.get(step.caller) or self._connect(step.caller)
                call = self._call if step.move == "call" else self._repeat
                work = connection.machine.start(call(connection, step))
                self._work.append((connection.machine, work))
            elif leaving := self._connections.pop(step.caller, None):
                if step.move == "leave":
                    leaving.machine.start(leaving.client.close())
                else:
                    leaving.machine.end()

    async def _stop(self) -> None:
        """The shutdown hooks may close what the invariant reads, so it is checked no further."""
        for machine in self.simulation.machines:
            machine.after_callback = None
        errors = list(self.simulation.errors)
        for connection in self._connections.values():
            connection.machine.end()
        for worker in self._site.workers:
            worker.terminate()
        for worker in self._site.workers:
            await worker.exited.wait()
        self.simulation.errors[:] = errors

    # The servers.

    def _new_app(self, redis: str | None) -> HttpApp:
        server = self._build()
        if not isinstance(server, BaseServer):
            raise TypeError(f"build() has to return a Server, not {type(server).__name__}.")
        if server in _BUILT:
            raise VerifyError("build() has returned this server before. It has to make a new one.")
        _BUILT.add(server)
        self.servers.append(server)
        self._paths.watch(server)
        server.middleware_layers.insert(0, self._count_handlers)
        return HttpApp(
            server, allowed_hosts=[_HOST], principal=principal_in, allow_anonymous=True, redis=redis
        )

    async def _count_handlers(self, call: Call, proceed: Handler) -> Json:
        self._running_handlers += 1
        try:
            return await proceed(call)
        finally:
            self._running_handlers -= 1

    def _check(self, server: BaseServer) -> None:
        if self._is_decided:
            return
        try:
            verdict = self._invariant(server)
            if inspect.iscoroutine(verdict):
                verdict.close()
            if verdict is not None and not isinstance(verdict, bool):
                raise TypeError(
                    "An invariant is a plain function that asserts, or returns True or False. "
                    f"This one returned a {type(verdict).__name__}."
                )
            if verdict is False:
                raise AssertionError("It returned False.")
        except AssertionError as error:
            self._fail(INVARIANT, str(error).strip().partition("\n")[0] or "An assertion failed.")
        except Exception as error:
            self._mistake = error

    def _fail(self, rule: str, said: str) -> None:
        self.failures.setdefault(rule, (said, len(self.simulation.records)))

    @property
    def _is_decided(self) -> bool:
        return bool(self.failures or self._mistake or self.simulation.refusal)

    # The clients.

    def _connect(self, index: int) -> "_Connection":
        machine, site = self.simulation.machine(f"client{index + 1}"), self._site
        caller, versions = self.script.callers[index], self.servers[0].config.versions
        if not can_share_state():
            # Each worker then has instances of its own, so a principal has to stay with one.
            principals = [each.principal for each in self.script.callers]
            number = principals.index(caller.principal) if self.servers[0].workflows else index
            site.pinned[machine] = site.workers[number % len(site.workers)]
        era = [MODERN] if caller.is_modern else HANDSHAKE_VERSIONS
        spoken = [version for version in versions if version in era] or [*versions]
        self._connections[index] = _Connection(machine, site.url, caller, spoken)
        return self._connections[index]

    def _params_for(self, step: CallerStep) -> Json:
        """A workflow's tool gets a handle from an earlier result, which may be another's."""
        arguments = dict(step.call["arguments"])
        for workflow in self.servers[0].workflows:
            if workflow.handle and step.call["name"] in workflow.events:
                opened = [
                    member(outcome, "structuredContent")
                    for tool, outcome in reversed(self.outcomes)
                    if tool == workflow.opened_by and isinstance(outcome, dict)
                ]
                if handles := [each[workflow.handle] for each in opened if workflow.handle in each]:
                    arguments[workflow.handle] = handles[step.handle % len(handles)]
        return step.call | {"arguments": arguments}

    async def _call(self, connection: "_Connection", step: CallerStep) -> None:
        try:
            await connection.wait_until_open()
            async with asyncio.timeout(step.cancel_after) as waiting:
                result = await connection.call(self._params_for(step), step)
        except (*FAILURES, TimeoutError) as error:
            if not (type(error) is TimeoutError and waiting.expired()):
                self.outcomes.append((step.call["name"], error))
        else:
            self.outcomes.append((step.call["name"], result))

    async def _repeat(self, connection: "_Connection", step: CallerStep) -> None:
        """The client's last request again, with any `requestState` and answers that it had."""
        sent = [
            member(exchange.message, "params")
            for exchange in self._site.exchanges
            if exchange.client is connection.machine and exchange.subject == "tools/call"
        ]
        with suppress(*FAILURES):
            for params in sent[-1:]:
                again = {key: value for key, value in params.items() if key != "_meta"}
                await connection.call(again, step, follow=False)

    def _have_calls_ended(self) -> bool:
        for _, work in self._work:
            if work.done():
                work.result()
        return all(work.done() or not machine.is_alive for machine, work in self._work)

    async def _until(self, condition: Callable[[], bool], seconds: float) -> None:
        began = self.simulation.now
        while not (self._is_decided or condition()):
            if (waited := self.simulation.now - began) >= seconds:
                return
            await asyncio.sleep(0.1 + waited / 8)


class _Connection:
    """A `Client` on a machine of its own, which answers questions as its steps say."""

    def __init__(self, machine: Machine, url: str, caller: Caller, versions: list[str]) -> None:
        self.machine = machine
        self.client = Client(
            url,
            headers=headers_of(caller.principal),
            versions=versions,
            handlers={method: partial(self._answer, method) for method in INPUT_METHODS},
            capabilities={"elicitation": {"form": {}, "url": {}}},
            max_request_timeout=PATIENCE_SECONDS,
        )
        self._opening = machine.start(self.client.open())
        #: A handshake-era question does not say which call it is for. The latest step answers it.
        self._latest: CallerStep

    async def wait_until_open(self) -> None:
        await asyncio.shield(self._opening)

    async def call(self, params: Json, step: CallerStep, follow: bool = True) -> Json:
        self._latest = step
        return await self.client.request(
            "tools/call",
            params,
            timeout=PATIENCE_SECONDS,
            on_progress=lambda report: None,
            answer=partial(_answer_as, step),
            follow=follow,
        )

    async def _answer(self, method: str, params: Json) -> Json:
        return await _answer_as(self._latest, method, params)


async def _answer_as(step: CallerStep, method: str, params: Json) -> Json:
    await asyncio.sleep(step.answer_after)
    if method == "roots/list":
        return {"roots": []}
    if method == "sampling/createMessage":
        return {"role": "assistant", "model": "none", "content": {"type": "text", "text": "OK"}}
    if step.answer != "accept" or "requestedSchema" not in params:
        return {"action": step.answer}
    fields = member(params["requestedSchema"], "properties")
    return {"action": "accept", "content": {name: _value_for(fields[name]) for name in fields}}


def _value_for(field: Json) -> object:
    """What a person who agrees might put into a form."""
    if field.get("type") == "boolean":
        return True
    if "default" in field:
        return field["default"]
    titled = field.get("oneOf") or field.get("anyOf") or ()
    if options := field.get("enum") or [each["const"] for each in titled]:
        return options[0]
    if field.get("type") == "array":
        return [_value_for(member(field, "items"))]
    if field.get("type") in ("integer", "number"):
        return field.get("minimum", min(1, field.get("maximum", 1)))
    return "x" * max(1, field.get("minLength", 1))
