"""A finding as the page shows it: with its trace, which can be stepped through."""

from ...diagram.player import Exhibit
from ...monitor.record import Record
from .finding import Finding


def exhibit_of(finding: Finding) -> Exhibit:
    facts = [
        f"By the {finding.by}.",
        finding.provoked_by and f"The verifier erred first: {finding.provoked_by}",
        *(f"stderr: {line}" for line in finding.stderr.splitlines()),
        *(f"Also {each._headline}" for each in finding.related),
        finding.replays and f"Seen in {finding.hits} of {finding.replays} replays.",
        finding.fingerprint and f"Fingerprint: {finding.fingerprint}",
    ]
    records = [Record.from_json(stored, line) for line, stored in enumerate(finding.trace, 1)]
    return Exhibit(finding, "\n".join(str(fact) for fact in facts if fact), records, finding.step)
