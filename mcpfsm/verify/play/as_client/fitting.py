"""Replaying a step that names something of the server's: a question, a cursor, a task or a state.

The server chooses those anew on each connection. A step that has nothing to name is left out.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from attrs import evolve

from ....core.vocabulary import Json
from ...judge.profile import request_key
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

if TYPE_CHECKING:
    from .connection import ClientConnection

#: The `extra` of a request that takes the id of one of the server's.
SHARES_ID = {"id": "that of an open request of the server's"}


def fit(connection: ClientConnection, step: Step) -> Step | None:
    """Fit a step from another connection to what the server has said on this one."""
    message = step.message
    if not isinstance(message, dict):
        return step
    if "method" not in message and message.get("id", UNKNOWN_ID) != UNKNOWN_ID:
        fitted = _fit_reply(connection, message)
    elif step.extra == SHARES_ID:
        connection.wait_until(
            lambda: connection.requests.questions, connection.wait_seconds("", in_full=False)
        )
        shared = connection.requests.shareable_id()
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


def _fit_reply(connection: ClientConnection, reply: Json) -> Json | None:
    requests = connection.requests
    if not requests.withdrawn and requests.awaited:
        connection.wait_until(
            lambda: requests.questions, connection.wait_seconds("", in_full=False)
        )
    ids = [question["id"] for question in requests.questions + requests.withdrawn]
    return reply if reply["id"] in ids else {**reply, "id": ids[0]} if ids else None


def _fit_retry(connection: ClientConnection, retry: Json) -> Json | None:
    for request in reversed(connection.requests.wanting_input):
        if request_key(request.message) == request_key(retry):
            connection.requests.wanting_input.remove(request)
            state = {k: v for k, v in request.result.items() if k == "requestState"}
            return with_params(retry, **state)
    return None


def _fit_task(connection: ClientConnection, request: Json, is_after_its_work: bool) -> Json | None:
    if any(may_begin_task(each.message) for each in connection.requests.awaited):
        connection.settle()
    task = connection.judge.tasks.stand_in_for(str(params_of(request)["taskId"]))
    if task is not None and is_after_its_work:
        connection.idle(task.request.sent_at + 1.25 * task.duration - connection.now)
    return with_params(request, taskId=task.id) if task else None


def _fit_cursor(connection: ClientConnection, request: Json) -> Json | None:
    given = [
        cursor for method, cursor in connection.requests.cursors if method == request["method"]
    ]
    if params_of(request)["cursor"] in given:
        return request
    return with_params(request, cursor=given[-1]) if given else None
