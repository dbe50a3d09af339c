"""A task's statuses, and where a message of either wire form says which one a task has."""

from collections.abc import Iterator
from enum import StrEnum

from ..message import Message
from ..vocabulary import MODERN_VERSIONS, TASKS_VERSION, Json, member


class TaskStatus(StrEnum):
    """Where a task is in its lifecycle. The names are those on the wire."""

    working = "working"
    input_required = "input_required"
    completed = "completed"
    failed = "failed"
    cancelled = "cancelled"


#: The edges of the task machine leave these statuses, and no others.
LIVE = (TaskStatus.working, TaskStatus.input_required)
FINAL = (TaskStatus.completed, TaskStatus.failed, TaskStatus.cancelled)

STATUS_NOTIFICATION = "notifications/tasks/status"
MODERN_STATUS_NOTIFICATION = "notifications/tasks"
#: The methods whose results or params show tasks that exist already.
REPORTING_METHODS = frozenset(
    {"tasks/get", "tasks/cancel", "tasks/list", STATUS_NOTIFICATION, MODERN_STATUS_NOTIFICATION}
)


def ttl_key(version: str | None) -> str:
    return "ttlMs" if version in MODERN_VERSIONS else "ttl"


def poll_interval_key(version: str | None) -> str:
    return "pollIntervalMs" if version in MODERN_VERSIONS else "pollInterval"


def created_task(result: Json, version: str | None) -> Json | None:
    """The task that `result` gives in place of an outcome, if it gives one."""
    if version in MODERN_VERSIONS:
        return result if result.get("resultType") == "task" else None
    return member(result, "task") if version == TASKS_VERSION and "task" in result else None


def created_by(response: Message) -> Json | None:
    """Like `created_task`. In 2025-11-25 the request has to have asked for one, too."""
    request = response.request
    if request is None or (
        response.revision not in MODERN_VERSIONS and "task" not in request.message.body
    ):
        return None
    return created_task(response.body, response.revision)


def reported_by(message: Message) -> Iterator[Json]:
    """The tasks that a result or a notification of one of `REPORTING_METHODS` shows."""
    if message.error is not None:
        return
    if message.method == "tasks/list":
        listed = message.body.get("tasks")
        for task in listed if isinstance(listed, list) else ():
            yield task if isinstance(task, dict) else {}
    elif message.method != "tasks/cancel" or message.revision not in MODERN_VERSIONS:
        yield message.body
