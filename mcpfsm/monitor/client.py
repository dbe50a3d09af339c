"""A verifier's recording of one run of a client, with all of its sessions.

Most of the server's steps are harmless: they change nothing about what the client is able to do, so
it has to succeed as it does under the plain ordering. The others are obstacles, such as an error,
an older version or the server's exit. After one, a client may leave with an error, but may not hang
or crash. A failure after both kinds of step counts only if it gets past the obstacles on their own.
"""

import re
from collections import Counter

from ..core.observer import Observation, Observer
from ..core.violation import Violation
from ..core.vocabulary import CLIENT, META_VERSION, SERVER, Json, member
from ..core.wire import quote
from ..http import mirror
from . import acts, excuses, rules
from .acts import Act, act_of
from .details import Awaited, EventId, Exit, HttpHead, HttpReply, Wait
from .exchanges import HEAD_ROWS, SeenExchange, judge_exchange, last_event_id
from .judge import SeenRecord, VerifierJudge, observe_record
from .messages import FUTURE_VERSION, LOG, OPENING_METHODS, UNKNOWN_VERSION, members_of
from .record import Record
from .relations import ObstaclesAlone
from .requests import SeenRequest
from .run import Complaint, unless
from .session import SeenSession
from .steps import Script

#: After a gap of this many seconds, a client's own timeout may have met a stall of the machine.
_LONG_GAP = 0.5
#: The errors by which Python, JavaScript, Go and Rust report a bug in the program itself.
_BUG = re.compile(
    r"(?:Key|Index|Attribute|Name|UnboundLocal|Reference|json\.decoder\.JSONDecode)Error\b"
    r"|TypeError: (?:Cannot (?:read|destructure)|.*NoneType|.* is not (?:a function|iterable))"
    r"|panic: runtime error|thread .* panicked"
)


