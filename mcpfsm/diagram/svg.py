"""A graph as SVG.

Colours are attributes, so that the picture looks the same wherever it is pasted. The classes are
for the page, whose style sheet overrides the attributes.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from html import escape

from .graph import COLOURS, CURRENT_FILL, FILL, Arrow, Graph, Line, Node, Shape, Tone
from .layout import START, Box, Point, bounds, lay_out

INK, MUTED, STROKE = COLOURS[Tone.PLAIN], COLOURS[Tone.MUTED], "#66748a"
LINE_HEIGHT = 17
_FONT_SIZE, _HEADING_HEIGHT, _PADDING, _MARK_WIDTH, _MARGIN = 12, 34, 12, 16, 16
#: Drawn, since not every font has them.
_MARK_PATHS = {
    Tone.SERVED: "m0 -4l3 3l6 -7",
    Tone.REFUSED: "m1 -8l7 7m0 -7l-7 7",
    Tone.GUARD: "m4.5 -8l3.5 3.5l-3.5 3.5l-3.5 -3.5z",
}
#: The widths of Helvetica's letters, in ems and rounded up.
_WIDTHS = dict.fromkeys("ijlftrI .,:;'|![]()/-", 0.31) | dict.fromkeys("mwMW@%", 0.9)


def text_width(text: str) -> float:
    ems = (_WIDTHS.get(c, 1 if c > "~" else 0.73 if c.isupper() else 0.56) for c in text)
    return _FONT_SIZE * math.fsum(ems)  # Unlike sum, it is the same on every version of Python.


def element(tag: str, content: str = "", /, **attributes: str | float) -> str:
    """`content` is markup. An attribute's name is written with hyphens, and `class_` as `class`."""
    written = "".join(
        f' {name.strip("_").replace("_", "-")}="'
        f'{escape(value) if isinstance(value, str) else format(round(value, 1), ".10g")}"'
        for name, value in attributes.items()
    )
    return f"<{tag}{written}>{content}</{tag}>" if content else f"<{tag}{written}/>"


def text(words: str, x: float, y: float, fill: str = INK, **attributes: str | float) -> str:
    return element("text", escape(words), x=x, y=y, fill=fill, **attributes) if words else ""


def rectangle(box: Box, **attributes: str | float) -> str:
    return element("rect", x=box.x, y=box.y, width=box.width, height=box.height, **attributes)


def arrowhead(tail: Point, tip: Point, fill: str = STROKE) -> str:
    angle = math.degrees(math.atan2(tip[1] - tail[1], tip[0] - tail[0]))
    place = f"translate({tip[0]:.1f} {tip[1]:.1f}) rotate({angle:.0f})"
    return element("path", class_="head", d="M0 0l-8 3.5v-7z", transform=place, fill=fill)


def document(title: str, extent: Box, parts: Iterable[str]) -> str:
    x, y = round(extent.x) - _MARGIN, round(extent.y) - _MARGIN
    page = Box(x, y, round(extent.width) + 2 * _MARGIN, round(extent.height) + 2 * _MARGIN)
    paper = rectangle(page, class_="paper", rx=8, fill="#fff")
    picture = element(
        "svg",
        "\n".join(["", paper, *parts, ""]),
        xmlns="http://www.w3.org/2000/svg",
        width=page.width,
        height=page.height,
        viewBox=" ".join(map(str, page)),
        font_family="Helvetica, Arial, 'Liberation Sans', sans-serif",
        font_size=_FONT_SIZE,
        aria_label=title,
    )
    return picture + "\n"


