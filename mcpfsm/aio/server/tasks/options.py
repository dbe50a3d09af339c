"""How a server keeps its tasks and its parked calls."""

from attrs import field, frozen
from attrs.validators import ge, gt, instance_of, le, optional

from ....core.tasks.lifecycle import TaskLifecycle

#: Enough for a task with no questions and a short error, so that any task can still be failed.
_SMALL_TASK_BYTES = 4096
_SECONDS = [gt(0.0), le(10 * 365 * 24 * 3600.0)]


@frozen(kw_only=True)
class TaskOptions:
    """`Server(..., task_options=TaskOptions(ttl=600))`. Times are in seconds."""

    #: From a task's creation until it is deleted, ended or not. A client may ask for less.
    ttl: float = field(default=3600.0, validator=_SECONDS)
    #: How often clients are told to poll.
    poll_interval: float = field(default=0.5, validator=_SECONDS)
    #: At any of these four, no more are created. Tasks that have ended count until deleted.
    max_tasks: int = field(default=10_000, validator=gt(0))
    max_tasks_per_principal: int = field(default=1000, validator=gt(0))
    max_bytes: int = field(default=512 * 1024 * 1024, validator=gt(0))
    max_bytes_per_principal: int = field(default=128 * 1024 * 1024, validator=gt(0))
    #: If set, a task fails whose JSON, with its questions, answers and outcome, would be larger.
    max_task_bytes: int | None = field(default=None, validator=optional(ge(_SMALL_TASK_BYTES)))
    #: The URL of a Redis to keep them in. By default it is that of the `HttpApp`, if any.
    redis: str | None = None
    #: With Redis, a task fails once its worker has been silent for this long.
    lease: float = field(default=15.0, validator=_SECONDS)
    lifecycle: TaskLifecycle | None = field(
        default=None, validator=optional(instance_of(TaskLifecycle))
    )
