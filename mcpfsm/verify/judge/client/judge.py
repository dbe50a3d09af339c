"""Following the messages of one run, in all of its sessions."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from ....core.connection import ConnectionState
from ....core.methods import INPUT_METHODS
from ....core.observer import Observer
from ....core.table import RULES
from ....core.violation import Level, Violation
from ....core.vocabulary import (
    CLIENT,
    HANDSHAKE_VERSIONS,
    META_CLIENT_INFO,
    META_VERSION,
    SERVER,
    VERSIONS,
    Json,
    is_id,
    member,
)
from ....core.wire import quote
from ....monitor.record import Record
from ...acts import ENDS_SERVER, LOSES_ANSWER, MISTAKE, NTH, ON, SILENCES, Act, act_of
from ...messages import (
    CANCELLED,
    FUTURE_VERSION,
    UNKNOWN_VERSION,
    members_of,
    meta_of,
    params_of,
)
from ...rules import ALL_RULES, BATCH_RECEIVE, REPLIES, USABLE_VERSION, rules_named
from ...steps import Step
from ...transports.base import Output
from ..base import Judge, Outcome
from ..features import Features
from ..reactions import Input, Reaction
from .messages import judge_reply, judge_retry
from .profile import ClientProfile
from .sessions import OPENING_METHODS, Question, Request, Session

#: A server that is legal but awkward meets these: it has a method or a version of its own, it is
#: older than 2026-07-28, its answer crosses a cancel, or it exits.
_NO_MISTAKE = rules_named(
    *("method-known", "version-answer", "discover", "unanswered"),
    *("cancel-stop", "cancel-race", "cancel-silence"),
)
#: Messages that cross explain these. An answer that never comes is judged by waiting for it.
CROSSING = rules_named("cancel-race", "cancel-stop", "shutting-down", "after-close", "unanswered")
_SERVER_WAITS = RULES["server-waits"]
_LOG = "notifications/message"


class ClientJudge(Judge):
    def __init__(self, profile: ClientProfile, *, is_http: bool) -> None:
        super().__init__(CLIENT, is_http=is_http)
        self.profile = profile
        self.sessions: list[Session] = []
        self.requests: list[Request] = []
        #: The index of the latest step with each act.
        self.acts: dict[Act, int] = {}
        #: When the client last sent a request other than a ping.
        self.last_request_time = 0.0
        #: Something has happened that would explain a failure, which is then no fault of its own.
        self.is_explained = False
        self._methods: Counter[str] = Counter()
        self._request_counts: Counter[str] = Counter()
        self._reactions: set[tuple[Input, Reaction]] = set()
        self._session = Session(0)
        self._exchange: int | None = None

    def open_session(self) -> Session:
        self.sessions.append(Session(len(self.sessions)))
        return self.sessions[-1]

    def features_of(self, step: Step) -> Features:
        # Past the opening, a fault is taken to be the same at whichever request it shows.
        features = super().features_of(step) - {f"{NTH} {step.extra.get(NTH)}"}
        method = step.extra.get(ON)
        return features if method in OPENING_METHODS else features - {f"{ON} {method}"}

    def reactions(self) -> Iterable[tuple[Input, Reaction]]:
        return self._reactions

    # The server's part.

    def would_break_rule(self, step: Step, session: Session, exchange: int | None) -> bool:
        """Asks a new observer, since to show a message to the session's own is to send it."""
        observer = Observer(midway=False)
        for record in session.records:
            record.show_to(observer)
        found = observer.observe(SERVER, step.message, exchange=exchange)
        return bool(_mistakes_in(step, [each for each in found if each.by is SERVER]))

    def note_step(self, step: Step, request: Request, exchange: int | None, now: float) -> None:
        """`step` is taken at `request`, and goes on the HTTP `exchange`."""
        session, index, act = request.session, len(self.script), act_of(step)
        self._select(session, exchange)
        state = session.observer.state
        self.mistakes += _mistakes_in(step, self.record_step(step, now))
        if state is not None and step.members and "method" in step.members[0]:
            self.inputs[index] = _input_of(step, state)
        for message in step.members:
            if "method" not in message:
                self._note_answer(request, member(message, "result"))
            elif "id" in message:
                in_batch = isinstance(step.message, list)
                session.questions.append(Question(message, index, exchange, in_batch))
                session.used_ids.append(message["id"])
            elif message["method"] == CANCELLED:
                self._take_question(session, params_of(message).get("requestId"))
        if act is not None:
            self.acts[act] = index
        if act in SILENCES:
            request.silenced = index, now
        if act in LOSES_ANSWER:
            session.questions.clear()
        if act in ENDS_SERVER or act is Act.EXPIRES:
            session.ended_by = index

    def record_of_step(self, step: Step, now: float) -> Record:
        record = super().record_of_step(step, now)
        if step.message is None and act_of(step) not in ENDS_SERVER:
            record = Record("message", SERVER, time=now, partial=True)
        record.exchange, record.session = self._exchange, self._label
        return record

    def _note_answer(self, request: Request, result: Json) -> None:
        session = request.session
        if request.method in OPENING_METHODS and result:
            session.declared = member(result, "capabilities")
            session.agreement = {} if request.is_modern else result
        elif request.is_modern and result.get("resultType") == "input_required":
            session.awaiting_retry.append((request, result))

    # The client's part.

    def note_output(self, output: Output, session: Session, now: float) -> list[Request]:
        """Judge one message or batch, and return the requests in it."""
        assert output.exchange is not None
        self._select(session, None)
        seen = output if self.is_http else Output(output.data)
        record, violations = self.record_output(seen, now)
        self.trace[-1] |= {} if self._label is None else {"session": self._label}
        requests: list[Request] = []
        is_faulty = any(violation.level is not Level.ADVICE for violation in violations)
        for message in members_of(record.message):
            if "method" not in message:
                self._note_reply(session, message, is_faulty=is_faulty)
            elif is_id(message.get("id")):
                self._methods[method := str(message["method"])] += 1
                batch = requests if isinstance(record.message, list) else None
                requests.append(
                    Request(message, session, self._methods[method], output.exchange, batch)
                )
                self._note_request(requests[-1], now)
            elif message["method"] == CANCELLED:
                target = params_of(message).get("requestId")
                for request in self.requests:
                    request.is_cancelled |= request.session is session and request.id == target
            self.occasions.add(str(message.get("method")))
        self._add_all(violations)
        return requests

    def note_close(self, session: Session, now: float) -> None:
        """The client will send no more in this session."""
        if not session.is_closed and session.ended_by is None:
            self._select(session, None)
            record = Record("eof", CLIENT, time=now, session=self._label)
            self.trace.append(record.to_json())
            self._add_all(self.observe(record))
        session.is_closed = True

    def note_unanswered(self, session: Session, *, after_short_wait: bool) -> None:
        first = session.questions[0]
        method = first.message["method"]
        kind = "a ping" if method == "ping" else "a request that it has no handler for"
        if first.in_batch:
            outcome = Outcome(BATCH_RECEIVE, "Left the requests in a batch unanswered.")
        else:
            what = quote(method) if method in INPUT_METHODS else kind
            outcome = Outcome(REPLIES, f"Left {what} unanswered while it waited for the server.")
        self.record_outcome(outcome, session, subject=first.step, after_short_wait=after_short_wait)
        session.questions.clear()
        self.is_explained = True

    def _note_request(self, request: Request, now: float) -> None:
        session, profile, meta = request.session, self.profile, meta_of(request.message)
        self.requests.append(request)
        self._request_counts[request.key] += 1
        if request.method == "initialize":
            session.offer = request.params
        info = member(request.params, "clientInfo") or member(meta, META_CLIENT_INFO)
        if info and not profile.name:
            profile.name = f"{info.get('name')} {info.get('version', '')}".strip()[:100]
        if request.method == "ping":
            return
        self.last_request_time = now
        profile.wants_progress |= "progressToken" in meta
        if request.version in VERSIONS and request.method not in OPENING_METHODS:
            profile.versions |= {str(request.version)}
        named = meta.get(META_VERSION) if request.is_modern else session.version
        if named in (UNKNOWN_VERSION, FUTURE_VERSION) and request.method != "initialize":
            cause = f"Went on to {quote(request.method)} in {quote(named)}, which nobody speaks."
            self.record_outcome(Outcome(USABLE_VERSION, cause), session)
        is_extra = self._request_counts[request.key] > profile.request_counts[request.key]
        for outcome in judge_retry(request, is_extra=is_extra):
            self.record_outcome(outcome, session)

    def _note_reply(self, session: Session, reply: Json, *, is_faulty: bool) -> None:
        question = self._take_question(session, reply.get("id"))
        if question is None:
            is_to_batch = any(each.in_batch for each in session.questions)
            if is_faulty and not is_to_batch:  # It may be meant for any of them.
                session.questions.clear()
            return
        self.judged.add(BATCH_RECEIVE if question.in_batch else REPLIES)
        if given := self.inputs[question.step]:
            self._reactions.add((given, Reaction.REFUSED if "error" in reply else Reaction.SERVED))
        is_declared = MISTAKE not in self.script[question.step].extra
        for outcome in judge_reply(question.message, reply, is_declared=is_declared):
            if not is_faulty:
                self.record_outcome(outcome, session, subject=question.step)

    def _take_question(self, session: Session, request_id: object) -> Question | None:
        for question in session.questions:
            if question.message["id"] == request_id and is_id(request_id):
                session.questions.remove(question)
                return question
        return None

    # Blame.

    def record_outcome(self, outcome: Outcome, session: Session, **details: Any) -> None:
        revision = session.version or session.observer.version
        self.record_in_revision(
            outcome, revision if revision in VERSIONS else HANDSHAKE_VERSIONS[-1], **details
        )

    def observe(self, record: Record) -> list[Violation]:
        if record.partial:
            return []
        if not any(message.get("method") == _LOG for message in members_of(record.message)):
            self._session.records.append(record)
        return super().observe(record)

    def _add_all(self, violations: list[Violation]) -> None:
        for violation in violations:
            if ALL_RULES[violation.rule] not in CROSSING:
                self.add_evidence(violation)

    def _select(self, session: Session, exchange: int | None) -> None:
        self._session, self.observer, self._exchange = session, session.observer, exchange

    @property
    def _label(self) -> str | None:
        return str(self._session.number + 1) if self._session.number else None


def _mistakes_in(step: Step, violations: list[Violation]) -> list[str]:
    """The lifecycle page lets a server log before `initialized`, and sets no earliest time."""
    broken = [(ALL_RULES[each.rule], each.level) for each in violations]
    is_log = step.method == _LOG
    return [
        rule.id
        for rule, level in broken
        if rule not in _NO_MISTAKE
        and not (is_log and rule is _SERVER_WAITS and level is Level.ADVICE)
    ]


def _input_of(step: Step, state: ConnectionState) -> Input:
    if isinstance(step.message, list):
        return Input(state, "batch", Reaction.SERVED)
    if not step.has_request:
        return Input(state, "log" if step.method == _LOG else "notification", Reaction.SERVED)
    if MISTAKE in step.extra:
        return Input(state, "request [negotiated-only]", Reaction.REFUSED)
    if step.method in ("ping", *INPUT_METHODS):
        return Input(state, str(step.method), Reaction.SERVED)
    return Input(state, "request [method-known]", Reaction.REFUSED)
