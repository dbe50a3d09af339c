"""Replaying a step that names something of the server's: a question, a cursor, a task or a state.

The server chooses those anew on each connection. A step that has nothing to name is left out.
"""

from collections.abc import Callable
from typing import Protocol

from attrs import evolve

from ....core.vocabulary import Json
from ...judge.profile import request_key
from ...judge.server import ServerJudge
from ...judge.tasks import may_begin_task
from ...messages import (
    AFTER_ITS_WORK,
    UNKNOWN_CURSOR,
    UNKNOWN_ID,
    UNKNOWN_TASK,
    params_of,
    with_params,
)
from ...steps import Step

#: The `extra` of a request that takes the id of one of the server's.
SHARES_ID = {"id": "that of an open request of the server's"}


class OpenConnection(Protocol):
    """What the server has said so far, and the means to wait for what it has yet to say."""

    judge: ServerJudge

    @property
    def now(self) -> float: ...

    def wait_seconds(self, kind: str, *, in_full: bool) -> float: ...

    def wait_until(self, condition: Callable[[], object], seconds: float, /) -> object: ...

    def settle(self) -> object: ...

    def idle(self, seconds: float) -> None: ...


def fit(connection: OpenConnection, step: Step) -> Step | None:
    """Fit a step from another connection to what the server has said on this one."""
    message = step.message
    if not isinstance(message, dict):
        return step
    if "method" not in message and message.get("id", UNKNOWN_ID) != UNKNOWN_ID:
        fitted = _fit_reply(connection, message)
    elif step.extra == SHARES_ID:
        connection.wait_until(
            lambda: connection.judge.requests.questions, connection.wait_seconds("", in_full=False)
        )
        shared = connection.judge.requests.shareable_id()
        fitted = None if shared is None else {**message, "id": shared}
    elif params_of(message).get("taskId", UNKNOWN_TASK) != UNKNOWN_TASK:
        fitted = _fit_task(connection, message, step.extra == AFTER_ITS_WORK)
    elif params_of(message).keys() & {"requestState", "inputResponses"}:
        fitted = _fit_retry(connection, message)
    elif params_of(message).get("cursor", UNKNOWN_CURSOR) != UNKNOWN_CURSOR:
        fitted = _fit_cursor(connection, message)
    else:
        return step
    return None if fitted is None else evolve(step, message=fitted)


def _fit_reply(connection: OpenConnection, reply: Json) -> Json | None:
    requests = connection.judge.requests
    if not requests.withdrawn and requests.awaited:
        connection.wait_until(
            lambda: requests.questions, connection.wait_seconds("", in_full=False)
        )
    ids = [question["id"] for question in requests.questions + requests.withdrawn]
    return reply if reply["id"] in ids else {**reply, "id": ids[0]} if ids else None


def _fit_retry(connection: OpenConnection, retry: Json) -> Json | None:
    for request in reversed(connection.judge.requests.wanting_input):
        if request_key(request.message) == request_key(retry):
            connection.judge.requests.wanting_input.remove(request)
            state = {k: v for k, v in request.result.items() if k == "requestState"}
            return with_params(retry, **state)
    return None


def _fit_task(connection: OpenConnection, request: Json, is_after_its_work: bool) -> Json | None:
    if any(may_begin_task(each.message) for each in connection.judge.requests.awaited):
        connection.settle()
    task = connection.judge.tasks.stand_in_for(str(params_of(request)["taskId"]))
    if task is not None and is_after_its_work:
        connection.idle(task.request.sent_at + 1.25 * task.duration - connection.now)
    return with_params(request, taskId=task.id) if task else None


def _fit_cursor(connection: OpenConnection, request: Json) -> Json | None:
    given = [
        cursor
        for method, cursor in connection.judge.requests.cursors
        if method == request["method"]
    ]
    if params_of(request)["cursor"] in given:
        return request
    return with_params(request, cursor=given[-1]) if given else None
