"""A verifier's recording of a server.

It was made at the client's end, so it shows in what order things were sent and read. An observer
has to allow that any answer crossed a cancel. Here that can often be ruled out: once a request
that was sent after the cancel has been answered, the server has certainly read the cancel.

Over HTTP there can be several clients. Each has a judge of its own, which holds the server to all
that it would owe that client alone, so nothing that one client does changes what another is owed.
"""

from ..core.observer import Observation, Observer
from ..core.rules.base import Rule
from ..core.rules.handshake import server_waits
from ..core.table import RULES
from ..core.violation import Violation
from ..core.vocabulary import (
    CLIENT,
    HANDSHAKE_VERSIONS,
    META_SUBSCRIPTION,
    MODERN,
    MODERN_VERSIONS,
    PARSE_ERROR,
    SERVER,
    Json,
    is_id,
    member,
)
from . import excuses, rules
from .details import EventId, Exit, HttpHead, HttpReply
from .exchanges import REPLY_ROWS, SeenExchange, judge_exchange
from .judge import SeenRecord, VerifierJudge
from .lists import Lists
from .messages import CANCELLED, INITIALIZED, SWITCHES, is_modern, meta_of, params_of
from .record import Record
from .relations import UnderAnotherId, Undisturbed
from .requests import SeenRequest
from .run import STRAY_ANSWER, Complaint, unless
from .session import SeenSession
from .steps import (
    GET_DISRUPTIONS,
    LATE_SECONDS,
    MOST_CLIENTS,
    REOPENINGS,
    RESUMPTIONS,
    Disruption,
    HeaderMistake,
)
from .streams import Streams

_CANCEL_STOP, _CANCEL_SILENCE = RULES["cancel-stop"], RULES["cancel-silence"]
_ANSWER_ONCE, _ONE_WAY = RULES["answer-once"], RULES["notification-one-way"]
_ALWAYS_CROSS = rules.rules_named("shutting-down", "cancel-race")
_LABELS = {str(number) for number in range(1, MOST_CLIENTS)}


