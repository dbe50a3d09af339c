"""Pictures of the table, and of recorded traffic."""

from .graphviz import GraphvizError, render
from .http import http_diagram
from .sequence import sequence_diagram
from .state import state_diagram

__all__ = ["GraphvizError", "http_diagram", "render", "sequence_diagram", "state_diagram"]
