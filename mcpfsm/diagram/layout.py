"""Where a graph's boxes and arrows go: a layered layout, after Sugiyama.

States stand in the even ranks. An arrow has a slot in every rank that it passes, and the slot next
to its source is wide enough for its label. An arrow runs straight through a rank and bends only
between ranks, so no line crosses a label or a state.

The work is done for a graph that runs downwards. A wide one is turned at the end.
"""

import math
from collections.abc import Callable, Sequence
from graphlib import TopologicalSorter
from itertools import combinations, pairwise
from statistics import fmean
from typing import NamedTuple, TypeAlias

from attrs import Factory, define

from .graph import Arrow, Graph, Node, Shape

Point: TypeAlias = tuple[float, float]
#: The dot from which the first arrow comes. No name has a control character.
START = "\0"
_SLOT_GAP, _RANK_GAP, _PORT_GAP, _LABEL_GAP, _LOOP, _GROUP_PADDING = 20, 16, 14, 7, 24, 22
_SWEEPS, _PULLS = 24, 150


class Box(NamedTuple):
    x: float
    y: float
    width: float
    height: float


class Route(NamedTuple):
    #: The start, and then two control points and an end for each cubic curve.
    points: list[Point]
    label: Box


class Layout(NamedTuple):
    #: Of each state, of `START` and of the group, by name.
    boxes: dict[str, Box]
    routes: dict[Arrow, Route]


@define(eq=False)
class _Slot:
    rank: int
    #: How far it reaches on each side of `x`.
    left: float = 0
    right: float = 0
    height: float = 0
    is_state: bool = False
    x: float = 0
    above: list["_Slot"] = Factory(list)
    below: list["_Slot"] = Factory(list)


def lay_out(graph: Graph, measure: Callable[[Node | Arrow], Point]) -> Layout:
    """`measure` gives the width and height of a state, or of an arrow's label."""

    def size(part: Node | Arrow) -> Point:
        width, height = measure(part)
        return (height, width) if graph.is_wide else (width, height)

    sizes = {START: (10.0, 10.0)}
    sizes |= {node.name: size(node) for node in graph.nodes if node.shape is not Shape.NOTE}
    ends = {
        arrow: (arrow.source if arrow.source in sizes else graph.members[-1], arrow.destination)
        for arrow in graph.arrows
        if arrow.source != arrow.destination
    }
    ends = {Arrow("", graph.nodes[0].name): (START, graph.nodes[0].name), **ends}
    ranks = _ranks(list(sizes), list(ends.values()))
    states = {
        name: _Slot(2 * ranks[name], width / 2, width / 2, height, is_state=True)
        for name, (width, height) in sizes.items()
    }
    loops = [arrow for arrow in graph.arrows if arrow not in ends]
    for loop in loops:
        slot, (width, height) = states[loop.source], size(loop)
        slot.right, slot.height = slot.right + _LOOP + width, max(slot.height, height)
    chains = {arrow: _chain(states[a], states[b], size(arrow)) for arrow, (a, b) in ends.items()}
    rows: list[list[_Slot]] = [[] for _ in range(2 * max(ranks.values()) + 1)]
    for slot in dict.fromkeys([*(s for chain in chains.values() for s in chain), *states.values()]):
        rows[slot.rank].append(slot)
    _untangle(rows)
    _align(rows)
    member_ranks = [states[name].rank for name in graph.members]
    bands = _bands(rows, {min(member_ranks), max(member_ranks) + 1} if member_ranks else set())

    def centred(x: float, rank: int, size: Point) -> Box:
        return Box(x, fmean(bands[rank]) - size[1] / 2, *size)

    boxes = {name: centred(s.x - s.left, s.rank, sizes[name]) for name, s in states.items()}
    box_of = {slot: boxes[name] for name, slot in states.items()}
    routes = {
        arrow: Route(
            _path(chain, bands, box_of),
            centred(chain[1].x + _LABEL_GAP, chain[1].rank, size(arrow)),
        )
        for arrow, chain in chains.items()
    }
    for loop in loops:
        slot = states[loop.source]
        x, y = slot.x + slot.left, fmean(bands[slot.rank])
        points = [(x, y - 8), (x + _LOOP + 2, y - 20), (x + _LOOP + 2, y + 20), (x, y + 8)]
        routes[loop] = Route(points, centred(x + _LOOP, slot.rank, size(loop)))
    if graph.members:
        _enclose(graph, boxes, routes, chains)
    return _turned(Layout(boxes, routes)) if graph.is_wide else Layout(boxes, routes)


