"""Following any recording: the table's verdict on each message, and the rows' on each answer.

`server/` and `client.py` add what only a verifier's recording can show.
"""

from attrs import define

from ..core.message import ABSENT, Kind
from ..core.methods import ACKNOWLEDGED, LIST_KEYS
from ..core.observer import Observation, Observer
from ..core.parse import is_modern
from ..core.violation import Level, Violation
from ..core.vocabulary import (
    CLIENT,
    HANDSHAKE_VERSIONS,
    META_SUBSCRIPTION,
    MODERN,
    PEER,
    SERVER,
    Json,
    Side,
    is_id,
    member,
)
from . import excuses
from .answers import judge_answer
from .content import judge_params, judge_result
from .details import Known, Wait
from .messages import (
    CANCELLED,
    OPENING_METHODS,
    PLAIN_REQUESTS,
    meta_of,
    names_unknown_version,
    params_of,
)
from .owed import judge_wait
from .record import Record
from .requests import SeenRequest
from .session import SeenSession
from .steps import Step

_NO_STEP = Step(None)
_MISTAKES_OF = {CLIENT: excuses.mistakes_of_client, SERVER: excuses.mistakes_of_server}
_MODERN_REQUEST = Kind.MODERN_REQUEST  # Python 3.11 is slow to look up a member on its enum.


def observe_record(record: Record, observer: Observer) -> list[Violation]:
    """What the table says against a message, or against the end of one side's output."""
    assert record.sender is not None
    if record.kind == "eof":
        return observer.observe_eof(record.sender, line=record.line)
    return observer.observe(
        record.sender,
        record.message,
        time=record.time,
        line=record.line,
        exchange=record.exchange,
        partial=record.partial,
        modern=record.modern,
    )


@define
class SeenRecord:
    """One side's message, batch or end of output, while it is being judged."""

    record: Record
    sender: Side
    #: How many such records the sender had sent before it.
    step: int
    #: It is a batch that was sent before the handshake was over.
    is_early_batch: bool
    #: What the table says against it.
    violations: list[Violation]
    #: Its faults that the other side need not put up with.
    mistakes: list[str]
    #: The requests that it makes, and those that it answers.
    requests: list[SeenRequest]
    answered: list[SeenRequest]

    @property
    def is_faulty(self) -> bool:
        return bool(self.violations) and any(v.level is not Level.ADVICE for v in self.violations)


