"""Decides what the server is to blame for on one connection. It does no I/O and never waits.

The `Observer` judges the transcript. The referee adds the rules of `rules.py`, and keeps the
client honest: once the client has broken a rule, whatever the server does next is only advice.
"""

from collections.abc import Iterable
from typing import Any

from attrs import define, evolve

from ..core.connection import ConnectionState
from ..core.methods import ACKNOWLEDGED
from ..core.observer import Observer
from ..core.table import Edge
from ..core.violation import Level, Violation
from ..core.vocabulary import (
    CLIENT,
    META_SUBSCRIPTION,
    META_VERSION,
    MODERN,
    PARSE_ERROR,
    SERVER,
    Json,
    is_id,
    member,
)
from ..core.wire import quote
from ..trace.record import Record
from ..trace.recorder import record_of
from . import outcomes
from .dealings import Asked, Dealings
from .links import LIMITS, Concluded, Ended, Output
from .profile import Profile
from .rules import PROBES
from .steps import CANCELLED, INITIALIZED, Step, is_modern, meta_of, params_of
from .traits import Traits, traits_of

#: What the client may do without excusing the server: the reaction is fixed, or it is a crossing.
_FORESEEN = {"request-meta", "cancel-race", "unanswered"}
_UNOPENED = "a message before the handshake"
_REUSE = "reuse of an id or a token that may be in use"
#: After these it is unclear which request a message is about, so few rules can be judged at all.
_BLURRING = {"id-fresh", "id-not-pending", "progress-token", _REUSE}
_CLEAR_REGARDLESS = ("crash", "exit-on-eof", "stdio-lines", "utf8", "jsonrpc", "response-shape")
#: Over HTTP, these can be an artefact of two streams overtaking each other.
ONE_STREAM_ONLY = ("cancel-target", "log-threshold", "server-waits", "updated-subscribed")


@define(eq=False)
class Suspicion:
    """A violation seen once, with the script and the trace that led up to it."""

    violation: Violation
    script: list[Step]
    traits: list[Traits]
    trace: list[Json]
    #: The first rule that the client had broken by then.
    provocation: str | None = None
    #: The request that it is about.
    request: Asked | None = None
    stderr: str = ""
    #: It stands only if the server does cancel this call when it has another id.
    control: Asked | None = None
    #: It rests on a wait that was shorter than the timeout.
    is_hasty: bool = False

    @property
    def chosen(self) -> list[int]:
        """The indices of the steps that were chosen, and not taken automatically."""
        return [index for index, step in enumerate(self.script) if not step.is_automatic]