def _ranks(names: list[str], pairs: list[tuple[str, str]]) -> dict[str, int]:
    """Each state stands below all that lead to it, except by an arrow that closes a cycle."""
    onward: dict[str, list[str]] = {name: [] for name in names}
    for source, destination in pairs:
        onward[source].append(destination)
    before: dict[str, list[str]] = {name: [] for name in names}
    seen = set()
    for root in names:
        path = {} if root in seen else {root: iter(onward[root])}
        while path:
            seen.add(source := next(reversed(path)))
            if (following := next(path[source], None)) is None:
                del path[source]
            elif following not in path:
                before[following].append(source)
                path |= {} if following in seen else {following: iter(onward[following])}
    ranks: dict[str, int] = {}
    for name in TopologicalSorter(before).static_order():
        ranks[name] = max((ranks[each] + 1 for each in before[name]), default=0)
    for name in names:  # One that nothing leads to comes down to what it leads to.
        if not before[name] and onward[name]:
            ranks[name] = min(ranks[each] for each in onward[name]) - 1
    return ranks


def _chain(source: _Slot, destination: _Slot, label: Point) -> list[_Slot]:
    step = 1 if source.rank < destination.rank else -1
    between = [_Slot(rank) for rank in range(source.rank + step, destination.rank, step)]
    between[0].right, between[0].height = _LABEL_GAP + label[0], label[1]
    chain = [source, *between, destination]
    for upper, lower in pairwise(chain[::step]):
        upper.below.append(lower)
        lower.above.append(upper)
    return chain


def _untangle(rows: list[list[_Slot]]) -> None:
    """Sort each rank by where its neighbours stand, and keep the order with fewest crossings."""
    place = {slot: index for row in rows for index, slot in enumerate(row)}
    tried = []
    for sweep in range(_SWEEPS):
        for row in rows[:: -1 if sweep % 2 else 1]:
            pull = {s: [place[n] for n in (s.below if sweep % 2 else s.above)] for s in row}
            if sweep % 4 == 3:  # Ties fall the other way, which gets out of a dead end.
                row.reverse()
            row.sort(key=lambda slot: fmean(pull[slot] or [place[slot]]))
            place |= {slot: index for index, slot in enumerate(row)}
        links = [[(place[s], place[n]) for s in row for n in s.below] for row in rows]
        pairs = (pair for each in links for pair in combinations(each, 2))
        crossings = sum((a - c) * (b - d) < 0 for (a, b), (c, d) in pairs)
        tried.append((crossings, [list(row) for row in rows]))
        if not crossings:
            break
    rows[:] = min(tried, key=lambda each: each[0])[1]


def _align(rows: list[list[_Slot]]) -> None:
    """Draw each column towards what it is linked to, and push neighbours apart, in turns."""

    def wanted(column: _Slot, others: list[_Slot]) -> float:
        return fmean([each.x for each in others if each is not column] or [column.x])

    column_of = _columns(rows)
    gaps = [
        (column_of[a], column_of[b], a.right + _SLOT_GAP + b.left)
        for row in rows
        for a, b in pairwise(row)
    ]
    linked: dict[_Slot, list[_Slot]] = {column: [] for column in column_of.values()}
    order: TopologicalSorter[_Slot] = TopologicalSorter(dict.fromkeys(linked, ()))
    for slot, column in column_of.items():
        linked[column] += (column_of[each] for each in (*slot.above, *slot.below))
    for left, right, _ in gaps:
        order.add(right, left)
    place = {column: index for index, column in enumerate(order.static_order())}
    gaps.sort(key=lambda gap: place[gap[0]])
    for _ in range(_PULLS):
        for column, others in linked.items():
            column.x = wanted(column, others)
        for left, right, gap in (gaps + gaps[::-1]) * 3:
            overlap = max(0, left.x + gap - right.x)
            left.x, right.x = left.x - overlap / 2, right.x + overlap / 2
    for left, right, gap in gaps:  # From left to right, which leaves no overlap.
        right.x = max(right.x, left.x + gap)
    for column, others in [*linked.items()][::-1] * 8:  # Whatever has room straightens its arrows.
        low = max((a.x + gap for a, b, gap in gaps if b is column), default=-math.inf)
        high = min((b.x - gap for a, b, gap in gaps if a is column), default=math.inf)
        column.x = min(max(wanted(column, others), low), high)
    for slot, column in column_of.items():
        slot.x = column.x


def _columns(rows: list[list[_Slot]]) -> dict[_Slot, _Slot]:
    """The top slot of each slot's column. An arrow leaves one only at its label or a crossing."""
    column_of = {slot: slot for row in rows for slot in row}
    for upper, lower in pairwise(rows):
        rightmost = -1
        for slot in (slot for slot in upper if not slot.is_state):
            [below] = slot.below
            if not (slot.right or below.right) and lower.index(below) > rightmost:
                column_of[below], rightmost = column_of[slot], lower.index(below)
    return column_of


