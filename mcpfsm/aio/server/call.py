"""What a server's handler is given."""

import asyncio
import json
from collections.abc import Callable, Coroutine, Mapping
from typing import Any, Protocol

from ...core.events import Request
from ...core.methods import INPUT_METHODS, lacking_for_input
from ...core.rules.capabilities import undeclared
from ...core.server import ServerDispatcher
from ...core.session import Session
from ...core.violation import LocalProtocolError
from ...core.vocabulary import (
    CLIENT,
    INTERNAL_ERROR,
    INVALID_PARAMS,
    MISSING_CAPABILITY,
    MODERN,
    Json,
    RequestId,
    member,
)
from ..driver import Driver
from ..errors import ConnectionClosed, RequestTimeout, RpcError
from .peer import Peer
from .request_state import StateSigner


class InputRequired(BaseException):
    """Unwinds a 2026-07-28 handler that lacks an answer. `except Exception` lets it pass."""


class TaskJob(Protocol):
    """Stands in for the request once a call has become a task. See `tasks/job.py`."""

    @property
    def task_id(self) -> str | None: ...

    def hand_over(self) -> None: ...

    async def progress(self, progress: float, total: float | None, message: str | None) -> None: ...

    async def ask(self, inputs: Mapping[str, Json]) -> dict[str, Json]: ...


class Call:
    """One request, and the means to talk to its client meanwhile. It is the same in both eras."""

    __slots__ = (
        "_answers",
        "_driver",
        "_job",
        "_request",
        "_signer",
        "_unanswered",
        "method",
        "params",
    )

    def __init__(
        self, driver: Driver[ServerDispatcher], request: Request, signer: StateSigner
    ) -> None:
        self._signer = signer
        self._driver, self._request = driver, request
        self._job: TaskJob | None = None
        self._answers: Json | None = None
        #: The questions that the next `input_required` result has to carry.
        self._unanswered: Json | None = None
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
        return Peer(self._driver, self._request)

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
        return self._job.task_id if self._job else None

    def hand_over(self) -> Json:
        """`return call.hand_over()` leaves the task open, for `Server.finish_task` to end."""
        if self._job is None or self.task_id is None:
            raise RuntimeError('Only a task can be handed over. Use as_task="required".')
        self._job.hand_over()
        return {}

    async def progress(
        self, progress: float, total: float | None = None, message: str | None = None
    ) -> None:
        """Report progress, if the client asked for it. Each value has to exceed the last."""
        if self._job and self._job.task_id:
            await self._job.progress(progress, total, message)
        elif not self._request.finished:
            self._driver.dispatcher.progress(self._request, progress, total, message)
            await self._let_output_go()

    async def log(self, level: str, data: object, *, logger: str | None = None) -> None:
        """Log to the client, if it wants this level. The server needs `logging=True`."""
        try:
            self._driver.dispatcher.log(level, data, logger=logger, related=self._request)
        except LocalProtocolError as error:
            error.add_note("A Server declares logging with logging=True.")
            raise
        await self._let_output_go()

    async def ask(self, inputs: Mapping[str, Json]) -> dict[str, Json]:
        """Ask the client for elicitations, samplings or roots, and get its results by name.

            answers = await call.ask({"where": {"method": "roots/list"}})

        In 2026-07-28 the client answers by calling again, so the handler then runs again from
        the top, and each `ask` that has been answered returns at once. So ask before you act, and
        give each input of a call its own name. Raises `RpcError` if the client cannot answer.
        Inside a task the handler simply waits, in either era.
        """
        for name, wanted in inputs.items():
            if wanted.get("method") not in INPUT_METHODS:
                raise ValueError(f"The method of {name!r} is not one of {INPUT_METHODS}.")
            method, params = wanted["method"], member(wanted, "params")
            if path := lacking_for_input(self.client_capabilities, method, params):
                fault = undeclared(method, CLIENT, path)
                raise RpcError(MISSING_CAPABILITY, fault.cause, fault.data)
        if self._job and self._job.task_id:
            return await self._job.ask(inputs)
        if self.version == MODERN:
            return self._ask_by_result(inputs)
        return await self._ask_by_request(inputs)

    def _ask_by_result(self, inputs: Mapping[str, Json]) -> dict[str, Json]:
        signer, given = self._signer, self.params.get("inputResponses", {})
        if not isinstance(given, dict):
            raise RpcError(INVALID_PARAMS, "inputResponses is not an object.")
        if self._answers is None:
            # The state is signed over these params, and the handler may go on to change its own.
            self._request.params = copy_of(self._request.params)
            state = self.params.get("requestState")
            self._answers = (
                {} if state is None else signer.open(state, self._request, self.principal)
            )
        answers = self._answers
        for name in inputs:
            if isinstance(given.get(name), dict):
                answers.setdefault(name, given[name])
        if missing := {name: wanted for name, wanted in inputs.items() if name not in answers}:
            self._unanswered = (self._unanswered or {}) | missing
            raise InputRequired
        return {name: answers[name] for name in inputs}

    def _input_required(self) -> Json:
        questions, self._unanswered = self._unanswered, None
        state = self._signer.seal(self._answers or {}, self._request, self.principal)
        return {"resultType": "input_required", "inputRequests": questions, "requestState": state}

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
            # The client's own code would read as if it were about the client's request.
            raise RpcError(
                INTERNAL_ERROR, f"Asking the client for input failed: {error}"
            ) from error
        finally:
            for request_id, _ in waiting.values():
                driver.withdraw(request_id)
        return dict(zip(waiting, results, strict=True))

    async def _let_output_go(self) -> None:
        """Wait for the transport, so that a handler cannot report faster than its client reads."""
        self._driver.wake()
        await asyncio.sleep(0)
        await self._driver.wait_for_room(self._request.exchange)


Handler = Callable[[Call], Coroutine[Any, Any, Json]]


def copy_of(params: Json) -> Json:
    """`copy.deepcopy` is slower, and runs out of stack at the deepest nesting that is allowed."""
    copy: Json = json.loads(json.dumps(params))
    return copy


async def run_handler(handler: Handler, call: Call) -> Json:
    """The handler's result, or else the `input_required` result for the questions that it asked.

    `ask` notes its questions on the call, and raises only to stop the handler. So the questions
    of tasks that run side by side go out in one result, whether the exception arrives bare, in
    the group of a `TaskGroup`, or not at all because `gather` returned it as a value.
    """
    try:
        result = await handler(call)
    except InputRequired:
        pass
    except BaseExceptionGroup as group:
        if (other_errors := group.split(InputRequired)[1]) is not None:
            raise other_errors from None
    else:
        if call._unanswered is None:
            return result
    return call._input_required()
