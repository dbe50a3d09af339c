"""A program that uses one `Client` as the manual says, and notes what it is told."""

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from attrs import define

from ...aio import Client, ConnectionClosed, RequestTimeout, RpcError
from ...core.events import Notification
from ...core.violation import LocalProtocolError
from ...core.vocabulary import TASKS_VERSION, Json
from .deployment import Deployment
from .plan import USERS
from .shop import TAB, TOOLS, Books, inbox_of, secret_of
from .simulation import Simulation

#: The ways in which the manual says that a request can fail.
FAILURES = (RpcError, RequestTimeout, ConnectionClosed, LocalProtocolError)
NEWS = ("shop://news/1", "shop://news/2")
TOOLS_CHANGED = "notifications/tools/list_changed"
MOVES = (*["call"] * 6, "subscribe", "subscribe", "unsubscribe", "read", "pry", "trade")
_LONGEST_PAUSE_SECONDS = 30


@define(eq=False)
class Order:
    """One `tools/call`."""

    tag: str
    expected: str
    #: Its user neither cancels it nor sets a short timeout.
    is_patient: bool
    outcome: Json | BaseException | None = None


@define(eq=False)
class Watch:
    """One `async with client.subscription(...)`."""

    #: Its URIs, and the method that announces the tools.
    topics: list[str]
    leave: asyncio.Event
    #: When it was entered. `None` before that, and once it has been left or has failed.
    since: float | None = None
    #: It has been told that it will not hear of changes.
    is_refused: bool = False

    def note_loss(self, error: Exception) -> None:
        """The end of a connection is no excuse, since the user opens another."""
        self.is_refused |= not isinstance(error, ConnectionClosed) or error.status is not None


