"""The tasks that the client has started on one connection, and what only their starter can judge.

The observer holds every status to the table. What it cannot know is which ids exist, and what a
tool's listing promised.
"""

from collections.abc import Iterator

from attrs import Factory, define

from ...core.methods import TASKS_CAPABILITY, declares
from ...core.rules.tasks import task_cancel, task_created, task_extension
from ...core.tasks.requests import TASK_ID, TASK_SUPPORT
from ...core.tasks.status import FINAL, created_task, poll_interval_key, ttl_key
from ...core.vocabulary import (
    INVALID_PARAMS,
    META_CAPABILITIES,
    METHOD_NOT_FOUND,
    MISSING_CAPABILITY,
    MODERN,
    TASKS_VERSION,
    Json,
    member,
)
from ...core.wire import quote
from ..messages import UNKNOWN_TASK, is_modern, meta_of, params_of
from .answers import reaction_words
from .base import Outcome
from .profile import Profile, request_key
from .requests import SentRequest


def _declares_extension(request: Json) -> bool:
    return declares(member(meta_of(request), META_CAPABILITIES), TASKS_CAPABILITY)


def may_begin_task(request: Json) -> bool:
    if request.get("method") != "tools/call":
        return False
    return _declares_extension(request) if is_modern(request) else "task" in params_of(request)


@define(eq=False)
class StartedTask:
    id: str
    request: SentRequest
    #: The task as the server last showed it.
    shown: Json
    #: How long its work takes, as far as that is known.
    duration: float
    was_cancelled: bool = False
    #: The number of steps that had been taken when it was first seen to have ended.
    ended_before: int | None = None

    @property
    def version(self) -> str:
        return MODERN if self.request.is_modern else TASKS_VERSION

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
    _profile: Profile
    started: dict[str, StartedTask] = Factory(dict)
    #: For a script from another connection: which task of this one each of its ids stands for.
    _stand_ins: dict[str, StartedTask] = Factory(dict)

    @property
    def seconds_of_open_tasks(self) -> float:
        return sum(task.duration for task in self.started.values() if not task.has_ended)

    def named_by(self, request: Json) -> StartedTask | None:
        task_id = params_of(request).get("taskId")
        return self.started.get(task_id) if isinstance(task_id, str) else None

    def stand_in_for(self, task_id: str) -> StartedTask | None:
        """The task with that id or else, from now on, the latest that stands for no other."""
        if task_id not in self.started and task_id not in self._stand_ins:
            free = [each for each in self.started.values() if each not in self._stand_ins.values()]
            self._stand_ins.update((task_id, each) for each in free[-1:])
        return self.started.get(task_id) or self._stand_ins.get(task_id)

    def note_request(self, request: SentRequest) -> None:
        task = self.named_by(request.message)
        if task is not None and request.method == "tasks/cancel":
            task.was_cancelled = True
        elif task is not None and request.method == "tasks/result" and not task.has_ended:
            # It is answered when the task ends, and nothing says when that has to be.
            request.is_owed, request.duration = False, task.duration

    def note_answer(self, request: SentRequest, steps_taken: int) -> Iterator[str]:
        """Follow the task that the answer shows, and name the occasions that it gives the rules."""
        version, result = MODERN if request.is_modern else TASKS_VERSION, request.result
        task = self.named_by(request.message)
        created = created_task(result, version) if may_begin_task(request.message) else None
        if created is not None:
            yield "task"
            if isinstance(task_id := created.get("taskId"), str):
                duration = self._profile.task_duration(request_key(request.message))
                self.started[task_id] = StartedTask(task_id, request, created, duration)
        elif task is not None and result:
            yield f"result of {request.method}"
            task.shown = result if result.get("taskId") == task.id else task.shown
            yield from ["question in a task"] if task.questions else []
            if request.method == "tasks/result" or task.shown.get("status") in FINAL:
                task.ended_before = task.ended_before or steps_taken

    def judge(self, request: SentRequest, version: str | None, now: float) -> Iterator[Outcome]:
        """For the answer to a request that broke no rule which would excuse it."""
        if request.method == "tools/call" and version == TASKS_VERSION and not request.is_modern:
            yield from self._judge_call(request)
        elif "taskId" in request.params:
            yield from self._judge_request(request, now)

    def _judge_call(self, request: SentRequest) -> Iterator[Outcome]:
        tool, code = request.params.get("name"), request.error.get("code")
        support = self._profile.task_support.get(str(tool))
        if support is not None and "task" in request.params and code is None:
            cause = f"Answered a call of {quote(tool)} that asked for a task, with none."
            is_refusal = bool(request.result.get("isError"))
            yield Outcome(task_created, None if "task" in request.result else cause, is_refusal)
        elif support == "required" and "task" not in request.params:
            cause = f"{reaction_words(code)} a plain call of {quote(tool)}, which requires a task."
            yield Outcome(TASK_SUPPORT, None if code == METHOD_NOT_FOUND else cause)

    def _judge_request(self, request: SentRequest, now: float) -> Iterator[Outcome]:
        method, code, task = (
            request.method,
            request.error.get("code"),
            self.named_by(request.message),
        )
        if request.is_modern and not _declares_extension(request.message):
            cause = (
                f"{reaction_words(code)} {method} from a client that did not declare the extension."
            )
            yield Outcome(task_extension, None if code in (None, MISSING_CAPABILITY) else cause)
        elif request.params["taskId"] == UNKNOWN_TASK:
            cause = f"{reaction_words(code)} {method} for a task that does not exist."
            yield Outcome(TASK_ID, None if code == INVALID_PARAMS else cause)
        elif task is None or code is None:
            return
        elif method == "tasks/get" and code == INVALID_PARAMS and not task.may_be_deleted(now):
            # Only the extension says in so many words that a task is found once its id is out.
            is_advice = not request.is_modern or task.has_ended
            yield Outcome(task_created, "Did not find a task that it had created.", is_advice)
        elif method == "tasks/cancel" and not request.is_modern and code != INVALID_PARAMS:
            had_ended = task.ended_before is not None and task.ended_before <= request.step
            cause = f"{reaction_words(code)} a cancel for a task that had ended."
            yield Outcome(task_cancel, cause if had_ended else None)
