"""The state graph of `task_judge.pml`, as committed. Reading it needs no Spin.

`task.pml` says what each event, verdict and reply stands for. Events are written like an `Input`.
"""

from __future__ import annotations

import csv
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from models.graph import Input

PATH = Path(__file__).with_name("task_graph.csv")
HEADER = "revision,status,a,b,ended_by,event,verdict,reply,next_status,next_a,next_b,next_ended_by"


class TaskState(NamedTuple):
    status: str
    a: str = ""
    """The question with the key `a`: `open`, `closed`, or empty if the task has none."""
    b: str = ""
    ended_by: str = ""
    """The kind of event that made the status final."""


class TaskEdge(NamedTuple):
    """What one event does in one state."""

    verdict: str
    reply: str
    target: TaskState


START = TaskState("working")


@dataclass(frozen=True)
class TaskGraph:
    """One task in one wire form. It begins in `START`. Each state has every event."""

    edges: Mapping[TaskState, Mapping[Input, TaskEdge]]

    def paths(self) -> dict[TaskState, tuple[Input, ...]]:
        """A shortest way to reach each state."""
        found: dict[TaskState, tuple[Input, ...]] = {START: ()}
        queue = [START]
        for state in queue:
            for event, edge in self.edges[state].items():
                if edge.target not in found:
                    found[edge.target] = (*found[state], event)
                    queue.append(edge.target)
        return found


def parse(text: str) -> dict[str, TaskGraph]:
    graphs: dict[str, dict[TaskState, dict[Input, TaskEdge]]] = {}
    for row in csv.DictReader(text.splitlines()):
        source = TaskState(*(row[field] for field in TaskState._fields))
        target = TaskState(*(row[f"next_{field}"] for field in TaskState._fields))
        edges = graphs.setdefault(row["revision"], {}).setdefault(source, {})
        edges[Input.parse(row["event"])] = TaskEdge(row["verdict"], row["reply"], target)
    return {revision: TaskGraph(edges) for revision, edges in graphs.items()}


def load() -> dict[str, TaskGraph]:
    """The graph of each wire form, by revision."""
    return parse(PATH.read_text(encoding="utf-8"))
