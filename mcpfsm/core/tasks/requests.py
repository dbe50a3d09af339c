"""What a request about a task does to it, and what each wire form replies."""

from typing import Literal, NamedTuple, TypeAlias

from ..methods import TASKS_CAPABILITY, declares
from ..rules.base import Rule, levels
from ..rules.capabilities import undeclared
from ..rules.tasks import EXTENSION_PAGE, PAGE, VERSIONS_WITH_TASKS, task_cancel
from ..vocabulary import (
    CLIENT,
    INTERNAL_ERROR,
    INVALID_PARAMS,
    META_RELATED_TASK,
    METHOD_NOT_FOUND,
    MISSING_CAPABILITY,
    MODERN_VERSIONS,
    TASKS_VERSION,
    Json,
    member,
    modern_error,
)
from ..wire import quote
from .lifecycle import TaskLifecycle
from .status import TaskStatus
from .task import ParkedCall, Task, describe

TaskSupport: TypeAlias = Literal["forbidden", "optional", "required"]

# It takes the server's own knowledge to judge these, so they are no guards of the table.
TASK_ID = Rule(
    "task-id",
    summary="A request about a task that is unknown, expired or another's gets -32602.",
    fix="Use the id that the task was created with, before its time to live is up.",
    levels=levels(must=VERSIONS_WITH_TASKS),
    section=f"{PAGE}#protocol-errors",
    modern_section=f"{EXTENSION_PAGE}#protocol-errors",
    code=INVALID_PARAMS,
)
TASK_SUPPORT = Rule(
    "task-support",
    summary="A tool that requires a task is called as one, and a tool that has none is not.",
    fix="In 2025-11-25, follow its execution.taskSupport. Later, declare the tasks extension.",
    levels=levels(must=VERSIONS_WITH_TASKS),
    section=f"{PAGE}#tool-level-negotiation",
    modern_section=f"{EXTENSION_PAGE}#capability-negotiation",
    code=METHOD_NOT_FOUND,
)
TASK_LIMIT = Rule(
    "task-limit",
    summary="A client keeps within the server's limits on the number and the size of tasks.",
    fix="Wait for earlier tasks to expire, or ask for less.",
    levels=levels(advice=VERSIONS_WITH_TASKS),
    code=INTERNAL_ERROR,
)
SERVED_TASK_RULES = (TASK_ID, TASK_SUPPORT, TASK_LIMIT)


class Reply(NamedTuple):
    """A result or an error. With neither, `tasks/result` has to wait for the task to change."""

    result: Json | None = None
    error: Json | None = None


def wants_task(version: str, params: Json, client_capabilities: Json) -> bool:
    """Whether the client can take a task for an answer. In 2025-11-25 it then has to get one."""
    if version in MODERN_VERSIONS:
        return declares(client_capabilities, TASKS_CAPABILITY)
    return version == TASKS_VERSION and "task" in params


def support_error(support: TaskSupport, version: str, is_wanted: bool, tool: object) -> Json | None:
    """The error for a call that is, or is not, a task when its tool needs the opposite."""
    if support == "required" and not is_wanted:
        if version not in MODERN_VERSIONS:
            return TASK_SUPPORT.error(f"The tool {quote(tool)} runs only as a task.")
        fault = undeclared(f"The tool {quote(tool)}", CLIENT, TASKS_CAPABILITY)
        return TASK_SUPPORT.error(fault.cause, MISSING_CAPABILITY, fault.data)
    if support == "forbidden" and is_wanted and version not in MODERN_VERSIONS:
        return TASK_SUPPORT.error(f"The tool {quote(tool)} does not run as a task.")
    return None


def is_visible(task: Task, version: str, principal: str | None) -> bool:
    """To another principal, or in the other wire form, a task is like one that does not exist."""
    is_theirs = task.version == version and task.principal == principal
    return is_theirs and not isinstance(task, ParkedCall)


def serve(
    lifecycle: TaskLifecycle, task: Task | None, method: str, params: Json, now: float
) -> Reply:
    """Apply a get, a result, an update or a cancel to `task`, which is `None` if not visible."""
    if task is None:
        return Reply(error=TASK_ID.error(f"There is no task {quote(params.get('taskId'))}."))
    if method == "tasks/get":
        return Reply(_with_payload(task) if task.version in MODERN_VERSIONS else describe(task))
    if method == "tasks/result":
        return _outcome(task)
    if method == "tasks/update":
        answers = params.get("inputResponses")
        if not isinstance(answers, dict):
            return Reply(error={"code": INVALID_PARAMS, "message": "inputResponses is no object."})
        for key, answer in answers.items():
            if isinstance(answer, dict):
                lifecycle._fire("answer", task, (key, {"result": answer}), now)
        return Reply({})
    was_live = lifecycle._fire("cancel", task, "The client cancelled the task.", now)
    if task.version in MODERN_VERSIONS:
        return Reply({})
    if was_live:
        return Reply(describe(task))
    return Reply(error=task_cancel.error(f"The task is {task.status} already."))


def related_to(task_id: str, body: Json) -> Json:
    """`body`, marked as 2025-11-25 marks what belongs to a task."""
    return {**body, "_meta": {**member(body, "_meta"), META_RELATED_TASK: {"taskId": task_id}}}


def _with_payload(task: Task) -> Json:
    described = describe(task)
    if task.status is TaskStatus.input_required:
        described["inputRequests"] = dict(task.questions)  # The task may change before it is sent.
    elif task.result is not None:
        described["result"] = {"resultType": "complete", **task.result}
    elif task.error is not None:
        described["error"] = modern_error(task.error)
    return described


def _outcome(task: Task) -> Reply:
    if task.result is not None:
        return Reply(related_to(task.id, task.result))
    if task.status is TaskStatus.cancelled:
        return Reply(error={"code": INTERNAL_ERROR, "message": "The task was cancelled."})
    return Reply(error=task.error)
