"""A picture of a machine, free of any notation. Its text is plain: each writer escapes it."""

import re
from enum import StrEnum, auto

from attrs import field, frozen

from ..core.wire import printable

_LINE_CHARACTERS = 60


class Tone(StrEnum):
    PLAIN = auto()
    MUTED = auto()
    SERVED = auto()
    REFUSED = auto()
    #: One of the user's own guards.
    GUARD = auto()
    #: Something that the reader should not miss.
    ALARM = auto()


class Shape(StrEnum):
    STATE = auto()
    FINAL = auto()
    #: Stands for every state.
    ANY = auto()
    #: A list beside the machine, which no arrow touches.
    NOTE = auto()


#: So that tones differ by more than colour.
MARKS = {Tone.SERVED: "✓", Tone.REFUSED: "✕", Tone.GUARD: "◆"}
COLOURS = {
    Tone.PLAIN: "#1c2430",
    Tone.MUTED: "#5b6675",
    Tone.SERVED: "#17703a",
    Tone.REFUSED: "#b3261e",
    Tone.GUARD: "#7239c6",
    Tone.ALARM: "#b3261e",
}
FILL, CURRENT_FILL = "#eef3fb", "#ffd54f"


@frozen
class Line:
    """One entry in a state or on an arrow."""

    text: str = field(converter=printable)
    tone: Tone = Tone.PLAIN
    #: A word before the text, such as the sender, and a remark after it, such as a rule.
    lead: str = ""
    remark: str = ""

    @property
    def wrapped(self) -> list[str]:
        """A list is broken between its items."""
        rows = [""]
        for item in re.split("(?<=, )", self.text):
            if rows[-1] and len(rows[-1] + item) > _LINE_CHARACTERS:
                rows.append("")
            rows[-1] += item
        return [row.rstrip() for row in rows]

    @property
    def in_full(self) -> list[str]:
        """With the mark, the lead and the remark, for a notation that has no columns."""
        rows = self.wrapped
        before = MARKS.get(self.tone), self.lead and f"{self.lead}:"
        rows[0] = " ".join(filter(None, (*before, rows[0])))
        rows[-1] += f" [{self.remark}]" if self.remark else ""
        return rows


@frozen
class Node:
    name: str = field(converter=printable)
    lines: tuple[Line, ...] = ()
    shape: Shape = Shape.STATE
    is_current: bool = False


@frozen
class Arrow:
    #: The name of a node, or of the group.
    source: str = field(converter=printable)
    destination: str = field(converter=printable)
    lines: tuple[Line, ...] = ()

    @property
    def key(self) -> str:
        return f"{self.source} → {self.destination}"


@frozen
class Graph:
    """The first node is the initial state. Two nodes have at most one arrow in each direction."""

    name: str = field(converter=printable)
    nodes: tuple[Node, ...]
    arrows: tuple[Arrow, ...]
    #: A name for `members`, which are the first nodes. Arrows may leave it, and none comes back.
    group: str = ""
    members: tuple[str, ...] = ()
    legend: tuple[Line, ...] = ()
    #: It runs from left to right, and not downwards.
    is_wide: bool = False
