"""One record for each request of a client, however it ends.

A request can end in many places: the dispatcher answers or refuses it, the client cancels it, HTTP
turns it away before any dispatcher sees it, or it lives on as a task. So each request gets a
`Receipt` where it is first seen, and whoever ends the request says so on the receipt. The first
ending counts, which is why there is never a second record.

Two owners can delay the record. A job *keeps* the receipt of a call that outlives its request, so
that the answer which only names a task or asks a question ends nothing. A `Carrier` *holds* the
receipts of what it carried until its reply is settled, since HTTP can still replace an answer.

A receipt is made only while somebody watches, so a server that nobody watches pays for none.
"""

from collections.abc import Callable, Sequence
from typing import Literal, TypeAlias

from attrs import frozen

from .message import Message
from .methods import name_in
from .session import Session
from .vocabulary import INTERNAL_ERROR, META_WORKFLOW, Json, RequestId, member

Outcome: TypeAlias = Literal["result", "tool_error", "error", "refused", "cancelled"]
#: Called with each new receipt in the middle of a dispatcher's work, so it must not run user code.
Watcher: TypeAlias = Callable[["Receipt"], object]


@frozen(kw_only=True)
class Finished:
    """How one request of a client ended. What was refused unread has `None` for what is unknown."""

    id: RequestId | None
    method: str | None
    #: The tool, the prompt or the resource's URI, as the client sent it.
    name: str | None
    principal: str | None
    #: The `id` of its `Session`.
    session: str | None
    version: str | None
    outcome: Outcome
    #: The code of the JSON-RPC error, if the answer was one.
    code: int | None
    #: The id of the rule or guard that stopped it, or `workflow:NAME`.
    rule: str | None
    seconds: float


class Carrier:
    """An exchange that holds the receipts of its requests, and releases them with its reply."""

    #: `None` while nobody watches.
    receipts: "list[Receipt] | None" = None
    opened_at = 0.0


class Receipt:
    """A request whose end has yet to be reported. It keeps none of the request's arguments."""

    def __init__(
        self,
        message: Message,
        principal: str | None,
        session: Session | None,
        clock: Callable[[], float],
        watchers: Sequence[Watcher],
    ) -> None:
        self.id, self.method, self.version = message.id, message.method or None, message.revision
        self.name, self.meta = name_in(message.method, message.body), message.meta
        self.principal, self.session = principal, session.id if session else None
        self.is_on_http = message.exchange is not None
        self._clock, self._opened_at = clock, clock()
        self._ending: tuple[Outcome, int | None, str | None] | None = None
        #: A task or a parked call has taken the receipt over, and will call `conclude` or `end`.
        self.is_kept = False
        self._is_held = False
        #: Each is called in the handler's own context, before the middleware.
        self.on_start: list[Callable[[], object]] = []
        #: Each is called once: with `None` if the request was only a round of another call.
        self.on_finish: list[Callable[[Finished | None], object]] = []
        carrier = message.exchange
        if isinstance(carrier, Carrier) and carrier.receipts is not None:
            carrier.receipts.append(self)
            self._is_held, self._opened_at = True, carrier.opened_at
        for watch in watchers:
            watch(self)

    @property
    def seconds(self) -> float:
        return self._clock() - self._opened_at

    def note_result(self, result: Json) -> None:
        """The request itself has been answered with `result`."""
        if self.is_kept:
            return
        if result.get("resultType") == "input_required":
            self.discard()  # Nothing is kept of the call, so its last round gives the record.
            return
        if self.method == "initialize":
            self.version = result["protocolVersion"]
        self.conclude(result, None)

    def conclude(self, result: Json | None, error: Json | None) -> None:
        """End with what a handler returned or raised. Either can say that it is a refusal."""
        if error is not None:
            rule = member(error, "data").get("rule")
            rule = rule if isinstance(rule, str) else None
            is_refusal = rule is not None and error["code"] != INTERNAL_ERROR
            self.end("refused" if is_refusal else "error", error["code"], rule)
        elif not (result and result.get("isError") is True):
            self.end("result")
        elif workflow := member(member(result, "_meta"), META_WORKFLOW).get("name"):
            self.end("refused", None, f"workflow:{workflow}")
        else:
            self.end("tool_error")

    def end(self, outcome: Outcome, code: int | None = None, rule: str | None = None) -> None:
        if self._ending is None:
            self._ending = outcome, code, rule
            self._report()

    def discard(self) -> None:
        self._tell(None)

    def overrule(self, outcome: Outcome, code: int | None, rule: str | None) -> None:
        """HTTP has replaced the answer, so the record is to say what the client really got."""
        if not self.is_kept:
            self._ending = outcome, code, rule

    def release(self) -> None:
        self._is_held = False
        self._report()

    def _report(self) -> None:
        if self._ending is None or self._is_held or not self.on_finish:
            return
        outcome, code, rule = self._ending
        finished = Finished(
            id=self.id,
            method=self.method,
            name=self.name,
            principal=self.principal,
            session=self.session,
            version=self.version,
            outcome=outcome,
            code=code,
            rule=rule,
            seconds=self.seconds,
        )
        self._tell(finished)

    def _tell(self, finished: Finished | None) -> None:
        listeners, self.on_start, self.on_finish = self.on_finish, [], []
        for listener in listeners:
            listener(finished)
