"""Where a graph's boxes and arrows go: a layered layout, after Sugiyama.

The picture is a stack of rows, called ranks. States stand in the even ranks. An arrow reserves a
slot in every rank that it passes, and the slot next to its source is wide enough for its label. An
arrow runs straight through a rank and bends only between ranks, so no line crosses a label or a
state. The steps are:

1. `_ranks` puts each state in a rank.
2. `_reduce_crossings` orders the slots within each rank.
3. `_set_x` and `_bands` give the slots their coordinates.
4. `_path` draws each arrow through its slots.

The work is done for a graph that runs downwards. A wide graph is turned at the end.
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
# In pixels. A port is the point at which an arrow meets a state's border.
_SLOT_GAP, _RANK_GAP, _PORT_GAP, _LABEL_GAP = 20, 16, 14, 7
_LOOP_WIDTH, _GROUP_PADDING, _ARROWHEAD = 24, 22, 6
_ORDERING_ROUNDS, _SPACING_ROUNDS, _STRAIGHTENING_ROUNDS = 24, 150, 8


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
    """The room that a state, a label or a passing arrow takes in one rank."""

    rank: int
    #: How far it reaches on each side of `x`.
    left: float = 0
    right: float = 0
    height: float = 0
    is_state: bool = False
    x: float = 0
    #: The slots in the next ranks that an arrow links it to.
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
        slot.right, slot.height = slot.right + _LOOP_WIDTH + width, max(slot.height, height)
    chains = {arrow: _chain(states[a], states[b], size(arrow)) for arrow, (a, b) in ends.items()}
    rows: list[list[_Slot]] = [[] for _ in range(2 * max(ranks.values()) + 1)]
    for slot in dict.fromkeys([*(s for chain in chains.values() for s in chain), *states.values()]):
        rows[slot.rank].append(slot)
    _reduce_crossings(rows)
    _set_x(rows)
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
        points = [
            (x, y - 8),
            (x + _LOOP_WIDTH + 2, y - 20),
            (x + _LOOP_WIDTH + 2, y + 20),
            (x, y + 8),
        ]
        routes[loop] = Route(points, centred(x + _LOOP_WIDTH, slot.rank, size(loop)))
    if graph.members:
        _enclose(graph, boxes, routes, chains)
    return _turned(Layout(boxes, routes)) if graph.is_wide else Layout(boxes, routes)


def _ranks(names: list[str], pairs: list[tuple[str, str]]) -> dict[str, int]:
    """Each state stands below the states that lead to it, but for arrows that close a cycle."""
    successors: dict[str, list[str]] = {name: [] for name in names}
    for source, destination in pairs:
        successors[source].append(destination)
    predecessors: dict[str, list[str]] = {name: [] for name in names}
    seen = set()
    for root in names:  # A depth-first search, in which an arrow back into `path` closes a cycle.
        path = {} if root in seen else {root: iter(successors[root])}
        while path:
            seen.add(source := next(reversed(path)))
            if (following := next(path[source], None)) is None:
                del path[source]
            elif following not in path:
                predecessors[following].append(source)
                path |= {} if following in seen else {following: iter(successors[following])}
    ranks: dict[str, int] = {}
    for name in TopologicalSorter(predecessors).static_order():
        ranks[name] = max((ranks[each] + 1 for each in predecessors[name]), default=0)
    for name in names:  # A state that no arrow enters moves down, to just above its successors.
        if not predecessors[name] and successors[name]:
            ranks[name] = min(ranks[each] for each in successors[name]) - 1
    return ranks


def _chain(source: _Slot, destination: _Slot, label: Point) -> list[_Slot]:
    """The slots that an arrow passes, from its source to its destination."""
    step = 1 if source.rank < destination.rank else -1
    between = [_Slot(rank) for rank in range(source.rank + step, destination.rank, step)]
    between[0].right, between[0].height = _LABEL_GAP + label[0], label[1]
    chain = [source, *between, destination]
    for upper, lower in pairwise(chain[::step]):
        upper.below.append(lower)
        lower.above.append(upper)
    return chain


def _reduce_crossings(rows: list[list[_Slot]]) -> None:
    """Sort each rank by where its neighbours stand, and keep the order with fewest crossings."""
    place = {slot: index for row in rows for index, slot in enumerate(row)}
    tried = []
    for sweep in range(_ORDERING_ROUNDS):
        for row in rows[:: -1 if sweep % 2 else 1]:
            linked = {s: [place[n] for n in (s.below if sweep % 2 else s.above)] for s in row}
            if sweep % 4 == 3:  # Break ties the other way, to get out of a local minimum.
                row.reverse()
            row.sort(key=lambda slot: fmean(linked[slot] or [place[slot]]))
            place |= {slot: index for index, slot in enumerate(row)}
        links = [[(place[s], place[n]) for s in row for n in s.below] for row in rows]
        pairs = (pair for each in links for pair in combinations(each, 2))
        crossings = sum((a - c) * (b - d) < 0 for (a, b), (c, d) in pairs)
        tried.append((crossings, [list(row) for row in rows]))
        if not crossings:
            break
    rows[:] = min(tried, key=lambda each: each[0])[1]


def _set_x(rows: list[list[_Slot]]) -> None:
    """By turns, move each column towards the slots linked to it, and push neighbours apart."""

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
    for _ in range(_SPACING_ROUNDS):
        for column, others in linked.items():
            column.x = wanted(column, others)
        for left, right, gap in (gaps + gaps[::-1]) * 3:
            overlap = max(0, left.x + gap - right.x)
            left.x, right.x = left.x - overlap / 2, right.x + overlap / 2
    for left, right, gap in gaps:  # One pass from left to right removes any overlap.
        right.x = max(right.x, left.x + gap)
    # A column with room on either side moves to where its arrows are straightest.
    for column, others in [*linked.items()][::-1] * _STRAIGHTENING_ROUNDS:
        low = max((a.x + gap for a, b, gap in gaps if b is column), default=-math.inf)
        high = min((b.x - gap for a, b, gap in gaps if a is column), default=math.inf)
        column.x = min(max(wanted(column, others), low), high)
    for slot, column in column_of.items():
        slot.x = column.x


def _columns(rows: list[list[_Slot]]) -> dict[_Slot, _Slot]:
    """Maps each slot to the top slot of its column, which is a run of slots with the same `x`.

    The slots of one arrow form a column, except at its label or where it crosses another arrow.
    """
    column_of = {slot: slot for row in rows for slot in row}
    for upper, lower in pairwise(rows):
        rightmost = -1
        for slot in (slot for slot in upper if not slot.is_state):
            [below] = slot.below
            if not (slot.right or below.right) and lower.index(below) > rightmost:
                column_of[below], rightmost = column_of[slot], lower.index(below)
    return column_of


def _spaced_out(wanted: Sequence[float], gaps: Sequence[float]) -> list[float]:
    """The places nearest to those `wanted` that keep their order and at least these gaps."""
    offsets = [math.fsum(gaps[:index]) for index in range(len(wanted))]
    blocks: list[list[float]] = []
    for x, offset in zip(wanted, offsets, strict=True):
        blocks.append([x - offset])
        while len(blocks) > 1 and fmean(blocks[-2]) > fmean(blocks[-1]):
            blocks[-2:] = [blocks[-2] + blocks[-1]]
    bases = (fmean(block) for block in blocks for _ in block)
    return [base + offset for base, offset in zip(bases, offsets, strict=True)]


def _bands(rows: list[list[_Slot]], below_group_border: set[int]) -> list[Point]:
    """The top and the bottom of each rank. An arrow that goes far sideways needs more room."""
    bands, y = [], 0.0
    for rank, row in enumerate(rows):
        shifts = (abs(s.x - n.x) - (s.left + n.left) / 2 for s in row for n in s.above)
        y += (
            _RANK_GAP
            + min(max([0, *shifts]) / 3, 44)
            + _GROUP_PADDING * (rank in below_group_border)
        )
        bands.append((y, y := y + max(slot.height for slot in row)) if row else (y, y))
    return bands


def _path(chain: list[_Slot], bands: list[Point], box_of: dict[_Slot, Box]) -> list[Point]:
    is_down = chain[0].rank < chain[-1].rank
    slots = chain if is_down else chain[::-1]
    first, last = box_of[slots[0]], box_of[slots[-1]]
    leaves, enters = _port(first, slots[0].below, slots[1]), _port(last, slots[-1].above, slots[-2])
    corners = [(leaves, first.y + first.height), (leaves, bands[slots[0].rank][1])]
    corners += [(slot.x, y) for slot in slots[1:-1] for y in bands[slot.rank]]
    # The stretch next to the destination is straight, to leave room for the head.
    corners += [(enters, bands[slots[-1].rank][0] - _ARROWHEAD * is_down), (enters, last.y)]
    corners[1] = leaves, corners[1][1] + _ARROWHEAD * (not is_down)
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
    x = _spaced_out(wanted, [gap] * len(ordered))[index]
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
    for arrow in leaving:  # Its first two curves lie inside the border.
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
