"""Recorded traffic as a sequence diagram, in Mermaid or in SVG."""

import textwrap
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Literal, NamedTuple

from ..core.connection import ConnectionState
from ..core.masking import masked
from ..core.vocabulary import CLIENT
from ..core.wire import printable
from ..monitor.record import Record
from ..trace.checker import likeness
from . import svg
from .graph import COLOURS, FILL, Tone
from .layout import Box
from .notations import mermaid_text
from .steps import ShownStep, Stroke, Traffic, follow

_BANDS = {
    ConnectionState.DISCONNECTED: "rgb(238, 238, 238)",
    ConnectionState.INITIALIZING: "rgb(255, 243, 214)",
    ConnectionState.READY: "rgb(226, 244, 228)",
    ConnectionState.SHUTDOWN: "rgb(232, 228, 246)",
    ConnectionState.CLOSED: "rgb(220, 220, 226)",
    None: "rgb(247, 247, 247)",
}
_FINDING_BAND = "rgb(255, 205, 205)"
_MERMAID_ARROWS = {
    Stroke.REQUEST: "->>",
    Stroke.NOTIFICATION: "-)",
    Stroke.ANSWER: "-->>",
    Stroke.BROKEN: "-x",
    Stroke.EVENT: "--x",
}
_DASHES = {Stroke.ANSWER: "6 4", Stroke.EVENT: "2 3", Stroke.BROKEN: "2 3"}
#: Where the client's line stands, and the least distance from there to the server's.
_CLIENT_X, _SPAN = 130, 420


class _Row(NamedTuple):
    """An arrow, the notes under it, or both."""

    step: ShownStep | None
    notes: list[str]
    is_finding: bool = False
    #: The label and the colour of the state that it lies in.
    band: tuple[str, str] | None = None


def sequence_diagram(
    records: Iterable[Record], *, limit: int = 200, format: Literal["mermaid", "svg"] = "mermaid"
) -> str:
    """Draw the first `limit` records, with the states as bands, the findings, and each outcome."""
    if format not in ("mermaid", "svg"):
        raise ValueError(f"The format is mermaid or svg; got {format!r}.")
    rows = list(_rows(follow(records, limit)))
    return _svg(rows) if format == "svg" else "\n    ".join(_mermaid(rows)) + "\n"


def _rows(traffic: Traffic) -> Iterator[_Row]:
    for number, conversation in enumerate(traffic.conversations, 1):
        if (name := conversation.name) or len(traffic.conversations) > 1:
            yield _Row(None, [f"Connection {number}" + (f" ({name})" if name else "")])
        explained = set()  # A repeat is only coloured.
        for step in conversation.steps:
            notes = []
            for found in step.violations:
                if likeness(found) not in explained:
                    explained.add(likeness(found))
                    said = f"{found.level.upper()} {found.rule}, by the {found.by}. {found.message}"
                    notes.append(masked(said))
            band = step.state or "state unknown", _BANDS[step.state]
            yield _Row(step, notes, bool(step.violations), band)
        if (outcome := conversation.outcome) and outcome.failure:
            said = f"FAILED at line {outcome.line}. {outcome.summary}"
            yield _Row(None, [masked(said), masked(outcome.failure.fix)], is_finding=True)
        elif outcome:
            yield _Row(None, [masked(outcome.summary)])
    if traffic.omission:
        yield _Row(None, [traffic.omission])


def _mermaid(rows: list[_Row]) -> Iterator[str]:
    yield from ("sequenceDiagram", "participant C as Client", "participant S as Server")
    for band, within in groupby(rows, lambda row: row.band):
        yield from [f"rect {band[1]}", f"Note left of C: {band[0]}"] if band else ()
        for step, notes, is_finding, _ in within:
            yield from [f"rect {_FINDING_BAND}"] * is_finding
            if step:
                sender, receiver = "CS" if step.sender is CLIENT else "SC"
                arrow = f"{sender}{_MERMAID_ARROWS[step.stroke]}{receiver}"
                yield f"{arrow}: {mermaid_text(step.label)}"
            for note in notes:
                yield f"Note over C,S: {'<br>'.join(map(mermaid_text, textwrap.wrap(note, 48)))}"
            yield from ["end"] * is_finding
        yield from ["end"] if band else ()


def _svg(rows: list[_Row]) -> str:
    wrapped = {note: textwrap.wrap(printable(note), 66) for row in rows for note in row.notes}
    texts = [row.step.label for row in rows if row.step] + [t for w in wrapped.values() for t in w]
    span = max([_SPAN, *(svg.text_width(text) + 40 for text in texts)])
    left, right, width = _CLIENT_X, _CLIENT_X + span, _CLIENT_X + span + 40
    bands, parts, y = [], [], 42.0
    for band, within in groupby(rows, lambda row: row.band):
        top = y
        for step, notes, is_finding, _ in within:
            colour = COLOURS[Tone.ALARM] if is_finding else svg.INK
            if step:
                y += 30
                tail, tip = (left, right) if step.sender is CLIENT else (right, left)
                d, dashes = f"M{tail:.0f} {y - 6}H{tip:.0f}", _DASHES.get(step.stroke, "none")
                parts += [
                    svg.text(step.label, left + span / 2, y - 11, colour, text_anchor="middle"),
                    svg.element("path", d=d, stroke=colour, stroke_dasharray=dashes),
                    svg.arrowhead((tail, y - 6), (tip, y - 6), colour),
                ]
            for lines in (wrapped[note] for note in notes):
                box = Box(left + 10, y + 4, span - 20, len(lines) * svg.LINE_HEIGHT + 10)
                parts.append(svg.rectangle(box, rx=5, fill=_FINDING_BAND if is_finding else FILL))
                for number, line in enumerate(lines, 1):
                    parts.append(svg.text(line, left + 20, box.y + number * svg.LINE_HEIGHT))
                y += box.height + 8
        if band:
            y += 4
            bands.append(svg.rectangle(Box(0, top, width, y - top - 2), rx=5, fill=band[1]))
            bands.append(svg.text(band[0], 10, top + 20, svg.MUTED, font_weight="bold"))
    for name, x in (("Client", left), ("Server", right)):
        bands += [
            svg.element("path", d=f"M{x:.0f} 32V{y + 4}", stroke=svg.STROKE),
            svg.rectangle(Box(x - 40, 0, 80, 32), rx=8, fill=FILL, stroke=svg.STROKE),
            svg.text(name, x, 20, text_anchor="middle", font_weight="bold"),
        ]
    return svg.document("A sequence of MCP messages", Box(0, 0, width, y + 4), bands + parts)
