"""Pictures of the table, and of recorded traffic."""

from .graphviz import GraphvizError, render
from .sequence import sequence_diagram
from .state import state_diagram

__all__ = ["GraphvizError", "render", "sequence_diagram", "state_diagram"]
