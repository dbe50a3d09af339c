"""A violation as a person reads it."""

from ..core.violation import Violation
from ..core.wire import printable


def describe(path: str, violation: Violation, count: int = 1, server: str | None = None) -> str:
    """Like a compiler's message, so that editors can jump to the line."""
    place = path if violation.line is None else f"{path}:{violation.line}"
    who = f"{violation.by} ({server})" if server else violation.by
    repeats = f" ({count} times)" if count > 1 else ""
    lines = [
        f"{place}: {violation.level} [{violation.rule}] {who}: {violation.message}{repeats}",
        f"    fix: {violation.fix}",
    ]
    if violation.section:
        lines.append(f"    spec: https://modelcontextprotocol.io/{violation.section}")
    return "\n".join(map(printable, lines))
