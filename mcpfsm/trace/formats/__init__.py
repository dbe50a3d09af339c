"""The forms of file that can be read. Each module here defines one, as `FORMAT`."""

from collections.abc import Mapping, Sequence

from . import (
    claude_code,
    claude_desktop,
    codex,
    cursor,
    gemini,
    http_dump,
    inspector,
    jsonrpc,
    trace,
    vscode,
)
from .lines import Format, Line

# Any log can quote HTTP or JSON-RPC, so those two count only where nothing before them is found.
_GROUPS = (
    (inspector, trace, claude_desktop, claude_code, vscode, cursor, codex, gemini),
    (http_dump,),
    (jsonrpc,),
)
FORMATS: Mapping[str, Format] = {
    module.FORMAT.name: module.FORMAT for group in _GROUPS for module in group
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
