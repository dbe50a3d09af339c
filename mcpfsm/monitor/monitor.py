"""The monitor itself."""

from attrs import evolve

from ..core.observer import Observer
from ..core.violation import Level, Violation
from ..core.vocabulary import CLIENT
from .client import ClientJudge
from .details import Awaited, Setup
from .exchanges import violation_in_refusal
from .judge import Judge, SeenRecord
from .owed import debts_in
from .record import Record
from .rows import Debt
from .run import Breach, SeenRun
from .server import ServerJudge
from .session import SeenSession


class Monitor:
    """Judges the records of one connection, given in order.

    `midway` and `reconnected` are as for an `Observer`. An "open" record starts it anew.
    """

    def __init__(self, *, midway: bool = True, reconnected: bool = False) -> None:
        self._reconnected = reconnected
        self._begin(None, midway=midway)

    def _begin(self, setup: Setup | None, *, midway: bool) -> None:
        self.run = SeenRun(setup, setup.known) if setup else SeenRun()
        session = SeenSession(self.run, Observer(midway=midway, reconnected=self._reconnected))
        kind = Judge if setup is None else ClientJudge if setup.tested is CLIENT else ServerJudge
        self._judge = kind(session)

    def feed(self, record: Record) -> list[Violation]:
        """The rules that `record` proves to be broken."""
        if record.http is not None:
            return [violation_in_refusal(record.http, record.line)]
        breaches, _ = self.examine(record)
        if not breaches:
            return []
        reruns, violations = self.run.setup.reruns if self.run.setup else {}, []
        for breach in breaches:
            is_confirmed = reruns.get(breach.rule.id)
            if is_confirmed is None and breach.needs_rerun:
                self.observer.not_judged.add(breach.rule.id)
            elif is_confirmed is False:
                violations.append(evolve(breach.violation, level=Level.ADVICE))
            else:
                violations.append(breach.violation)
        return violations

    def examine(self, record: Record) -> tuple[list[Breach], SeenRecord | None]:
        """As `feed`, for a player: with the breaches that need a rerun, and the record as read."""
        if record.kind == "open":
            self._begin(record.detail if isinstance(record.detail, Setup) else None, midway=False)
            return [], None
        run = self.run
        run.now = run.now if record.time is None else record.time
        run.line, run.breaches = record.line, []
        self._judge = self._judge.judge_of(record.session)
        seen = self._judge.read(record)
        return run.breaches, seen

    @property
    def owed(self) -> list[Debt]:
        """What either side, or the one under test, has yet to do."""
        return [debt for session in self._judge.sessions.values() for debt in debts_in(session)]

    def debts(self, awaited: Awaited, session: str | None = None) -> list[Debt]:
        """The part of `owed` that is of one kind, in the session with that label."""
        return list(debts_in(self.session(session), awaited))

    def session(self, label: str | None = None) -> SeenSession:
        return self._judge.session_with(label)

    @property
    def observer(self) -> Observer:
        """The observer of the latest record's session."""
        return self._judge.session.observer

    def would_be_mistake(self, record: Record) -> bool:
        """Whether a verifier that plays the server would break a rule by sending this."""
        assert isinstance(self._judge, ClientJudge)
        return self._judge.would_be_mistake(record)
