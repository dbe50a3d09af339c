"""All that a server with workflows gains: a layer between its middleware and its tools."""

import asyncio
import json
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property, partial
from typing import NamedTuple, Protocol, TypeAlias

from ....core.config import ServerConfig
from ....core.tasks.status import TaskStatus, created_task
from ....core.vocabulary import INTERNAL_ERROR, META_WORKFLOW, Json
from ....core.wire import encode
from ....core.workflows.turn import TurnInput
from ....core.workflows.workflow import Workflow
from ...driver import CANCEL_GRACE, logger
from ...errors import RpcError
from ..call import Call, Handler
from ..tasks.job import Jobs
from ..tasks.options import TaskOptions
from .doubt import may_have_acted
from .keeper import InstanceKeeper
from .steps import OUTAGE_SECONDS, OpeningStep, Refused, TurnStep, WorkflowStep

#: How long a plain call waits for its turn. It is less than clients' usual timeout of 60 s.
WAIT_SECONDS = 45.0
_OUTCOME_OF_STATUS = {
    "completed": TurnInput.succeeded,
    "failed": TurnInput.failed,
    "cancelled": TurnInput.interrupted,
}
_Endings: TypeAlias = list[asyncio.Task[RpcError | None]]


class _ProxiedTask(NamedTuple):
    steps: list[WorkflowStep]
    timer: asyncio.TimerHandle


class _Server(Protocol):
    """What the service needs of `BaseServer`."""

    redis_url: str | None
    has_one_client: bool

    @property
    def config(self) -> ServerConfig: ...

    @property
    def task_options(self) -> TaskOptions: ...

    @property
    def jobs(self) -> Jobs: ...


class WorkflowService:
    def __init__(self, server: _Server, workflows: Iterable[Workflow]) -> None:
        self._server = server
        self._workflows: dict[str, Workflow] = {}
        #: Every call takes its turns in this one order, so no two can wait for each other.
        self._workflows_of_tool: dict[str, list[Workflow]] = {}
        #: The calls that became tasks of the server behind a proxy, by principal and task id.
        self._proxied_tasks: dict[tuple[str | None, str], _ProxiedTask] = {}
        self._has_checked_tools = False
        for workflow in workflows:
            if not isinstance(workflow, Workflow):
                raise TypeError(f"workflows is a list of Workflow, not of {workflow!r}.")
            if self._workflows.setdefault(workflow.name, workflow) is not workflow:
                raise ValueError(f"Two workflows are named {workflow.name}.")
        for workflow in self._workflows.values():
            workflow._check()
            for tool in filter(None, (workflow.opened_by, *workflow.events)):
                self._workflows_of_tool.setdefault(tool, []).append(workflow)

    @cached_property
    def keepers(self) -> dict[str, InstanceKeeper]:
        """Made on first use, by when a proxy has learned its server's name."""
        server = self._server
        where = server.task_options, server.config.name, lambda: server.redis_url
        return {name: InstanceKeeper(each, *where) for name, each in self._workflows.items()}

    def around(self, handle: Handler, call: Call) -> Handler:
        method, tool = call.method, call.params.get("name")
        if method == "tools/call" and isinstance(tool, str) and tool in self._workflows_of_tool:
            return partial(self._call_tool, handle)
        if method == "tools/list" and not self._has_checked_tools:
            return partial(self._check_tool_names, handle)
        if method.startswith("tasks/") and self._proxied_tasks:
            return partial(self._note_task_report, handle)
        return handle

    async def close(self) -> None:
        for key in list(self._proxied_tasks):
            self._end_proxied_task(key, TurnInput.interrupted)
        await asyncio.gather(*(keeper.close(CANCEL_GRACE) for keeper in self.keepers.values()))

    async def _call_tool(self, handle: Handler, call: Call) -> Json:
        if call._task_job is not None:
            await call._task_job.begin()  # So that it waits for its turn as a task.
        steps: list[WorkflowStep] = []
        try:
            await self._begin(call, steps)
        except BaseException as error:
            _end_soon(steps, TurnInput.failed)
            if isinstance(error, Refused):
                return _tool_error(error, steps[-1].workflow)
            if isinstance(error, ConnectionError):
                raise RpcError(INTERNAL_ERROR, f"Nothing was done. {error}") from None
            raise
        call._workflows = {step.workflow.name: step.instance for step in steps}
        try:
            handling = handle(call)
            result = await (handling if call._rerun is None else call._rerun.result_of(handling))
        except BaseException as error:
            _end_soon(steps, TurnInput.interrupted if _is_in_doubt(error) else TurnInput.failed)
            raise
        if call._task_job is not None and call._task_job.is_handed_over:
            self._server.jobs.keeper.in_background(self._end_with_task(steps, str(call.task_id)))
            return result
        if isinstance(result, dict) and (task := created_task(result, call.version)):
            self._begin_proxied_task(call, task, steps)
            return result
        outcome = _outcome_of(result)
        if outcome is TurnInput.succeeded and _opens_instance(steps):
            result = _with_structured_content(result)
        if outcome is TurnInput.failed and call._tool_raised and _is_in_doubt(call._tool_raised):
            outcome = TurnInput.interrupted
        await _wait_until_stored(outcome, _end_soon(steps, outcome, result))
        return result

    async def _begin(self, call: Call, steps: list[WorkflowStep]) -> None:
        """Each step is added to `steps` before it begins, since it has to be ended in any case."""
        tool = call.params["name"]
        try:
            async with asyncio.timeout(None if call.task_id else WAIT_SECONDS):
                for workflow in self._workflows_of_tool[tool]:
                    keeper = self.keepers[workflow.name]
                    steps.append(
                        (OpeningStep if tool == workflow.opened_by else TurnStep)(keeper, call)
                    )
                    if workflow.per and call.principal is None and not self._server.has_one_client:
                        raise Refused(f"{tool} is only for a caller that has a principal.")
                    await steps[-1].begin()
        except TimeoutError:
            busy = f"Another call on this {steps[-1].workflow.name} is still going on."
            raise Refused(f"{busy} Nothing was done. Try again once it has ended.") from None

    async def _end_with_task(self, steps: list[WorkflowStep], task_id: str) -> None:
        """The handler has handed its task over, so the turn lasts until that task ends."""
        outcome, result = TurnInput.interrupted, None
        try:
            task = await self._server.jobs.keeper.wait_for_end(task_id, OUTAGE_SECONDS)
            if task is not None and task.status is not TaskStatus.cancelled:
                result = task.result
                outcome = TurnInput.failed if result is None else _outcome_of(result)
        finally:
            _end_soon(steps, outcome, result)

    def _begin_proxied_task(self, call: Call, task: Json, steps: list[WorkflowStep]) -> None:
        """The turn lasts until the caller hears how the task ended, or for the tasks' `ttl`."""
        key = call.principal, str(task.get("taskId"))
        self._end_proxied_task(key, TurnInput.interrupted)  # A server may reuse an id.
        timer = asyncio.get_running_loop().call_later(
            self._server.task_options.ttl, self._end_proxied_task, key, TurnInput.interrupted
        )
        self._proxied_tasks[key] = _ProxiedTask(steps, timer)

    async def _note_task_report(self, handle: Handler, call: Call) -> Json:
        reply, key = await handle(call), (call.principal, str(call.params.get("taskId")))
        if task := self._proxied_tasks.get(key):
            result = reply if call.method == "tasks/result" else reply.get("result")
            # In 2025-11-25 a status comes with no result, and a new instance needs its handle.
            needs_result = _opens_instance(task.steps)
            outcome = _OUTCOME_OF_STATUS.get(str(reply.get("status")))
            if isinstance(result, dict):
                outcome = _outcome_of(result)
            elif outcome is None or (outcome is TurnInput.succeeded and needs_result):
                return reply
            try:
                await _wait_until_stored(outcome, self._end_proxied_task(key, outcome, result))
            except RpcError:
                # The caller asks again after this error, and must not get the handle that way.
                if opening := [step for step in task.steps if _opens_instance([step])]:
                    self._begin_proxied_task(call, call.params, opening)
                raise
        return reply

    def _end_proxied_task(
        self, key: tuple[str | None, str], outcome: TurnInput, result: Json | None = None
    ) -> _Endings:
        if (task := self._proxied_tasks.pop(key, None)) is None:
            return []
        task.timer.cancel()
        return _end_soon(task.steps, outcome, result)

    async def _check_tool_names(self, handle: Handler, call: Call) -> Json:
        """A misspelt trigger would leave its tool unguarded. Only a list of tools shows that."""
        page = await handle(call)
        is_whole = isinstance(page, dict) and "nextCursor" not in page
        if is_whole and "cursor" not in call.params and isinstance(page.get("tools"), list):
            self._has_checked_tools = True
            listed = [tool.get("name") for tool in page["tools"] if isinstance(tool, dict)]
            if unlisted := [tool for tool in self._workflows_of_tool if tool not in listed]:
                logger.warning("A workflow names tools that are not listed: %s.", unlisted)
        return page


