"""Follows one client's messages, and decides which of the table's violations stand."""

from ...core.observer import Observation, Observer
from ...core.rules.base import Rule
from ...core.rules.handshake import server_waits
from ...core.table import RULES
from ...core.violation import Violation
from ...core.vocabulary import (
    CLIENT,
    META_SUBSCRIPTION,
    SERVER,
    Json,
    is_id,
    member,
)
from .. import excuses, rules
from ..details import Exit
from ..exchanges import SeenExchange
from ..judge import SeenRecord, VerifierJudge
from ..messages import CANCELLED, INITIALIZED, SWITCHES, meta_of, params_of
from ..record import Record
from ..relations import UnderAnotherId, Undisturbed
from ..requests import SeenRequest
from ..run import Complaint
from ..session import SeenSession
from ..steps import (
    GET_DISRUPTIONS,
    LATE_SECONDS,
    MOST_CLIENTS,
    Disruption,
)
from .exits import Exits
from .http import Exchanges
from .strays import Strays

_CANCEL_STOP, _CANCEL_SILENCE = RULES["cancel-stop"], RULES["cancel-silence"]
_ANSWER_ONCE = RULES["answer-once"]
_MAY_ALWAYS_CROSS = rules.rules_named("shutting-down", "cancel-race")
_LABELS = {str(number) for number in range(1, MOST_CLIENTS)}


