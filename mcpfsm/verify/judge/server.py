"""What a server is to blame for on one connection."""

from collections.abc import Iterable
from typing import Any

from ...core.connection import ConnectionState
from ...core.methods import ACKNOWLEDGED
from ...core.table import RULES
from ...core.violation import Violation
from ...core.vocabulary import (
    HANDSHAKE_VERSIONS,
    META_SUBSCRIPTION,
    MODERN,
    PARSE_ERROR,
    SERVER,
    Json,
    is_id,
    member,
)
from ...core.wire import quote
from ...monitor.record import Record
from ..messages import (
    CANCELLED,
    INITIALIZED,
    LISTEN,
    is_modern,
    members_of,
    meta_of,
    names_unknown_version,
    params_of,
)
from ..rules import (
    ALL_RULES,
    BATCH_RECEIVE,
    BATCH_REPLY,
    CRASH,
    EARLY_SERVICE,
    EXIT_ON_EOF,
    HANG,
    LONG_MESSAGE,
    rules_named,
)
from ..steps import Step
from ..transports.base import Ended, HttpReply, Output
from . import answers, crossings, exits, mistakes
from .base import Judge, Outcome
from .behaviour import Behaviour, classify
from .changes import Changes
from .features import Features
from .lists import Lists
from .profile import Profile, request_key
from .reactions import Input, Reaction
from .requests import Requests, SentRequest
from .statuses import judge_reply
from .stderr import first_error
from .tasks import Tasks, may_begin_task

CANCEL_STOP, _ONE_WAY = RULES["cancel-stop"], RULES["notification-one-way"]
_ANSWER_ONCE = RULES["answer-once"]
_CANCEL_SILENCE = RULES["cancel-silence"]
_FRAMING = rules_named("stdio-lines", "utf8", "jsonrpc", "response-shape")
#: These can be judged even when it is unclear which request a message is about.
_NEED_NO_REQUEST = _FRAMING | {CRASH, EXIT_ON_EOF}


