"""What the messages of one connection have shown of tasks. The rules in `rules/tasks.py` read it.

This is not where a task is kept. A task outlives connections, and any of them may ask about it,
so one connection sees only some of its statuses, and not always in order.
"""

import json
from typing import Any

from attrs import Factory, define, evolve

from ..ledger import Ledger
from ..message import ABSENT, Ending, Message, Pending
from ..vocabulary import MODERN_VERSIONS, Json, RequestId, Side, is_id, member
from .status import FINAL, created_by, reported_by

#: How many of a task's questions are remembered, to notice a key that is used for another.
_REMEMBERED_QUESTIONS = 64


@define(eq=False)
class SeenTask:
    has_ended: bool = False
    #: `None` as long as only `tasks/result` has shown that it ended.
    final_status: str | None = None
    #: The requests about it that were in flight when it was first seen to have ended. Their
    #: answers may have been written earlier, and overtaken.
    earlier_requests: tuple[RequestId, ...] = ()
    #: Digests, since results and questions can be large.
    outcome: int | None = None
    questions: dict[int, int] = Factory(dict)
    #: The request that created it, if that has a progress token.
    request: Pending | None = None


def digest(value: Json) -> int:
    """Equal for equal values. `_meta` is left out, since it may differ from answer to answer."""
    return hash(json.dumps({**value, "_meta": None}, sort_keys=True, default=repr))


def outcome_in(message: Message) -> Json | None:
    """The task's result or error, if the message carries it."""
    if message.error is not None or message.partial:
        return None
    if message.method == "tasks/result":
        return message.body
    return member(message.body, "result") or member(message.body, "error") or None


def asked_about(message: Message) -> object:
    """The `taskId` of the request that `message` answers."""
    return message.request.message.body.get("taskId") if message.request else None


@define(eq=False)
class SeenTasks:
    """The last `size` tasks, or all if that is `None`.

    As in the specification, a task's receiver is the side that got the request and runs the task.
    """

    size: int | None
    _by_id: dict[tuple[Side, str], SeenTask] = Factory(dict)
    _by_token: dict[tuple[Side, RequestId], Pending] = Factory(dict)

    def get(self, receiver: Side, task_id: object) -> SeenTask | None:
        return self._by_id.get((receiver, task_id)) if isinstance(task_id, str) else None

    def request_with_token(
        self, receiver: Side, token: Any, requester_ledger: Ledger
    ) -> Pending | None:
        """The request whose task goes on reporting under `token`, unless that was used since."""
        belongs_to_task = is_id(token) and requester_ledger.spent_tokens.get(token) is Ending.TASK
        return self._by_token.get((receiver, token)) if belongs_to_task else None

    def record_creation(self, response: Message, requester_ledger: Ledger) -> None:
        """`response` goes to the requester, and creates a task."""
        task, request, receiver = created_by(response), response.request, response.sender
        if task is None or request is None or not isinstance(task_id := task.get("taskId"), str):
            return
        self._forget(receiver, task_id)
        seen = self._remember(receiver, task_id)
        if request.token is not None and response.revision not in MODERN_VERSIONS:
            request.message = evolve(request.message, body=ABSENT)  # The params may be large.
            request.ending = Ending.TASK
            seen.request = self._by_token[receiver, request.token] = request
        self._record_status(seen, task, requester_ledger)

    def record_report(self, message: Message, requester_ledger: Ledger) -> None:
        """`message` is a result of `tasks/result`, or one of the `REPORTING_METHODS`."""
        is_outcome = message.method == "tasks/result"
        for task in [{"taskId": asked_about(message)}] if is_outcome else reported_by(message):
            if not isinstance(task_id := task.get("taskId"), str):
                continue
            seen = self._remember(message.sender, task_id)
            self._record_status(seen, task, requester_ledger, is_outcome)
            if seen.has_ended and seen.outcome is None and (outcome := outcome_in(message)):
                seen.outcome = digest(outcome)
            for key, question in member(task, "inputRequests").items():
                if len(seen.questions) < _REMEMBERED_QUESTIONS and isinstance(question, dict):
                    seen.questions.setdefault(hash(key), digest(question))

    def _record_status(
        self, seen: SeenTask, task: Json, requester_ledger: Ledger, ended: bool = False
    ) -> None:
        if task.get("status") in FINAL:
            seen.final_status, ended = seen.final_status or task["status"], True
        if not ended or seen.has_ended:
            return
        seen.has_ended = True
        seen.earlier_requests = tuple(
            pending.id
            for pending in requester_ledger
            if pending.message.partial
            or pending.message.method == "tasks/list"
            or pending.message.body.get("taskId") == task["taskId"]
        )
        if seen.request is not None:
            seen.request.ending = Ending.TASK_ENDED

    def _remember(self, receiver: Side, task_id: str) -> SeenTask:
        if (receiver, task_id) not in self._by_id:
            if len(self._by_id) == self.size:
                self._forget(*next(iter(self._by_id)))
            self._by_id[receiver, task_id] = SeenTask()
        return self._by_id[receiver, task_id]

    def _forget(self, receiver: Side, task_id: str) -> None:
        seen = self._by_id.pop((receiver, task_id), None)
        request = seen.request if seen else None
        if request is None or request.token is None:
            return
        if self._by_token.get((receiver, request.token)) is request:
            del self._by_token[receiver, request.token]
