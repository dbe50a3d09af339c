"""From a suspicion to a finding: is it new, how small can it get, and does it happen again?"""

import threading
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress

from attrs import Factory, define, evolve

from ..core.rules.base import Level
from ..core.vocabulary import Json
from ..trace.checker import likeness
from .conversation import Conversation
from .links import VerifyError
from .player import Player
from .profile import work_of
from .referee import Suspicion
from .rules import PROBES
from .shrink import Script, shrink
from .steps import params_of
from .strategies import Plan
from .survey import cancel_under_way
from .traits import Traits, contains, pattern_of

#: Opens a connection whose waits are sure ones for the rules that the function picks.
Connect = Callable[[Callable[[str], bool]], Conversation]

#: These end a connection or cost a wait, so the search steers round the known ones.
_COSTLY = ("crash", "hang", "batch-receive", "exit-on-eof")
#: How many different ways of breaking one rule are looked into.
_MOST_VARIANTS = 4
_CONFIRMATIONS = 3


class _OutOfTime(Exception):
    pass


@define(eq=False)
class Case:
    evidence: Suspicion
    #: The shrunk script, without the check that ends each run.
    script: Script
    pattern: list[Traits]
    is_intermittent: bool = False
    #: Shrinking ran to its end.
    is_minimal: bool = True

    @property
    def rule(self) -> str:
        return self.evidence.violation.rule

    @property
    def level(self) -> Level:
        return self.evidence.violation.level

    def explains(self, other: Suspicion) -> bool:
        if self.rule != other.violation.rule or self.level.rank < other.violation.level.rank:
            return False
        # Without a short pattern to go by, or for a lesser breach, one report is enough.
        is_lesser = self.level is not other.violation.level or self.level is Level.ADVICE
        if not self.is_minimal or (is_lesser and self.rule not in _COSTLY):
            return True
        is_alike = self.rule in _COSTLY or _wording(self.evidence) == _wording(other)
        return is_alike and contains(other.traits, self.pattern)


def _wording(suspicion: Suspicion) -> str:
    return " ".join(word for word in likeness(suspicion.violation)[-1].split() if "/" not in word)


