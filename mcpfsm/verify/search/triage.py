"""From evidence to a case that stands: is it new, how small can it get, and does it repeat?"""

import threading
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, suppress
from functools import partial
from typing import Any, TypeAlias

from ...core.rules.base import Rule
from ...core.violation import Level
from ...monitor.rules import is_fatal, is_timed
from ...monitor.steps import Script
from ..budget import Budget
from ..errors import Unreachable
from ..evidence.evidence import BreachEvidence
from ..evidence.features import Pattern
from ..evidence.transcript import Transcript
from ..play.connection import PlayedConnection, WaitsInFull
from ..play.role import PlayedRole
from .case import LONGEST_PATTERN, Case
from .shrink import Shrinker

Connect: TypeAlias = Callable[[WaitsInFull], AbstractContextManager[PlayedConnection]]

#: How many times evidence with one fingerprint is looked into.
_MOST_ATTEMPTS = 3
#: A fault that shows in each of the first replays is taken to be certain. Others get more.
_LEAST_REPLAYS, _MOST_REPLAYS = 3, 12
#: How often each candidate is tried when a race is shrunk.
_TRIES_FOR_A_RACE = 4
#: The most seconds for one case, however large the budget.
_LONGEST_SHARE = 90.0


class _ShareSpent(Exception):
    pass