class ServerJudge(VerifierJudge):
    def __init__(self, session: SeenSession, first: "ServerJudge | None" = None) -> None:
        """`first` is the first client's judge, with which this one shares the count of steps."""
        super().__init__(session)
        #: Every client's judge, by its label.
        self._judges: dict[str | None, ServerJudge] = {None: self}
        if first is not None:
            self._judges, self._steps, self.sessions = first._judges, first._steps, first.sessions
        self._requests = session.requests[CLIENT]
        self._exchanges = Exchanges(session, self.sessions)
        self._streams = self._exchanges.streams
        self._strays, self._exits = Strays(session), Exits(session)
        #: By progress token: the latest request with that token, and an earlier, cancelled one.
        self._with_token: dict[object, SeenRequest] = {}
        self._cancelled_with_token: dict[object, SeenRequest] = {}
        self._is_reacting_to_cancel = self._is_replay = False
        #: One client's mistake excuses nothing done to another.
        self._mistakes: list[str] = []

    def session_with(self, label: str | None) -> SeenSession:
        return self.judge_of(label).session

    def judge_of(self, label: str | None) -> "ServerJudge":
        label = label if label in _LABELS else None
        if label is not None and label not in self._judges:
            session = SeenSession(self.run, Observer(midway=False), int(label))
            self._judges[label] = ServerJudge(session, self._judges[None])
            self.sessions[label], self.run.has_several_clients = session, True
        return self._judges[label]

    def read(self, record: Record) -> SeenRecord | None:
        self.run.mistakes = self._mistakes
        return super().read(record)

    def _begin(self, seen: SeenRecord) -> None:
        super()._begin(seen)
        message = seen.record.message
        if seen.sender is CLIENT:
            step = self.run.steps[-1]
            seen.mistakes += excuses.mistakes_of_form(step)
            for other in self._judges.values():
                if other is not self or step.disruption in GET_DISRUPTIONS:
                    is_call = step.method == "tools/call"
                    other.session.changes.note_disturbance(None if is_call else seen.step)
        else:
            self._is_reacting_to_cancel = self._strays.answers_idle_cancel(message)
            carrier = self._exchanges.by_label.get(seen.record.exchange)
            self._is_replay = carrier is not None and self._streams.is_replay(carrier)
            seen.violations = [] if self._is_replay else seen.violations

    def _on_member(self, seen: SeenRecord, observation: Observation) -> None:
        if seen.sender is CLIENT:
            self.session.changes.note_sent(observation.value, seen.step)
        elif self._is_replay:
            return
        elif carrier := self._exchanges.by_label.get(seen.record.exchange):
            message = observation.value
            if "method" not in message:
                self._streams.note_response(carrier, message)
            elif "id" not in message:
                about = self._request_of_progress(message) or self._listen_of(message)
                self._streams.note_notification(carrier, message, about)
            elif message["method"] in ("sampling/createMessage", "elicitation/create"):
                self._streams.note_question(carrier)
                if not self._requests.open:
                    self._judge_leak(rules.ISOLATION, "a question", ("tools/call",))
        super()._on_member(seen, observation)

    def _finish(self, seen: SeenRecord) -> None:
        if seen.sender is CLIENT:
            self._finish_step(seen)
        elif seen.record.kind == "eof":
            self._finish_output(seen)
        else:
            self._finish_message(seen)

    # The client's part.

    def _on_request(self, seen: SeenRecord, request: SeenRequest) -> None:
        if seen.sender is SERVER:
            super()._on_request(seen, request)
            return
        session = self.session
        seen.mistakes += [excuses.REUSE] * self._reuses_id_or_token(request)
        super()._on_request(seen, request)
        self._exits.note_request(request)
        if is_id(request.token):
            self._with_token[request.token] = request
        if request.method == "tools/call":
            request.duration = self.run.known.duration(request.work)
        if request.sent_as.disruption is Disruption.RESUMED_LATE:
            request.duration = max(request.duration, LATE_SECONDS)
        self._streams.note_request(request)
        session.tasks.note_request(request)
        session.changes.note_request(request)
        # Over HTTP the notification needs a stream, which a server need not offer.
        has_stream = session.id and self._streams.open_gets and not self._streams.has_gap
        can_be_notified = not request.is_modern and (has_stream or not self.run.is_http)
        if request.is_legal and session.is_ready and can_be_notified:
            session.lists.note_request(request, member(session.agreement or {}, "capabilities"))

    def _reuses_id_or_token(self, request: SeenRequest) -> bool:
        """A cancel, which the server may ignore, does not by itself free an id or a token."""
        other = self._with_token.get(request.token) if is_id(request.token) else None
        if other is not None and other in self._requests.open and other.cancel_step is not None:
            if other.cancel_read_at is None:
                return True
            self._cancelled_with_token.setdefault(request.token, other)
        return bool(self._requests.with_id(request.id))

    def _on_notification(self, seen: SeenRecord, message: Json) -> None:
        super()._on_notification(seen, message)
        session, method = self.session, str(message["method"])
        if seen.sender is SERVER:
            session.changes.note_notification(message, self._listen_of(message))
            session.lists.note_notification(method)
            reported = self._request_of_progress(message)
            if reported is not None and reported.cancel_step is not None:
                is_late = self._requests.last_answered_step > reported.cancel_step
                reported.has_progress_after_cancel |= is_late
        elif method == CANCELLED:
            self._strays.note_cancel(params_of(message).get("requestId"))
        elif method == INITIALIZED:
            self._exchanges.initialized_step = seen.step
        elif session.agreement is None:  # 2026-07-28 has no other notification.
            seen.mistakes.append(excuses.BEFORE_HANDSHAKE)

    def _finish_step(self, seen: SeenRecord) -> None:
        run, step = self.run, self.run.steps[-1]
        run.mistakes += [each for each in seen.mistakes if each not in excuses.HARMLESS_MISTAKES]
        if isinstance(step.message, list) and step.members:
            self._strays.note_batch(seen.step)
        if step.message is None:  # From here on, the server may refuse whatever is still open.
            run.unclear_steps.update(request.step for request in self._requests.open)
        elif seen.record.exchange is not None:
            exchange = SeenExchange(step, seen.step, seen.requests)
            self._exchanges.by_label[seen.record.exchange] = exchange

    # The server's responses.

    def _request_for(self, seen: SeenRecord, response: Json) -> SeenRequest | None:
        if seen.sender is CLIENT:
            return super()._request_for(seen, response)
        exchange = self._exchanges.by_label.get(seen.record.exchange)
        is_on_post = exchange is not None and exchange.step is not None
        if exchange is not None:
            exchange.has_response = True
        return self._requests.find(response.get("id"), seen.record.exchange, only_there=is_on_post)

    def _note_answer(self, request: SeenRequest) -> None:
        if request.sender is SERVER:
            return
        session, run = self.session, self.run
        session.lists.note_answer(request)
        self._exchanges.note_answer(request)
        run.peer_actions.add(str(request.result.get("resultType")))
        run.peer_actions.update(session.tasks.note_answer(request, len(run.steps), run.known))
        tested = {
            rules.LONG_MESSAGE: request.sent_as.padding,
            rules.BATCH_RECEIVE: request.in_batch and request.is_owed,
            rules.LIST_CHANGED: session.lists.has_changed,
            rules.CHANGE_NOTIFIED: request.method == "tools/call" and session.changes.is_expecting,
        }
        run.judged.update((rules.CRASH, rules.HANG), (rule for rule in tested if tested[rule]))

    def _on_stray(self, seen: SeenRecord, response: Json) -> None:
        if seen.sender is SERVER:
            seen.violations = self._strays.on_response(response, seen.violations)

    # What the table says against the server.

    def _finish_message(self, seen: SeenRecord) -> None:
        message = seen.record.message
        seen.violations = self._strays.on_output(message, seen.violations)
        for violation in seen.violations:
            about = next(iter(seen.answered), None) or self._request_of_progress(message)
            self._report(violation, about or self._listen_of(message), seen.record.exchange)
        carrier = self._exchanges.by_label.get(seen.record.exchange)
        for breach in self.run.breaches:
            if self._is_reacting_to_cancel:
                breach.reacting_to = "a cancel"
            elif carrier and carrier.is_resumed and breach.rule in rules.STREAM_RULES:
                breach.reacting_to = "a resumption"

    def _request_of_progress(self, message: object) -> SeenRequest | None:
        token = params_of(message).get("progressToken") if isinstance(message, dict) else None
        return self._with_token.get(token) if is_id(token) else None

    def _listen_of(self, message: object) -> SeenRequest | None:
        tag = meta_of(message).get(META_SUBSCRIPTION) if isinstance(message, dict) else None
        return next((each for each in self._requests.with_id(tag) if each.is_listen), None)

    def _report(self, violation: Violation, about: SeenRequest | None, exchange: object) -> None:
        """`about` is the request that the message answers or reports on."""
        rule, cause = rules.ALL_RULES[violation.rule], violation.message
        if self._may_have_crossed(rule, about, exchange):
            return
        if about is None:
            may_have_lagged = self.run.is_http and rule in excuses.SWITCHED_RULES
            self.run.report(violation, None, Complaint(cause, rests_on_timing=may_have_lagged))
            if may_have_lagged:
                self._judge_leak(rule, "a log or an update", SWITCHES)
            return
        is_progress = rule in excuses.PROGRESS_RULES and is_id(about.token)
        earlier = self._cancelled_with_token.get(about.token) if is_progress else None
        relation = UnderAnotherId(earlier, is_about_progress=True) if earlier else None
        self.run.report(violation, about.step, Complaint(cause, relation=relation))
        # The table has to allow for a crossing, and so says advice. Here that can be ruled out.
        if rule is _CANCEL_SILENCE and about.is_modern and self._is_long_after_cancel(about):
            relation = UnderAnotherId(about) if about.duration else None
            complaint = Complaint(cause, rests_on_timing=True, relation=relation)
            self.session.judge(rule, complaint, SERVER, about)

    def _judge_leak(self, rule: Rule, what: str, causes: tuple[str, ...]) -> None:
        """A server may send `what` unprompted, but not because of another client's `causes`."""
        steps, number = self.run.steps, self.session.number
        self.session.broken_unprompted.add(rule)
        others = (i for i, step in enumerate(steps) if step.client != number)
        if switches := frozenset(i for i in others if steps[i].method in causes):
            cause = f"Sent a client {what} that was meant for another."
            relation = Undisturbed(switches, number, rule)
            self.session.judge(rules.ISOLATION, Complaint(cause, relation=relation), SERVER)

    def _may_have_crossed(self, rule: Rule, about: SeenRequest | None, exchange: object) -> bool:
        if self.run.is_http and rule in excuses.ONE_STREAM_ONLY:
            return True
        if self.run.is_http and rule in excuses.SWITCHED_RULES:
            carrier = self._exchanges.by_label.get(exchange)
            return carrier is None or not self._streams.follows_switches(carrier)
        if self.run.is_http and rule in excuses.PROGRESS_RULES and about is not None:
            return exchange != about.exchange
        if rule is _CANCEL_STOP:
            return about is None or about.in_batch or about.cancel_read_at is None
        if rule is _CANCEL_SILENCE:
            cancelled = self._requests.cancelled
            return not cancelled or any(each.cancel_read_at is None for each in cancelled)
        if rule is _ANSWER_ONCE:  # The answer may be for a request whose id looks alike.
            return self._requests.has_had_ambiguous if about is None else not about.in_batch
        if rule is server_waits:  # The message may be for a cancelled 2026-07-28 request.
            return self.session.has_mixed_eras and self.session.agreement is None
        return rule in _MAY_ALWAYS_CROSS

    def _is_long_after_cancel(self, request: SeenRequest) -> bool:
        """Whether a notification for `request` is too late to have been on its way at the cancel.

        For a listen, the client has since waited for one answer and then asked for something more.
        """
        read_at = request.cancel_read_at
        if read_at is None or self.run.is_http:
            return False
        if request.duration:
            return self.run.now - read_at > 0.2 * request.duration
        latest = self._requests.latest
        return request.is_listen and latest is not None and latest.sent_at > read_at

    # Exits, waits and HTTP.

    def _on_detail(self, record: Record) -> None:
        if isinstance(record.detail, Exit):
            self._exits.judge(record.detail)
        elif record.kind in ("head", "reply", "hang-up", "event"):
            self._exchanges.read(record)
        elif record.kind == "forget":
            self.run.mistakes.clear()
        else:
            super()._on_detail(record)

    def _finish_output(self, seen: SeenRecord) -> None:
        """An exit that is a crash has been judged as one, whatever it left unanswered."""
        exit = self.session.exit
        is_orderly = CLIENT in self.session.ended and not (exit and exit.failed)
        if is_orderly and not self.run.is_http and any(r.is_owed for r in self._requests.awaited):
            super()._finish(seen)
