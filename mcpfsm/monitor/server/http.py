"""One client's HTTP exchanges with a server under test: their heads, replies and hang-ups."""

from collections.abc import Mapping

from ...core.vocabulary import (
    CLIENT,
    HANDSHAKE_VERSIONS,
    MODERN,
    MODERN_VERSIONS,
    SERVER,
)
from .. import rules
from ..details import EventId, HttpHead, HttpReply
from ..exchanges import REPLY_ROWS, SeenExchange, judge_exchange
from ..lists import Lists
from ..messages import is_modern
from ..record import Record
from ..relations import Undisturbed
from ..requests import SeenRequest
from ..run import Complaint
from ..session import SeenSession
from ..steps import (
    REOPENINGS,
    RESUMPTIONS,
    HeaderMistake,
)
from .streams import Streams


class Exchanges:
    def __init__(self, session: SeenSession, sessions: Mapping[str | None, SeenSession]) -> None:
        self._session, self._run = session, session.run
        self._requests = session.requests[CLIENT]
        #: Every client's session, this one included.
        self._sessions = sessions
        self.by_label: dict[object, SeenExchange] = {}
        self.streams = Streams(session)
        #: The step that sent `notifications/initialized`, after which a client opens its GET.
        self.initialized_step: int | None = None
        #: The revision of the HTTP session, which a second `initialize` does not change.
        self._first_version: str | None = None
        self._is_deleted = self._has_had_get = False

    def read(self, record: Record) -> None:
        """For a head, a reply, a hang-up or an event's id."""
        detail, exchange = record.detail, self.by_label.get(record.exchange)
        if isinstance(detail, HttpHead):
            self._on_head(self.by_label.setdefault(record.exchange, SeenExchange()), detail)
        elif exchange is None:
            return
        elif isinstance(detail, HttpReply):
            self._on_reply(exchange, detail)
        elif isinstance(detail, EventId):
            self.streams.note_event(exchange, detail.id)
        else:
            self._on_hang_up(exchange)

    def note_answer(self, request: SeenRequest) -> None:
        if self._session.agreed_version in HANDSHAKE_VERSIONS:
            self._first_version = self._first_version or self._session.agreed_version
        exchange = self.by_label.get(request.exchange)
        is_whole = exchange and all(each.answer is not None for each in exchange.requests)
        if is_whole and not (request.sent_as.disruption or request.is_ambiguous):
            self._session.unended[request] = None

    def _on_head(self, exchange: SeenExchange, head: HttpHead) -> None:
        if exchange.has_head:  # A second head is that of a GET that resumes the stream.
            exchange.is_resumed = True
            return
        exchange.note_head(head)
        exchange.has_head = True
        is_of_modern_era = exchange.step is not None and any(map(is_modern, exchange.step.members))
        exchange.revision = MODERN if is_of_modern_era else self._first_version
        if exchange.step is None:
            exchange.follows_delete = self._is_deleted
            is_get = head.verb == "GET"
            exchange.is_further_get = is_get and self._has_had_get
            self._has_had_get |= is_get
            is_first_get = is_get and not exchange.is_further_get
            exchange.subject = self.initialized_step if is_first_get else len(self._run.steps) - 1
        for index, step in enumerate(self._run.steps) if exchange.is_foreign else ():
            if step.header_mistake is HeaderMistake.FOREIGN_ORIGIN:
                exchange.subject = index

    def _on_hang_up(self, exchange: SeenExchange) -> None:
        if exchange.step is None:
            self._lose_get(exchange)
            self._session.changes.note_disturbance(None, dropped_streams=1)
        elif exchange.has_event_id and exchange.step.disruption in RESUMPTIONS:
            for request in exchange.requests:
                request.is_dropped = True
        else:
            self._close(exchange)
        if exchange.step is None or exchange.step.disruption:
            self._run.judged.add(rules.DISCONNECT)
        for request in exchange.requests:
            self._session.unended.pop(request, None)

    def _lose_get(self, exchange: SeenExchange) -> None:
        self.streams.open_gets.discard(exchange)
        self.streams.has_gap = exchange.is_further_get = True
        self._session.lists = Lists()

    def _on_get_reply(self, exchange: SeenExchange, reply: HttpReply) -> None:
        latest, session = self._requests.latest, self._session
        is_reopening = latest is not None and latest.sent_as.disruption in REOPENINGS
        self._run.judged.update([rules.REOPEN] * is_reopening)
        if reply.is_open:
            self.streams.open_gets.add(exchange)
            session.refused_get = None
        elif exchange in self.streams.open_gets or not self.streams.open_gets:
            if reply.is_stream:
                self._lose_get(exchange)
            session.changes.forget()
            if is_reopening and not reply.is_stream and reply.status != 405:
                session.refused_get = latest

    def _judge_further_client(self, exchange: SeenExchange, request: SeenRequest) -> None:
        """For the `initialize` of a client that is not the first."""
        session, others = self._session, self._sessions.values()
        offered = request.params.get("protocolVersion")
        if session.id and any(each.id == session.id for each in others if each is not session):
            session.judge(rules.ISOLATION, Complaint("Gave two clients one session id."), SERVER)
        elif offered in self._run.known.versions and exchange.status:
            # A 5xx with no response breaks another rule.
            is_served = request.result or (exchange.status >= 500 and request.answer is None)
            cause = "Refused the initialize of another client while a session was open."
            # A server whose store is down refuses this client even when it comes alone.
            steps = enumerate(self._run.steps)
            switches = frozenset(index for index, step in steps if step.client != session.number)
            refusal = Complaint(cause, relation=Undisturbed(switches, session.number))
            complaint = None if is_served else refusal
            self._run.judge(rules.ISOLATION, complaint, SERVER, offered, request.step)

    def _on_reply(self, exchange: SeenExchange, reply: HttpReply) -> None:
        exchange.reply, unanswered = reply, self._close(exchange)
        self._session.id = self._session.id or exchange.issued_session
        self._is_deleted |= exchange.verb == "DELETE" and reply.status in (200, 204)
        self.streams.note_reply(exchange)
        if exchange.verb == "GET":
            self._on_get_reply(exchange, reply)
        for request in exchange.requests if self._session.number else ():
            if request.method == "initialize" and request.is_legal:
                self._judge_further_client(exchange, request)
        if exchange.step is not None and exchange.subject is not None and exchange.status >= 400:
            self._run.refused_steps.add(exchange.subject)
        for request in unanswered:
            if request.in_batch and request.is_owed and reply.status == 400:
                complaint = Complaint("Refused a batch with 400.")
                self._session.judge(rules.BATCH_RECEIVE, complaint, SERVER, request)
        speaks_revision = exchange.revision not in MODERN_VERSIONS or self._session.speaks_modern
        if speaks_revision or exchange.status == 500:
            is_owed = all(
                each.is_owed and each.cancel_step is None and not each.is_dropped
                for each in unanswered
            )
            is_owed &= CLIENT not in self._session.ended  # The client has deleted the session.
            exchange.is_owed = is_owed and exchange.step is not None and not exchange.step.padding
            revision = exchange.revision or HANDSHAKE_VERSIONS[-1]
            judge_exchange(REPLY_ROWS, exchange, self._session, SERVER, revision)

    def _close(self, exchange: SeenExchange) -> list[SeenRequest]:
        """Returns the requests that the exchange leaves unanswered."""
        unanswered = [request for request in exchange.requests if request in self._requests.open]
        for request in unanswered:
            self._requests.close(request)
        return unanswered
