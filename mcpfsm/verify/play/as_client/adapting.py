"""Replaying a step that names something of the server's: a question, a cursor, a task or a handle.

The server chooses those anew on each connection. A step that has nothing to name is left out.
"""

from collections.abc import Callable
from typing import Protocol

from attrs import evolve

from ....core.vocabulary import Json, member
from ....monitor.messages import UNKNOWN_CURSOR, UNKNOWN_TASK, params_of, with_params, work_of
from ....monitor.requests import SeenRequests
from ....monitor.session import SeenSession
from ....monitor.steps import Step
from ....monitor.tasks import StartedTask, may_begin_task
from ...messages import AFTER_ITS_WORK, UNKNOWN_ID
from .sent import Sent

#: The `extra` of a request that takes the id of one of the server's.
SHARES_ID = {"id": "that of an open request of the server's"}
#: The key in the `extra` of a call that gets the latest handle of a workflow, under this name.
TAKES_HANDLE = "with the latest"


class OpenConnection(Protocol):
    """What the server has said so far, and the means to wait for what it has yet to say."""

    session: SeenSession
    requests: SeenRequests
    history: Sent
    stand_ins: dict[str, StartedTask]

    @property
    def now(self) -> float: ...

    def wait_seconds(self, kind: str, *, in_full: bool) -> float: ...

    def wait_until(self, condition: Callable[[], object], seconds: float, /) -> object: ...

    def settle(self) -> object: ...

    def idle(self, seconds: float) -> None: ...


def adapt(connection: OpenConnection, step: Step) -> Step | None:
    """Adapt a step from another connection to what the server has said on this one."""
    message = step.message
    if not isinstance(message, dict):
        return step
    if "method" not in message and message.get("id", UNKNOWN_ID) != UNKNOWN_ID:
        adapted = _adapt_reply(connection, message)
    elif step.extra == SHARES_ID:
        connection.wait_until(
            lambda: connection.history.questions, connection.wait_seconds("", in_full=False)
        )
        shared = connection.history.shareable_id()
        adapted = None if shared is None else {**message, "id": shared}
    elif params_of(message).get("taskId", UNKNOWN_TASK) != UNKNOWN_TASK:
        adapted = _adapt_task(connection, message, step.extra == AFTER_ITS_WORK)
    elif params_of(message).keys() & {"requestState", "inputResponses"}:
        adapted = _adapt_retry(connection, message)
    elif TAKES_HANDLE in step.extra:
        adapted = _adapt_handle(connection, message, str(step.extra[TAKES_HANDLE]))
    elif params_of(message).get("cursor", UNKNOWN_CURSOR) != UNKNOWN_CURSOR:
        adapted = _adapt_cursor(connection, message)
    else:
        return step
    return None if adapted is None else evolve(step, message=adapted)


def _adapt_reply(connection: OpenConnection, reply: Json) -> Json | None:
    history = connection.history
    if not history.withdrawn and connection.requests.awaited:
        connection.wait_until(lambda: history.questions, connection.wait_seconds("", in_full=False))
    ids = [question["id"] for question in history.questions + history.withdrawn]
    return reply if reply["id"] in ids else {**reply, "id": ids[0]} if ids else None


def _adapt_retry(connection: OpenConnection, retry: Json) -> Json | None:
    for request in reversed(connection.history.wanting_input):
        if request.work == work_of(retry.get("method"), params_of(retry)):
            connection.history.wanting_input.remove(request)
            state = {k: v for k, v in request.result.items() if k == "requestState"}
            return with_params(retry, **state)
    return None


def _adapt_task(connection: OpenConnection, request: Json, is_after_its_work: bool) -> Json | None:
    if any(may_begin_task(each.message) for each in connection.requests.awaited):
        connection.settle()
    task = _stand_in_for(connection, str(params_of(request)["taskId"]))
    if task is not None and is_after_its_work:
        connection.idle(task.request.sent_at + 1.25 * task.duration - connection.now)
    return with_params(request, taskId=task.id) if task else None


def _stand_in_for(connection: OpenConnection, task_id: str) -> StartedTask | None:
    """The task with that id or else, from now on, the latest that stands for no other."""
    started, stand_ins = connection.session.tasks.started, connection.stand_ins
    if task_id not in started and task_id not in stand_ins:
        free = [each for each in started.values() if each not in stand_ins.values()]
        stand_ins.update((task_id, each) for each in free[-1:])
    return started.get(task_id) or stand_ins.get(task_id)


def _adapt_handle(connection: OpenConnection, call: Json, name: str) -> Json:
    """An instance that waits for an input of ours holds up every other call, so it gets none."""
    history, arguments = connection.history, member(params_of(call), "arguments")
    results = (member(each.result, "structuredContent") for each in reversed(history.sent))
    handle = next((each[name] for each in results if name in each), None)
    is_held = any(member(r.params, "arguments").get(name) == handle for r in history.wanting_input)
    given = {} if handle is None or is_held else {name: handle}
    return with_params(call, arguments={k: v for k, v in arguments.items() if k != name} | given)


def _adapt_cursor(connection: OpenConnection, request: Json) -> Json | None:
    given = [
        cursor for method, cursor in connection.session.pages.cursors if method == request["method"]
    ]
    if params_of(request)["cursor"] in given:
        return request
    return with_params(request, cursor=given[-1]) if given else None
