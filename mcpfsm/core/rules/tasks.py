"""Rules of tasks, in the wire form of 2025-11-25 and in that of the extension for 2026-07-28.

They hold what a side says of its tasks to `tasks/table.py`. A connection sees a task only when it
asks, so any status may seem to follow `working` or `input_required`. What can be judged is that
nothing follows a final one.
"""

from datetime import datetime
from functools import wraps

from ..connection import Connection
from ..message import Message
from ..methods import MAY_BE_TASKS, TASKS_CAPABILITY, declares
from ..tasks.seen import SeenTask, asked_about, digest, outcome_in
from ..tasks.status import (
    FINAL,
    MODERN_STATUS_NOTIFICATION,
    REPORTING_METHODS,
    TaskStatus,
    created_by,
    reported_by,
    ttl_key,
)
from ..vocabulary import (
    CLIENT,
    INVALID_PARAMS,
    META_RELATED_TASK,
    MISSING_CAPABILITY,
    MODERN_VERSIONS,
    SERVER,
    TASKS_EXTENSION,
    TASKS_VERSION,
    Json,
    is_integer,
    member,
)
from ..wire import quote
from .base import UNKNOWN, Fault, Guard, Reaction, rule
from .capabilities import undeclared

VERSIONS_WITH_TASKS = (TASKS_VERSION, *MODERN_VERSIONS)
PAGE = "basic/utilities/tasks"
EXTENSION_PAGE = "/seps/2663-tasks-extension"

_PAYLOADS = {"input_required": "inputRequests", "completed": "result", "failed": "error"}
_STATUSES = tuple(TaskStatus)


def _is_exempt(conn: Connection, message: Message) -> bool:
    """An endpoint with `tasks/*` methods of its own runs tasks in its own way."""
    return message.sender is conn.role.side and conn.role.has_own_tasks


def _about_a_task(guard: Guard) -> Guard:
    """Ask `guard` only about a whole result or notification, from a sender that is not exempt."""

    @wraps(guard)
    def ask(conn: Connection, message: Message) -> Fault | None:
        if message.error is not None or _is_exempt(conn, message):
            return None
        return UNKNOWN if message.partial else guard(conn, message)

    return ask


def _seen(conn: Connection, message: Message, task_id: object) -> SeenTask | None:
    return conn.tasks.get(message.sender, task_id) if conn.tasks else None


def _time(value: object) -> float | None:
    try:
        return datetime.fromisoformat(value.upper()).timestamp() if isinstance(value, str) else None
    except (ValueError, OverflowError, OSError):
        return None


def _invalid_member(task: Json, revision: str | None) -> str | None:
    if not isinstance(task.get("taskId"), str):
        return "taskId"
    if task.get("status") not in _STATUSES:
        return "status"
    for key in ("createdAt", "lastUpdatedAt"):
        if _time(task.get(key)) is None:
            return key
    ttl = task.get(ttl_key(revision), "absent")
    is_valid = (
        ttl is None or is_integer(ttl) or (type(ttl) is float and revision not in MODERN_VERSIONS)
    )
    return None if is_valid else ttl_key(revision)


@rule(
    f"{PAGE}#creating-tasks",
    "Give taskId, status, createdAt, lastUpdatedAt and the time to live, to a client that asked.",
    must=VERSIONS_WITH_TASKS,
    modern_section=f"{EXTENSION_PAGE}#task-creation",
    methods=MAY_BE_TASKS,
)
def task_created(conn: Connection, message: Message) -> Fault | None:
    """A new task is whole. It is `working` in 2025-11-25, and later it needs the extension."""
    if "task" not in message.body and message.body.get("resultType") != "task":
        return None
    task = created_by(message)
    if task is None or _is_exempt(conn, message):
        return None
    if message.partial:
        return UNKNOWN
    if message.revision in MODERN_VERSIONS:
        declared = conn.capabilities(CLIENT, message)
        if declared is not None and not declares(declared, TASKS_CAPABILITY):
            return undeclared("A task", CLIENT, TASKS_CAPABILITY)
    if key := _invalid_member(task, message.revision):
        cannot_be_followed = key == "taskId" and message.revision in MODERN_VERSIONS
        return Fault(f"The new task lacks a valid {key}.", harmless=not cannot_be_followed)
    if message.revision not in MODERN_VERSIONS and task["status"] != TaskStatus.working:
        section = f"{PAGE}#task-status-lifecycle"
        return Fault(f"The new task is {task['status']}.", harmless=True, section=section)
    offered = conn.capabilities(SERVER, message) if message.revision in MODERN_VERSIONS else None
    if offered is not None and not declares(offered, TASKS_CAPABILITY):
        cause = undeclared("A task", SERVER, TASKS_CAPABILITY).cause
        return Fault(cause, harmless=True, left_open=True)
    return None


