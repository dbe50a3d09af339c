"""An old server's questions, put to a 2026-07-28 host.

An old server asks in the middle of a call, and waits. A new host can only be asked by ending its
request with `input_required`, after which it makes the same request again with its answers. To pass
that second request on would run the tool twice. So the server's call stays open, parked under a
random `requestState`, and the second request only brings the answers and waits on for the result.
The same is done for the questions of a task that the proxy follows for a host.
"""

import asyncio
import secrets
from collections.abc import Coroutine
from typing import Any

from attrs import define

from ...core.vocabulary import INTERNAL_ERROR, INVALID_PARAMS, Json, member
from ..errors import RpcError
from ..server.call import Call
from .forwarded import ForwardedCall
from .translate import without

#: A call whose server has answered or died keeps only its outcome, and takes up no process.
MOST_PARKED = 1024


@define
class _Parked:
    forwarded: ForwardedCall
    outcome: asyncio.Task[Json]
    expiry: asyncio.TimerHandle


class Parking:
    """A state is good for one use, by the same principal with the same request, for a while."""

    def __init__(self, lifetime: float) -> None:
        self._lifetime = lifetime
        self._parked: dict[str, _Parked] = {}
        #: Unlike any other's, since the server may be a proxy too.
        self._prefix = f"mcpfsm-parked-{secrets.token_hex(8)}-"

    def has_issued(self, state: object) -> bool:
        """Whether `state` is ours, even if used, and so is not one that the server gave out."""
        return isinstance(state, str) and state.startswith(self._prefix)

    async def begin(self, forwarded: ForwardedCall, sending: Coroutine[Any, Any, Json]) -> Json:
        forwarded.changed = asyncio.Event()
        outcome = asyncio.create_task(sending)
        outcome.add_done_callback(lambda _: self._on_outcome(forwarded, outcome))
        return await self._wait(forwarded, outcome)

    async def resume(self, call: Call) -> Json:
        state, answers = call.params["requestState"], member(call.params, "inputResponses")
        parked = self._parked.get(state) if isinstance(state, str) else None
        if parked is None or _binding(parked.forwarded.call) != _binding(call):
            cause = "The requestState was not issued for this request, or is used or expired."
            raise RpcError(INVALID_PARAMS, cause)
        del self._parked[state]
        parked.expiry.cancel()
        forwarded = parked.forwarded
        forwarded.call, forwarded.session_id, forwarded.is_parked = call, call.session.id, False
        for name, (_, answer) in forwarded.questions.items():
            if isinstance(answers.get(name), dict) and not answer.done():
                answer.set_result(answers[name])
        return await self._wait(forwarded, parked.outcome)

    def cancel_all(self) -> None:
        for state in list(self._parked):
            self._expire(state)

    async def _wait(self, forwarded: ForwardedCall, outcome: asyncio.Task[Json]) -> Json:
        assert forwarded.changed is not None
        try:
            while not outcome.done():
                unanswered = {
                    name: question
                    for name, (question, answer) in forwarded.questions.items()
                    if not answer.done()
                }
                if unanswered:
                    return self._park(forwarded, outcome, unanswered)
                forwarded.changed.clear()
                await forwarded.changed.wait()
        except BaseException:
            outcome.cancel()
            raise
        return outcome.result()

    def _park(self, forwarded: ForwardedCall, outcome: asyncio.Task[Json], asked: Json) -> Json:
        if len(self._parked) >= MOST_PARKED:
            raise RpcError(INTERNAL_ERROR, f"{MOST_PARKED} calls wait for answers already.")
        state = self._prefix + secrets.token_urlsafe(32)
        expiry = asyncio.get_running_loop().call_later(self._lifetime, self._expire, state)
        self._parked[state] = _Parked(forwarded, outcome, expiry)
        forwarded.is_parked = True
        return {"resultType": "input_required", "inputRequests": asked, "requestState": state}

    def _expire(self, state: str) -> None:
        parked = self._parked.pop(state)
        parked.expiry.cancel()
        parked.outcome.cancel()

    def _on_outcome(self, forwarded: ForwardedCall, outcome: asyncio.Task[Json]) -> None:
        if not outcome.cancelled():
            outcome.exception()  # The host may never come back for it, which is no fault to log.
        forwarded.drop_questions()
        assert forwarded.changed is not None
        forwarded.changed.set()


def _binding(call: Call) -> object:
    # Hosts differ on whether a retry spells out empty arguments.
    params = without(call.params, "_meta", "inputResponses", "requestState")
    return call.principal, call.method, {k: v for k, v in params.items() if v not in (None, {})}
