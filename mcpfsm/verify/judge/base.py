"""What judging either side has in common: the transcript, the table, and the evidence."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from attrs import evolve

from ...core.observer import Observer
from ...core.rules.base import Rule
from ...core.table import RULES, Edge
from ...core.violation import Level, Violation
from ...core.vocabulary import PEER, Json, Side
from ...monitor.record import Record
from ...trace.recorder import record_of
from ..rules import ALL_RULES
from ..steps import Script, Step
from ..transports.base import LIMITS, Output
from .evidence import Evidence
from .features import Features, features_of
from .reactions import Input, Reaction

#: A rule that can be tested only by breaking another, which then does not excuse it. It takes an
#: undeclared request to see one served, and an early call to see a question come too early.
_NEEDS_MISTAKE = {
    RULES["declare-capability"]: RULES["negotiated-only"],
    RULES["server-waits"]: RULES["send-initialized"],
}


class Outcome(NamedTuple):
    """A rule was put to the test."""

    rule: Rule
    #: How it was broken, if it was.
    cause: str | None = None
    #: The specification leaves this case open, so it is advice whatever the rule's level.
    is_advice: bool = False


class Judge:
    """Follows one connection, and collects evidence against the side that is `tested`.

    The `Observer` judges each message by the table, whoever sent it. That keeps the verifier honest
    too: once it has broken a rule itself, whatever the peer does next is only advice.
    """

    def __init__(self, tested: Side, *, is_http: bool) -> None:
        self.tested, self.is_http = tested, is_http
        self.observer = Observer(midway=False)
        self.trace: list[Json] = [Record("open").to_json()]
        # One entry for each step.
        self.script: Script = []
        self.features: list[Features] = []
        self.inputs: list[Input | None] = []
        self.sent_records: list[Json] = []
        #: The verifier's own mistakes, in order.
        self.mistakes: list[str] = []
        #: The first of each rule, level and kind.
        self.evidence: dict[tuple[Rule, Level, bool], Evidence] = {}

        # What was covered.
        self.edges: set[Edge] = set()
        self.judged: set[Rule] = set()
        #: What the peer has done that some rule needs before it can be judged: each method that it
        #: has sent, and names such as "task" for the rest.
        self.occasions: set[str] = set()

    def features_of(self, step: Step) -> Features:
        """The features that `step` would have if it were the next."""
        return features_of(step)

    def reactions(self) -> Iterable[tuple[Input, Reaction]]:
        """What the peer did with each input. Crashes and hangs are added once confirmed."""
        return ()

    def record_of_step(self, step: Step, now: float) -> Record:
        if step.message is None:
            return Record("eof", PEER[self.tested], time=now)
        exchange = len(self.script) if self.is_http else None
        return Record("message", PEER[self.tested], step.message, now, exchange=exchange)

    def record_step(self, step: Step, now: float) -> list[Violation]:
        """Add a step of ours to the transcript, and return the rules that it broke."""
        record = self.record_of_step(step, now)
        self.features.append(self.features_of(step))
        self.script.append(step)
        self.inputs.append(None)
        self.sent_records.append(record.to_json() | step.hints())
        self.trace.append(self.sent_records[-1])
        return self.observe(record)

    def record_output(self, output: Output, now: float) -> tuple[Record, list[Violation]]:
        """Add a message of the peer's to the transcript, and return the rules that it broke."""
        record = record_of(self.tested, output.data, LIMITS)
        record.time, record.exchange = now, output.exchange
        self.trace.append(record.to_json())
        return record, self.observe(record)

    def observe(self, record: Record) -> list[Violation]:
        violations = record.show_to(self.observer)
        if edge := self.observer.edge:
            self.edges.add(edge)
            if record.sender is self.tested:
                self.judged.update(edge.rules)
        return [violation for violation in violations if violation.by is record.sender]

    def record_in_revision(self, outcome: Outcome, revision: str | None, **details: Any) -> None:
        """Note that a prober's rule was judged. `details` are members of its `Evidence`."""
        self.judged.add(outcome.rule)
        if outcome.cause is not None:
            violation = outcome.rule.violation(self.tested, revision, outcome.cause)
            if outcome.is_advice:
                violation = evolve(violation, level=Level.ADVICE)
            self.add_evidence(violation, **details)

    def _mistake_excusing(self, rule: Rule) -> str | None:
        """The mistake of ours that excuses a breach of `rule`."""
        needed = _NEEDS_MISTAKE[rule].id if rule in _NEEDS_MISTAKE else None
        return next((mistake for mistake in self.mistakes if mistake != needed), None)

    def add_evidence(self, violation: Violation, **details: Any) -> None:
        rule = ALL_RULES[violation.rule]
        mistake = self._mistake_excusing(rule)
        if mistake is not None:
            violation = evolve(violation, level=Level.ADVICE)
        key = rule, violation.level, details.get("comparison") is not None
        if key not in self.evidence:
            self.evidence[key] = Evidence(
                rule=rule,
                violation=violation,
                script=self.script[:],
                features=self.features[:],
                inputs=self.inputs[:],
                trace=self.trace[:],
                rules_broken=frozenset({rule, *(key[0] for key in self.evidence)}),
                mistake=mistake,
                **details,
            )
