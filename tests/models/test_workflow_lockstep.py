"""The table by which calls on a workflow's instance take turns, against its model."""

from mcpfsm.core.workflows.turn import TURN
from models import steps


def test_the_table_has_the_models_steps_and_no_others():
    rows = {(*key, effect or "none", after) for key, (effect, after) in TURN.rows.items()}
    assert rows == steps.load("workflow")
