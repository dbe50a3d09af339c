"""What a server's handler is given."""

import asyncio
import json
import marshal
from collections.abc import Callable, Coroutine, Mapping
from typing import TYPE_CHECKING, Any, Protocol

from ...core.events import Request
from ...core.methods import (
    INPUT_METHODS,
    LOG,
    MAY_NEED_INPUT,
    PROGRESS,
    lacking_for_input,
    lacks_context,
)
from ...core.receipts import Receipt
from ...core.rules.capabilities import undeclared
from ...core.rules.requests import progress_increases
from ...core.server import ServerDispatcher
from ...core.session import Session
from ...core.violation import LocalProtocolError
from ...core.vocabulary import (
    CLIENT,
    INVALID_PARAMS,
    META_RELATED_TASK,
    MISSING_CAPABILITY,
    MODERN,
    MODERN_VERSIONS,
    SERVER,
    Json,
    RequestId,
    member,
    with_meta,
)
from ..driver import Driver
from ..errors import ConnectionClosed, RequestTimeout, RpcError
from .peer import Peer
from .questions import asking_failed
from .rerun import Rerun

if TYPE_CHECKING:
    from ...core.workflows.instance import WorkflowInstance


class TaskJob(Protocol):
    """Stands in for the request once a call has become a task. See `tasks/task_job.py`."""

    is_handed_over: bool

    @property
    def task_id(self) -> str | None: ...

    async def begin(self) -> None: ...

    def hand_over(self) -> None: ...

    def progress(self, report: Json) -> None: ...

    async def ask(self, inputs: Mapping[str, Json]) -> dict[str, Json]: ...


class ParkedJob(Protocol):
    """Stands in for a request that was answered with a question. See `tasks/parked_job.py`."""

    is_parked: bool

    @property
    def wants_progress(self) -> bool: ...

    @property
    def has_room(self) -> bool: ...

    async def wait_for_room(self) -> None: ...

    def notify(self, method: str, params: Json) -> None: ...

    async def ask(self, inputs: Mapping[str, Json]) -> dict[str, Json]: ...

    def finish(self, outcome: Json | BaseException) -> None: ...


