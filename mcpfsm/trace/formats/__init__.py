"""The forms of file that can be read. The module for a form defines it as `FORMAT`."""

from collections.abc import Mapping, Sequence

from . import (
    claude_code,
    claude_desktop,
    codex,
    cursor,
    http_dump,
    inspector,
    text,
    trace,
    vscode,
)
from .lines import Format, Line

# Any log can quote HTTP, so that counts only where nothing before it is found.
_GROUPS = ((inspector, trace, claude_desktop, claude_code, vscode, cursor, codex), (http_dump,))
FORMATS: Mapping[str, Format] = {
    **{module.FORMAT.name: module.FORMAT for group in _GROUPS for module in group},
    # These forms need no reader of their own.
    **dict.fromkeys(("gemini", "jsonrpc", "text"), text.FORMAT),
}


def guess(sample: Sequence[Line]) -> Format | None:
    """The form whose own words come first in `sample`."""
    for group in _GROUPS:
        starts: dict[Format, int | None] = {
            module.FORMAT: module.FORMAT.find(sample) for module in group
        }
        if found := {form: line for form, line in starts.items() if line is not None}:
            return min(found, key=found.__getitem__)
    return None
