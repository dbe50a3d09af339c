"""What the commands share: exit statuses, errors for the user, and common options."""

import argparse
import importlib.util
import math
import sys
from collections.abc import Collection, Iterable

from ..core.violation import Level
from ..core.wire import printable

CLEAN, FOUND, COULD_NOT_RUN = 0, 1, 2


class UsageError(Exception):
    """A mistake of the user's, or of their files. It is shown with no traceback."""


def complain(text: str) -> None:
    lines = [printable(line) for line in text.splitlines()]
    print("mcpfsm", "\n  ".join(lines), file=sys.stderr)


def require_extra(extra: str, *modules: str) -> None:
    if not all(importlib.util.find_spec(module) for module in modules):
        raise UsageError(
            f"this needs the '{extra}' extra. In mcpfsm's source folder: pip install '.[{extra}]'"
        )


def seconds(text: str) -> float:
    """An argparse type for a positive time."""
    value = float(text)
    if not 0 < value < math.inf:
        raise ValueError(text)
    return value


def add_judging_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument(
        "--fail-on",
        choices=[level.value for level in Level],
        default=Level.MUST.value,
        help="exit 1 on a finding at or above this level (default: must)",
    )
    parser.add_argument(
        "--ignore", action="append", default=[], metavar="RULE", help="leave out a rule; repeatable"
    )


def check_rule_ids(given: Iterable[str], known: Collection[str]) -> None:
    for rule in given:
        if rule not in known:
            raise UsageError(
                f"there is no rule {rule!r}. The rules are: {', '.join(sorted(known))}"
            )


def exit_status(levels: Iterable[Level], fail_on: str) -> int:
    return FOUND if any(level.rank >= Level(fail_on).rank for level in levels) else CLEAN
