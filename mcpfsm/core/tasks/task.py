"""One task, as the side that runs it keeps it: in a store, and in each wire form."""

import json
from datetime import UTC, datetime

from attrs import Factory, asdict, define, field, fields
from transitions import EventData

from ..vocabulary import MODERN, Json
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


def dump(task: Task) -> str:
    """The stored form, which is ASCII."""
    stored = asdict(task, recurse=False, filter=lambda attribute, _: attribute.init)
    return encode_received(stored).decode()


def load(text: str) -> Task:
    """Members that a later release may add are skipped."""
    known = {attribute.name for attribute in fields(Task)}
    return Task(**{key: value for key, value in json.loads(text).items() if key in known})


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
    if task.version == MODERN:
        return {"resultType": "task", **describe(task)}
    return {"task": describe(task)}


def _timestamp(time: float) -> str:
    text = datetime.fromtimestamp(time, UTC).isoformat(timespec="milliseconds")
    return text.replace("+00:00", "Z")


def _milliseconds(seconds: float) -> int:
    return max(1, round(seconds * 1000))
