"""The recording of one connection. A player adds to it, and the monitor judges what is added."""

from collections.abc import Callable, Iterable
from typing import Protocol

from attrs import evolve

from ...core.rules.base import Rule
from ...core.table import Edge
from ...core.violation import Level
from ...core.vocabulary import Json, member
from ...monitor import Monitor
from ...monitor.details import Known, Setup
from ...monitor.judge import SeenRecord
from ...monitor.record import Record
from ...monitor.run import Breach
from ...monitor.steps import Script, Step
from .evidence import BreachEvidence
from .features import Features
from .reactions import PeerInput


class Learning(Protocol):
    """What a run has learnt of the peer. `known` is replaced whenever it has learnt more."""

    known: Known


class Transcript:
    def __init__(self, setup: Setup, profile: Learning, clock: Callable[[], float]) -> None:
        self._profile, self._clock = profile, clock
        self.monitor = Monitor()
        opening = Record("open", detail=evolve(setup, known=profile.known))
        self.monitor.feed(opening)
        self.run = self.monitor.run
        self.trace: list[Json] = [opening.to_json()]
        self.message_count = 0
        # One entry for each step.
        self.script: Script = self.run.steps
        self.features: list[Features] = []
        self.inputs: list[PeerInput | None] = []
        #: The first evidence for each rule and level, with a relation and without.
        self.evidence: dict[tuple[Rule, Level, bool], BreachEvidence] = {}
        self.edges: set[Edge] = set()

    def add(self, *records: Record) -> SeenRecord | None:
        """Evidence holds all of these records, whichever of them showed it."""
        if self._profile.known is not self.run.known:
            records = Record("known", detail=self._profile.known), *records
        found: list[Breach] = []
        for record in records:
            # The monitor gets the time as the trace has it, so that `check` comes to the same.
            record.time = round(self._clock(), 4)
            self.trace.append(record.to_json())
            breaches, seen = self.monitor.examine(record)
            found += breaches
            if seen is not None and not (record.partial and record.message is None):
                self.message_count += record.kind == "message"
                self.edges.update(filter(None, [self.monitor.observer.edge]))
        self._keep(found)
        return seen

    def add_step(self, step: Step, features: Features, record: Record) -> SeenRecord:
        """`record` says where the step goes."""
        record.message, record.step = step.message, step
        self.features.append(features)
        self.inputs.append(None)
        seen = self.add(record)
        assert seen is not None
        return seen

    @property
    def has_met_503(self) -> bool:
        return any(member(record, "reply").get("status") == 503 for record in self.trace)

    def forget(self) -> None:
        """What was sent to find out what the server speaks turns out to have been no mistake."""
        self.add(Record("forget"))
        self.evidence.clear()

    def _keep(self, breaches: Iterable[Breach]) -> None:
        for breach in breaches:
            key = breach.rule, breach.violation.level, breach.complaint.relation is not None
            if key not in self.evidence:
                self.evidence[key] = BreachEvidence(
                    breach=breach,
                    script=self.script[:],
                    features=self.features[:],
                    inputs=self.inputs[:],
                    trace=self.trace[:],
                    rules_broken=frozenset({breach.rule, *(key[0] for key in self.evidence)}),
                )
