"""From a suspicion to a finding: is it new, how small can it get, and does it happen again?"""

import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from contextlib import AbstractContextManager, suppress

from attrs import Factory, define, evolve

from ..core.violation import Level
from ..trace.checker import likeness
from .conversation import Conversation
from .links import VerifyError
from .profile import work_of
from .referee import Suspicion
from .rules import PROBES
from .shrink import Script, shrink
from .survey import stopped_by_cancel
from .traits import Traits, contains, generalise, in_either_era, pattern_of

#: Opens a connection whose waits are sure ones for the rules that the function picks.
Connect = Callable[[Callable[[str], bool]], AbstractContextManager[Conversation]]

#: These end a connection or cost a wait, so the search steers round the known ones.
_COSTLY = ("crash", "hang", "batch-receive", "exit-on-eof")
#: How many ways of breaking one rule at one level are looked into.
_MOST_VARIANTS = 6
_CONFIRMATIONS = 3
_LONGEST_PATTERN = 12


class _OutOfTime(Exception):
    pass


@define(eq=False)
class Case:
    evidence: Suspicion
    #: Each way that is known to bring it about. There is none if it would not shrink.
    patterns: list[list[Traits]] = Factory(list)
    is_intermittent: bool = False

    @property
    def rule(self) -> str:
        return self.evidence.violation.rule

    @property
    def level(self) -> Level:
        return self.evidence.violation.level

    def explains(self, other: Suspicion) -> bool:
        """Whether `other` is no news."""
        if self.rule != other.violation.rule or self.level.rank < other.violation.level.rank:
            return False
        is_lesser = other.violation.level is not self.level or self.level is Level.ADVICE
        if is_lesser and self.rule != "crash":  # One report of a lesser breach is enough.
            return True
        if _wording(self.evidence) != _wording(other):
            return False
        return any(contains(other.traits, in_either_era(pattern)) for pattern in self.patterns)

    def is_twin_of(self, other: Suspicion) -> bool:
        """The same breach at another request, such as each list lacking the same hint."""
        own = self.evidence
        if (self.rule, self.level) != (other.violation.rule, other.violation.level):
            return False
        if _wording(own) != _wording(other):
            return False
        if self.rule == "crash":
            return bool(own.stderr) or _methods(own) == _methods(other)
        ours, theirs = _methods(own), _methods(other)
        is_loosely_alike = ours[-1:] == theirs[-1:] or len(ours) == len(theirs)
        return ours[:-1] == theirs[:-1] or (is_loosely_alike and self.rule != "hang")


def _wording(suspicion: Suspicion) -> str:
    """The message and a crash's last words, without the ids, values and methods in them."""
    violation, last_words = suspicion.violation, suspicion.stderr.strip().rpartition("\n")[2]
    form = likeness(evolve(violation, message=f"{violation.message} {last_words}"))[-1]
    return " ".join(word for word in form.split() if "/" not in word)


def _script(suspicion: Suspicion) -> Script:
    return [suspicion.script[index] for index in suspicion.chosen]


def _methods(suspicion: Suspicion) -> list[str | None]:
    methods = (step.method for step in _script(suspicion))
    return [method for method in methods if "initialize" not in (method or "")]


