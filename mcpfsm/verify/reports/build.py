"""From the cases of a search to its report."""

from collections.abc import Iterator, Mapping

from attrs import evolve, frozen

from ...core.violation import Level
from ...core.vocabulary import PEER, Json
from ...monitor.rules import is_fatal, is_timed
from ..evidence.evidence import BreachEvidence
from ..evidence.reactions import PeerInput, PeerReaction
from ..evidence.unjudged import NO_TIME, NOT_APPLICABLE
from ..search.assertions import FailedAssertion
from ..search.case import Case
from ..search.run import Search
from .causes import group_by_cause
from .finding import Finding
from .report import Report
from .sdk_faults import sdks_with

_CUT_SHORT = "as the run was cut short"


@frozen
class Reporter:
    search: Search
    seed: int | None
    #: The level of each known fingerprint.
    baseline: Mapping[str, Level]
    #: The level that the user has given each rule.
    levels: Mapping[str, Level]

    def of_search(self, is_final: bool) -> Report:
        """At the end of a run, the cases that there was no time for are reported as they stand."""
        triage = self.search.triage
        cases = {case.best.fingerprint: case for case in triage.cases}
        unconfirmed: list[Case] = []
        for case in triage.pending if is_final else ():
            earlier = cases.get(case.best.fingerprint)
            if case.standing and (earlier is None or earlier.level.rank < case.level.rank):
                cases[case.best.fingerprint] = case
        for case in (*triage.pending, *triage.undecided) if is_final else ():
            is_reported = any(
                other.best.rule is case.best.rule and other.level.rank >= case.best.level.rank
                for other in cases.values()
            )
            if not is_reported and case.best.level is not Level.ADVICE:
                unconfirmed.append(case)
        report = self.of_cases(dict.fromkeys(cases.values()))
        seen = {each.fingerprint for each in report.known}
        seen |= {each.fingerprint for first in report.findings for each in (first, *first.related)}
        report.not_seen = sorted(self.baseline.keys() - seen)
        remedy = "" if self.search.budget.is_interrupted else " Raise --budget."
        report.warnings += [
            f"The run ended before a sign of [{rule}] could be confirmed.{remedy}"
            for rule in sorted({case.best.rule.id for case in unconfirmed})
        ]
        # A sign at the very end of the random search is no reason, or no run could pass.
        if not (report.cut_short or self.search.unsettled.isdisjoint(unconfirmed)):
            report.cut_short = "the budget ended before all that the fixed pass saw was confirmed"
        return report

    def of_cases(self, files: Mapping[Case, str | None]) -> Report:
        search, coverage = self.search, self.search.coverage
        findings = {case: self._finding(case, file) for case, file in files.items()}
        asserted = [self._assertion(failure) for failure in search.assertions]
        everything = [*findings.values(), *asserted]
        # The baseline comes first, so that a known fault cannot take a new one into its group.
        new = [each for each in asserted if not self._is_known(each)]
        for file in dict.fromkeys(files.values()):
            cases = [c for c in files if files[c] == file and not self._is_known(findings[c])]
            for group in group_by_cause(cases):
                first, *others = sorted(map(findings.__getitem__, group), key=_gravest_first)
                new.append(evolve(first, related=tuple(others)))
        described = search.role.describe(
            coverage.judged, coverage.peer_actions, is_surveyed=search.is_surveyed
        )
        reasons = described.unjudged | dict.fromkeys(each.rule for each in everything)
        reasons = {rule: why for rule, why in reasons.items() if rule not in search.ignore}
        if not search.is_out_of_time:
            reasons |= {rule: _CUT_SHORT for rule, why in reasons.items() if why == NO_TIME}
        return Report(
            findings=sorted(new, key=lambda each: (_gravest_first(each), each.rule)),
            known=list(filter(self._is_known, everything)),
            ignored=sorted(search.ignore),
            warnings=described.warnings,
            judged=[rule for rule, why in reasons.items() if why is None],
            not_judged={r: why for r, why in reasons.items() if why and why not in NOT_APPLICABLE},
            not_applicable={r: why for r, why in reasons.items() if why and why in NOT_APPLICABLE},
            tools_run=described.tools_run,
            tested=search.role.tested,
            server=described.name,
            versions=described.versions,
            seed=self.seed,
            seconds=search.budget.elapsed,
            connections=coverage.connections,
            messages=coverage.messages,
            edges=len(coverage.edges),
            pairs=len(coverage.pairs),
            cut_short="interrupted" if search.budget.is_interrupted else search.cut_short,
            reactions=coverage.reactions.union(*map(_fatal_reactions, files)),
        )

    def _is_known(self, finding: Finding) -> bool:
        """A fault that was only advice when the baseline was written is new once it is graver."""
        level = self.baseline.get(finding.fingerprint)
        return level is not None and level.rank >= finding.level.rank

    def _finding(self, case: Case, file: str | None) -> Finding:
        evidence = case.standing
        assert evidence is not None
        violation, (opening, *records) = evidence.breach.violation, evidence.trace
        # What other runs showed is a fact that this recording lacks, and that `check` needs.
        if case.is_doubted or evidence.breach.needs_rerun:
            reruns = {"reruns": {violation.rule: not case.is_doubted}}
            opening = {**opening, "setup": opening["setup"] | reruns}
        notes: Json = {
            "tested": violation.by.value,
            "rule": violation.rule,
            "level": violation.level.value,
            "hits": case.hits,
            "replays": case.replays,
            **self.search.role.notes_on(evidence),
        }
        return Finding(
            violation.rule,
            self.levels.get(violation.rule, violation.level),
            violation.message,
            violation.fix,
            violation.section,
            [{**opening, "verify": notes}, *records],
            case.is_intermittent,
            evidence.breach.mistake,
            evidence.breach.complaint.stderr,
            by=violation.by,
            fingerprint=evidence.fingerprint,
            replays=case.replays,
            hits=case.hits,
            step=_index_of_key_step(evidence),
            file=file,
            sdks=sdks_with(evidence.rule, violation.by, evidence.trace),
        )

    def _assertion(self, failure: FailedAssertion) -> Finding:
        return Finding(
            failure.method,
            self.levels.get(failure.method, Level.MUST),
            failure.message,
            "",
            "",
            failure.trace,
            failure.is_intermittent,
            by=self.search.role.tested,
            fingerprint=f"{failure.method}:assertion",
        )


def _gravest_first(finding: Finding) -> tuple[int, bool]:
    return -finding.level.rank, bool(finding.sdks)


def _index_of_key_step(evidence: BreachEvidence) -> int | None:
    played = PEER[evidence.breach.violation.by]
    ours = [index for index, record in enumerate(evidence.trace) if record.get("from") == played]
    return None if evidence.key_step is None else ours[evidence.key_step]


def _fatal_reactions(case: Case) -> Iterator[tuple[PeerInput, PeerReaction]]:
    """Only once a crash or a silence has been shrunk is it clear which message it was due to."""
    best = case.best
    if is_fatal(best.rule) and case.pattern is not None and best.key_step is not None:
        given = best.inputs[best.key_step]
        if given is not None:
            yield given, PeerReaction.IGNORED if is_timed(best.rule) else PeerReaction.DIED
