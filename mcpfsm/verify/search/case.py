"""One piece of evidence, and all that has been learnt by playing it again."""

from attrs import Factory, define

from ...core.violation import Level
from ...monitor.rules import is_fatal, is_timed
from ..evidence.evidence import BreachEvidence
from ..evidence.features import Pattern, contains, in_either_era, pattern_of

#: A longer script has not shrunk to its cause, or has a cause that no few steps show.
LONGEST_PATTERN = 12


@define(eq=False)
class Case:
    #: The evidence as it was first seen.
    first: BreachEvidence
    #: The shortest evidence that has been seen since.
    best: BreachEvidence = Factory(lambda self: self.first, takes_self=True)
    #: The server answered 503 on the first evidence's connection, so an outage may be the cause.
    has_met_503: bool = False
    #: How often the best script was played on a new connection, and how often the fault showed.
    replays: int = 0
    hits: int = 0
    #: The shrinker came to its end, and was not stopped for want of time.
    is_minimal: bool = False
    #: For a timed rule, whether the fault showed after a full wait. `None` if there was no time.
    outlasted_timeout: bool | None = None
    #: For evidence with a relation, whether the second run bore it out.
    is_borne_out: bool = False
    #: The patterns of other scripts that were found to bring about the same fault.
    other_patterns: list[Pattern] = Factory(list)

    @property
    def has_repeated(self) -> bool:
        return self.best is not self.first or self.hits > 0

    @property
    def is_intermittent(self) -> bool:
        return self.hits < self.replays

    @property
    def pattern(self) -> Pattern | None:
        chosen = self.best.chosen
        if not self.has_repeated or len(chosen) > LONGEST_PATTERN:
            return None
        return pattern_of([self.best.features[index] for index in chosen])

    @property
    def patterns(self) -> list[Pattern]:
        return [each for each in (self.pattern, *self.other_patterns) if each is not None]

    def is_contained_in(self, evidence: BreachEvidence) -> bool:
        return any(contains(evidence.features, in_either_era(each)) for each in self.patterns)

    def stands_for(self, evidence: BreachEvidence) -> bool:
        """Whether evidence of this case's rule, and no graver, is most likely the same fault.

        If the fault leaves the connection alive, it is, unless the two are equally grave, above
        advice, and worded differently. A crash or a hang ends the connection, so the search has to
        learn each way to it in order to avoid them all. Such evidence is the same fault only if it
        has this case's steps, or if this case has no steps worth avoiding.
        """
        is_same = self.best.fingerprint == evidence.fingerprint
        if not is_fatal(evidence.rule):
            return is_same or evidence.level is Level.ADVICE or evidence.level is not self.level
        if is_same and (not self.patterns or self.level is Level.ADVICE):
            return True
        return (is_same or is_timed(evidence.rule)) and self.is_contained_in(evidence)

    @property
    def standing(self) -> BreachEvidence | None:
        """The evidence to report, at the level that it has earned, or `None` if it proves nothing.

        Evidence that needs a second run is nothing until that has borne it out. A wrong message
        proves itself, so it stands even if it never comes again, unless its being wrong rests on
        timing or on a second run, or the server was unavailable. Then it has to repeat, or it is
        advice.

        A timed rule says that something did not happen, which a stall of the machine can mimic. It
        stands once a replay has waited out the whole timeout in vain. Without that, evidence from a
        short wait is nothing. Evidence from a full wait stands if it repeated after short waits
        and there was no time for a second full one. Otherwise it was seen once, and is advice.
        """
        if self.first.relation is not None and not self.is_borne_out:
            return None
        if not is_timed(self.best.rule):
            best = self.best
            must_repeat = best.breach.complaint.rests_on_timing or best.relation or self.has_met_503
            return best.as_advice() if must_repeat and not self.has_repeated else best
        if self.outlasted_timeout:
            return self.best
        if self.first.breach.after_short_wait:
            return None
        if self.outlasted_timeout is None and self.has_repeated:
            return self.best
        return self.first.as_advice()

    @property
    def is_doubted(self) -> bool:
        """Whether it stands only as advice, for want of a run that showed it again."""
        return self.standing not in (None, self.best)

    @property
    def level(self) -> Level:
        return (self.standing or self.best).level
