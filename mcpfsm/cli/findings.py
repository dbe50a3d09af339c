"""A violation, or the outcome of a connection, as a person reads it."""

from ..core.violation import Violation
from ..core.wire import printable
from ..trace import Outcome


def describe(path: str, violation: Violation, count: int = 1, server: str | None = None) -> str:
    """Like a compiler's message, so that editors can jump to the line."""
    who = f"{violation.by} ({server})" if server else violation.by
    lead = f"{_place(path, violation.line)}: {violation.level} [{violation.rule}] {who}"
    return _lines(f"{lead}: {violation.message}{_repeats(count)}", *_remedy(violation))


def describe_outcome(path: str, outcome: Outcome) -> str:
    rule = f" [{outcome.failure.rule}]" if outcome.failure else ""
    who = f" {outcome.server}" if outcome.server else ""
    lead = f"{_place(path, outcome.line)}: {outcome.status}{rule}{who}"
    evidence = sorted(outcome.evidence, key=lambda each: each.line or 0)
    return _lines(
        f"{lead}: {outcome.summary}{_repeats(outcome.count)}",
        *(f"    line {each.line}: {each.text}" for each in evidence),
        *(_remedy(outcome.failure) if outcome.failure else ()),
    )


def _place(path: str, line: int | None) -> str:
    return path if line is None else f"{path}:{line}"


def _repeats(count: int) -> str:
    return f" ({count} times)" if count > 1 else ""


def _remedy(violation: Violation) -> list[str]:
    lines = [f"    fix: {violation.fix}"]
    if violation.section:
        lines.append(f"    spec: https://modelcontextprotocol.io/{violation.section}")
    return lines


def _lines(*lines: str) -> str:
    return "\n".join(map(printable, lines))