@rule(
    f"{EXTENSION_PAGE}#protocol-errors",
    f"Declare {TASKS_EXTENSION} in the request's extensions. A server refuses it otherwise.",
    must=MODERN_VERSIONS,
    code=MISSING_CAPABILITY,
    methods=("tasks/get", "tasks/update", "tasks/cancel", "subscriptions/listen"),
)
def task_extension(conn: Connection, message: Message) -> Fault | None:
    """A request about a task declares the extension, or is refused."""
    asked = message.request.message if message.request else message
    if conn.role.has_own_tasks or message.error is not None:
        return None
    if asked.method == "subscriptions/listen":
        is_offered = declares(conn.capabilities(SERVER, message) or {}, TASKS_CAPABILITY)
        if not (is_offered and "taskIds" in member(asked.body, "notifications")):
            return None
    declared = conn.capabilities(CLIENT, message)
    if declared is None or asked.partial:
        return UNKNOWN
    if declares(declared, TASKS_CAPABILITY):
        return None
    # The specification binds the server, which has to refuse, and not the client.
    fault = undeclared(asked.method, CLIENT, TASKS_CAPABILITY, left_open=True)
    return Fault(f"Served it, yet {fault.cause}", harmless=True) if message.is_response else fault


@rule(
    f"{PAGE}#task",
    "Give taskId, status, createdAt, lastUpdatedAt and the time to live, and what the status adds.",
    must=VERSIONS_WITH_TASKS,
    modern_section=f"{EXTENSION_PAGE}#task-polling",
    methods=REPORTING_METHODS,
    reaction=Reaction.SERVE,
)
@_about_a_task
def task_fields(conn: Connection, message: Message) -> Fault | None:
    """A task is shown whole. In 2026-07-28 that includes its questions, result or error."""
    wanted = asked_about(message) if message.method in ("tasks/get", "tasks/cancel") else None
    for task in reported_by(message):
        if key := _invalid_member(task, message.revision):
            return Fault(f"The task lacks a valid {key}.")
        if isinstance(wanted, str) and task["taskId"] != wanted:
            return Fault(f"Asked about the task {quote(wanted)}, showed {quote(task['taskId'])}.")
        payload = _PAYLOADS.get(task["status"]) if message.revision in MODERN_VERSIONS else None
        if payload and not isinstance(task.get(payload), dict):
            return Fault(f"The task is {task['status']}, yet has no {payload}.")
    return None


def _was_asked_before_the_end(seen: SeenTask, message: Message) -> bool:
    return message.request is not None and message.request.id in seen.earlier_requests


def _has_outlived_its_ttl(task: Json) -> bool:
    """The extension lets a server fail any task from then on."""
    created, updated = _time(task.get("createdAt")), _time(task.get("lastUpdatedAt"))
    ttl = task.get("ttlMs")
    if created is None or updated is None or not is_integer(ttl):
        return False
    return task["status"] == TaskStatus.failed and (updated - created) * 1000 >= ttl


