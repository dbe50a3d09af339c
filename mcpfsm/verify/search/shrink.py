"""Making a script short and plain, in few runs.

Hypothesis's shrinker expects hundreds of cheap, repeatable runs. Here each costs a process and may
go differently, so this works on the script itself and tries its best guesses first.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import TypeAlias

from attrs import evolve

from ...monitor.messages import params_of
from ...monitor.steps import Pace, Script, Step
from ..play.role import Simplifier

#: Plays a script. If the fault shows, gives the steps that were taken until it did.
Trial: TypeAlias = Callable[[Script], Script | None]

#: A script that is still this long needs its length, and is not worth a run for each step.
_LONG = 40
#: One that is this short is no longer cut in halves.
_SHORT = 12


class Shrinker:
    """Whatever `trial` accepts becomes the script. Its caller keeps the best, and may stop it."""

    def __init__(self, script: Script, simplifier: Simplifier, trial: Trial) -> None:
        self._script, self._simplifier, self._trial = script, simplifier, trial
        self._tried: list[Script] = []
        self._has_repeated = False

    def shrink(self, subject: int | None) -> None:
        """`subject` is the step that the fault is about, if one is."""
        script = self._script
        if not script:
            return
        guesses = self._simplifier.guesses(script, len(script) - 1 if subject is None else subject)
        is_guessed = any(self._delete(set(range(len(script))) - kept) for kept in guesses)
        is_cut = self._delete_halves() or is_guessed
        if not (is_cut or self._accept(script) or self._accept(script, again=True)):
            return
        plainest = _applied(self._script, self._simplifier.simplifications())
        self._accept(next(iter(self._simplifier.renumberings(plainest)), plainest))
        self._delete_kinds()
        self._delete_runs()
        if len(self._script) <= _LONG:
            before = self._script
            self._simplify()
            if self._script != before:
                self._delete_runs()

    def _accept(self, candidate: Script, *, again: bool = False) -> bool:
        is_current = self._has_repeated and candidate == self._script
        if is_current or (candidate in self._tried and not again):
            return False
        self._tried.append(candidate)
        taken = self._trial(candidate)
        if taken is not None:
            self._script, self._has_repeated = taken, True
        return taken is not None

    def _delete(self, indices: set[int], *, even_opening: bool = False) -> bool:
        if not even_opening:
            indices = indices - self._simplifier.opening(self._script)
        remainder = _without(self._script, indices)
        return 0 < len(remainder) < len(self._script) and self._accept(remainder)

    def _delete_halves(self) -> bool:
        """A long script is slow to play, so cut it while a half or a quarter of it can go."""
        before = self._script
        while (length := len(self._script)) > _SHORT:
            # The last step showed the fault, so it stays.
            cuts = [(0, 2), (2, 4), (0, 1), (1, 2), (2, 3), (3, 4)]
            parts = (range((length - 1) * a // 4, (length - 1) * b // 4) for a, b in cuts)
            if not any(self._delete(set(part)) for part in parts):
                break
        return self._script is not before

    def _delete_kinds(self) -> None:
        """A fault needs few kinds of step, however they are spread."""
        for kind, count in Counter(map(_kind, self._script)).most_common():
            if count > 1:
                self._delete({i for i, step in enumerate(self._script) if _kind(step) == kind})

    def _delete_runs(self) -> None:
        size = max(1, len(self._script) // 3)
        while len(self._script) <= _LONG or size >= len(self._script) // 8:
            before = end = len(self._script)
            while end > 0:
                self._delete(set(range(max(0, end - size), end)), even_opening=size == 1)
                end = min(end - size, len(self._script))
            if size == 1 and len(self._script) == before:
                return
            size = max(1, min(size // 2, len(self._script) // 3))

    def _simplify(self) -> None:
        for simplify in self._simplifier.simplifications():
            plain = _applied(self._script, [simplify])
            if plain != self._script and not self._accept(plain):
                self._replace_each(lambda step: [simplify(step)])  # noqa: B023
        self._replace_each(self._simplifier.replacements)
        any(map(self._accept, self._simplifier.renumberings(self._script)))

    def _replace_each(self, replacements: Callable[[Step], Iterable[Step]]) -> None:
        for index in range(len(self._script)):
            script = self._script
            for other in replacements(script[index]) if index < len(script) else ():
                if self._accept([*script[:index], other, *script[index + 1 :]]):
                    break


def _kind(step: Step) -> tuple[object, ...]:
    name = params_of(step.message).get("name") if step.method == "tools/call" else None
    return type(step.message), step.method, str(name)


def _without(script: Script, indices: set[int]) -> Script:
    """A deleted step hands its wait on to the next."""
    kept, pace = [], Pace.JOINED
    for index, step in enumerate(script):
        pace = max(pace, step.pace)
        if index not in indices:
            kept.append(evolve(step, pace=pace))
            pace = Pace.JOINED
    return kept


def _applied(script: Script, simplifications: Iterable[Callable[[Step], Step]]) -> Script:
    for simplify in simplifications:
        script = [simplify(step) for step in script]
    return script
