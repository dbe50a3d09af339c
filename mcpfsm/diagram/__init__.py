"""Pictures of the machines, and of recorded traffic."""

from .draw import http_diagram, machine_diagram, state_diagram
from .graphviz import GraphvizError, render
from .player import trace_page
from .sequence import sequence_diagram

__all__ = [
    "GraphvizError",
    "http_diagram",
    "machine_diagram",
    "render",
    "sequence_diagram",
    "state_diagram",
    "trace_page",
]