class ServerJudge(VerifierJudge):
    def __init__(self, session: SeenSession) -> None:
        super().__init__(session)
        self._asked = session.requests[CLIENT]
        self._latest_answered: SeenRequest | None = None
        self._latest_batch: int | None = None
        self._opening_probe: SeenRequest | None = None
        #: How many cancels have named each id, as text.
        self._cancels: dict[str, int] = {}
        #: By progress token: the latest request with it, and a cancelled one that had it before.
        self._with_token: dict[object, SeenRequest] = {}
        self._cancelled_with_token: dict[object, SeenRequest] = {}
        self._is_reacting_to_cancel = False

        self._exchanges: dict[object, SeenExchange] = {}
        #: The revision of the HTTP session, which a second `initialize` does not change.
        self._first_version: str | None = None
        self._initialized_step: int | None = None
        self._is_deleted = False
        self._streams = Streams(session)
        self._latest_request: SeenRequest | None = None
        self._is_replay = self._has_had_get = False
        #: Every client's, by its label. One client's mistake excuses nothing done to another.
        self._judges: dict[str | None, ServerJudge] = {None: self}
        self._mistakes: list[str] = []

    def session_with(self, label: str | None) -> SeenSession:
        return self.judge_of(label).session

    def judge_of(self, label: str | None) -> "ServerJudge":
        label = label if label in _LABELS else None
        if label is not None and label not in self._judges:
            session = SeenSession(self.run, Observer(midway=False), int(label))
            other = self._judges[label] = ServerJudge(session)
            other._judges, other._steps, other.sessions = self._judges, self._steps, self.sessions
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
            self._is_reacting_to_cancel = self._answers_idle_cancel(message)
            carrier = self._exchanges.get(seen.record.exchange)
            self._is_replay = carrier is not None and self._streams.is_replay(carrier)
            seen.violations = [] if self._is_replay else seen.violations

    def _on_member(self, seen: SeenRecord, observation: Observation) -> None:
        if seen.sender is CLIENT:
            self.session.changes.note_sent(observation.value, seen.step)
        elif self._is_replay:
            return
        elif carrier := self._exchanges.get(seen.record.exchange):
            message = observation.value
            if "method" not in message:
                self._streams.note_response(carrier, message)
            elif "id" not in message:
                about = self._reported_on(message) or self._tagged_on(message)
                self._streams.note_notification(carrier, message, about)
            elif message["method"] in ("sampling/createMessage", "elicitation/create"):
                self._streams.note_question(carrier)
                if not self._asked.open:
                    self._blame_others(rules.ISOLATION, "a question", ("tools/call",))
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
        seen.mistakes += [excuses.REUSE] * self._reuses(request)
        super()._on_request(seen, request)
        self._latest_request = request
        if request.is_probe or request.method != "initialize":
            self._opening_probe = request if request.is_probe else None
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
        can_be_told = not request.is_modern and (has_stream or not self.run.is_http)
        if request.is_legal and session.is_ready and can_be_told:
            session.lists.note_request(request, member(session.agreement or {}, "capabilities"))

    def _reuses(self, request: SeenRequest) -> bool:
        """A cancel, which the server may ignore, does not by itself free an id or a token."""
        other = self._with_token.get(request.token) if is_id(request.token) else None
        if other is not None and other in self._asked.open and other.cancel_step is not None:
            if other.cancel_read_at is None:
                return True
            self._cancelled_with_token.setdefault(request.token, other)
        return bool(self._asked.with_id(request.id))

    def _on_notification(self, seen: SeenRecord, message: Json) -> None:
        super()._on_notification(seen, message)
        session, method = self.session, str(message["method"])
        if seen.sender is SERVER:
            session.changes.note_notification(message, self._tagged_on(message))
            session.lists.note_notification(method)
            reported = self._reported_on(message)
            if reported is not None and reported.cancel_step is not None:
                is_late = self._asked.last_answered_step > reported.cancel_step
                reported.has_progress_after_cancel |= is_late
        elif method == CANCELLED:
            target = str(params_of(message).get("requestId"))
            self._cancels[target] = self._cancels.get(target, 0) + 1
        elif method == INITIALIZED:
            self._initialized_step = seen.step
        elif session.agreement is None:  # 2026-07-28 has no other notification.
            seen.mistakes.append(excuses.BEFORE_HANDSHAKE)

    def _finish_step(self, seen: SeenRecord) -> None:
        run, step = self.run, self.run.steps[-1]
        run.mistakes += [each for each in seen.mistakes if each not in excuses.HARMLESS_MISTAKES]
        if isinstance(step.message, list) and step.members:
            self._latest_batch = seen.step
        if step.message is None:  # From here on, the server may refuse whatever is still open.
            run.unclear_steps.update(request.step for request in self._asked.open)
        elif seen.record.exchange is not None:
            self._exchanges[seen.record.exchange] = SeenExchange(step, seen.step, seen.requests)

    # The server's responses.

    def _request_for(self, seen: SeenRecord, response: Json) -> SeenRequest | None:
        if seen.sender is CLIENT:
            return super()._request_for(seen, response)
        exchange = self._exchanges.get(seen.record.exchange)
        is_on_post = exchange is not None and exchange.step is not None
        if exchange is not None:
            exchange.has_response = True
        return self._asked.find(response.get("id"), seen.record.exchange, only_there=is_on_post)

    def _note_answer(self, request: SeenRequest) -> None:
        if request.sender is SERVER:
            return
        session, run = self.session, self.run
        if request.step == self._asked.last_answered_step:
            self._latest_answered = request
        if session.agreed_version in HANDSHAKE_VERSIONS:
            self._first_version = self._first_version or session.agreed_version
        session.lists.note_answer(request)
        exchange = self._exchanges.get(request.exchange)
        is_whole = exchange and all(each.answer is not None for each in exchange.requests)
        if is_whole and not (request.sent_as.disruption or request.is_ambiguous):
            session.unended[request] = None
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
        if seen.sender is CLIENT:
            return
        if response.get("id") is None and response.keys() & {"jsonrpc", "id"}:
            seen.violations = self._on_anonymous(response, seen.violations)
        elif "id" in response and not any(v.rule == _ANSWER_ONCE.id for v in seen.violations):
            self._excuse_awaited()

    def _on_anonymous(self, response: Json, violations: list[Violation]) -> list[Violation]:
        """Work out what a response with no id is about, and return the violations that stand."""
        run, steps = self.run, self.run.steps
        unread = range(self._asked.last_answered_step + 1, len(steps))
        awaited = self._asked.awaited if "error" in response else []
        if long := [request for request in awaited if request.sent_as.padding]:
            for request in long:  # Any of them may have been too long to be read.
                if request.seems_refused and self._is_only_suspect(request, unread):
                    cause = "Read one long line as several messages, and refused each."
                    self.session.judge(rules.LONG_MESSAGE, Complaint(cause), SERVER, request)
                request.is_owed = False
                request.seems_refused = self._is_only_suspect(request, unread)
            return []
        for request in awaited:
            if request.in_batch:
                run.refused_steps.add(request.step)
                request.seems_refused = self._seems_to_refuse_batch(request, unread)
                return []  # If the batch stays unanswered, that is the finding.
        if "error" in response:
            one_way = [index for index in unread if not steps[index].has_request]
            (run.refused_steps if len(one_way) == 1 else run.unclear_steps).update(one_way)
        recent = steps[max(0, unread.start - 1) :]
        if self._latest_batch is not None:  # It is answered whole, maybe long after it was read.
            recent.append(steps[self._latest_batch])
        is_notified = any("id" not in message for step in recent for message in step.members)
        if is_notified and any(rules.ALL_RULES[v.rule] in excuses.FRAMING for v in violations):
            # To mend its shape would be the wrong fix: it should not have been sent.
            return [self._needless("Sent a response with no id after the notification.")]
        # A parse error answers no request in particular, so a sound one is still owed its own.
        if not is_notified and member(response, "error").get("code") != PARSE_ERROR:
            self._excuse_awaited()
        return violations

    def _needless(self, cause: str) -> Violation:
        return _ONE_WAY.violation(SERVER, self.session.observer.version, cause, self.run.line)

    def _seems_to_refuse_batch(self, request: SeenRequest, unread: range) -> bool:
        """Whether an error with no id is most likely for this request's batch as a whole."""
        is_all_requests = all("id" in each for each in self.run.steps[request.step].members)
        is_quick = not any(each.duration for each in self._asked.awaited)
        return is_all_requests and is_quick and self._is_only_suspect(request, unread)

    def _is_only_suspect(self, request: SeenRequest, unread: range) -> bool:
        """Whether no other step that may be unread could have earned an error with no id."""
        others = (self.run.steps[index] for index in unread if index != request.step)
        return not self.run.is_http and all(s.is_plain or s.method == INITIALIZED for s in others)

    def _excuse_awaited(self) -> None:
        """A stray answer may be meant for any of them, and one fault is not to count twice."""
        self.run.peer_actions.add(STRAY_ANSWER)
        for request in self._asked.awaited:
            request.is_owed = False

    def _answers_idle_cancel(self, message: object) -> bool:
        """Whether it is an error under an id that was cancelled when it was not running."""
        if not isinstance(message, dict) or "error" not in message:
            return False
        named = message.get("id")
        return self._cancels.get(str(named), 0) > (self._asked.find(named) is not None)

    # What the table says against the server.

    def _finish_message(self, seen: SeenRecord) -> None:
        message = seen.record.message
        if isinstance(message, str) and '"jsonrpc"' in message:
            self._excuse_awaited()  # It may be an answer that was garbled.
        if message == [] and self._latest_batch is not None:
            cause = "Answered a batch that has no request with an empty array."
            seen.violations = [self._needless(cause)]
        for violation in seen.violations:
            about = next(iter(seen.answered), None) or self._reported_on(message)
            self._report(violation, about or self._tagged_on(message), seen.record.exchange)
        carrier = self._exchanges.get(seen.record.exchange)
        for breach in self.run.breaches:
            if self._is_reacting_to_cancel:
                breach.reacting_to = "a cancel"
            elif carrier and carrier.is_resumed and breach.rule in rules.STREAM_RULES:
                breach.reacting_to = "a resumption"

    def _reported_on(self, message: object) -> SeenRequest | None:
        token = params_of(message).get("progressToken") if isinstance(message, dict) else None
        return self._with_token.get(token) if is_id(token) else None

    def _tagged_on(self, message: object) -> SeenRequest | None:
        tag = meta_of(message).get(META_SUBSCRIPTION) if isinstance(message, dict) else None
        return next((each for each in self._asked.with_id(tag) if each.is_listen), None)

    def _report(self, violation: Violation, about: SeenRequest | None, exchange: object) -> None:
        """`about` is the request that the message answers or reports on."""
        rule, cause = rules.ALL_RULES[violation.rule], violation.message
        if self._may_have_crossed(rule, about, exchange):
            return
        if about is None:
            may_have_lagged = self.run.is_http and rule in excuses.SWITCHED_RULES
            self.run.report(violation, None, Complaint(cause, rests_on_timing=may_have_lagged))
            if may_have_lagged:
                self._blame_others(rule, "a log or an update", SWITCHES)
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

    def _blame_others(self, rule: Rule, what: str, causes: tuple[str, ...]) -> None:
        """A server may send these of its own accord, but not for another client's `causes`."""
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
            carrier = self._exchanges.get(exchange)
            return carrier is None or not self._streams.follows_switches(carrier)
        if self.run.is_http and rule in excuses.PROGRESS_RULES and about is not None:
            return exchange != about.exchange
        if rule is _CANCEL_STOP:
            return about is None or about.in_batch or about.cancel_read_at is None
        if rule is _CANCEL_SILENCE:
            cancelled = self._asked.cancelled
            return not cancelled or any(each.cancel_read_at is None for each in cancelled)
        if rule is _ANSWER_ONCE:  # It may be the answer to a request whose id looks alike.
            return self._asked.has_had_ambiguous if about is None else not about.in_batch
        if rule is server_waits:  # It may belong to a cancelled 2026-07-28 request.
            return self.session.has_mixed_eras and self.session.agreement is None
        return rule in _ALWAYS_CROSS

    def _is_long_after_cancel(self, request: SeenRequest) -> bool:
        """Whether a notification for it is too late to have been on its way at the cancel.

        For a listen, the client has since waited for one answer and then asked for something more.
        """
        read_at = request.cancel_read_at
        if read_at is None or self.run.is_http:
            return False
        if request.duration:
            return self.run.now - read_at > 0.2 * request.duration
        latest = self._latest_request
        return request.is_listen and latest is not None and latest.sent_at > read_at

    # Exits and HTTP.

    def _on_detail(self, record: Record) -> None:
        detail, exchange = record.detail, self._exchanges.get(record.exchange)
        if isinstance(detail, Exit):
            self._on_exit(detail)
        elif isinstance(detail, HttpHead):
            self._on_head(self._exchanges.setdefault(record.exchange, SeenExchange()), detail)
        elif isinstance(detail, HttpReply) and exchange is not None:
            self._on_reply(exchange, detail)
        elif record.kind == "hang-up" and exchange is not None:
            self._on_hang_up(exchange)
        elif isinstance(detail, EventId) and exchange is not None:
            self._streams.note_event(exchange, detail.id)
        elif record.kind == "forget":
            self.run.mistakes.clear()
        else:
            super()._on_detail(record)

    def _on_exit(self, exit: Exit) -> None:
        session = self.session
        session.exit = exit
        if CLIENT not in session.ended:
            if not (self._has_failed_to_agree() or (exit.is_expiry and self._blames_others())):
                # No client could connect to a server that loses each session at once.
                is_served = self._latest_answered and self._latest_answered.method != "initialize"
                is_orderly = exit.is_expiry or not (exit.failed or self._leaves_request())
                is_orderly = is_orderly and bool(is_served or not exit.is_expiry)
                self._judge_crash(exit, "while the client was still connected", is_orderly)
        elif not self.run.is_http:
            self.run.judged.add(rules.EXIT_ON_EOF)
            if exit.failed:
                self._judge_crash(exit, "at the end of its input", is_advice=True)
        elif exit.failed:
            self._judge_crash(exit, "once this client had left", is_advice=False)

    def _blames_others(self) -> bool:
        """For a session that the server has ended, whether something else may be the cause."""
        steps, number = self.run.steps, self.session.number
        causes = [i for i, step in enumerate(steps) if step.client != number or step.disruption]
        if not causes:
            return False
        is_own = steps[causes[-1]].client == number
        after = "one of its connections was dropped" if is_own else "another client had acted"
        relation = Undisturbed(frozenset(causes), number)
        complaint = Complaint(f"Ended a session once {after}.", relation=relation)
        self.session.judge(rules.DISCONNECT if is_own else rules.ISOLATION, complaint, SERVER)
        return True

    def _finish_output(self, seen: SeenRecord) -> None:
        """An exit that is a crash has been judged as one, whatever it left unanswered."""
        exit = self.session.exit
        is_orderly = CLIENT in self.session.ended and not (exit and exit.failed)
        if is_orderly and not self.run.is_http and any(r.is_owed for r in self._asked.awaited):
            super()._finish(seen)

    def _has_failed_to_agree(self) -> bool:
        """Whether the last thing that the server did was to turn down the offered version."""
        last = self._latest_answered
        if last is None or last.method != "initialize":
            return False
        return last.result.get("protocolVersion") != last.params.get("protocolVersion")

    def _leaves_request(self) -> bool:
        """A server may exit in good order at any time, but not as its reaction to a request."""
        first_unread = self._asked.last_answered_step + 1
        owed = (each.step for each in self._asked.awaited if each.is_owed)
        is_left = first_unread in owed and not self.run.steps[first_unread].is_plain
        return is_left or self._probe is not None

    @property
    def _probe(self) -> SeenRequest | None:
        """That with which the client opened, unless the server has since agreed on a version."""
        return None if self.session.agreement else self._opening_probe

    def _judge_crash(self, exit: Exit, when: str, is_advice: bool) -> None:
        awaited, signature = self._asked.awaited, f"{exit.how} {exit.first_error}"
        revision = awaited[0].revision if awaited else None
        complaint = Complaint(f"The server {exit.how} {when}.", is_advice, signature, exit.stderr)
        if self._probe is not None:
            complaint = complaint.on_probe(self._probe.method)
        self.run.judge(rules.CRASH, complaint, SERVER, revision or self.session.observer.version)

    def _on_head(self, exchange: SeenExchange, head: HttpHead) -> None:
        if exchange.has_head:  # It has had a head, so this is a GET that resumes it.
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
            exchange.subject = self._initialized_step if is_first_get else len(self.run.steps) - 1
        for index, step in enumerate(self.run.steps) if exchange.is_foreign else ():
            if step.header_mistake is HeaderMistake.FOREIGN_ORIGIN:
                exchange.subject = index

    def _on_hang_up(self, exchange: SeenExchange) -> None:
        if exchange.step is None:
            self._lose_get(exchange)
            self.session.changes.note_disturbance(None, dropped_streams=1)
        elif exchange.has_event_id and exchange.step.disruption in RESUMPTIONS:
            for request in exchange.requests:
                request.is_dropped = True
        else:
            self._close(exchange)
        if exchange.step is None or exchange.step.disruption:
            self.run.judged.add(rules.DISCONNECT)
        for request in exchange.requests:
            self.session.unended.pop(request, None)

    def _lose_get(self, exchange: SeenExchange) -> None:
        self._streams.open_gets.discard(exchange)
        self._streams.has_gap = exchange.is_further_get = True
        self.session.lists = Lists()

    def _on_get_reply(self, exchange: SeenExchange, reply: HttpReply) -> None:
        latest, session = self._latest_request, self.session
        is_reopening = latest is not None and latest.sent_as.disruption in REOPENINGS
        self.run.judged.update([rules.REOPEN] * is_reopening)
        if reply.is_open:
            self._streams.open_gets.add(exchange)
            session.refused_get = None
        elif exchange in self._streams.open_gets or not self._streams.open_gets:
            if reply.is_stream:
                self._lose_get(exchange)
            session.changes.forget()
            if is_reopening and not reply.is_stream and reply.status != 405:
                session.refused_get = latest

    def _judge_joining(self, exchange: SeenExchange, request: SeenRequest) -> None:
        """For the `initialize` of a client that is not the first."""
        session, others = self.session, self.sessions.values()
        offered = request.params.get("protocolVersion")
        if session.id and any(each.id == session.id for each in others if each is not session):
            session.judge(rules.ISOLATION, Complaint("Gave two clients one session id."), SERVER)
        elif offered in self.run.known.versions and exchange.status:
            # A 5xx with no response breaks another rule.
            is_served = request.result or (exchange.status >= 500 and request.answer is None)
            cause = "Refused the initialize of another client while a session was open."
            self.run.judge(rules.ISOLATION, unless(is_served, cause), SERVER, offered, request.step)

    def _on_reply(self, exchange: SeenExchange, reply: HttpReply) -> None:
        exchange.reply, unanswered = reply, self._close(exchange)
        self.session.id = self.session.id or exchange.issued_session
        self._is_deleted |= exchange.verb == "DELETE" and reply.status in (200, 204)
        self._streams.note_reply(exchange)
        if exchange.verb == "GET":
            self._on_get_reply(exchange, reply)
        for request in exchange.requests if self.session.number else ():
            if request.method == "initialize" and request.is_legal:
                self._judge_joining(exchange, request)
        if exchange.step is not None and exchange.subject is not None and exchange.status >= 400:
            self.run.refused_steps.add(exchange.subject)
        for request in unanswered:
            if request.in_batch and request.is_owed and reply.status == 400:
                complaint = Complaint("Refused a batch with 400.")
                self.session.judge(rules.BATCH_RECEIVE, complaint, SERVER, request)
        is_spoken = exchange.revision not in MODERN_VERSIONS or self.session.speaks_modern
        if is_spoken or exchange.status == 500:
            is_owed = all(
                each.is_owed and each.cancel_step is None and not each.is_dropped
                for each in unanswered
            )
            is_owed &= CLIENT not in self.session.ended  # It has deleted the session.
            exchange.is_owed = is_owed and exchange.step is not None and not exchange.step.padding
            revision = exchange.revision or HANDSHAKE_VERSIONS[-1]
            judge_exchange(REPLY_ROWS, exchange, self.session, SERVER, revision)

    def _close(self, exchange: SeenExchange) -> list[SeenRequest]:
        """Returns the requests that it leaves unanswered."""
        unanswered = [request for request in exchange.requests if request in self._asked.open]
        for request in unanswered:
            self._asked.close(request)
        return unanswered