def _spread(wanted: Sequence[float], gaps: Sequence[float]) -> list[float]:
    """The places nearest to those `wanted` that keep their order and at least these gaps."""
    offsets = [math.fsum(gaps[:index]) for index in range(len(wanted))]
    blocks: list[list[float]] = []
    for x, offset in zip(wanted, offsets, strict=True):
        blocks.append([x - offset])
        while len(blocks) > 1 and fmean(blocks[-2]) > fmean(blocks[-1]):
            blocks[-2:] = [blocks[-2] + blocks[-1]]
    bases = (fmean(block) for block in blocks for _ in block)
    return [base + offset for base, offset in zip(bases, offsets, strict=True)]


def _bands(rows: list[list[_Slot]], after_border: set[int]) -> list[Point]:
    """The top and the bottom of each rank. Arrows that swerve far are given more room."""
    bands, y = [], 0.0
    for rank, row in enumerate(rows):
        swerves = (abs(s.x - n.x) - (s.left + n.left) / 2 for s in row for n in s.above)
        y += _RANK_GAP + min(max([0, *swerves]) / 3, 44) + _GROUP_PADDING * (rank in after_border)
        bands.append((y, y := y + max(slot.height for slot in row)) if row else (y, y))
    return bands


def _path(chain: list[_Slot], bands: list[Point], box_of: dict[_Slot, Box]) -> list[Point]:
    is_down = chain[0].rank < chain[-1].rank
    slots = chain if is_down else chain[::-1]
    first, last = box_of[slots[0]], box_of[slots[-1]]
    leaves, enters = _port(first, slots[0].below, slots[1]), _port(last, slots[-1].above, slots[-2])
    corners = [(leaves, first.y + first.height), (leaves, bands[slots[0].rank][1])]
    corners += [(slot.x, y) for slot in slots[1:-1] for y in bands[slot.rank]]
    # The last stretch at each end is straight, for the arrow's head.
    corners += [(enters, bands[slots[-1].rank][0] - 6 * is_down), (enters, last.y)]
    corners[1] = leaves, corners[1][1] + 6 * (not is_down)
    points = corners[:1]
    for (x1, y1), (x2, y2) in pairwise(corners):
        points += [(x1, (y1 + y2) / 2), (x2, (y1 + y2) / 2), (x2, y2)]
    return points if is_down else points[::-1]


def _port(box: Box, neighbours: list[_Slot], toward: _Slot) -> float:
    """Where the arrow to one of a state's `neighbours` meets its border."""
    ordered = sorted(neighbours, key=lambda slot: slot.x)
    inset = min(10, box.width / 2)
    low, high = box.x + inset, box.x + box.width - inset
    gap = min(_PORT_GAP, (high - low) / len(ordered))
    index, wanted = ordered.index(toward), [min(max(slot.x, low), high) for slot in ordered]
    x = _spread(wanted, [gap] * len(ordered))[index]
    return min(max(x, low + gap * index), high - gap * (len(ordered) - 1 - index))


def _enclose(
    graph: Graph,
    boxes: dict[str, Box],
    routes: dict[Arrow, Route],
    chains: dict[Arrow, list[_Slot]],
) -> None:
    """Put a border around the group, and let the arrows that leave it start there."""
    inner = [boxes[name] for name in graph.members]
    inner += [routes[arrow].label for arrow in graph.arrows if arrow.destination in graph.members]
    leaving = [arrow for arrow in graph.arrows if arrow.source == graph.group]
    inner += [Box(chains[arrow][1].x, inner[0].y, 0, 0) for arrow in leaving]
    x, y, width, height = bounds(inner)
    pad = _GROUP_PADDING
    boxes[graph.group] = Box(x - pad, y - pad, width + 2 * pad, height + 2 * pad)
    for arrow in leaving:
        points = routes[arrow].points
        points[:6] = [(points[6][0], y + height + pad)] * 3


def bounds(boxes: Sequence[Box]) -> Box:
    x, y = min(box.x for box in boxes), min(box.y for box in boxes)
    right, bottom = max(b.x + b.width for b in boxes), max(b.y + b.height for b in boxes)
    return Box(x, y, right - x, bottom - y)


def _turned(layout: Layout) -> Layout:
    """A quarter turn, which puts labels above their arrows."""

    def turn(box: Box) -> Box:
        return Box(box.y, -box.x - box.width, box.height, box.width)

    routes = {
        arrow: Route([(y, -x) for x, y in route.points], turn(route.label))
        for arrow, route in layout.routes.items()
    }
    return Layout({name: turn(box) for name, box in layout.boxes.items()}, routes)
