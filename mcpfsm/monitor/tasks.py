"""The tasks that a verifier has started on one connection."""

from collections.abc import Iterator

from attrs import Factory, define

from ..core.methods import TASKS_CAPABILITY, declares
from ..core.tasks.status import FINAL, created_task, poll_interval_key, ttl_key
from ..core.vocabulary import META_CAPABILITIES, TASKS_VERSION, Json, member
from .details import Known
from .messages import is_modern, meta_of, params_of
from .requests import SeenRequest


def declares_extension(request: Json) -> bool:
    return declares(member(meta_of(request), META_CAPABILITIES), TASKS_CAPABILITY)


def may_begin_task(request: Json) -> bool:
    if request.get("method") != "tools/call":
        return False
    return declares_extension(request) if is_modern(request) else "task" in params_of(request)


@define(eq=False)
class StartedTask:
    id: str
    request: SeenRequest
    #: The task as the server last showed it.
    shown: Json
    #: How long its work takes, as far as that is known.
    duration: float
    was_cancelled: bool = False
    #: The number of steps that had been taken when it was first seen to have ended.
    ended_before: int | None = None

    @property
    def version(self) -> str:
        return self.request.revision or TASKS_VERSION

    @property
    def has_ended(self) -> bool:
        return self.ended_before is not None

    @property
    def questions(self) -> Json:
        return member(self.shown, "inputRequests")

    @property
    def poll_interval(self) -> float | None:
        return self._seconds(poll_interval_key(self.version))

    def may_be_deleted(self, now: float) -> bool:
        ttl = self._seconds(ttl_key(self.version))
        return self.was_cancelled or (ttl is not None and now - self.request.sent_at >= ttl / 2)

    def _seconds(self, key: str) -> float | None:
        milliseconds = self.shown.get(key)
        return min(milliseconds, 1e12) / 1000 if isinstance(milliseconds, int | float) else None


@define(eq=False)
class Tasks:
    started: dict[str, StartedTask] = Factory(dict)

    @property
    def seconds_of_open_tasks(self) -> float:
        return sum(task.duration for task in self.started.values() if not task.has_ended)

    def named_by(self, request: SeenRequest) -> StartedTask | None:
        task_id = request.params.get("taskId")
        return self.started.get(task_id) if isinstance(task_id, str) else None

    def note_request(self, request: SeenRequest) -> None:
        task = self.named_by(request)
        if task is not None and request.method == "tasks/cancel":
            task.was_cancelled = True
        elif task is not None and request.method == "tasks/result" and not task.has_ended:
            # The answer comes when the task ends, and no rule says how soon a task ends.
            request.is_owed, request.duration = False, task.duration

    def note_answer(self, request: SeenRequest, steps_taken: int, known: Known) -> Iterator[str]:
        """Follow the task that the answer shows, and name the `peer_actions` in it."""
        version, result = request.revision or TASKS_VERSION, request.result
        task = self.named_by(request)
        created = created_task(result, version) if may_begin_task(request.message) else None
        if created is not None:
            yield "task"
            if isinstance(task_id := created.get("taskId"), str):
                duration = known.task_seconds.get(request.work) or known.seconds.get(request.work)
                self.started[task_id] = StartedTask(task_id, request, created, duration or 0.0)
        elif task is not None and result:
            yield f"result of {request.method}"
            task.shown = result if result.get("taskId") == task.id else task.shown
            yield from ["question in a task"] if task.questions else []
            if request.method == "tasks/result" or task.shown.get("status") in FINAL:
                task.ended_before = task.ended_before or steps_taken