@rule(
    f"{PAGE}#task-status-lifecycle",
    "Once a task is completed, failed or cancelled, ignore whatever its work still does.",
    must=VERSIONS_WITH_TASKS,
    modern_section=f"{EXTENSION_PAGE}#task-status",
    methods=REPORTING_METHODS,
    reaction=Reaction.SERVE,
)
@_about_a_task
def task_states(conn: Connection, message: Message) -> Fault | None:
    """A final status never changes."""
    for task in reported_by(message):
        seen, status = _seen(conn, message, task.get("taskId")), task.get("status")
        if seen is None or not seen.has_ended or status not in _STATUSES:
            continue
        if status in FINAL:
            if seen.final_status in (None, status) or _has_outlived_its_ttl(task):
                continue
        elif _was_asked_before_the_end(seen, message):
            continue
        before = f"was {seen.final_status}" if seen.final_status else "had given its result"
        # A notification can be overtaken by an answer that travels on another stream.
        may_be_late = status not in FINAL and not message.is_response
        cause = f"The task {quote(task['taskId'])} is {status} after it {before}."
        has_streams = message.exchange is not None
        return Fault(cause, left_open=may_be_late, may_be_reordered=may_be_late and has_streams)
    return None


@rule(
    f"{PAGE}#result-retrieval",
    "Keep a task's outcome, and give the same one every time.",
    must=VERSIONS_WITH_TASKS,
    modern_section=f"{EXTENSION_PAGE}#task-execution-errors",
    methods=("tasks/get", "tasks/result", MODERN_STATUS_NOTIFICATION),
    reaction=Reaction.SERVE,
)
@_about_a_task
def task_outcome(conn: Connection, message: Message) -> Fault | None:
    """A task has one outcome."""
    is_result = message.method == "tasks/result"
    task_id = asked_about(message) if is_result else message.body.get("taskId")
    seen, outcome = _seen(conn, message, task_id), outcome_in(message)
    if seen is None or seen.outcome is None or outcome is None or digest(outcome) == seen.outcome:
        return None
    if not is_result and message.body.get("status") != seen.final_status:
        return None  # `task-states` judges that.
    return Fault(f"The task {quote(task_id)} has another outcome than before.")


@rule(
    f"{PAGE}#task-cancellation",
    "Only a task that is working or input_required can be cancelled.",
    must=(TASKS_VERSION,),
    code=INVALID_PARAMS,
    methods=("tasks/cancel",),
    reaction=Reaction.SERVE,
)
@_about_a_task
def task_cancel(conn: Connection, message: Message) -> Fault | None:
    """A cancel is answered with the cancelled task, or with -32602 if that had ended."""
    status, seen = message.body.get("status"), _seen(conn, message, asked_about(message))
    if seen and seen.has_ended and not _was_asked_before_the_end(seen, message):
        return Fault("Accepted a cancel for a task that had ended.")
    if status in _STATUSES and status != TaskStatus.cancelled:
        return Fault(f"Accepted a cancel, yet the task is {status}.")
    return None


@rule(
    f"{PAGE}#related-task-metadata",
    f"Put {META_RELATED_TASK}, with the taskId, in the result's _meta.",
    must=(TASKS_VERSION,),
    methods=("tasks/result",),
    reaction=Reaction.SERVE,
)
@_about_a_task
def task_meta(conn: Connection, message: Message) -> Fault | None:
    """The result of `tasks/result` names its task."""
    wanted = asked_about(message)
    if not isinstance(wanted, str):
        return UNKNOWN
    if member(member(message.body, "_meta"), META_RELATED_TASK).get("taskId") == wanted:
        return None
    return Fault(f"The result does not name the task {quote(wanted)}.")


@rule(
    f"{EXTENSION_PAGE}#task-update-requests",
    "Give each question of a task a key of its own.",
    must=MODERN_VERSIONS,
    methods=("tasks/get", MODERN_STATUS_NOTIFICATION),
    reaction=Reaction.SERVE,
)
@_about_a_task
def task_keys(conn: Connection, message: Message) -> Fault | None:
    """A key in a task's `inputRequests` never stands for a second question."""
    seen = _seen(conn, message, message.body.get("taskId"))
    for key, question in member(message.body, "inputRequests").items():
        earlier = seen.questions.get(hash(key)) if seen else None
        if earlier is not None and isinstance(question, dict) and digest(question) != earlier:
            return Fault(f"The key {quote(key)} stood for another question before.")
    return None