@define
class Casebook:
    _connect: Connect
    _ignore: Collection[str] = ()
    cases: list[Case] = Factory(list)
    _opened: Counter[tuple[str, Level]] = Factory(Counter)
    _controls: dict[tuple[str, bool], set[str]] = Factory(dict)
    _lock: threading.Lock = Factory(threading.Lock)

    def is_worth_waiting_for(self, rule: str) -> bool:
        return rule not in self._ignore and all(case.rule != rule for case in self.cases)

    def patterns_to_avoid(self) -> list[list[Traits]]:
        return [p for case in self.cases if case.rule in _COSTLY for p in case.patterns if p]

    def look_into(self, suspicion: Suspicion, seconds: float) -> None:
        """Open a case if this is news. `seconds` bounds the shrinking."""
        key = suspicion.violation.rule, suspicion.violation.level
        with self._lock:  # Two workers often suspect the same thing at once.
            if key[0] in self._ignore or self._opened[key] >= _MOST_VARIANTS:
                return
            if any(case.explains(suspicion) for case in self.cases) or not self._stands(suspicion):
                return
            self._opened[key] += 1
            shrunk = self._shrink(suspicion, seconds)
            if not self._merge(shrunk) and (case := self._confirm(shrunk, suspicion)):
                self._file(case)

    def file_as_they_are(self, suspicions: Iterable[Suspicion]) -> None:
        """For a replay: the gravest of each rule, neither shrunk nor confirmed."""
        for suspicion in sorted(suspicions, key=lambda s: -s.violation.level.rank):
            if self.is_worth_waiting_for(suspicion.violation.rule) and self._stands(suspicion):
                self.cases.append(Case(suspicion))

    def _reproduce(self, script: Script, like: Suspicion, *, sure: bool) -> Suspicion | None:
        """Play the script on a new connection, and return the same breach, or a graver one."""
        rule, rank = like.violation.rule, like.violation.level.rank
        # If it goes unanswered outside a batch as well, then batches were not the trouble.
        rules = {rule, "hang"} if rule == "batch-receive" and not sure else {rule}
        with self._connect(lambda waited_for: sure and waited_for == rule) as conversation:

            def matches() -> list[Suspicion]:
                return [
                    suspicion
                    for suspicion in conversation.referee.suspicions.values()
                    if suspicion.violation.rule in rules
                    and suspicion.violation.level.rank >= rank
                    and (like.provocation or not suspicion.provocation)
                ]

            conversation.play(script, until=matches)
        standing = filter(self._stands, matches())
        return max(standing, key=lambda match: match.violation.level.rank, default=None)

    def _stands(self, suspicion: Suspicion) -> bool:
        """A server may ignore every cancel of a call, so see what this one does with another."""
        call = suspicion.control
        if call is None:
            return True
        key = work_of(call.message), call.is_modern
        if key not in self._controls:
            with self._connect(lambda rule: False) as conversation:
                self._controls[key] = stopped_by_cancel(conversation, call)
        at_issue = "answer" if suspicion.violation.rule == "cancel-stop" else "progress"
        return at_issue in self._controls[key]

    def _shrink(self, suspicion: Suspicion, seconds: float) -> Case:
        best, give_up = suspicion, time.monotonic() + seconds

        def trial(script: Script) -> Script | None:
            nonlocal best
            if time.monotonic() > give_up:
                raise _OutOfTime
            found = self._reproduce(script, best, sure=False)
            best = found or best
            return _script(found) if found else None

        request = suspicion.request
        culprit = sum(index < request.step for index in suspicion.chosen) if request else None
        with suppress(_OutOfTime, VerifyError):
            shrink(_script(suspicion), culprit, trial)
        if best is suspicion or len(best.chosen) > _LONGEST_PATTERN:
            return Case(best)
        return Case(best, [pattern_of([best.traits[index] for index in best.chosen])])

    def _merge(self, new: Case) -> bool:
        """Add it to a case that it is another face of. One that did not shrink proves no more."""
        for old in self.cases:
            is_same_kind = old.rule == new.rule and old.level.rank >= new.level.rank
            if old.patterns and (old.explains(new.evidence) or old.is_twin_of(new.evidence)):
                old.patterns += [generalise(old.patterns[-1], p) or p for p in new.patterns]
                return True
            if (
                is_same_kind
                and not new.patterns
                and _wording(old.evidence) == _wording(new.evidence)
            ):
                return True
        return False

    def _confirm(self, case: Case, original: Suspicion) -> Case | None:
        is_timed = case.rule in PROBES and PROBES[case.rule].timed
        script = _script(case.evidence)
        with suppress(VerifyError):  # A server at a URL may be gone for good.
            for _ in range(1 if is_timed else _CONFIRMATIONS):
                if again := self._reproduce(script, case.evidence, sure=True):
                    return evolve(case, evidence=again)
            # A hasty wait may have taken slowness for the fault, and led the shrinking astray.
            is_astray = is_timed and not original.is_hasty and script != _script(original)
            if is_astray and (again := self._reproduce(_script(original), original, sure=True)):
                return Case(again)
        if is_timed and original.is_hasty:
            return None
        evidence = original if is_timed else case.evidence
        if is_timed or evidence.control or case.rule == "cancel-stop":  # It may have been a stall.
            evidence = evolve(evidence, violation=evolve(evidence.violation, level=Level.ADVICE))
        return Case(evidence, is_intermittent=True)

    def _file(self, new: Case) -> None:
        def is_superseded(old: Case) -> bool:
            is_vague = not old.patterns and _wording(old.evidence) == _wording(new.evidence)
            is_no_graver = old.rule == new.rule and old.level.rank <= new.level.rank
            return is_no_graver and (is_vague or new.explains(old.evidence))

        self.cases = [*(old for old in self.cases if not is_superseded(old)), new]