@define
class Casebook:
    _connect: Connect
    _ignore: Collection[str] = ()
    cases: list[Case] = Factory(list)
    _opened: dict[tuple[str, Level], int] = Factory(dict)
    _controls: dict[tuple[str, bool], bool] = Factory(dict)
    _lock: threading.Lock = Factory(threading.Lock)

    def is_worth_waiting_for(self, rule: str) -> bool:
        return rule not in self._ignore and all(case.rule != rule for case in self.cases)

    def patterns_to_avoid(self) -> list[list[Traits]]:
        return [c.pattern for c in self.cases if c.rule in _COSTLY and c.pattern and c.is_minimal]

    def look_into(self, suspicion: Suspicion, seconds: float) -> Case | None:
        """The new case that this leads to, if any. `seconds` bounds the shrinking."""
        violation = suspicion.violation
        key = violation.rule, violation.level
        with self._lock:  # Two workers often suspect the same thing at once.
            if violation.rule in self._ignore or self._opened.get(key, 0) >= _MOST_VARIANTS:
                return None
            if any(case.explains(suspicion) for case in self.cases) or not self._stands(suspicion):
                return None
            self._opened[key] = self._opened.get(key, 0) + 1
            case = self._confirm(self._shrink(suspicion, seconds), suspicion)
            return case if case and self._file(case) else None

    def file_as_they_are(self, suspicions: Iterable[Suspicion]) -> None:
        """For a replay: the gravest of each rule, neither shrunk nor confirmed."""
        for suspicion in sorted(suspicions, key=lambda s: -s.violation.level.rank):
            if self.is_worth_waiting_for(suspicion.violation.rule) and self._stands(suspicion):
                self.cases.append(Case(suspicion, suspicion.script, [], is_minimal=False))

    def _reproduce(self, script: Script, like: Suspicion, *, sure: bool) -> Suspicion | None:
        """Play the script on a new connection, and return a breach at least as grave."""
        rule, rank = like.violation.rule, like.violation.level.rank
        with self._connect(lambda waited_for: sure and waited_for == rule) as conversation:
            conversation.play(script)
        matches = [
            suspicion
            for suspicion in conversation.referee.suspicions.values()
            if suspicion.violation.rule == rule
            and suspicion.violation.level.rank >= rank
            and (like.provocation or not suspicion.provocation)
            and self._stands(suspicion)
        ]
        return max(matches, key=lambda match: match.violation.level.rank, default=None)

    def _stands(self, suspicion: Suspicion) -> bool:
        """A server may ignore every cancel of a call. Find out whether this one does."""
        asked = suspicion.request
        if not suspicion.needs_control or asked is None:
            return True
        key = work_of(asked.message), asked.is_modern
        if key not in self._controls:
            self._controls[key] = self._is_cancellable(asked.message, asked.is_modern)
        return self._controls[key]

    def _is_cancellable(self, request: Json, is_modern: bool) -> bool:
        with self._connect(lambda rule: False) as conversation:
            player = Player(conversation, Plan(era="modern" if is_modern else "handshake"))
            if not is_modern:
                player.initialize()
                player.confirm()
            call = {k: v for k, v in params_of(request).items() if k in ("name", "arguments")}
            while (control := player.request("tools/call", call))["id"] == request["id"]:
                pass
            if asked := player.send(control):
                cancel_under_way(player, asked)
                conversation.await_answer(asked, 2 * asked.duration + conversation.profile.timeout)
            return bool(
                asked and asked.cancel_read_at and not (asked.answer or conversation.is_over)
            )

    def _shrink(self, suspicion: Suspicion, seconds: float) -> Case:
        best = Case(suspicion, suspicion.script, [], is_intermittent=True)
        give_up = time.monotonic() + seconds

        def trial(script: Script) -> Script | None:
            nonlocal best
            if time.monotonic() > give_up:
                raise _OutOfTime
            found = self._reproduce(script, best.evidence, sure=False)
            if found is None:
                return None
            best = Case(found, script[: len(found.script)], [])
            return found.script

        try:
            shrink(suspicion.script, suspicion.request.step if suspicion.request else None, trial)
        except (_OutOfTime, VerifyError):
            best.is_minimal = False
        best.is_minimal &= not best.is_intermittent
        best.pattern = pattern_of(best.evidence.traits[: len(best.script)])
        return best

    def _confirm(self, case: Case, original: Suspicion) -> Case | None:
        if any(known.explains(case.evidence) for known in self.cases):
            return None
        probe = PROBES.get(case.rule)
        is_timed = probe is not None and probe.timed
        with suppress(VerifyError):  # A server at a URL may be gone for good.
            for _ in range(1 if is_timed else _CONFIRMATIONS):
                if again := self._reproduce(case.script, case.evidence, sure=True):
                    return evolve(case, evidence=again, is_intermittent=False)
            # A hasty wait may have taken slowness for the fault, and led the shrinking astray.
            is_astray = is_timed and not original.is_hasty and case.script != original.script
            if is_astray and (again := self._reproduce(original.script, original, sure=True)):
                return Case(again, original.script, [], is_minimal=False)
        if is_timed and original.is_hasty:
            return None
        evidence = original if is_timed else case.evidence
        if is_timed or case.rule == "cancel-stop":  # Once, it may have been a stall.
            evidence = evolve(evidence, violation=evolve(evidence.violation, level=Level.ADVICE))
        return Case(evidence, evidence.script, [], is_intermittent=True, is_minimal=False)

    def _file(self, new: Case) -> bool:
        def is_twin(old: Case) -> bool:
            """The same breach by a different request, such as each list lacking the same hint."""
            same = (old.rule, old.level, len(old.pattern)) == (
                new.rule,
                new.level,
                len(new.pattern),
            )
            if not same or new.rule == "crash":
                return False
            return _wording(old.evidence) == _wording(new.evidence) and (
                old.pattern[:-1] == new.pattern[:-1]
            )

        if any(is_twin(old) and old.is_minimal for old in self.cases):
            return False
        is_clearer = new.is_minimal and not new.is_intermittent
        self.cases = [
            old
            for old in self.cases
            if not (new.explains(old.evidence) and (is_clearer or new.level is not old.level))
        ] + [new]
        return True
