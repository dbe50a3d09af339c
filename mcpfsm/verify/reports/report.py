"""What a run found and covered."""

import textwrap
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Set

from attrs import Factory, define, field

from ...core.masking import masked
from ...core.table import EDGES
from ...core.violation import Level
from ...core.vocabulary import SERVER, Json, Side
from ...core.wire import counted, printable
from ...diagram.draw import Format, draw
from ...diagram.page import framed
from ...diagram.player import report_page
from ..evidence.reactions import PeerInput, PeerReaction
from .diagram import behaviour_graph
from .finding import Finding
from .html import exhibit_of

_WIDTH = 100
#: How a reason for leaving a rule unjudged begins, if it is one that the user can remove.
_REMEDIABLE = "for want of"
_NO_TOOL = "No tool was run, so no handler of one was tested. Pass --call or --call-read-only."


@define(kw_only=True)
class Report:
    """A run's findings, gravest first, and what it covered."""

    findings: list[Finding] = Factory(list)
    #: The findings that the baseline has. They fail nothing.
    known: list[Finding] = Factory(list)
    #: The fingerprints in the baseline that a search did not come across. A replay lists none.
    not_seen: list[str] = Factory(list)
    #: The rules that were left out on request.
    ignored: list[str] = Factory(list)
    warnings: list[str] = Factory(list)
    #: The rules that were put to the test.
    judged: list[str] = Factory(list)
    #: The rules that went untested, and the rules that this peer cannot break, with the reasons.
    not_judged: Mapping[str, str] = Factory(dict)
    not_applicable: Mapping[str, str] = Factory(dict)
    #: The names of the tools that were run, or `None` if there were none to run.
    tools_run: list[str] | None = None
    tested: Side = SERVER
    #: The name and version of the peer under test, as it gives them.
    server: str = ""
    #: The revisions that the peer speaks.
    versions: list[str] = Factory(list)
    seed: int | None = None
    seconds: float = 0.0
    connections: int = 0
    messages: int = 0
    #: How many rows of the table, and how many pairs of consecutive moves, were met.
    edges: int = 0
    pairs: int = 0
    #: Why the search ended before it had done what it set out to do, if it did.
    cut_short: str | None = None
    reactions: Set[tuple[PeerInput, PeerReaction]] = field(default=frozenset(), repr=False)

    def failing(self, fail_on: Level | str = Level.MUST, *, strict: bool = False) -> list[Finding]:
        """With `strict`, also the faults that come with an official SDK."""
        return [each for each in self.findings if each.fails(fail_on, strict=strict)]

    def check(self, fail_on: Level | str = Level.MUST, *, strict: bool = False) -> None:
        """Raise `AssertionError` if any finding is `failing`, or if the run was cut short."""
        __tracebackhide__ = True
        failing = self.failing(fail_on, strict=strict)
        if failing or self.cut_short:
            raise AssertionError("\n\n".join([*map(str, failing), self.summary()]))

    def diagram(self, format: Format = "mermaid") -> str:
        """What the peer did with each kind of message in each state, beside what the table does."""
        return draw(behaviour_graph(self.reactions), format)

    def to_html(self, *, mask: Callable[[str], str] = masked) -> str:
        """One page that plays each finding's trace. All its text has been through `mask`."""
        title = f"Verification of {self.server or f'the {self.tested}'}"
        headline, exhibits = printable(" ".join(self._verdict())), map(exhibit_of, self.findings)
        return report_page(title, headline, self.summary(verbose=True), exhibits, mask)

    def _repr_html_(self) -> str:
        return framed(self.to_html())

    def to_json(self) -> Json:
        return {
            "findings": [finding.to_json() for finding in self.findings],
            "known": [finding._to_brief_json() for finding in self.known],
            "not_seen": self.not_seen,
            "ignored": self.ignored,
            "warnings": self.warnings,
            "not_judged": list(self.not_judged),
            "not_applicable": list(self.not_applicable),
            "tools_run": self.tools_run,
            self.tested.value: self.server,
            "versions": self.versions,
            "seed": self.seed,
            "seconds": round(self.seconds, 2),
            "connections": self.connections,
            "messages": self.messages,
            "edges": self.edges,
            "pairs": self.pairs,
            "cut_short": self.cut_short,
        }

    def summary(self, *, verbose: bool = False) -> str:
        seed = "" if self.seed is None else f", seed {self.seed}"
        name = self.server or f"The {self.tested}"
        versions = "at least " * bool(self.cut_short) + ", ".join(self.versions)
        unjudged = {r: why for r, why in self.not_judged.items() if verbose or _REMEDIABLE in why}
        lines = [
            f"{name} speaks {versions}." if self.versions else f"{name} was seen in no revision.",
            f"Judged {len(self.judged)} of {len(self.judged) + len(self.not_judged)} rules"
            f"{' that apply' * bool(self.not_applicable)}: "
            f"{counted(self.messages, 'message')} over {counted(self.connections, 'connection')} "
            f"in {self.seconds:.0f} s{seed}.",
            *[f"Met {self.edges} of {len(EDGES)} edges and {self.pairs} pairs of moves."] * verbose,
            *_by_reason("Do not apply", self.not_applicable if verbose else {}),
            *_by_reason("Not judged", unjudged),
            *[_NO_TOOL] * (self.tools_run == []),
        ]
        return "\n".join([*map(_wrapped, lines), self._tally()])

    def _tally(self) -> str:
        """The lines that end every report: what was left out, and what was found."""
        lines = [
            *(f"In the baseline: {each.fingerprint}, {each._headline}" for each in self.known),
            self.not_seen and f"In the baseline, but not seen: {', '.join(self.not_seen)}.",
            self.ignored and f"Ignored: {', '.join(self.ignored)}.",
            *(f"Warning: {warning}" for warning in self.warnings),
            *self._verdict(),
        ]
        return "\n".join(_wrapped(str(line)) for line in lines if line)

    def _verdict(self) -> list[str]:
        counts = Counter(finding.level for finding in self.findings)
        found = ", ".join(f"{counts[level]} {level}" for level in reversed(Level) if counts[level])
        if self.cut_short:
            return [f"Cut short: {self.cut_short}.", f"Findings: {found or 'none'} so far."]
        return [f"Findings: {found or 'none'}."]

    def __str__(self) -> str:
        return "\n\n".join([*map(str, self.findings), self.summary(verbose=True)])


def _by_reason(heading: str, reasons: Mapping[str, str]) -> Iterator[str]:
    for reason in dict.fromkeys(reasons.values()):
        yield f"{heading}, {reason}: {', '.join(r for r, why in reasons.items() if why == reason)}."


def _wrapped(line: str) -> str:
    return textwrap.fill(printable(line), _WIDTH, subsequent_indent="    ", break_on_hyphens=False)