class Triage:
    def __init__(
        self, role: PlayedRole[Any], connect: Connect, budget: Budget, ignore: Collection[str]
    ) -> None:
        self._role, self._connect, self._budget, self._ignore = role, connect, budget, ignore
        # These lists are replaced and never changed, so any thread may read them.
        self.cases: list[Case] = []
        #: The cases that have yet to be looked into, or that the end of the run interrupted.
        self.pending: list[Case] = []
        #: The cases that repeated after short waits, with no time left for a full one.
        self.undecided: list[Case] = []
        self._attempts: Counter[tuple[str, Level]] = Counter()
        self._adding, self._working = threading.Lock(), threading.Lock()

    def is_worth_full_wait(self, rule: Rule) -> bool:
        """Once a rule has been seen broken, a short wait is enough to notice the next breach."""
        seen = (c for c in (*self.cases, *self.pending) if c.standing and c.best.rule is rule)
        return rule.id not in self._ignore and next(seen, None) is None

    def patterns_to_avoid(self) -> list[Pattern]:
        fatal = (case for case in self.cases if is_fatal(case.best.rule))
        return [pattern for case in fatal for pattern in case.patterns if pattern]

    def add(self, transcript: Transcript) -> None:
        with self._adding:
            for evidence in transcript.evidence.values():
                key = evidence.fingerprint, evidence.level
                alike = sum((c.first.fingerprint, c.first.level) == key for c in self.pending)
                is_wanted = alike < (_MOST_ATTEMPTS if is_fatal(evidence.rule) else 1)
                if is_wanted and not self._is_known(evidence):
                    case = Case(evidence, has_met_503=transcript.has_met_503)
                    self.pending = sorted([*self.pending, case], key=_urgency)

    def work(self, least: Level = Level.ADVICE) -> None:
        """Look into the pending cases, gravest first. One thread does so for all."""
        if not self._working.acquire(blocking=False):
            return
        try:
            while self.pending and (case := self.pending[0]).first.level.rank >= least.rank:
                if not self._is_known(case.first):
                    self._attempts[case.first.fingerprint, case.first.level] += 1
                    with suppress(Unreachable):  # A server at a URL may be gone for good.
                        self._shrink_and_confirm(case)
                    self._store(case)
                with self._adding:
                    self.pending = [each for each in self.pending if each is not case]
        finally:
            self._working.release()

    def _is_known(self, evidence: BreachEvidence) -> bool:
        """Whether to drop this evidence, since it would most likely end as a case that we have.

        Shrinking costs dozens of connections, and most evidence is an old fault met again. Only a
        case of the same rule that is at least as grave can stand for the evidence. After a few
        attempts at one fingerprint, any such case will do.
        """
        if evidence.rule.id in self._ignore:
            return True
        is_given_up = self._attempts[evidence.fingerprint, evidence.level] >= _MOST_ATTEMPTS
        return any(
            is_given_up or case.stands_for(evidence)
            for case in self.cases
            if case.best.rule is evidence.rule and case.level.rank >= evidence.level.rank
        )

    def _shrink_and_confirm(self, case: Case) -> None:
        first = case.first
        if first.relation is not None:
            case.is_borne_out = self._bears_out(first)
            if not case.is_borne_out:
                return
        # What is left is shared with the other faults that are as grave, and those yet to be found.
        rivals = {c.first.fingerprint for c in self.pending if c.level.rank >= first.level.rank}
        shares = 2 * len(rivals) + 4 if first.level is Level.ADVICE else len(rivals) + 1
        share = min(self._budget.left_to_share / max(shares, 2), _LONGEST_SHARE)
        if first.breach.after_short_wait:  # The evidence is worth nothing without a full wait.
            share = min(share, (self._budget.left - self._full_wait) / 2)
        start = self._budget.elapsed
        self._shrink(case, start + 0.7 * share, tries=1)
        if self._duplicate_of(case) is not None or (
            first.breach.after_short_wait and not case.has_repeated
        ):
            return
        self._count_hits(case, start + share)
        if case.is_intermittent:
            before = case.best
            self._shrink(case, start + 1.5 * share, tries=_TRIES_FOR_A_RACE)
            if case.best is not before:
                self._count_hits(case, start + 2 * share)
        if is_timed(case.best.rule):
            shrunk = case.best
            self._wait_in_full(case)
            if len(case.best.chosen) > max(len(shrunk.chosen), LONGEST_PATTERN):
                self._shrink_again(case, self._budget.elapsed + share)

    @property
    def _full_wait(self) -> float:
        """About how long a connection takes that waits out the timeout."""
        return 1.1 * self._role.timeout + 2 * self._role.startup

    def _bears_out(self, evidence: BreachEvidence) -> bool:
        return self._role.bears_out(evidence, partial(self._connect, lambda rule: False))

    def _reproduce(
        self, script: Script, like: BreachEvidence, *, in_full: bool = False
    ) -> BreachEvidence | None:
        """Play the script on a new connection, and return the same breach, or a graver one."""
        rules = {like.rule} if in_full else self._role.same_fault_as(like.rule)
        # A timed fault is told by its steps alone, which is what shrinking changes.
        # A crash is told by its error, once its script is short enough to have only one cause.
        is_told_by_error = like.breach.complaint.stderr and len(like.chosen) <= LONGEST_PATTERN
        fingerprint = like.fingerprint if is_told_by_error else None

        def matches() -> list[BreachEvidence]:
            return [
                evidence
                for evidence in connection.transcript.evidence.values()
                if evidence.rule in rules
                and evidence.level.rank >= like.level.rank
                and (like.breach.mistake or not evidence.breach.mistake)
                and evidence.breach.complaint.probe == like.breach.complaint.probe
                and fingerprint in (None, evidence.fingerprint)
            ]

        with self._connect(lambda rule: in_full and rule is like.rule) as connection:
            connection.play(script, until=matches)
        standing = (e for e in matches() if e.relation is None or self._bears_out(e))
        return max(standing, key=lambda evidence: evidence.level.rank, default=None)

    def _shrink(self, case: Case, until: float, *, tries: int) -> None:
        trials, overtime = 0, until - self._budget.elapsed

        def trial(script: Script) -> Script | None:
            nonlocal trials
            for _ in range(tries):
                # Nobody can read a long script, and the search cannot avoid it.
                is_long = len(case.best.chosen) > LONGEST_PATTERN
                if trials and self._budget.elapsed > until + overtime * is_long:
                    raise _ShareSpent
                trials += 1
                if found := self._reproduce(script, case.best):
                    case.best, case.replays, case.hits = found, 0, 0
                    return found.chosen_script
            return None

        best = case.best
        subject = best.key_step if best.breach.subject is None else best.breach.subject
        position = None if subject is None else sum(i <= subject for i in best.chosen) - 1
        with suppress(_ShareSpent):
            Shrinker(best.chosen_script, self._role.simplifier, trial).shrink(position)
            case.is_minimal = True

    def _count_hits(self, case: Case, until: float) -> None:
        while case.replays < (_MOST_REPLAYS if case.is_intermittent else _LEAST_REPLAYS):
            if self._budget.elapsed > until and (case.replays or case.has_repeated):
                return
            is_hit = self._reproduce(case.best.chosen_script, case.best) is not None
            case.replays, case.hits = case.replays + 1, case.hits + is_hit

    def _wait_in_full(self, case: Case) -> None:
        """Short waits may have taken slowness for the fault, and led the shrinking astray."""
        first = case.first
        has_had_one = not first.breach.after_short_wait and case.hits == case.replays > 0
        if has_had_one and self._budget.left < 3 * self._full_wait:
            return  # A second would take too much of what is left.
        tries = _MOST_REPLAYS if case.is_intermittent and case.hits else 1
        attempts = [case.best] * tries + [first] * (
            case.best is not first and not first.breach.after_short_wait
        )
        for evidence in attempts:
            if self._budget.left < self._full_wait:
                return
            again = self._reproduce(evidence.chosen_script, evidence, in_full=True)
            case.outlasted_timeout = again is not None
            if again is not None:
                if evidence is not case.best:
                    case.replays = case.hits = 1
                case.best = again
                return

    def _shrink_again(self, case: Case, until: float) -> None:
        """Clearing the shrunk script showed how slow the peer is, so short waits are longer now."""
        if self._budget.left < 3 * self._full_wait:
            return
        again = Case(case.best)
        self._shrink(again, until, tries=1)
        if again.has_repeated:
            found = self._reproduce(again.best.chosen_script, again.best, in_full=True)
            case.best = found or case.best

    def _duplicate_of(self, new: Case) -> Case | None:
        """The case that stands already, if this is only another way to the same fault."""
        for case in self.cases:
            is_as_grave = case.level.rank >= new.best.level.rank
            if case.best.fingerprint == new.best.fingerprint and is_as_grave:
                return case
        return None

    def _store(self, new: Case) -> None:
        duplicate = self._duplicate_of(new)
        if duplicate is not None and (duplicate.has_repeated or not new.has_repeated):
            duplicate.other_patterns += new.patterns
        elif new.standing is None:
            if new.outlasted_timeout is None and new.has_repeated:
                self.undecided = [*self.undecided, new]
        else:
            same = [case for case in self.cases if case.best.fingerprint == new.best.fingerprint]
            if all(case.level.rank <= new.level.rank for case in same):
                new.other_patterns += [pattern for case in same for pattern in case.patterns]
                self.cases = [*(case for case in self.cases if case not in same), new]


def _urgency(case: Case) -> tuple[int, bool, int]:
    first = case.first
    return -first.level.rank, first.breach.after_short_wait, len(first.script)
