from itertools import combinations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mcpfsm import VERSIONS, Lifecycle
from mcpfsm.diagram.graph import Graph, Line, Node
from mcpfsm.diagram.layout import lay_out
from mcpfsm.diagram.lifecycle import lifecycle_graph
from mcpfsm.diagram.machines import MACHINES, merged
from mcpfsm.diagram.svg import measure

OURS = [make() for make in MACHINES.values()] + [
    lifecycle_graph(Lifecycle(), revision, detailed=detailed)
    for revision in (None, *VERSIONS[-2:])
    for detailed in (False, True)
]


def overlap(a, b):
    across = min(a.x + a.width, b.x + b.width) - max(a.x, b.x)
    return across > 0.5 and min(a.y + a.height, b.y + b.height) - max(a.y, b.y) > 0.5


def holds(box, x, y, margin=0.5):
    is_across = box.x + margin < x < box.x + box.width - margin
    return is_across and box.y + margin < y < box.y + box.height - margin


def along(points):
    for start in range(0, len(points) - 1, 3):
        for t in (0.1, 0.3, 0.5, 0.7, 0.9):
            weights = (1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t * t * (1 - t), t**3
            pairs = list(zip(weights, points[start : start + 4], strict=True))
            yield [sum(weight * point[axis] for weight, point in pairs) for axis in (0, 1)]


def assert_legible(graph):
    boxes, routes = lay_out(graph, measure)
    border = boxes.pop(graph.group, None)
    parts = [*boxes.values(), *(route.label for route in routes.values())]
    assert not any(overlap(a, b) for a, b in combinations(parts, 2))
    for arrow, (points, _) in routes.items():
        assert not any(holds(part, *point) for point in along(points) for part in parts)
        assert holds(boxes[arrow.destination], *points[-1], margin=-1)
        assert not arrow.source or holds(boxes.get(arrow.source, border), *points[0], margin=-1)
    for part in (part for part in parts if border and overlap(part, border)):
        assert holds(border, part.x, part.y)
        assert holds(border, part.x + part.width, part.y + part.height)
    inside = {name for name, box in boxes.items() if border and overlap(box, border)}
    assert inside == {*graph.members}


@pytest.mark.parametrize("graph", OURS, ids=lambda graph: graph.name)
def test_nothing_crosses_a_label_or_a_state_in_our_machines(graph):
    assert_legible(graph)


NAMES = ["a", "bb", "a long name", "d", "e", "f"]
ROWS = st.tuples(*[st.sampled_from(NAMES)] * 2, st.sampled_from(NAMES).map(Line))


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(ROWS, max_size=14), st.booleans())
def test_nor_in_any_other(rows, is_wide):
    assert_legible(Graph("g", tuple(map(Node, NAMES)), merged(rows), is_wide=is_wide))
