"""The whole lifecycle of a task, as one table.

    working <--ask, answer--> input_required
        \\___________________________/
                      |
        completed, failed or cancelled

A task is a request whose answer is fetched later. It is `working` while its handler runs, and
`input_required` while the handler waits for the answer to a question. It ends once, with one
outcome, and is then kept for the requester to read until its time to live is up.

Several things race to end it: the handler's result, the requester's cancel, and the death of the
worker that runs it. No row leaves a final status, so whichever comes first wins, and what comes
later finds no row and changes nothing.

Tasks have two wire forms: that of 2025-11-25, and the extension for 2026-07-28. They share this
table, in which one guard tells them apart. `requests.py` has what each form replies.

A trigger takes the first of its rows whose guards all hold. Guards and effects are given the task
and the trigger's argument.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

from attrs import frozen

from ..vocabulary import INTERNAL_ERROR, META_RELATED_TASK, MODERN_VERSIONS, Json, member
from .status import LIVE, TaskStatus
from .task import Task

TaskGuard: TypeAlias = Callable[[Task, Any], bool]
#: A question's key, and `{"result": ...}` or `{"error": ...}`, or `None` if it was withdrawn.
Answer: TypeAlias = tuple[str, Json | None]

STATUS_MESSAGE_LENGTH = 1000


def keys_unused(task: Task, questions: dict[str, Json]) -> bool:
    """A key names one question for as long as the task lives."""
    used = task.questions.keys() | task.answers.keys()
    return bool(questions) and used.isdisjoint(questions)


def question_open(task: Task, answer: Answer) -> bool:
    return answer[0] in task.questions


def last_question(task: Task, answer: Answer) -> bool:
    return len(task.questions) == 1


def tool_error_fails(task: Task, result: Json) -> bool:
    """To 2025-11-25 a result with `isError` is a failure. To the extension it is a result."""
    return task.version not in MODERN_VERSIONS and result.get("isError") is True


def _open_questions(task: Task, questions: dict[str, Json]) -> None:
    task.questions |= questions


def _close_question(task: Task, answer: Answer) -> None:
    key, outcome = answer
    task.answers[key] = outcome and _without_task_id(outcome)
    del task.questions[key]


def _without_task_id(outcome: Json) -> Json:
    """A 2025-11-25 answer names its task. A handler gets the same answer in either form."""
    result = dict(member(outcome, "result"))
    if META_RELATED_TASK not in member(result, "_meta"):
        return outcome
    meta = {key: value for key, value in result.pop("_meta").items() if key != META_RELATED_TASK}
    return {"result": {**result, "_meta": meta} if meta else result}


def _end(task: Task, status_message: str | None) -> None:
    task.questions, task.answers = {}, {}
    task.status_message = status_message and status_message[:STATUS_MESSAGE_LENGTH]


def _keep_result(task: Task, result: Json) -> None:
    task.result = result
    _end(task, "The tool reported an error." if result.get("isError") is True else None)


def _keep_error(task: Task, error: Json) -> None:
    task.error = error
    _end(task, error["message"])


def _keep_reason(task: Task, reason: str) -> None:
    _keep_error(task, {"code": INTERNAL_ERROR, "message": reason})


@frozen(eq=False)
class TaskEdge:
    """One row. A `destination` of `None` is no move."""

    trigger: str
    sources: tuple[TaskStatus, ...]
    destination: TaskStatus | None
    guards: tuple[TaskGuard, ...]
    effect: Callable[[Task, Any], None]


WORKING, INPUT_REQUIRED, COMPLETED, FAILED, CANCELLED = TaskStatus
STAY = None

TASK_EDGES = (
    # The handler asks, and the requester answers, unless the handler stops waiting first.
    TaskEdge("ask", (WORKING,), INPUT_REQUIRED, (keys_unused,), _open_questions),
    TaskEdge("ask", (INPUT_REQUIRED,), STAY, (keys_unused,), _open_questions),
    TaskEdge("answer", (INPUT_REQUIRED,), WORKING, (question_open, last_question), _close_question),
    TaskEdge("answer", (INPUT_REQUIRED,), STAY, (question_open,), _close_question),
    TaskEdge(
        "withdraw", (INPUT_REQUIRED,), WORKING, (question_open, last_question), _close_question
    ),
    TaskEdge("withdraw", (INPUT_REQUIRED,), STAY, (question_open,), _close_question),
    # The handler returns a result, or raises an error.
    TaskEdge("finish", LIVE, FAILED, (tool_error_fails,), _keep_result),
    TaskEdge("finish", LIVE, COMPLETED, (), _keep_result),
    TaskEdge("fail", LIVE, FAILED, (), _keep_error),
    # The worker that ran the handler has died or been stopped.
    TaskEdge("abandon", LIVE, FAILED, (), _keep_reason),
    TaskEdge("cancel", LIVE, CANCELLED, (), _end),
)
