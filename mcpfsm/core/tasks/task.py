"""One task, as the side that runs it keeps it: in a store, and in each wire form."""

import json
from datetime import UTC, datetime

from attrs import Factory, asdict, define, field, fields
from transitions import EventData

from ..vocabulary import MODERN_VERSIONS, Json
from ..wire import encode_received
from .status import FINAL, TaskStatus, poll_interval_key, ttl_key


@define(eq=False, kw_only=True)
class Task:
    """The model of the task machine, which callbacks are given to read. Times are in seconds."""

    id: str
    #: The revision of the request that began it, which fixes its wire form.
    version: str
    principal: str | None = None
    #: The name of the tool that was called.
    tool: str = ""
    status: TaskStatus = field(default=TaskStatus.working, converter=TaskStatus)
    status_message: str | None = None
    #: Since the epoch.
    created_at: float
    updated_at: float
    #: From its creation until it is deleted.
    ttl: float
    poll_interval: float
    #: The questions that wait for an answer, by key.
    questions: dict[str, Json] = Factory(dict)
    #: Every other key that was used: with `{"result": ...}` or `{"error": ...}` until the handler
    #: has read that, and otherwise with `None`.
    answers: dict[str, Json | None] = Factory(dict)
    result: Json | None = None
    error: Json | None = None
    #: The firings whose callbacks have yet to run.
    _due: list[EventData] = field(factory=list, init=False, repr=False)

    @property
    def state(self) -> TaskStatus:
        """The status, under the name that `transitions` has for it."""
        return self.status

    @property
    def has_ended(self) -> bool:
        return self.status in FINAL


@define(eq=False, kw_only=True)
class ParkedCall(Task):
    """A 2026-07-28 call that has asked a question. It is a task which the client does not see."""

    #: Of the method and params, which each retry has to repeat.
    request_digest: str
    #: The number of the ticket that is good now, and the digest of what the last one came with.
    ticket_number: int = 0
    answers_digest: str = ""
    #: A random name for the latest retry, and what that retry has asked to hear.
    retry: str = ""
    wants_progress: bool = False
    log_level: str | None = None
    #: The handler's notifications, each as its method and params, until a retry has sent them.
    notifications: list[tuple[str, Json]] = Factory(list)
    notifications_sent: int = 0
    #: A retry has been given the outcome. It is kept only in case that reply is lost.
    is_delivered: bool = False


def dump(task: Task) -> str:
    """The stored form, which is ASCII."""
    stored = asdict(task, recurse=False, filter=lambda attribute, _: attribute.init)
    return encode_received(stored).decode()


def load(text: str) -> Task:
    """Members that a later release may add are skipped."""
    stored = json.loads(text)
    kind = ParkedCall if "request_digest" in stored else Task
    known = {attribute.name for attribute in fields(kind)}
    return kind(**{key: value for key, value in stored.items() if key in known})


def describe(task: Task) -> Json:
    """The `Task` object of the protocol."""
    message = {} if task.status_message is None else {"statusMessage": task.status_message}
    return {
        "taskId": task.id,
        "status": task.status.value,
        **message,
        "createdAt": _timestamp(task.created_at),
        "lastUpdatedAt": _timestamp(task.updated_at),
        ttl_key(task.version): _milliseconds(task.ttl),
        poll_interval_key(task.version): _milliseconds(task.poll_interval),
    }


def creation_result(task: Task) -> Json:
    """What the request that began the task is answered with."""
    if task.version in MODERN_VERSIONS:
        return {"resultType": "task", **describe(task)}
    return {"task": describe(task)}


def _timestamp(time: float) -> str:
    text = datetime.fromtimestamp(time, UTC).isoformat(timespec="milliseconds")
    return text.replace("+00:00", "Z")


def _milliseconds(seconds: float) -> int:
    return max(1, round(seconds * 1000))