def _end_soon(
    steps: list[WorkflowStep], outcome: TurnInput, result: Json | None = None
) -> _Endings:
    """In the background, since a step has to end even if its call is cancelled."""
    if result and outcome is TurnInput.succeeded and _opens_instance(steps):
        result = _with_structured_content(result)  # A task's result comes here as it was made.

    async def end(step: WorkflowStep) -> RpcError | None:
        try:
            await step.end(outcome, result or {})
        except RpcError as error:
            return error
        return None

    return [step.keeper.in_background(end(step)) for step in steps]


async def _wait_until_stored(outcome: TurnInput, endings: _Endings) -> None:
    """Only a success has to be stored before it is answered. A cancel does not stop the storing."""
    if outcome is TurnInput.succeeded:
        await asyncio.wait(endings)
        for failure in filter(None, (ending.result() for ending in endings)):
            raise failure


def _opens_instance(steps: list[WorkflowStep]) -> bool:
    return any(isinstance(step, OpeningStep) for step in steps)


def _with_structured_content(result: Json) -> Json:
    """An SDK gives the `dict` of a tool that has no output schema only as JSON text."""
    if result.get("structuredContent") is None:
        with suppress(KeyError, TypeError, ValueError, RecursionError):
            [block] = result["content"]
            if isinstance(content := json.loads(block["text"]), dict):
                encode(content)  # `json` reads NaN, which cannot be sent.
                return {**result, "structuredContent": content}
    return result


def _outcome_of(result: Json) -> TurnInput:
    if not isinstance(result, dict):
        return TurnInput.interrupted  # The tool has run, and we cannot tell how that went.
    if result.get("isError") or result.get("resultType") == "input_required":
        return TurnInput.interrupted if _is_cancelling() else TurnInput.failed
    return TurnInput.succeeded


def _is_in_doubt(error: BaseException) -> bool:
    """Whether the tool was stopped, or gave up on a request that may still have been served."""
    return not isinstance(error, Exception) or _is_cancelling() or may_have_acted(error)


def _is_cancelling() -> bool:
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0


def _tool_error(refusal: Refused, workflow: Workflow) -> Json:
    """The details are not `structuredContent`, which a client holds to the tool's own schema."""
    return {
        "content": [{"type": "text", "text": str(refusal)}],
        "isError": True,
        "_meta": {META_WORKFLOW: {"name": workflow.name, **refusal.details}},
    }
