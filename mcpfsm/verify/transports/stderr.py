"""Finding the first error in what a process wrote to stderr.

The last lines of a crash are often only its consequences: a pipe that broke, a task group that
ended. The first error says where it began.
"""

import re

from ...monitor.details import Exit
from ..evidence.evidence import wording

_ERROR = re.compile(
    r"[\s|]*(?:Uncaught |Exception in thread \S+ )?"
    r"(?:[\w.]*(?:Error|Exception)\b(?: \[\w+\])?(?::|$)|panic:|fatal error:|thread .* panicked)"
)
_TRACEBACK = re.compile(r"[\s|+]*Traceback \(most recent call last\):")
_PYTHON_FRAME = re.compile(r'[\s|]*File ".*", line \d+, in (\S+)')
_NODE_FRAME = re.compile(r"\s+at (?:async )?([\w.$<>]+) \(")
_ANY_ERROR = re.compile(
    r"^[ |]*((?:[\w.]*(?:Error|Exception)\b|panic:|thread .* panicked).*)", re.M
)
_LINES_BEFORE, _LINES_AFTER, _LONGEST_LINE = 8, 3, 500


def exit_of(how: str, stderr: str, *, failed: bool) -> Exit:
    """A trace gets only the part of stderr that a finding shows."""
    shown, signature = first_error(stderr)
    last = _ANY_ERROR.findall(stderr)[-1:] if failed else []
    last_error = "".join(last)[:_LONGEST_LINE]
    return Exit(how=how, failed=failed, stderr=shown, first_error=signature, last_error=last_error)


def first_error(stderr: str) -> tuple[str, str]:
    """The lines around the first error, and a signature of it that holds from run to run.

    Where nothing looks like an error, these are the last lines and an empty signature.
    """
    lines = [line[:_LONGEST_LINE] for line in stderr.splitlines()]
    index = _index_of_error(lines)
    if index is None:
        return "\n".join(lines[-_LINES_BEFORE - _LINES_AFTER :]), ""
    before, after = lines[max(0, index - _LINES_BEFORE) : index], lines[index + 1 :][:_LINES_AFTER]
    frames = [*map(_NODE_FRAME.match, after), *map(_PYTHON_FRAME.match, reversed(before))]
    function = next((frame[1] for frame in frames if frame), "")
    after = [line for line in after if line.lstrip().startswith("at ")]
    return "\n".join([*before, lines[index], *after]), f"{wording(lines[index])} in {function}"


def _index_of_error(lines: list[str]) -> int | None:
    # In a Python traceback, the error is the first line that is indented no deeper than its title.
    # An exception group's own is passed over for that of its first member.
    depth = None
    for index, line in enumerate(lines):
        text = line.lstrip(" |+")
        if _TRACEBACK.match(line):
            depth = len(line) - len(text)
        elif depth is not None:
            if text and len(line) - len(text) <= depth:
                return index
        elif _ERROR.match(line):
            return index
    return None