class Judge:
    def __init__(self, session: SeenSession) -> None:
        self.run = session.run
        #: The latest record's session, and every session by its label.
        self.session = session
        self.sessions: dict[str | None, SeenSession] = {None: session}
        self._steps = {CLIENT: 0, SERVER: 0}

    def session_with(self, label: str | None) -> SeenSession:
        """Only a client under test has several sessions."""
        return self.session

    def judge_of(self, label: str | None) -> "Judge":
        """Only a server under test has a judge for each of its clients."""
        return self

    def read(self, record: Record) -> SeenRecord | None:
        if record.sender is None or record.kind not in ("message", "eof"):
            self._on_detail(record)
            return None
        session, sender = self.session, record.sender
        step = self._steps[sender]
        self._steps[sender] = step + 1
        is_early_batch = isinstance(record.message, list) and not session.is_ready
        violations, observations = self._observe(record)
        mistakes = _MISTAKES_OF[sender](record.message, violations) if violations else []
        seen = SeenRecord(record, sender, step, is_early_batch, violations, mistakes, [], [])
        self._begin(seen)
        for each in observations:
            if isinstance(each.value, dict):
                self._on_member(seen, each)
        if record.kind == "eof":
            session.ended.add(sender)
        self._finish(seen)
        return seen

    def _observe(self, record: Record) -> tuple[list[Violation], list[Observation]]:
        return observe_record(record, self.session.observer), self.session.observer._observations

    def _begin(self, seen: SeenRecord) -> None:
        pass

    def _finish(self, seen: SeenRecord) -> None:
        for violation in seen.violations:
            self.run.report(violation)

    def _on_detail(self, record: Record) -> None:
        if isinstance(record.detail, Wait) and record.sender is not None:
            judge_wait(record.detail, record.sender, self.session)
        elif isinstance(record.detail, Known):
            self.run.known = record.detail

    def _on_member(self, seen: SeenRecord, observation: Observation) -> None:
        message = observation.value
        if "method" not in message:
            if request := self._request_for(seen, message):
                self._on_answer(seen, request, message)
            else:
                self._on_stray(seen, message)
            return
        if is_id(message.get("id")):
            self._on_request(seen, self._request_in(seen, observation))
        else:
            self._on_notification(seen, message)
        # The shape of a faulty message is not judged, since one fault is not to count twice.
        if self.run.tested in (None, seen.sender) and not (seen.record.partial or seen.is_faulty):
            judge_params(message, seen.sender, self._revision_of(observation), self.session)

    def _revision_of(self, observation: Observation) -> str | None:
        if observation.message.kind is _MODERN_REQUEST:
            return MODERN
        if observation.value["method"] == "initialize":
            return HANDSHAKE_VERSIONS[-1]
        return self.session.observer.version

    # Requests.

    def _request_in(self, seen: SeenRecord, observation: Observation) -> SeenRequest:
        record, message = seen.record, observation.value
        method, params = message["method"], member(message, "params")
        meta = member(params, "_meta") if "_meta" in params else ABSENT
        return SeenRequest(
            seen.sender,
            message,
            message["id"],
            str(method),
            params,
            meta,
            observation.message.kind is _MODERN_REQUEST or is_modern(method, meta),
            seen.step,
            record.step or _NO_STEP,
            self.run.now,
            record.exchange,
            in_batch=isinstance(record.message, list),
            is_partial=record.partial,
        )

    def _on_request(self, seen: SeenRecord, request: SeenRequest) -> None:
        session, sent_as = self.session, request.sent_as
        if seen.sender is SERVER:
            request.is_owed = request.is_legal = not seen.mistakes
        else:
            if not self._is_in_era(request, seen):
                is_first = session.offer is None and not request.in_batch
                request.is_probe = is_first and request.method in PLAIN_REQUESTS
                seen.mistakes.append(
                    excuses.PROBE if request.is_probe else excuses.BEFORE_HANDSHAKE
                )
            if mistake := excuses.mistake_in_params(request.message):
                seen.mistakes.append(mistake)
            is_owed = excuses.STILL_OWED_AFTER.issuperset(seen.mistakes)
            is_owed = is_owed and not sent_as.header_mistake
            # A server may have a limit of size, and refuse what is past it.
            may_be_refused = seen.violations or sent_as.padding or request.is_probe
            if request.is_modern and names_unknown_version(request.message):
                may_be_refused = True
            request.is_owed, request.is_legal = is_owed, is_owed and not may_be_refused
            if session.began_modern is None:
                session.began_modern = request.is_modern
            elif session.began_modern is not request.is_modern:
                session.has_mixed_eras = True
            if request.method == "initialize":
                session.offer = request.params
        request.questions_before = session.requests[PEER[seen.sender]].count
        session.requests[seen.sender].enter(request)
        seen.requests.append(request)

    def _is_in_era(self, request: SeenRequest, seen: SeenRecord) -> bool:
        """Whether a client's request may come now, in the cases that the table lets pass."""
        if request.is_modern:  # 2026-07-28 has no batches, whatever a handshake agreed.
            return self.session.speaks_modern and not request.in_batch
        if request.method == "ping":  # Whether one may come before initialize is undecided.
            return not seen.is_early_batch if request.in_batch else self.session.stage != "unopened"
        return True

    # Responses.

    def _request_for(self, seen: SeenRecord, response: Json) -> SeenRequest | None:
        asked = self.session.requests[PEER[seen.sender]]
        return asked.find(response.get("id"), seen.record.exchange)

    def _on_answer(self, seen: SeenRecord, request: SeenRequest, answer: Json) -> None:
        session = self.session
        session.requests[request.sender].answer(request, answer, self.run.now)
        request.is_answered_in_batch = isinstance(seen.record.message, list)
        request.is_partial |= seen.record.partial
        seen.answered.append(request)
        if request.method in LIST_KEYS:
            session.pages.note_answer(request)
        elif request.method in OPENING_METHODS and "result" in answer and seen.sender is SERVER:
            session.declared = member(request.result, "capabilities")
            session.agreement = session.agreement if request.is_modern else request.result
        self._note_answer(request)
        is_certain = answer.get("id") == request.id and not request.is_ambiguous
        if is_certain and self.run.tested is not request.sender and not seen.is_faulty:
            judge_answer(request, session)
            if "result" in answer and not request.is_partial:
                judge_result(request, seen.sender, session)

    def _note_answer(self, request: SeenRequest) -> None:
        """Called before the rows judge the answer."""

    def _on_stray(self, seen: SeenRecord, response: Json) -> None:
        """A response that answers no open request. The table has judged it."""

    # Notifications.

    def _on_notification(self, seen: SeenRecord, message: Json) -> None:
        own, clients = self.session.requests[seen.sender], self.session.requests[CLIENT]
        if message["method"] == CANCELLED:
            target = params_of(message).get("requestId")
            for request in (named := own.with_id(target)):
                own.cancel(request, seen.step)
            # A 2026-07-28 server ends a listen by cancelling the client's request.
            for request in () if named or own is clients else clients.with_id(target):
                if request.is_listen:
                    clients.close(request)
        elif message["method"] == "notifications/tools/list_changed":
            self.session.output_schemas.by_tool.clear()
        elif message["method"] == ACKNOWLEDGED and seen.sender is SERVER:
            tagged = clients.find(meta_of(message).get(META_SUBSCRIPTION), seen.record.exchange)
            # An acknowledgement that names no listen is one breach, and not a hang as well.
            for listen in [tagged] if tagged else clients.listens if self.run.setup else ():
                listen.is_done = True


class VerifierJudge(Judge):
    """For a recording in which one side is under test, and a verifier plays the other."""

    def _observe(self, record: Record) -> tuple[list[Violation], list[Observation]]:
        violations, observations = super()._observe(record)
        if record.sender is self.run.tested:
            edges = (each.verdict.edge for each in observations)
            self.run.judged.update(rule for edge in edges if edge for rule in edge.rules)
        return [each for each in violations if each.by is record.sender], observations

    def _begin(self, seen: SeenRecord) -> None:
        if seen.sender is not self.run.tested:
            self.run.steps.append(seen.record.step or Step(seen.record.message))

    def _on_member(self, seen: SeenRecord, observation: Observation) -> None:
        if seen.sender is self.run.tested and "method" in observation.value:
            self.run.peer_actions.add(str(observation.value["method"]))
        super()._on_member(seen, observation)
