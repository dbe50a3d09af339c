"""One cause, one finding.

A fault seldom breaks only one rule. A server that answers under the wrong id also leaves a request
unanswered, and a fault in one handler shows in every era and under every id. So cases are grouped:
the gravest of a group is the finding, and the others are listed under it as related.
"""

from collections.abc import Iterable

from ..judge.features import Pattern, contains, in_either_era
from ..rules import is_fatal, is_timed
from ..search.case import Case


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
    ours, theirs = first.pattern, second.pattern
    if first.best.rule is not second.best.rule:
        if theirs is None and ours != []:  # It did not shrink, so all there is to go by is order.
            return is_timed(second.best.rule) and first.best.rule in second.best.rules_broken
        if not ours or not theirs:
            return False
        ours, theirs = in_either_era(ours), in_either_era(theirs)
        if first.best.rule not in second.best.rules_broken:
            return ours == theirs and second.best.rule in first.best.rules_broken
        # The second cannot be had without the steps of the first, nor without its breach.
        is_symptom = is_timed(second.best.rule) or second.level is not first.level
        return ours == theirs or (is_symptom and contains(theirs, ours))
    if not is_fatal(first.best.rule):
        return True
    if not is_timed(first.best.rule):  # Crashes are told apart by their errors.
        return bool(ours) and ours == theirs
    if ours is None or theirs is None or second.level is not first.level:
        return True
    return _trigger(ours) == _trigger(theirs) or first.is_contained_in(second.best)


def _trigger(pattern: Pattern) -> Pattern:
    """What comes before the request that is lost, which may well be any request."""
    return in_either_era(pattern[:-1])