class User:
    def __init__(
        self,
        simulation: Simulation,
        deployment: Deployment,
        books: Books,
        name: str,
        versions: tuple[str, ...],
    ) -> None:
        self._simulation, self._random, self._books = simulation, simulation.random, books
        self.name, self.machine = name, simulation.machine(name)
        self.orders: list[Order] = []
        self.watches: list[Watch] = []
        #: When it last heard that each topic had changed.
        self.heard: dict[str, float] = {}
        self.has_opened = asyncio.Event()
        self._tasks: list[asyncio.Task[None]] = []
        target, headers = deployment.address_for(name)
        self.client = Client(
            target,
            headers=headers,
            versions=versions,
            log_level="error",
            handlers={"sampling/createMessage": self._answer},
            on_notification=self._hear,
        )
        self._opener = self.machine.start(self._stay_open())

    @property
    def is_busy(self) -> bool:
        return self.machine.is_alive and any(order.outcome is None for order in self.orders)

    def move(self, name: str) -> None:
        self._simulation.note(f"{self.name}: {name}")
        self._start(getattr(self, name)())

    async def leave(self) -> None:
        for watch in self.watches:
            watch.leave.set()
        if self._random.random() < 0.5:  # Or else it closes with its subscriptions under way.
            await asyncio.wait(self._tasks or [self._opener], timeout=5)
        self._opener.cancel()
        await asyncio.wait([self._opener])
        await self.client.close()
        await asyncio.gather(*self._tasks)

    # Moves.

    async def call(self, is_plain: bool = False) -> None:
        choose = (lambda options: options[0]) if is_plain else self._random.choice
        tag = f"{secret_of(self.name)}-{len(self.orders)}"
        arguments = {
            "tag": tag,
            "seconds": choose([0, 0, 0.02, 0.5, 3, 20]),
            "questions": (questions := choose([0, 0, 0, 1, 2])),
            "reports": choose([0, 0, 0, 2, 12]),
            "padding": choose([0, 0, 3000, 30_000]),
        }
        params = {"name": choose(["work", "work", *self._tools()]), "arguments": arguments}
        timeout, cancel_after = choose(
            [(None, None)] * 6 + [(0.3, None), (2, None)] + [(None, self._moment())] * 2
        )
        answers = [f"{self.name} on {tag} asks {number}" for number in range(questions)]
        order = Order(tag, ", ".join([tag, *answers]), timeout is None and cancel_after is None)
        self.orders.append(order)
        request = asyncio.create_task(
            self.client.request("tools/call", params, timeout=timeout, on_progress=lambda _: None)
        )
        if cancel_after is not None:
            self.machine.call_later(cancel_after, request.cancel)
        [order.outcome] = await asyncio.gather(request, return_exceptions=True)

    async def subscribe(self) -> None:
        uris = self._random.sample([*NEWS, inbox_of(self.name)], self._random.randint(1, 2))
        watch = Watch([*uris, TOOLS_CHANGED], asyncio.Event())
        self.watches.append(watch)
        try:
            async with self.client.subscription(*uris, on_lost=watch.note_loss):
                watch.since = self._simulation.now
                await watch.leave.wait()
                watch.since = None
        finally:
            watch.since = None

    async def unsubscribe(self) -> None:
        if self.watches:
            self._random.choice(self.watches).leave.set()

    async def read(self) -> None:
        await self.client.request("resources/read", {"uri": NEWS[0]})

    async def pry(self) -> None:
        """Ask for what is another's. The bytes that come back are judged."""
        if self._books.task_ids and self._random.random() < 0.7:
            task_id = self._random.choice(self._books.task_ids)
            self._books.seen["a user asks for a task by its id"] += 1
            self._start(self.client.request("tasks/list"))
            self._start(self.client.request("tasks/result", {"taskId": task_id}, timeout=3))
            await self.client.find_task(task_id)
        else:
            other = self._random.choice([each for each in USERS if each != self.name])
            async with self.client.subscription(inbox_of(other), NEWS[0]):
                await asyncio.sleep(10)

    async def trade(self) -> None:
        """Open a tab, and call its tools at once and in any order, maybe on an earlier tab."""
        random, tabs = self._random, self._books.tabs

        async def call(name: str, **arguments: object) -> Json:
            params = {"name": name, "arguments": {"seconds": random.choice([0, 0.5]), **arguments}}
            result = await self.client.request(
                "tools/call", params, timeout=random.choice([None, 0.4, 9])
            )
            self._books.seen["a workflow refuses a call"] += result.get("isError") is True
            return result

        if "structuredContent" in (opened := await call(str(TAB.opened_by))):
            tabs.append(opened["structuredContent"]["tab"])
            for name in random.choices([*TAB.events, "pay"], k=3):
                self._start(call(name, tab=random.choice([tabs[-1], tabs[-1], tabs[0]])))

    def _tools(self) -> list[str]:
        """A revision from before tasks cannot call a tool that has to be one."""
        has_tasks = self.client.is_open and self.client.agreement.version >= TASKS_VERSION
        return list(TOOLS) if has_tasks else ["job"]

    def _moment(self) -> float:
        return self._random.choice([self._simulation.delay(), self._random.uniform(0, 3)])

    def _start(self, work: Coroutine[Any, Any, object]) -> None:
        async def accept_failure() -> None:
            with suppress(*FAILURES):
                await work

        self._tasks.append(self.machine.start(accept_failure()))
        self._tasks[-1].add_done_callback(lambda _: work.close())  # It may never have begun.

    async def _stay_open(self) -> None:
        pause = 2.0
        while True:
            with suppress(*FAILURES):
                await self.client.open()
                self.has_opened.set()
                await self.client.wait_closed()
                self._books.seen["a client is opened again"] += 1
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)

    async def _answer(self, params: Json) -> Json:
        await asyncio.sleep(self._random.choice([0, 0, self._moment(), 8]))
        self._books.seen["a question is answered"] += 1
        model = f"{self.name} on {params['systemPrompt']}"
        return {"role": "assistant", "model": model, "content": {"type": "text", "text": "Yes."}}

    def _hear(self, notification: Notification) -> None:
        self.heard[notification.params.get("uri", notification.method)] = self._simulation.now