def svg(graph: Graph) -> str:
    boxes, routes = lay_out(graph, measure)
    drawn = [*boxes.values(), *(route.label for route in routes.values())]
    extent = bounds(drawn + [Box(*p, 0, 0) for route in routes.values() for p in route.points])
    for note in (node for node in graph.nodes if node.shape is Shape.NOTE):
        boxes[note.name] = Box(extent.x + extent.width + 24, extent.y, *measure(note))
        extent = bounds([extent, boxes[note.name]])
    parts = []
    if graph.members:
        box = boxes[graph.group]
        border = rectangle(box, rx=12, fill="none", stroke=STROKE, stroke_dasharray="5 4")
        name = text(graph.group, box.x + 10, box.y + 15, MUTED, class_="muted")
        parts.append(element("g", border + name, class_="group"))
    start = boxes[START]
    parts.append(element("circle", class_="head", cx=start.x + 5, cy=start.y + 5, r=5, fill=STROKE))
    for arrow, (points, label) in routes.items():
        d = "M{} C{}".format(*" ".join(f"{x:.1f},{y:.1f}" for x, y in points).split(" ", 1))
        path = element("path", class_="route", d=d, fill="none", stroke=STROKE, stroke_width=1.2)
        content = path + arrowhead(points[-2], points[-1]) + "".join(_lines(arrow.lines, label))
        key = {"data_key": arrow.key} if arrow.source else {}
        parts.append(element("g", content, class_="arrow", **key))
    parts += (_node(node, boxes[node.name]) for node in graph.nodes)
    if graph.legend:
        legend = Box(extent.x, extent.y + extent.height + 18, *_size(graph.legend))
        parts += _lines(graph.legend, legend)
        extent = bounds([extent, legend])
    return document(graph.name, extent, parts)


def measure(part: Node | Arrow) -> Point:
    width, height = _size(part.lines)
    if isinstance(part, Arrow):
        return width, height
    width = max(width, text_width(part.name) * 1.1, 40) + 2 * _PADDING
    return width, _HEADING_HEIGHT + (height + _PADDING if part.lines else 0)


def _node(node: Node, box: Box) -> str:
    fill = CURRENT_FILL if node.is_current else "#fff" if node.shape is Shape.NOTE else FILL
    dashes = {"stroke_dasharray": "5 4"} if node.shape is Shape.ANY else {}
    parts = [rectangle(box, class_="box", rx=8, fill=fill, stroke=STROKE, **dashes)]
    if node.lines:
        body = Box(box.x + 4, box.y + _HEADING_HEIGHT, box.width - 8, box.height - 38)
        parts.append(rectangle(body, class_="body", rx=5, fill="#fff"))
    if node.shape is Shape.FINAL:
        inner = Box(box.x + 3, box.y + 3, box.width - 6, box.height - 6)
        parts.append(rectangle(inner, class_="rim", rx=6, fill="none", stroke=STROKE))
    middle = box.x + box.width / 2
    parts.append(text(node.name, middle, box.y + 21.5, text_anchor="middle", font_weight="bold"))
    inside = Box(box.x + _PADDING, box.y + _HEADING_HEIGHT + 4, box.width - 2 * _PADDING, 0)
    parts += _lines(node.lines, inside)
    kind = "node current" if node.is_current else "node"
    return element("g", "".join(parts), class_=kind, data_key=node.name)


def _indents(lines: Sequence[Line]) -> Point:
    """Where the leads begin, and where the texts after them do."""
    marks = _MARK_WIDTH * any(line.tone in _MARK_PATHS for line in lines)
    return marks, marks + max((text_width(line.lead) + 8 for line in lines if line.lead), default=0)


def _size(lines: Sequence[Line]) -> Point:
    leads, texts = _indents(lines)
    widths = (
        (texts if line.lead else leads)
        + max(map(text_width, line.wrapped))
        + (text_width(line.remark) + 20 if line.remark else 0)
        for line in lines
    )
    return max(widths, default=0), LINE_HEIGHT * sum(len(line.wrapped) for line in lines)


def _lines(lines: Sequence[Line], box: Box) -> Iterator[str]:
    (leads, texts), y = _indents(lines), box.y + 12.5
    for line in lines:
        colour, tone = COLOURS[line.tone], line.tone.value
        if path := _MARK_PATHS.get(line.tone):
            d, fill = f"M{box.x:.1f} {y:.1f}{path}", colour if line.tone is Tone.GUARD else "none"
            yield element("path", class_=tone, d=d, fill=fill, stroke=colour, stroke_width=1.7)
        yield text(line.lead, box.x + leads, y, MUTED, class_="muted")
        yield text(line.remark, box.x + box.width, y, colour, class_=tone, text_anchor="end")
        if line.tone in (Tone.SERVED, Tone.REFUSED):  # The mark and the remark carry the colour.
            colour, tone = INK, Tone.PLAIN.value
        for row in line.wrapped:
            yield text(row, box.x + (texts if line.lead else leads), y, colour, class_=tone)
            y += LINE_HEIGHT
