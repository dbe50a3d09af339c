"""The task table as a `transitions` machine, to which embedders add callbacks.

Like the connection's machine, it holds no models and cannot be reshaped. A firing only notes which
callbacks are due. Whoever keeps the task runs them once the change is stored, so a firing that
loses a race with another worker's, and is thrown away, has no callbacks.
"""

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

from transitions import EventData, Machine, MachineError
from transitions.core import Condition

from ..firing import Firing
from ..machine import Fixed, FixedEvent, FixedList, FixedMachine, FixedState, FixedTransition
from .status import FINAL, TaskStatus
from .table import TASK_EDGES, TaskEdge, TaskGuard
from .task import Task


class _TaskCondition(Fixed, Condition):
    def __init__(self, guard: TaskGuard) -> None:
        super().__init__(guard)
        self.guard = guard
        self._freeze()

    def check(self, event_data: EventData) -> bool:
        return self.guard(event_data.model, *event_data.args)  # type: ignore[arg-type]


class _TaskTransition(FixedTransition):
    def __init__(self, edge: TaskEdge, source: TaskStatus) -> None:
        super().__init__(source.name, edge.destination and edge.destination.name)  # type: ignore[arg-type]
        self.edge = edge
        self.conditions = FixedList(map(_TaskCondition, edge.guards))
        self._freeze()


class _TaskTrigger(FixedEvent):
    def trigger(self, task: Task, argument: object = None, now: float | None = None) -> bool:  # type: ignore[override]
        """Take the first edge whose guards hold, and say whether there was one."""
        if now is None:
            raise MachineError("Only the server that runs a task fires this machine.")
        machine = self.machine
        state = machine.states[task.status]
        event: EventData = Firing(state, self, machine, task, (argument,), {})
        task._due.append(event)
        for transition in self.transitions[task.status]:
            assert isinstance(transition, _TaskTransition)
            if all(condition.check(event) for condition in transition.conditions):
                transition.edge.effect(task, argument)
                task.status = transition.edge.destination or task.status
                task.updated_at = max(now, task.updated_at)  # Workers' clocks may differ.
                event.transition, event.result = transition, True
                return True
        return False


class TaskLifecycle(FixedMachine):
    """The machine of every task, with your own callbacks.

        lifecycle = TaskLifecycle()
        lifecycle.on_enter_failed(lambda event: print(event.model.id, event.model.error))

    A callback gets the `EventData` of `transitions`, whose `model` is the `Task`. It runs once the
    change is stored, on the worker that made it, and one that raises is logged. `options` are the
    stock machine's for callbacks, such as `on_final`.
    """

    _edges: ClassVar[Sequence[TaskEdge]] = TASK_EDGES

    def __init__(self, **options: Any) -> None:
        states = [FixedState(status, status in FINAL) for status in TaskStatus]
        super().__init__(states, self._triggers, options)

    # For whoever keeps the tasks.

    def _fire(self, trigger: str, task: Task, argument: object, now: float) -> bool:
        return self.events[trigger].trigger(task, argument, now)

    def _run_due(self, task: Task) -> None:
        due, task._due = task._due, []
        for event in due:
            self._run_callbacks(event)

    def _triggers(self, machine: Machine) -> Iterator[_TaskTrigger]:
        for name in dict.fromkeys(edge.trigger for edge in self._edges):
            edges = [edge for edge in self._edges if edge.trigger == name]
            transitions = (_TaskTransition(edge, each) for edge in edges for each in edge.sources)
            yield _TaskTrigger(name, machine, transitions)