class Referee:
    def __init__(self, profile: Profile, *, is_http: bool) -> None:
        self._profile, self._is_http = profile, is_http
        self.observer = Observer(midway=False)
        self.dealings = Dealings()
        self.script: list[Step] = []
        self.traits: list[Traits] = []
        self.trace: list[Json] = [Record("open").to_json()]
        self._sent: list[Json] = []
        #: The client's own breaches, in order.
        self._provocations: list[str] = []
        self._eras: set[bool] = set()
        #: The cancelled request from which each token was taken over.
        self._donors: dict[str, Asked] = {}
        #: The first of each rule, level and kind of evidence.
        self.suspicions: dict[tuple[str, Level, bool], Suspicion] = {}
        #: The last answer to `initialize` that was a result.
        self.agreement: Json | None = None
        self.input_ended = self.server_ended = False

        # What was covered.
        self.edges: set[Edge] = set()
        self.judged: set[str] = set()
        self.heard: set[str] = set()

    @property
    def is_ready(self) -> bool:
        return self.observer.state is ConnectionState.READY and self.agreement is not None

    # The client's part.

    def note_step(self, step: Step, now: float) -> None:
        index, was_ready = len(self.script), self.is_ready
        self.traits.append(traits_of(step, self.dealings))
        self.script.append(step)
        if step.message is None:
            self.input_ended = True
            record = Record("eof", CLIENT, time=now)
        else:
            record = Record("message", CLIENT, step.message, now)
            record.exchange = index if self._is_http else None
        self._sent.append(record.to_json() | step.hints())
        self.trace.append(self._sent[-1])
        broken = self._observe(record)
        mistakes = [v.rule for v in broken if not self._is_fair(v, step)]
        for message in step.members:
            if "method" not in message or not is_id(message.get("id")):
                self.dealings.note_sent(message, index)
                is_stray = message.get("method") not in (None, CANCELLED, INITIALIZED)
                if is_stray and self.agreement is None:  # 2026-07-28 has no other notification.
                    mistakes.append(_UNOPENED)
                continue
            if not self._is_in_era(message, was_ready, isinstance(step.message, list)):
                mistakes.append(_UNOPENED)
            mistakes += self._reuses(message)
            self._eras.add(is_modern(message))
            is_owed = step.twist is None and _FORESEEN.issuperset(mistakes)
            self.dealings.enter(
                Asked(
                    message,
                    index,
                    now,
                    self._profile.duration(message),
                    is_owed=is_owed,
                    is_legal=is_owed and not broken and _names_known_version(message),
                    in_batch=isinstance(step.message, list),
                )
            )
        self._provocations += [mistake for mistake in mistakes if mistake not in _FORESEEN]

    def forgive_probe(self) -> None:
        """The server has shown that it speaks 2026-07-28, so the probe was a legal request."""
        self._provocations.clear()
        for asked in self.dealings.asked:
            asked.is_owed = asked.is_legal = True

    def _is_fair(self, violation: Violation, step: Step) -> bool:
        """2026-07-28 lets a client ask for anything, and learn from the error."""
        asks_freely = violation.rule in ("negotiated-only", "method-known")
        return asks_freely and all(map(is_modern, step.members))

    def _reuses(self, request: Json) -> list[str]:
        """A cancel, which the server may ignore, does not by itself free an id or a token."""
        token = meta_of(request).get("progressToken")
        for asked in self.dealings.open:
            is_cancelled = asked.cancel_step is not None
            shares_token = is_cancelled and token is not None and token == asked.token
            if asked.id == request["id"] or (shares_token and asked.cancel_read_at is None):
                return [_REUSE]
            if shares_token:
                self._donors.setdefault(str(token), asked)
        return []

    def _is_in_era(self, request: Json, was_ready: bool, is_batch: bool) -> bool:
        if is_modern(request):  # That revision has no batches, whatever a handshake agreed.
            return self._profile.speaks_modern and not is_batch
        if request["method"] == "ping" and is_batch:
            return was_ready
        # Whether a ping may come before initialize is undecided.
        return was_ready or request["method"] != "ping" or self.agreement is not None

    # The server's part.

    def note_output(self, output: Output, now: float) -> list[Asked]:
        """Judge one message, and return the requests that it answers."""
        record = record_of(SERVER, output.data, LIMITS)
        record.time, record.exchange = now, output.exchange
        self.trace.append(record.to_json())
        violations = self._observe(record)
        rules = {violation.rule for violation in violations}
        is_batch = isinstance(record.message, list)
        answered = []
        for message in Step(record.message).members:
            if "method" in message:
                self._note_call(message)
            elif message.get("id") is None and self._may_refuse_batch(message):
                violations = []
            elif asked := self.dealings.find(message.get("id"), output.exchange):
                answered.append(asked)
                self._note_answer(asked, message, now, is_batch, is_sound=rules <= {"cancel-stop"})
            elif "answer-once" not in rules and not _is_parse_error(message):
                self._excuse_awaited()
        for violation in violations:
            about = answered[0] if answered else self.dealings.reported_on(record.message)
            if self._is_evident(violation, about, output):
                is_progress = violation.rule.startswith("progress-")
                control = self._donors.get(str(about.token)) if about and is_progress else None
                self.suspect(violation, request=about, control=control)
        return answered

    def note_conclusion(self, conclusion: Concluded) -> None:
        if conclusion.status is not None:
            self._sent[conclusion.exchange].setdefault("status", conclusion.status)
        unanswered = [asked for asked in self.dealings.open if asked.step == conclusion.exchange]
        is_excused = any(a.cancel_step is not None or not a.is_owed for a in unanswered)
        for asked in unanswered:
            self.dealings.open.remove(asked)
            asked.is_done = True
            if asked.in_batch and asked.is_owed and conclusion.status == 400:
                self.accuse("batch-receive", "Refused a batch with 400.", asked)
        for violation in conclusion.violations:
            if not (is_excused and violation.rule == "http-answer"):
                self.suspect(violation)

    def note_end(self, ended: Ended, now: float) -> None:
        self.server_ended = True
        record = Record("eof", SERVER, time=now)
        self.trace.append(record.to_json())
        if not self.input_ended:
            awaited = self.dealings.awaited
            self.accuse(
                "crash",
                f"The server {ended.how} while the client was still connected.",
                awaited[0] if awaited else None,
                is_open=ended.by_right,
                stderr=ended.stderr,
            )
        elif not self._is_http:
            self.judged.add("exit-on-eof")
            if ended.failed:
                cause = f"The server {ended.how} at the end of its input."
                self.accuse("crash", cause, is_open=True, stderr=ended.stderr)
            elif any(asked.is_owed for asked in self.dealings.awaited):
                for violation in self._observe(record):
                    self.suspect(violation)

    def _observe(self, record: Record) -> list[Violation]:
        violations = record.show_to(self.observer)
        if edge := self.observer.edge:
            self.edges.add(edge)
            if record.sender is SERVER:
                self.judged.update(rule.id for rule in edge.rules)
        return [violation for violation in violations if violation.by is record.sender]

    def _note_call(self, message: Json) -> None:
        method = str(message["method"])
        self.heard.add(method)
        if is_id(message.get("id")):
            self.dealings.note_question(message)
        elif method == CANCELLED:
            self.dealings.note_cancel(params_of(message).get("requestId"))
        elif method == ACKNOWLEDGED:
            named = self.dealings.find(meta_of(message).get(META_SUBSCRIPTION))
            for listen in [named] if named else self.dealings.listens:
                listen.is_done = True

    def _note_answer(
        self, asked: Asked, answer: Json, now: float, is_batch: bool, *, is_sound: bool
    ) -> None:
        self.dealings.note_answer(asked, answer, now)
        self.heard.add(str(asked.result.get("resultType")))
        self.judged.update(("crash", "hang"))
        if asked.method == "initialize" and "result" in answer and not asked.is_modern:
            self.agreement = asked.result
        elif self.agreement is None and not asked.is_owed and not asked.is_modern:
            served = "result" in answer and asked.method != "ping" and not self._opening()
            cause = f"Served {quote(asked.method)} before initialize."
            self._weigh([("early-service", cause if served else None, False)], asked)
        # Once its input has ended, a server may well refuse what it would have served.
        if not is_sound or asked.is_ambiguous or self.input_ended or self.script[asked.step].twist:
            return
        if asked.in_batch and asked.is_owed:
            self.judged.add("batch-receive")
            cause = "Answered a batch with messages of their own."
            self._weigh(
                [("batch-reply", None if is_batch or self._is_http else cause, False)], asked
            )
        if asked.cancel_step is not None and asked.duration:
            self.heard.add("answer after cancel")
        if asked.cancel_step is None:
            mixed = len(self._eras) > 1
            self._weigh(outcomes.judge_answer(asked, self._profile, mixed_eras=mixed), asked)
        elif outcomes.cancel_provoked(asked, self._profile, now):
            cause = f"The cancel of the running call {quote(asked.id)} provoked an answer to it."
            # The HTTP transport asks that each POST get its response, and the two pages conflict.
            self.accuse("cancel-stop", cause, asked, is_open=self._is_http)
        # Over HTTP, a cancel that overtook its call names an unknown request.
        elif outcomes.cancel_ignored(asked, now) and (asked.was_overtaken or not self._is_http):
            cause = (
                f"Ignored the cancel of the call {quote(asked.id)}, "
                "though it cancels the same call under another id."
            )
            self.accuse("cancel-stop", cause, asked, control=asked)

    def _opening(self) -> bool:
        return any(asked.method == "initialize" for asked in self.dealings.asked)

    def _may_refuse_batch(self, answer: Json) -> bool:
        """Then it answers no notification. If the batch stays unanswered, that is the finding."""
        return "error" in answer and any(asked.in_batch for asked in self.dealings.awaited)

    def _excuse_awaited(self) -> None:
        """A stray answer may be meant for any of them, and one fault is not to count twice."""
        for asked in self.dealings.awaited:
            asked.is_owed = False

    def _is_evident(self, violation: Violation, about: Asked | None, output: Output) -> bool:
        """Whether there is no innocent story, such as two messages crossing."""
        if violation.rule == "cancel-stop":
            if about is None or about.in_batch or (self._is_http and not about.was_overtaken):
                return False
            return about.cancel_read_at is not None
        if violation.rule == "answer-once":  # One of the two may be to a lookalike id.
            is_first = about is not None and not about.in_batch
            return not (is_first or any(asked.is_ambiguous for asked in self.dealings.asked))
        if violation.rule in ("shutting-down", "cancel-race"):
            return False
        if violation.rule == "cancel-silence":
            cancelled = [a for a in self.dealings.open if a.cancel_step is not None]
            return bool(cancelled) and all(a.cancel_read_at is not None for a in cancelled)
        if violation.rule == "server-waits" and len(self._eras) > 1 and self.agreement is None:
            return False  # It may belong to a 2026-07-28 request that was cancelled.
        if self._is_http and about is not None and violation.rule.startswith("progress-"):
            return output.exchange == about.step
        return not (self._is_http and violation.rule in ONE_STREAM_ONLY)

    # Blame.

    def _weigh(self, results: Iterable[outcomes.Outcome], asked: Asked) -> None:
        for rule, cause, is_open in results:
            self.judged.add(rule)
            if cause is not None:
                self.accuse(rule, cause, asked, is_open=is_open)

    def accuse(
        self,
        rule: str,
        cause: str,
        request: Asked | None = None,
        *,
        is_open: bool = False,
        **evidence: Any,
    ) -> None:
        """Suspect a breach of one of the prober's rules."""
        revision = MODERN if request and request.is_modern else self.observer.version
        violation = PROBES[rule].violation(revision, cause)
        if is_open:
            violation = evolve(violation, level=Level.ADVICE)
        self.judged.add(rule)
        self.suspect(violation, request=request, **evidence)

    def suspect(self, violation: Violation, **evidence: Any) -> None:
        if violation.rule not in _CLEAR_REGARDLESS and _BLURRING.intersection(self._provocations):
            return
        # Only by asking for what was not declared can it be seen to be served.
        test = "negotiated-only" if violation.rule == "declare-capability" else None
        provocation = next((mistake for mistake in self._provocations if mistake != test), None)
        if provocation is not None:
            violation = evolve(violation, level=Level.ADVICE)
        key = violation.rule, violation.level, bool(evidence.get("control"))
        if key not in self.suspicions:
            self.suspicions[key] = Suspicion(
                violation, self.script[:], self.traits[:], self.trace[:], provocation, **evidence
            )


def _is_parse_error(answer: Json) -> bool:
    """It answers no request in particular, so a sound request is still owed its own."""
    return answer.get("id") is None and member(answer, "error").get("code") == PARSE_ERROR


def _names_known_version(request: Json) -> bool:
    return bool(meta_of(request).get(META_VERSION, MODERN) == MODERN)
