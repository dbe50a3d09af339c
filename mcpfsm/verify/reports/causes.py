"""One cause, one finding.

A fault seldom breaks only one rule. A server that answers under the wrong id also leaves a request
unanswered, and a fault in one handler shows in every era and under every id. So cases are grouped:
the gravest of a group is the finding, and the others are listed under it as related.
"""

from collections.abc import Iterable

from ...core.vocabulary import CLIENT
from ...monitor.acts import ON
from ...monitor.rules import BATCH_RECEIVE, REPLIES, is_fatal, is_timed
from ..evidence.features import Pattern, in_either_era
from ..search.case import Case

#: A silence that comes within this many steps of another breach is taken to follow from it.
_CLOSE_STEPS = 10


def group_by_cause(cases: Iterable[Case]) -> list[list[Case]]:
    """Each group begins with the case that says most about its cause."""
    groups: list[list[Case]] = []
    for case in sorted(cases, key=_precedence):
        group = next((g for g in groups if any(_share_cause(each, case) for each in g)), None)
        if group is None:
            groups.append([case])
        else:
            group.append(case)
    return groups


def _precedence(case: Case) -> tuple[object, ...]:
    best = case.best
    # A silence says less about its cause than a wrong message does.
    return -case.level.rank, is_timed(best.rule), not case.has_repeated, len(best.trace)


def _share_cause(first: Case, second: Case) -> bool:
    if (
        first.best.breach.reacting_to
        and first.best.breach.reacting_to == second.best.breach.reacting_to
    ):
        return True
    if first.best.breach.violation.by is CLIENT and _meet_same_step(first, second):
        return True
    if first.best.rule is not second.best.rule:
        return _have_same_steps(first, second) or _is_symptom(second, of=first)
    if not is_fatal(first.best.rule):
        return True
    ours, theirs = first.pattern, second.pattern
    if not is_timed(first.best.rule):  # Crashes are told apart by their errors.
        return bool(ours) and ours == theirs
    if ours is None or theirs is None or second.level is not first.level:
        return True
    return _trigger(ours) == _trigger(theirs) or first.is_contained_in(second.best)


def _meet_same_step(first: Case, second: Case) -> bool:
    """A client that cannot take one kind of step fails in another way at each of its requests."""
    if {first.best.rule, second.best.rule} == {REPLIES, BATCH_RECEIVE}:
        return True
    ours, theirs = (
        {each for each in (case.pattern or [frozenset()])[-1] if not each.startswith(f"{ON} ")}
        for case in (first, second)
    )
    return bool(ours) and ours == theirs


def _have_same_steps(first: Case, second: Case) -> bool:
    """One exchange shows both, or the same steps lead to a state in which both happen."""
    ours, theirs = first.pattern, second.pattern
    if not ours or not theirs:
        return False
    if _trigger(ours):
        return _trigger(ours) == _trigger(theirs)
    is_seen_together = (
        first.best.rule in second.best.rules_broken or second.best.rule in first.best.rules_broken
    )
    return is_seen_together and in_either_era(ours) == in_either_era(theirs)


def _is_symptom(case: Case, of: Case) -> bool:
    """Whether `case` seems to be only a consequence of the fault `of`.

    An answer under a wrong id, say, is followed by a hang of the request that it was meant for.
    Three things have to hold. The other rule was already broken when this one was. This script has
    the other's steps in it. And this fault may need those steps, and not just have them by chance:
    it is a silence or, if fully shrunk, of another level or, if not, shares more than one step.
    A fault that needs no step at all, such as a banner, precedes everything and explains nothing.
    """
    pattern = of.pattern
    if of.best.rule not in case.best.rules_broken or pattern == []:
        return False
    if pattern is None:  # Neither may have shrunk, and then all there is to go by is their order.
        is_close = len(case.first.script) - len(of.first.script) in range(_CLOSE_STEPS)
        return is_timed(case.best.rule) and not case.is_minimal and is_close
    is_lesser = is_timed(case.best.rule) or case.level is not of.level
    may_need_it = is_lesser if case.is_minimal else is_timed(case.best.rule) or len(pattern) > 1
    return may_need_it and of.is_contained_in(case.best)


def _trigger(pattern: Pattern) -> Pattern:
    """What comes before the last step, which may well be any request."""
    return in_either_era(pattern[:-1])