class ServerJudge(Judge):
    def __init__(self, profile: Profile, *, is_http: bool) -> None:
        super().__init__(SERVER, is_http=is_http)
        self._profile = profile
        self.requests, self.tasks = Requests(is_http), Tasks(profile)
        self.changes, self.lists = Changes(self.requests), Lists()
        #: The last answer to `initialize` that was a result.
        self.agreement: Json | None = None
        self.input_ended = self.server_ended = False
        #: It has sent a response that answers no open request.
        self.has_stray_answer = False
        #: Whether each request was of 2026-07-28.
        self._eras: set[bool] = set()
        #: The cancelled request from which each progress token was taken over.
        self._cancelled_by_token: dict[str, SentRequest] = {}
        self._behaviour = Behaviour(profile, self.requests)

    @property
    def is_ready(self) -> bool:
        return self.observer.state is ConnectionState.READY and self.agreement is not None

    @property
    def stage(self) -> mistakes.Stage:
        return "ready" if self.is_ready else "unopened" if self.agreement is None else "agreed"

    @property
    def mixed_eras(self) -> bool:
        return len(self._eras) > 1

    def features_of(self, step: Step) -> Features:
        added = set(mistakes.mistakes_of_form(step))
        if step.method == CANCELLED:
            target = params_of(step.message).get("requestId")
            named = self.requests.by_id.get(target, []) if is_id(target) else []
            is_open = bool(named) and named[-1] in self.requests.open
            added.add("open" if is_open else "ended" if named else "unknown")
        elif step.method and is_id(request_id := step.message.get("id")):
            added.update(["id again"] if request_id in self.requests.by_id else [])
        return super().features_of(step) | added

    # The client's part.

    def note_step(self, step: Step, now: float) -> None:
        index, state, stage = len(self.script), self.observer.state, self.stage
        broken = [ALL_RULES[violation.rule] for violation in self.record_step(step, now)]
        self.input_ended |= step.message is None
        is_all_modern = all(map(is_modern, step.members))
        made = [r.id for r in broken if not (is_all_modern and r.id in mistakes.LEGAL_IF_MODERN)]
        made += mistakes.mistakes_of_form(step)
        for message in step.members:
            self.changes.note_sent(message, index)
            if "method" not in message or not is_id(message.get("id")):
                self.requests.note_sent(message, index)
                # 2026-07-28 has no other notification.
                is_stray = message.get("method") not in (None, CANCELLED, INITIALIZED)
                made += [mistakes.BEFORE_HANDSHAKE] if is_stray and self.agreement is None else []
                continue
            in_batch = isinstance(step.message, list)
            if not mistakes.is_in_era(
                message, in_batch=in_batch, stage=stage, speaks_modern=self._profile.speaks_modern
            ):
                made.append(mistakes.BEFORE_HANDSHAKE)
            made += self._reuses(message)
            self._eras.add(is_modern(message))
            is_owed = step.header_mistake is None and mistakes.EXCUSE_NOTHING.issuperset(made)
            # A server may have a limit of size, and refuse what is past it.
            is_legal = is_owed and not (broken or step.padding or names_unknown_version(message))
            duration = self._profile.duration(message)
            request = SentRequest(message, index, now, duration, is_owed, is_legal, in_batch)
            self.requests.enter(request)
            self.tasks.note_request(request)
            self.changes.note_request(request)
            # Over HTTP the notification needs a stream, which a server need not offer.
            if is_legal and self.is_ready and not (request.is_modern or self.is_http):
                self.lists.note_request(request, member(self.agreement or {}, "capabilities"))
        self.mistakes += [mistake for mistake in made if mistake not in mistakes.EXCUSE_NOTHING]
        edge = self.observer.edge
        if state and edge and mistakes.MAKE_IDS_AMBIGUOUS.isdisjoint(self.mistakes):
            self.inputs[index] = classify(step, state, edge.kind.value, broken)
        if step.message is None:  # From here on, it may refuse whatever is still open.
            self._behaviour.unclear.update(request.step for request in self.requests.open)

    def clear_evidence(self) -> None:
        """What was sent to find out what the server speaks turns out to have been no mistake."""
        self.mistakes.clear()
        self.evidence.clear()

    def _reuses(self, message: Json) -> list[str]:
        """A cancel, which the server may ignore, does not by itself free an id or a token."""
        token = meta_of(message).get("progressToken")
        for other in self.requests.open:
            is_shared = token is not None and other.cancel_step is not None and token == other.token
            if other.id == message["id"] or (is_shared and other.cancel_read_at is None):
                return [mistakes.REUSE]
            if is_shared:
                self._cancelled_by_token.setdefault(str(token), other)
        return []

    # The server's part.

    def note_output(self, output: Output, now: float) -> list[SentRequest]:
        """Judge one message, and return the requests that it answers."""
        record, violations = self.record_output(output, now)
        broken = {ALL_RULES[violation.rule] for violation in violations}
        answered = []
        reacting_to = "a cancel" if self.requests.answers_idle_cancel(record.message) else ""
        earlier = set(self.evidence)
        for message in members_of(record.message):
            if "method" in message:
                self._note_server_message(message)
            elif request := self.requests.find(message.get("id"), output.exchange):
                answered.append(request)
                self._note_answer(request, message, now)
                if broken <= {CANCEL_STOP}:
                    self._judge_answer(request, now, is_batch=isinstance(record.message, list))
            elif message.get("id") is None and message.keys() & {"jsonrpc", "id"}:
                violations = self._note_anonymous(message, violations)
            elif _ANSWER_ONCE not in broken and "id" in message:
                self._excuse_awaited()
        if isinstance(record.message, str) and '"jsonrpc"' in record.message:
            self._excuse_awaited()  # It may be an answer that was garbled.
        if record.message == [] and self._batches():
            cause = "Answered a batch that has no request with an empty array."
            violations = [_ONE_WAY.violation(SERVER, self.observer.version, cause)]
        about = answered[0] if answered else self.requests.reported_on(record.message)
        for violation in violations:
            self._judge_observed(
                violation, about or self.requests.tagged_on(record.message), output, now
            )
        for key in self.evidence.keys() - earlier:
            self.evidence[key].reacting_to = reacting_to
        return answered

    def _judge_observed(
        self, violation: Violation, about: SentRequest | None, output: Output, now: float
    ) -> None:
        rule = ALL_RULES[violation.rule]
        is_before_handshake = self.mixed_eras and self.agreement is None
        situation = crossings.Situation(self.requests, self.is_http, is_before_handshake)
        if crossings.may_be_race(rule, about, output, situation):
            return
        is_progress = about is not None and rule in crossings.PROGRESS_RULES
        cancelled = (
            self._cancelled_by_token.get(str(about.token)) if about and is_progress else None
        )
        self.add_evidence(violation, subject=about and about.step, comparison=cancelled)
        # An observer has to allow for a crossing, and so says advice. Here that can be ruled out.
        is_late = about is not None and crossings.is_long_after_cancel(about, self.requests, now)
        if rule is _CANCEL_SILENCE and about and about.is_modern and is_late and not self.is_http:
            # A server may ignore the cancel of a call, so for a call this needs a comparison.
            comparison = about if about.duration else None
            if comparison or about.method == LISTEN:
                outcome = Outcome(rule, violation.message)
                self.record_outcome(outcome, about, rests_on_timing=True, comparison=comparison)

    def _batches(self) -> list[Step]:
        return [step for step in self.script if isinstance(step.message, list) and step.members]

    def note_reply(self, reply: HttpReply) -> None:
        unanswered = []
        if reply.purpose == "message":
            unanswered = [each for each in self.requests.open if each.step == reply.exchange]
            if reply.status is not None:
                self.sent_records[reply.exchange]["status"] = reply.status
                self._behaviour.refused.update([reply.exchange] if reply.status >= 400 else [])
        for request in unanswered:
            self.requests.open.remove(request)
            request.is_done = True
            if request.in_batch and request.is_owed and reply.status == 400:
                self.record_outcome(Outcome(BATCH_RECEIVE, "Refused a batch with 400."), request)
        if reply.revision == MODERN and not self._profile.speaks_modern:
            return
        step = self.script[reply.exchange]
        is_owed = not step.padding and all(r.is_owed and r.cancel_step is None for r in unanswered)
        for outcome in judge_reply(reply, step, is_owed=is_owed):
            self.record_in_revision(
                outcome, reply.revision or HANDSHAKE_VERSIONS[-1], subject=reply.exchange
            )

    def note_end(self, ended: Ended, now: float) -> None:
        self.server_ended = True
        record = Record("eof", SERVER, time=now)
        self.trace.append(record.to_json())
        if not self.input_ended:
            if not exits.has_failed_to_agree(self.requests):
                is_reaction = exits.left_request_unanswered(self.requests, self.script)
                is_advice = ended.is_expiry or not (ended.failed or is_reaction)
                self._record_crash(ended, "while the client was still connected", is_advice)
        elif not self.is_http:
            self.judged.add(EXIT_ON_EOF)
            if ended.failed:
                self._record_crash(ended, "at the end of its input", is_advice=True)
            elif any(request.is_owed for request in self.requests.awaited):
                for violation in self.observe(record):
                    self.add_evidence(violation)

    def _record_crash(self, ended: Ended, when: str, is_advice: bool) -> None:
        stderr, error = first_error(ended.stderr)
        awaited = self.requests.awaited
        revision = MODERN if awaited and awaited[0].is_modern else self.observer.version
        outcome = Outcome(CRASH, f"The server {ended.how} {when}.", is_advice)
        self.record_in_revision(outcome, revision, stderr=stderr, signature=f"{ended.how} {error}")

    def _note_server_message(self, message: Json) -> None:
        method = str(message["method"])
        self.occasions.add(method)
        if is_id(message.get("id")):
            self.requests.note_question(message)
        elif method == CANCELLED:
            self.requests.note_cancel(params_of(message).get("requestId"))
        elif method == ACKNOWLEDGED:
            named = self.requests.find(meta_of(message).get(META_SUBSCRIPTION))
            for listen in [named] if named else self.requests.listens:
                listen.is_done = True
        else:
            self.changes.note_notification(message)
            self.lists.note_notification(method)

    def _note_anonymous(self, response: Json, violations: list[Violation]) -> list[Violation]:
        """Work out what a response with no id is about, and return the violations that stand."""
        unread = range(self.requests.last_answered_step + 1, len(self.script))
        awaited = self.requests.awaited if "error" in response else []
        if long := [request for request in awaited if self.script[request.step].padding]:
            for request in long:  # Any of them may have been too long to be read.
                request.is_owed, request.seems_refused = (
                    False,
                    self._is_only_suspect(request, unread),
                )
            return []
        for request in awaited:
            if request.in_batch:
                self._behaviour.refused.add(request.step)
                request.seems_refused = self._seems_to_refuse_batch(request, unread)
                return []  # If the batch stays unanswered, that is the finding.
        one_way = [index for index in unread if not self.script[index].has_request]
        if "error" in response:
            self._behaviour.note_anonymous_error(one_way)
        # A batch is answered as a whole, which may be long after it was read.
        recent = self.script[max(0, unread.start - 1) :] + self._batches()[-1:]
        is_notified = any("id" not in message for step in recent for message in step.members)
        if is_notified and any(ALL_RULES[each.rule] in _FRAMING for each in violations):
            # To mend its shape would be the wrong fix: it should not have been sent.
            cause = "Sent a response with no id after the notification."
            return [_ONE_WAY.violation(SERVER, self.observer.version, cause)]
        # A parse error answers no request in particular, so a sound one is still owed its own.
        if not is_notified and member(response, "error").get("code") != PARSE_ERROR:
            self._excuse_awaited()
        return violations

    def _seems_to_refuse_batch(self, request: SentRequest, unread: range) -> bool:
        """Whether an error with no id is most likely for this request's batch as a whole."""
        is_all_requests = all("id" in each for each in self.script[request.step].members)
        is_quick = not any(each.duration for each in self.requests.awaited)
        return is_all_requests and is_quick and self._is_only_suspect(request, unread)

    def _is_only_suspect(self, request: SentRequest, unread: range) -> bool:
        """Whether no other step that may be unread could have earned an error with no id."""
        others = (self.script[index] for index in unread if index != request.step)
        return not self.is_http and all(s.is_plain or s.method == INITIALIZED for s in others)

    def _excuse_awaited(self) -> None:
        """A stray answer may be meant for any of them, and one fault is not to count twice."""
        self.has_stray_answer = True
        for request in self.requests.awaited:
            request.is_owed = False

    def _note_answer(self, request: SentRequest, answer: Json, now: float) -> None:
        self.requests.note_answer(request, answer, now)
        self.lists.note_answer(request)
        self.occasions.add(str(request.result.get("resultType")))
        self.occasions.update(self.tasks.note_answer(request, len(self.script)))
        self.judged.update((CRASH, HANG, *[LONG_MESSAGE] * bool(self.script[request.step].padding)))
        if request.method == "tools/call" and request.is_legal:
            self._profile.note_call(request.params, answer)
            if request.result.get("resultType") == "input_required":
                self._profile.asking.add(request_key(request.message))
        if request.is_modern:
            return
        if request.method == "initialize" and "result" in answer:
            self.agreement = request.result
        elif self.agreement is None and not request.is_owed:
            has_offered = any(each.method == "initialize" for each in self.requests.sent)
            is_served = "result" in answer and request.method != "ping" and not has_offered
            cause = f"Served {quote(request.method)} before initialize." if is_served else None
            self.record_outcome(Outcome(EARLY_SERVICE, cause), request)

    def _judge_answer(self, request: SentRequest, now: float, *, is_batch: bool) -> None:
        # Once its input has ended, a server may well refuse what it would have served.
        if request.is_ambiguous or self.input_ended or self.script[request.step].header_mistake:
            return
        if request.in_batch and request.is_owed:
            self.judged.add(BATCH_RECEIVE)
            cause = "Answered a batch with messages of their own."
            self.record_outcome(
                Outcome(BATCH_REPLY, None if is_batch or self.is_http else cause), request
            )
        if request.cancel_step is not None:
            self._judge_answer_after_cancel(request, now)
            return
        for outcome in answers.judge_answer(
            request, self.requests, self._profile, mixed_eras=self.mixed_eras
        ):
            self.record_outcome(outcome, request)
        if request.is_owed and not (self.mixed_eras or self.script[request.step].padding):
            for outcome in self.tasks.judge(request, self.observer.version, now):
                self.record_outcome(outcome, request)

    def _judge_answer_after_cancel(self, request: SentRequest, now: float) -> None:
        if request.method != "tools/call" or may_begin_task(request.message):
            return  # Its answer may come early, however long its task takes.
        self.occasions.update(["answer after cancel"] if request.duration else [])
        if answers.cancel_provoked(request, self._profile, now):
            cause = f"The cancel of the running call {quote(request.id)} provoked an answer to it."
            # The HTTP transport asks that each POST get its response, and the two pages conflict.
            self.record_outcome(
                Outcome(CANCEL_STOP, cause, self.is_http), request, rests_on_timing=True
            )
        elif answers.cancel_ignored(request, now):
            cause = (
                f"Ignored the cancel of the call {quote(request.id)}, "
                "though it cancels the same call under another id."
            )
            self.record_outcome(
                Outcome(CANCEL_STOP, cause), request, rests_on_timing=True, comparison=request
            )

    # Blame.

    def record_outcome(
        self, outcome: Outcome, request: SentRequest | None = None, **details: Any
    ) -> None:
        revision = MODERN if request and request.is_modern else self.observer.version
        self.record_in_revision(outcome, revision, subject=request and request.step, **details)

    def add_evidence(self, violation: Violation, **details: Any) -> None:
        is_clear = mistakes.MAKE_IDS_AMBIGUOUS.isdisjoint(self.mistakes)
        if is_clear or ALL_RULES[violation.rule] in _NEED_NO_REQUEST:
            super().add_evidence(violation, **details)

    def reactions(self) -> Iterable[tuple[Input, Reaction]]:
        return self._behaviour.reactions(self.script, self.inputs, has_ended=self.server_ended)