class Call:
    """One request, and the means to talk to its client meanwhile. It is the same in both eras."""

    __slots__ = (
        *("_driver", "_receipt", "_request", "_tool_raised", "_workflows", "method", "params"),
        *("_last_progress", "_new_parked_job", "_parked_job", "_rerun", "_sent", "_task_job"),
    )

    def __init__(self, driver: Driver[ServerDispatcher], request: Request) -> None:
        self._driver, self._request = driver, request
        self._receipt: Receipt | None = None
        self._task_job: TaskJob | None = None
        self._parked_job: ParkedJob | None = None
        self._last_progress: float | None = None
        # The driver sets one of these two for a 2026-07-28 call that may ask.
        self._rerun: Rerun | None = None
        self._new_parked_job: Callable[[Call], ParkedJob] | None = None
        self._sent: bytes | None = None
        self._workflows: Mapping[str, WorkflowInstance] | None = None
        #: What a wrapped tool raised, which its SDK then turned into a result with `isError`.
        self._tool_raised: Exception | None = None
        self.method: str = request.method
        self.params: Json = request.params

    @property
    def id(self) -> RequestId:
        return self._request.id

    @property
    def session(self) -> Session:
        """In 2026-07-28 over HTTP, each request has a new one."""
        return self._driver.dispatcher.session

    @property
    def peer(self) -> Peer:
        """The client, for a handler that passes on another server's messages as they are."""
        return _PeerOfCall(self)

    @property
    def headers(self) -> Mapping[str, str]:
        """The HTTP headers that came with the request, by lower-case name. On stdio, none."""
        return self._driver.headers_of(self._request.exchange)

    @property
    def version(self) -> str:
        return self._request.version

    @property
    def client_capabilities(self) -> Json:
        return self._request.peer_capabilities

    @property
    def client_info(self) -> Json:
        return self._request.peer_info

    @property
    def principal(self) -> str | None:
        """Who the host application says is calling. On stdio, `None`."""
        return self.session.principal

    @property
    def task_id(self) -> str | None:
        """The id of the task that this call runs as, if it does."""
        return self._task_job.task_id if self._task_job else None

    @property
    def workflow(self) -> "WorkflowInstance | None":
        """The instance that this call opens or moves. If several workflows name it, the last's."""
        return [None, *self.workflows.values()][-1]

    @property
    def workflows(self) -> "Mapping[str, WorkflowInstance]":
        """Each such instance, by the name of its workflow."""
        return self._workflows or {}

    def hand_over(self) -> Json:
        """`return call.hand_over()` leaves the task open, for `Server.finish_task` to end."""
        if self._task_job is None or self.task_id is None:
            raise RuntimeError('Only a task can be handed over. Use as_task="required".')
        self._task_job.hand_over()
        return {}

    async def progress(
        self, progress: float, total: float | None = None, message: str | None = None
    ) -> None:
        """Report progress, if the client asked for it. Each value has to exceed the last."""
        report = {"progress": progress, "total": total, "message": message}
        report = {key: value for key, value in report.items() if value is not None}
        parked = self._parked
        if self._task_job and self._task_job.task_id:
            self._task_job.progress(report)
        elif parked and parked.wants_progress:
            # Each retry may have its own dispatcher, so the call checks that progress rises.
            if self._last_progress is not None and progress <= self._last_progress:
                cause = f"Progress went from {self._last_progress} to {progress}."
                raise LocalProtocolError(progress_increases.violation(SERVER, MODERN, cause))
            parked.notify(PROGRESS, report)
        elif not self._request.finished:
            self._driver.dispatcher.progress(self._request, progress, total, message)
        self._last_progress = progress
        await self._let_output_go()

    async def log(self, level: str, data: object, *, logger: str | None = None) -> None:
        """Log to the client, if it wants this level. The server needs `logging=True`."""
        try:
            params = self._driver.dispatcher._log_params(level, data, logger)
        except LocalProtocolError as error:
            error.add_note("A Server declares logging with logging=True.")
            raise
        if self.task_id is not None:
            params = with_meta(params, {META_RELATED_TASK: {"taskId": self.task_id}})
        self.peer.notify(LOG, params)
        await self._let_output_go()

    async def ask(self, inputs: Mapping[str, Json]) -> dict[str, Json]:
        """Ask the client for elicitations, samplings or roots, and get its results by name.

            answers = await call.ask({"where": {"method": "roots/list"}})

        The handler waits here, in either era. Raises `RpcError` if the client cannot answer.
        """
        for name, wanted in inputs.items():
            if wanted.get("method") not in INPUT_METHODS:
                raise ValueError(f"The method of {name!r} is not one of {INPUT_METHODS}.")
            method, params = wanted["method"], member(wanted, "params")
            if path := lacking_for_input(self.client_capabilities, method, params):
                fault = undeclared(method, CLIENT, path)
                raise RpcError(MISSING_CAPABILITY, fault.cause, fault.data)
            if self._is_modern and lacks_context(self.client_capabilities, method, params):
                raise asking_failed(undeclared(method, CLIENT, ("sampling", "context")).cause)
        if not inputs:
            return {}
        if self._driver.dispatcher._is_check(self._request):
            raise asking_failed("no request of the client's is open for a subscription's check")
        if self._task_job and self._task_job.task_id:
            return await self._task_job.ask(inputs)
        if not self._is_modern:
            return await self._ask_by_request(inputs)
        if self._rerun is not None:
            return self._rerun.ask(inputs)
        if self._new_parked_job is None:
            raise asking_failed(f"in {MODERN} only {', '.join(MAY_NEED_INPUT)} can ask")
        if self._params_as_sent.get("requestState") is not None:
            cause = "The requestState was not issued for this request. Start the call again."
            raise RpcError(INVALID_PARAMS, cause)
        self._parked_job = self._parked_job or self._new_parked_job(self)
        return await self._parked_job.ask(inputs)

    @property
    def _is_modern(self) -> bool:
        return self._request.version in MODERN_VERSIONS

    @property
    def _parked(self) -> ParkedJob | None:
        """The job, once the call's own request has been answered with a question."""
        return self._parked_job if self._parked_job and self._parked_job.is_parked else None

    def _remember_params(self) -> None:
        """A retry repeats the params as they came, and a handler may change them before it asks.

        Most calls never ask, and `marshal` is the cheapest way to keep a copy just in case.
        """
        self._sent = marshal.dumps(self.params)

    @property
    def _params_as_sent(self) -> Json:
        return self._request.params if self._sent is None else marshal.loads(self._sent)

    async def _ask_by_request(
        self, inputs: Mapping[str, Json], timeout: float | None = None
    ) -> dict[str, Json]:
        driver, waiting = self._driver, {}
        try:
            for name, wanted in inputs.items():
                request_id = driver.dispatcher.request(
                    wanted["method"], wanted.get("params"), timeout=timeout, related=self._request
                )
                waiting[name] = request_id, driver.expect(request_id)
            results = await asyncio.gather(
                *(driver.wait_for_result(*each) for each in waiting.values())
            )
        except (RpcError, RequestTimeout, ConnectionClosed, LocalProtocolError) as error:
            raise asking_failed(error) from error
        finally:
            for request_id, _ in waiting.values():
                driver.withdraw(request_id)
        return dict(zip(waiting, results, strict=True))

    async def _let_output_go(self) -> None:
        """Wait for the transport, so that a handler cannot report faster than its client reads."""
        self._driver.wake()
        await asyncio.sleep(0)
        await self.peer.wait_for_room()


class _PeerOfCall(Peer):
    """Once the call is parked, its notifications go out with whichever retry waits for it."""

    __slots__ = ("_call",)

    def __init__(self, call: Call) -> None:
        super().__init__(call._driver, call._request)
        self._call = call

    def notify(self, method: str, params: Json | None = None) -> None:
        if parked := self._call._parked:
            parked.notify(method, params or {})
        else:
            super().notify(method, params)

    @property
    def has_room(self) -> bool:
        parked = self._call._parked
        return parked.has_room if parked else super().has_room

    async def wait_for_room(self) -> None:
        parked = self._call._parked
        await (parked.wait_for_room() if parked else super().wait_for_room())


Handler = Callable[[Call], Coroutine[Any, Any, Json]]
#: What a user's handler may be declared to return. To a type checker, a `TypedDict` is no `dict`.
Result = Mapping[str, Any]


def copy_of(params: Json) -> Json:
    """`copy.deepcopy` is slower, and runs out of stack at the deepest nesting that is allowed."""
    copy: Json = json.loads(json.dumps(params))
    return copy
