"""`make plant` leaves out no fault of a model, and each of its edits still fits the source."""

import pytest

from models import plant
from models.properties import MODELS
from models.spin import CouldNotRun

PLANTINGS, UNTIED = plant.load()


@pytest.mark.parametrize("model", sorted({each.model for each in PLANTINGS}))
def test_each_fault_is_planted_or_said_to_have_no_counterpart(model):
    listed = {*(each.name for each in PLANTINGS), *UNTIED}
    faults = {f"{model} {fault}" for fault in MODELS[model].fault_names}
    assert {name for name in listed if name.startswith(f"{model} ")} == faults


@pytest.mark.parametrize("planting", PLANTINGS, ids=lambda planting: planting.name)
def test_each_edit_fits_the_source(planting):
    for file, text in planting.edited_files().items():
        assert text != (plant.ROOT / file).read_text()
        if file.endswith(".py"):
            compile(text, file, "exec")


def with_heapify_as(new):
    edit = {"file": "mcpfsm/core/deadlines.py", "old": "heapq.heapify(self._heap)", "new": new}
    return plant.Planting("none", "BUG", "tests/core/test_bookkeeping.py", [edit])


@pytest.mark.slow
def test_the_runner_tells_a_fault_from_a_harmless_edit_and_from_a_slip():
    assert "test_the_next_deadline" in plant.failure_with(with_heapify_as("pass"))
    assert plant.failure_with(with_heapify_as("self._heap.sort()")) is None
    with pytest.raises(CouldNotRun, match="NameError"):
        plant.failure_with(with_heapify_as("heapify(self._heap)"))
