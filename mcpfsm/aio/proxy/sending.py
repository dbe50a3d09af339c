"""Sending one call to the server, and what the host is told when that fails."""

from functools import partial
from itertools import count

from ...core.violation import LocalProtocolError
from ...core.vocabulary import (
    INTERNAL_ERROR,
    INVALID_PARAMS,
    METHOD_NOT_FOUND,
    MODERN,
    Json,
    member,
)
from ..client.client import Client
from ..errors import ConnectionClosed, RequestTimeout, RpcError
from . import translate
from .forwarded import ForwardedCall
from .upstream import Upstream

#: These only read, so they are sent once more if the server dies before it answers.
_REPEATABLE = frozenset(
    {
        *("tools/list", "prompts/list", "resources/list", "resources/templates/list"),
        *("prompts/get", "resources/read", "completion/complete"),
        *("tasks/get", "tasks/result", "tasks/list"),
    }
)
#: How many tasks' progress is passed on after the calls that created them have been answered.
MOST_TASK_TOKENS = 1024
_tokens = count(1)


async def send(
    upstream: Upstream, forwarded: ForwardedCall, log_level: str, timeout: float
) -> Json:
    first_failure: ConnectionClosed | None = None
    while True:
        client = upstream.ready_client or await upstream.client()
        if not client.has_room:
            upstream.pause_host(client, forwarded.call.peer)
        try:
            return await _send_once(upstream, client, forwarded, log_level, timeout)
        except RequestTimeout as error:
            raise error_for_host(forwarded.call.method, error) from None
        except ConnectionClosed as error:
            if first_failure is not None:
                error.may_have_run |= first_failure.may_have_run
            if first_failure is not None or forwarded.call.method not in _REPEATABLE:
                raise error_for_host(forwarded.call.method, error) from None
            first_failure = error


def error_for_host(method: str, error: ConnectionClosed | RequestTimeout) -> RpcError:
    if isinstance(error, ConnectionClosed) and not error.may_have_run:
        return RpcError(INTERNAL_ERROR, f"{method} was not sent: {error}", {"outcome": "not sent"})
    message = f"The outcome of {method} is unknown, and the proxy will not send it again: {error}"
    return RpcError(INTERNAL_ERROR, message, {"outcome": "unknown"})


async def _send_once(
    upstream: Upstream, client: Client, forwarded: ForwardedCall, log_level: str, timeout: float
) -> Json:
    call, is_modern = forwarded.call, client.agreement.version == MODERN
    params = translate.params_for_server(call, is_modern, log_level)
    token, result = None, {}
    if forwarded.progress_token is not None:
        token = next(_tokens)
        upstream.progress[token] = forwarded
        params = {**params, "_meta": {**member(params, "_meta"), "progressToken": token}}
    try:
        result = await _request(client, forwarded, params, is_modern, timeout)
    except RpcError as error:
        upstream.has_answered = True
        return translate.outcome_of_error(forwarded.call, is_modern, error)
    except LocalProtocolError as error:
        code = INVALID_PARAMS if client.supports(call.method) else METHOD_NOT_FOUND
        cause = f"This cannot be passed on to the server. {error.violation.message}"
        raise RpcError(code, cause, {"outcome": "not sent"}) from None
    except ValueError as error:  # Such as 1e999, which can be read but not written.
        raise RpcError(INVALID_PARAMS, f"This cannot be passed on: {error}") from None
    finally:
        if token is not None and "task" not in result:
            upstream.progress.pop(token, None)
        elif len(upstream.progress) > len(upstream.calls) + MOST_TASK_TOKENS:
            ended = (key for key, each in upstream.progress.items() if each not in upstream.calls)
            del upstream.progress[next(ended)]
    upstream.has_answered = True
    return translate.result_for_host(call, is_modern, result)


async def _request(
    client: Client, forwarded: ForwardedCall, params: Json, is_modern: bool, timeout: float
) -> Json:
    """The client follows rounds of input and tasks to their end, where the host cannot."""
    call = forwarded.call
    if is_modern and call.version == MODERN:
        try:
            return await client.request(call.method, params, timeout=timeout, follow=False)
        except RpcError as error:
            if not (forwarded.can_park and translate.is_demand_for_tasks(error)):
                raise
        params = translate.declaring_tasks(call, params)
    answer = partial(forwarded.ask_for_new_server, timeout) if is_modern else None
    return await client.request(call.method, params or None, timeout=timeout, answer=answer)
