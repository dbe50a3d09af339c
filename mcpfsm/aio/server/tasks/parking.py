"""A 2026-07-28 call that asks a question is parked, and so runs once.

In that revision a question ends the request, and the client brings the answer in a new request: the
retry. To run the handler again for the retry would repeat what it had done. So the handler waits
where it is, and its call is stored as a task which the client does not see:

    client                      any worker                  the handler's worker
    tools/call            ->                                call.ask(...) stores the call
                          <-    input_required, ticket 0
    tools/call, ticket 0  ->    stores the answers          call.ask returns
                          <-    progress and logs           stores them
                          <-    the result                  stores it

The `requestState` is a ticket: the call's id and a number. The first retry that brings a ticket
spends it. A repeat of that retry, with the same answers, changes nothing and gets the same reply,
so a lost reply loses nothing. A retry reaches no guard, middleware or handler.

A worker that is stopping does not keep a retry whose handler runs elsewhere. It answers with the
next ticket and no question, so the client comes back for the outcome on another worker.
"""

import asyncio
import re
import secrets
from functools import partial

from ....core.connection import ConnectionState
from ....core.methods import PROGRESS
from ....core.tasks.requests import Reply
from ....core.tasks.status import TaskStatus
from ....core.tasks.task import ParkedCall, Task
from ....core.vocabulary import INTERNAL_ERROR, INVALID_PARAMS, Json
from ...errors import RpcError
from ..call import Call
from ..questions import answers_in, digest, input_required, request_digest
from .job import result_or_raise
from .keeper import (
    POLL_SECONDS,
    TaskKeeper,
    despite_outage,
    keep_for,
    seconds_left,
    wait_for_change,
)
from .parked_job import note_wanted_notifications, ticket_for

_TICKET = re.compile(r"([0-9a-f]{32})\.(0|[1-9][0-9]{0,8})")
# Another principal's call is like one that is gone, so both get the same words.
_GONE = (
    "No call waits for this requestState: it has expired or been cancelled, its worker has "
    "stopped, or it was not issued for this request. Start the call again."
)
_SPENT = "This requestState has been used."
_OUTAGE = "The store cannot be reached. Send this request again."


class Retry:
    """One request that brings a ticket."""

    def __init__(self, keeper: TaskKeeper, call: Call, lifetime: float) -> None:
        self._keeper, self._call, self._lifetime = keeper, call, lifetime
        self._prefix = call._driver.dispatcher.config._ticket_prefix or ""
        ticket = _TICKET.fullmatch(call.params["requestState"].removeprefix(self._prefix))
        if ticket is None:
            raise RpcError(INVALID_PARAMS, _GONE)
        self._task_id, self._ticket_number = ticket[1], int(ticket[2])
        self._answers = answers_in(call.params)
        #: By which the stored call says whether this retry is still the latest.
        self._name = secrets.token_hex(8)
        #: How many of the call's notifications have been sent, by this retry or before it.
        self._notifications_sent = 0

    async def serve(self) -> Json:
        keeper, changed = self._keeper, asyncio.Event()
        try:
            with keeper.watching(self._task_id, changed):
                spend = partial(keeper.change, self._task_id, self._spend_ticket)
                # An error would end the call at the client, and lose what its user has answered.
                parked = await despite_outage(spend, self._lifetime)
                if parked is not None and self._call._receipt is not None:
                    self._call._receipt.discard()  # The parked call gives the one `Finished`.
                while parked is not None:
                    if unsent := parked.notifications if parked.retry == self._name else []:
                        await self._send(unsent)
                        self._notifications_sent = parked.notifications_sent + len(unsent)
                    elif parked.status is not TaskStatus.working or self._must_move():
                        return self._reply(parked)
                    else:
                        await wait_for_change(parked, changed, at_most=self._longest_wait())
                    collect = partial(keeper.change, self._task_id, self._collect)
                    parked = await despite_outage(collect, seconds_left(parked))
        except asyncio.CancelledError:
            cancel = partial(keeper.change, self._task_id, self._cancel)
            keeper.in_background(despite_outage(cancel, self._lifetime))
            raise
        raise RpcError(INTERNAL_ERROR, _OUTAGE)

    def _must_move(self) -> bool:
        """Whether this worker is stopping, and another runs the call's handler."""
        is_stopping = self._call.session.state is ConnectionState.SHUTDOWN
        return is_stopping and self._task_id not in self._keeper.leased

    def _longest_wait(self) -> float:
        """Short enough to renew the call before it expires, and to move before a drain ends."""
        drain_timeout = self._call._driver.dispatcher.config.drain_timeout
        return min(self._lifetime / 4, max(drain_timeout / 2, POLL_SECONDS))

    def _spend_ticket(self, parked: Task | None) -> ParkedCall:
        call, answers_digest = self._call, digest(self._answers)
        if not (
            isinstance(parked, ParkedCall)
            and parked.principal == call.principal
            and parked.request_digest == request_digest(call.method, call.params)
            and self._ticket_number <= parked.ticket_number
        ):
            raise RpcError(INVALID_PARAMS, _GONE)
        if self._ticket_number == parked.ticket_number:
            parked.ticket_number += 1
            parked.answers_digest = answers_digest
            for key, answer in self._answers.items():
                if key in parked.questions:
                    self._keeper.fire("answer", parked, (key, {"result": answer}))
        elif (self._ticket_number + 1, answers_digest) != (
            parked.ticket_number,
            parked.answers_digest,
        ):
            raise RpcError(INVALID_PARAMS, _SPENT)
        if not parked.has_ended:
            keep_for(parked, self._lifetime)
        parked.retry = self._name
        note_wanted_notifications(parked, call)
        return self._collect(parked)

    def _collect(self, parked: Task | None) -> ParkedCall:
        """Note what has been sent, and keep the call from expiring while a retry waits for it."""
        if not isinstance(parked, ParkedCall):
            raise RpcError(INVALID_PARAMS, _GONE)
        if parked.ticket_number != self._ticket_number + 1:
            raise RpcError(INVALID_PARAMS, _SPENT)  # A repeat got the reply and moved on.
        if (sent := self._notifications_sent - parked.notifications_sent) > 0:
            del parked.notifications[:sent]
            parked.notifications_sent += sent
        if parked.has_ended:
            parked.is_delivered = not parked.notifications
        elif seconds_left(parked) < self._lifetime / 2:
            keep_for(parked, self._lifetime)
        return parked

    def _cancel(self, parked: Task | None) -> None:
        """A cancel of the retry cancels the call, unless a repeat has taken the retry's place."""
        if isinstance(parked, ParkedCall) and parked.retry == self._name:
            self._keeper.fire("cancel", parked, None)

    async def _send(self, notifications: list[tuple[str, Json]]) -> None:
        peer, token = self._call.peer, self._call._request._pending.token
        for method, params in notifications:
            peer.notify(
                method, {**params, "progressToken": token} if method == PROGRESS else params
            )
            await peer.wait_for_room()

    def _reply(self, parked: ParkedCall) -> Json:
        if not parked.has_ended:
            return input_required(parked.questions, ticket_for(parked, self._prefix))
        if parked.status is TaskStatus.cancelled:
            raise RpcError(INVALID_PARAMS, _GONE)
        return result_or_raise(Reply(parked.result, parked.error))