class ClientJudge(VerifierJudge):
    def __init__(self, session: SeenSession) -> None:
        super().__init__(session)
        #: Each request of the client's with its session, by the `on` and `nth` that name it.
        self._requests: dict[tuple[str, int], tuple[SeenRequest, SeenSession]] = {}
        self._method_counts: Counter[str] = Counter()
        self._work_counts: Counter[str] = Counter()
        self._latest_request_at = 0.0
        self._latest_record_at: float | None = None
        self._has_long_gap = False
        #: The requests that the server chose not to answer, with the step and the time of that.
        self._left_unanswered: list[tuple[SeenRequest, SeenSession, int, float]] = []
        #: By session: the requests that were told that input is required, and have had no retry.
        self._wanting_input: dict[SeenSession, list[SeenRequest]] = {}
        #: By session: the records that its observer has judged, other than log messages.
        self._observed: dict[SeenSession, list[Record]] = {}
        self._killed: set[SeenSession] = set()

        self._exchanges: dict[object, SeenExchange] = {}
        self._event_streams: dict[str, SeenExchange] = {}
        self._tools: dict[str, mirror.Annotations] = {}

    def session_with(self, label: str | None) -> SeenSession:
        if label not in self.sessions:
            self.sessions[label] = SeenSession(self.run, Observer(midway=False), len(self.sessions))
        return self.sessions[label]

    def read(self, record: Record) -> SeenRecord | None:
        self.session = self.session_with(record.session)
        if record.time is not None:
            self._has_long_gap |= record.time - (self._latest_record_at or record.time) > _LONG_GAP
            self._latest_record_at = record.time
        return super().read(record)

    def would_be_mistake(self, record: Record) -> bool:
        """Asks a new observer, since the session's own would take the message for sent."""
        observer = Observer(midway=False)
        for earlier in self._observed.get(self.session_with(record.session), ()):
            observe_record(earlier, observer)
        own = [each for each in observe_record(record, observer) if each.by is SERVER]
        return bool(excuses.mistakes_of_server(record.message, own))

    def _observe(self, record: Record) -> tuple[list[Violation], list[Observation]]:
        if record.partial and record.message is None:  # An act, such as a silence.
            return [], []
        if not any(message.get("method") == LOG for message in members_of(record.message)):
            self._observed.setdefault(self.session, []).append(record)
        return super()._observe(record)

    def _finish(self, seen: SeenRecord) -> None:
        if seen.sender is SERVER:
            self._finish_step(seen)
            return
        if seen.record.exchange is not None:
            self._exchanges[seen.record.exchange] = SeenExchange(requests=seen.requests)
        for violation in seen.violations:
            if rules.ALL_RULES[violation.rule] not in excuses.CLIENT_CROSSINGS:
                self.run.report(violation)

    # The server's part.

    def _finish_step(self, seen: SeenRecord) -> None:
        run, step = self.run, self.run.steps[-1]
        lacks_era = acts.obstacle_of(step) == acts.OLDER_ERA
        run.mistakes += [excuses.NULL_ID] if lacks_era and seen.mistakes else seen.mistakes
        for request in seen.requests:  # Even a request that is a mistake has to be refused.
            request.is_owed = True
        if (act := act_of(step)) is None:
            return
        run.acts[act] = seen.step
        if act in acts.SILENCES and (held := self._requests.get(acts.anchor_of(step))):
            self._left_unanswered.append((*held, seen.step, run.now))
        if act in acts.LOSES_ANSWER:
            self._drop_questions()
        if act in acts.ENDS_SERVER or act is Act.EXPIRES:
            self.session.ended_by = seen.step

    def _drop_questions(self, exchange: object = None) -> None:
        questions = self.session.requests[SERVER]
        for question in list(questions.open):
            if exchange in (None, question.exchange):
                questions.close(question)

    # The client's messages.

    def _on_request(self, seen: SeenRecord, request: SeenRequest) -> None:
        super()._on_request(seen, request)
        if seen.sender is SERVER:
            return
        session, method = self.session, request.method
        self._method_counts[method] += 1
        self._requests[method, self._method_counts[method]] = request, session
        if method == "ping":
            return
        self._latest_request_at = request.sent_at
        named = request.meta.get(META_VERSION) if request.is_modern else session.agreed_version
        if named in (UNKNOWN_VERSION, FUTURE_VERSION) and method != "initialize":
            cause = f"Went on to {quote(method)} in {quote(named)}, which nobody speaks."
            session.judge(rules.USABLE_VERSION, Complaint(cause), CLIENT)
        self._judge_retry(request)

    def _judge_retry(self, request: SeenRequest) -> None:
        """A client need not retry, and its usual work may have the same request twice."""
        params, work = request.params, request.work
        self._work_counts[work] += 1
        state, waiting = params.get("requestState"), self._wanting_input.get(self.session, [])
        with_state = [each for each in waiting if each.result.get("requestState") == state]
        alike = [each for each in (*with_state, *waiting) if each.work == work]
        is_extra = self._work_counts[work] > self.run.known.request_counts.get(work, 0)
        if not alike and with_state and state is not None:
            cause: str | None = "Sent a requestState with another request than its own."
        elif alike and (is_extra or params.keys() & {"requestState", "inputResponses"}):
            waiting.remove(alike[0])
            cause = _fault_in_retry(request, alike[0])
        else:
            return
        self.session.judge(rules.MRTR_RETRY, Complaint(cause) if cause else None, CLIENT)

    def _note_answer(self, request: SeenRequest) -> None:
        if request.sender is SERVER:
            self.run.judged.add(rules.BATCH_RECEIVE if request.in_batch else rules.REPLIES)
        elif request.is_modern and request.result.get("resultType") == "input_required":
            self._wanting_input.setdefault(self.session, []).append(request)
        elif request.method == "tools/list" and self.run.is_http:
            self._tools |= mirror.annotated_tools(request.result)

    def _on_stray(self, seen: SeenRecord, response: Json) -> None:
        is_to_batch = any(each.in_batch for each in self.session.requests[SERVER].awaited)
        if seen.sender is CLIENT and seen.is_faulty and not is_to_batch:
            self._drop_questions()  # The response may be meant for any open question.

    # Waits and HTTP.

    def _on_detail(self, record: Record) -> None:
        detail, exchange = record.detail, self._exchanges.get(record.exchange)
        if isinstance(detail, Exit):
            self._on_exit(detail)
        elif isinstance(detail, Wait):
            self._on_wait(record, detail)
        elif isinstance(detail, HttpHead):
            self._on_head(self._exchanges.setdefault(record.exchange, SeenExchange()), detail)
        elif isinstance(detail, EventId) and exchange is not None:
            self._event_streams[detail.id] = exchange
            if detail.retry_seconds is not None:
                exchange.suspended = self.run.now, detail.retry_seconds
        elif (isinstance(detail, HttpReply) or record.kind == "hang-up") and exchange is not None:
            self._on_exchange_end(record, exchange)
        elif record.kind == "kill":
            self._killed.add(self.session)
        elif record.kind == "stall":  # The client may have given up on us with good reason.
            self.run.is_explained = True
        else:
            super()._on_detail(record)

    def _on_wait(self, record: Record, wait: Wait) -> None:
        run = self.run
        is_busy = wait.awaited is Awaited.LAST_REQUEST and run.known.succeeds
        if is_busy and not run.is_explained and self._is_hindered() and self._judge_renewal():
            return  # The client keeps trying an ended session, which is the better finding.
        super()._on_detail(record)
        if wait.awaited is Awaited.ANSWER:
            self._drop_questions()
            run.is_explained = True

    def _on_head(self, exchange: SeenExchange, head: HttpHead) -> None:
        exchange.note_head(head)
        exchange.tools = self._tools
        exchange.revision = exchange.requests[0].revision if exchange.requests else None
        if any(stream.suspended for stream in self._event_streams.values()):
            exchange.resumes = self._event_streams.get(last_event_id(exchange))
        judge_exchange(HEAD_ROWS, exchange, self.session, CLIENT, exchange.revision)
        if exchange.resumes is not None:
            exchange.resumes.suspended = None

    def _on_exchange_end(self, record: Record, exchange: SeenExchange) -> None:
        exchange.reply = record.detail if isinstance(record.detail, HttpReply) else HttpReply()
        self.session.id = exchange.issued_session or self.session.id
        if exchange.verb == "GET":
            self._drop_questions(record.exchange)
        for request in exchange.requests if record.kind == "hang-up" else ():
            if request.is_modern:  # In 2026-07-28, a hang-up is a cancel.
                self.session.requests[CLIENT].cancel(request, self._steps[CLIENT])

    # The end of the run.

    def _is_hindered(self) -> bool:
        return acts.is_hindered(self.run.steps, self.run.known)

    def _on_exit(self, exit: Exit) -> None:
        run, session, obstacles = self.run, self.session, acts.obstacles_in(self.run.steps)
        if not self._steps[CLIENT]:
            return
        # A client that is in trouble, or is done with a probe, may be in a hurry.
        if not (run.is_http or exit.failed or obstacles):
            cause = "Killed the server without first closing its stdin and waiting."
            killed = Complaint(cause, rests_on_timing=True) if session in self._killed else None
            session.judge(rules.CLOSES_INPUT, killed, CLIENT)
        self._judge_silences(exit)
        self._judge_renewal()
        self._judge_fallback(exit, obstacles)
        if not exit.failed and not self._is_hindered():
            self._judge_empty_cursor()
        tested = {
            rules.BOUNDED_SHUTDOWN: Act.LINGERS in run.acts,
            rules.USABLE_VERSION: acts.NO_COMMON_VERSION in map(acts.obstacle_of, obstacles),
            **dict.fromkeys((rules.CLEAR_ERROR, rules.GIVES_UP), obstacles),
            **dict.fromkeys((rules.CLIENT_FAILS, rules.CLIENT_HANGS), not obstacles),
        }
        run.judged.update(rule for rule in tested if tested[rule])
        if exit.failed and run.known.succeeds and not run.is_explained:
            self._judge_failure(exit, obstacles)
        elif not exit.failed and session.id is not None and not self._is_hindered():
            complaint = unless(CLIENT in session.ended, "Exited without ending its session.")
            session.judge(rules.SESSION_DELETE, complaint, CLIENT)

    def _judge_failure(self, exit: Exit, obstacles: Script) -> None:
        relation = ObstaclesAlone(obstacles)
        gets_past = relation.holds(self.run.known) if obstacles else True
        is_alone = acts.has_only_obstacles(self.run.steps)
        if not (is_alone or gets_past is False or acts.loses_answer(obstacles)):
            rule, why = rules.CLIENT_FAILS, ", though nothing kept it from its work"
        elif _BUG.match(exit.last_error):
            rule, why = rules.CLEAR_ERROR, " on a bug of its own, and did not say what was wrong"
        else:
            return
        complaint = Complaint(
            f"The client {exit.how}{why}.",
            signature=f"{exit.how} {exit.first_error}",
            stderr=exit.stderr,
            rests_on_timing=self._has_long_gap,
            relation=None if gets_past or rule is rules.CLEAR_ERROR else relation,
        )
        self.session.judge(rule, complaint, CLIENT)

    def _judge_silences(self, exit: Exit) -> None:
        for request, session, step, since in self._left_unanswered:
            waited_until = since + self.run.known.usual_silence
            if request.method in OPENING_METHODS:
                continue
            if request.cancel_step is not None:
                self.run.judged.add(rules.TIMEOUT_CANCEL)
            elif not request.is_done and session.ended_by is None and self.run.now > waited_until:
                has_left = exit.failed and self._latest_request_at < waited_until
                then = "left" if has_left else "went on"
                cause = f"Stopped waiting for {quote(request.method)}, and {then} without a cancel."
                session.judge(rules.TIMEOUT_CANCEL, Complaint(cause, has_left), CLIENT, step)

    def _judge_renewal(self) -> bool:
        """Returns whether the rule was broken."""
        step, sessions = self.run.acts.get(Act.EXPIRES), list(self.sessions.values())
        expired = next((each for each in sessions if each.ended_by == step), None)
        if step is None or expired is None:
            return False
        is_renewed = any(each.offer for each in sessions[expired.number + 1 :])
        is_excused = is_renewed or acts.loses_answer(self.run.steps[step + 1 :])
        complaint = unless(is_excused, "Started no new session after a 404.")
        expired.judge(rules.NEW_SESSION, complaint, CLIENT, step)
        return complaint is not None

    def _judge_fallback(self, exit: Exit, obstacles: Script) -> None:
        run, first = self.run, next(iter(self._requests.values()), None)
        if not (first and len(obstacles) == 1 and run.known.falls_back) or run.is_http:
            return
        refusal = next(iter(obstacles[0].members), {})
        if acts.is_silent_probe(obstacles[0]) and exit.failed:
            got: object = "no answer"
        elif acts.obstacle_of(obstacles[0]) == acts.OLDER_ERA and not run.is_explained:
            got = member(refusal, "error").get("code")
            got = "an error with a null id" if refusal.get("id") is None else got
        else:
            return
        cause = f"Sends initialize when its first request gets -32601, but not when it gets {got}."
        has_opened = any(session.offer for session in self.sessions.values())
        complaint = None if has_opened else Complaint(cause, rests_on_timing=True)
        run.judge(rules.ERA_FALLBACK, complaint, CLIENT, first[0].revision)

    def _judge_empty_cursor(self) -> None:
        """A client need not ask for more pages. This one has asked for two, and not for a third."""
        asked = {(r.method, str(r.params.get("cursor"))) for r, _ in self._requests.values()}
        for session in self.sessions.values():
            for (method, cursor), page in session.pages.cursors.items():
                if not cursor and page.depth > 1:
                    cause = f'Followed the cursors of {method}, but took "" for the end.'
                    complaint = unless((method, "") in asked, cause)
                    revision = session.observer.version
                    self.run.judge(rules.EMPTY_CURSOR, complaint, CLIENT, revision)


def _fault_in_retry(retry: SeenRequest, first: SeenRequest) -> str | None:
    asked_for, params = first.result, retry.params
    if params.get("requestState") != asked_for.get("requestState"):
        return "The retry does not carry the requestState exactly as it was given."
    if retry.id == first.id:
        return "The retry has the id of the first request."
    if member(asked_for, "inputRequests").keys() - member(params, "inputResponses").keys():
        return "The retry lacks an input that was asked for."
    return None
