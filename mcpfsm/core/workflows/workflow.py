"""A `transitions.Machine` whose triggers are tools.

A stock firing is one step. Here the tool runs in the middle of it: `_choose` asks the conditions
before the tool, and `_take` moves the instance and runs the callbacks once the tool has succeeded.
"""

import inspect
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, Literal, TypeAlias

from transitions import EventData, Transition

from ..firing import Firing
from ..machine import LateCallbacks
from ..message import Message
from .instance import WorkflowInstance

Settle: TypeAlias = Callable[[WorkflowInstance, str], bool | Awaitable[bool | None] | None]

#: Options of the stock machine that would undo what a workflow promises.
_NOT_FOR_WORKFLOWS = {
    *("model", "model_attribute", "model_override", "send_event", "queued"),
    *("auto_transitions", "ignore_invalid_triggers"),
}


class Workflow(LateCallbacks):
    """The order in which tools may be called. Pass it to a server in `workflows=[...]`.

    The tool `opened_by` makes an instance, and returns its `handle` in `structuredContent`. The
    other tools take that as an argument. With `per="principal"` each caller has one instance.

    `settle(instance, tool)` says whether a tool whose call was interrupted has acted: True, False,
    or None while that is not known. An instance expires `ttl` seconds after its last successful
    call. `options` are the stock machine's for callbacks, such as `after_state_change`.
    """

    def __init__(
        self,
        name: str,
        *,
        states: Any,
        initial: Any,
        transitions: Any = None,
        opened_by: str | None = None,
        handle: str | None = None,
        per: Literal["principal"] | None = None,
        settle: Settle | None = None,
        ttl: float = 30 * 24 * 3600,
        max_instances: int = 100_000,
        max_instances_per_principal: int = 1000,
        max_data_bytes: int = 64 * 1024,
        **options: Any,
    ) -> None:
        has_handles = bool(opened_by and handle) and per is None
        if not (has_handles or (per == "principal" and opened_by is handle is None)):
            raise ValueError('A workflow takes opened_by= and handle=, or else per="principal".')
        if refused := sorted(options.keys() & _NOT_FOR_WORKFLOWS):
            raise TypeError(f"A workflow takes no {refused[0]}: only a tool's call moves it.")
        if not min(ttl, max_instances, max_instances_per_principal, max_data_bytes) > 0:
            raise ValueError("A workflow's ttl and limits have to be above 0.")
        self.opened_by, self.handle, self.per, self.settle = opened_by, handle, per, settle
        self.ttl, self.max_data_bytes = ttl, max_data_bytes
        self.max_instances = max_instances
        self.max_instances_per_principal = max_instances_per_principal
        super().__init__(
            model=None,
            states=states,
            initial=None,
            transitions=transitions,
            send_event=True,
            auto_transitions=False,
            **options,
        )
        self.name = name
        self._require_state(getattr(initial, "name", initial))
        self.initial = initial
        for state in self.states.values():  # As a stock machine does that is its own model.
            for moment in ("enter", "exit"):
                if hasattr(type(self), method := f"on_{moment}_{state.name}"):
                    state.add_callback(moment, getattr(self, method))
        if transitions is not None:  # Otherwise they are added later, and the server checks.
            self._check()

    def resolve_callable(self, func: Any, event_data: EventData) -> Any:  # type: ignore[override]
        """A name stands for a method of the workflow's own class, or else for a dotted import."""
        if isinstance(func, str) and hasattr(type(self), func):
            return getattr(self, func)
        return super().resolve_callable(func, event_data)

    # For the server.

    def _check(self) -> None:
        """Raise now for what could only fail in a call."""
        if self.opened_by in self.events:
            raise ValueError(f"{self.opened_by} opens {self.name}, so it cannot be a trigger too.")
        edges = self.get_transitions()
        for name in (end for edge in edges for end in (edge.source, edge.dest) if end is not None):
            self._require_state(name)
        reached = [str(self.initial)]
        for name in reached:  # The list grows as it is walked.
            reached += {edge.dest or name for edge in edges if edge.source == name} - {*reached}
        if unreachable := [name for name in self.states if name not in reached]:
            raise ValueError(f"In {self.name}, no tool leads to the state {unreachable[0]!r}.")
        event = self._event(self._new_instance("", None), "", None)
        for given in self._functions():
            try:
                function = self.resolve_callable(given, event)
            except AttributeError:
                raise ValueError(f"In {self.name}, there is no function {given!r}.") from None
            if not callable(function) or inspect.iscoroutinefunction(function):
                raise TypeError(f"In {self.name}, {given!r} has to be a plain def.")

    def _new_instance(self, instance_id: str, principal: str | None) -> WorkflowInstance:
        return WorkflowInstance(instance_id, principal, self.get_state(str(self.initial)).value)

    def _tools_in(self, state: str) -> list[str]:
        return [tool for tool, event in self.events.items() if event.transitions.get(state)]

    def _event(self, instance: WorkflowInstance, tool: str, message: Message | None) -> EventData:
        state = self.get_state(instance.state)
        return Firing(state, self.events.get(tool), self, instance, (message,), {})

    def _choose(self, event: EventData) -> Transition | str:
        """The first edge whose conditions hold, or else the name of the last that did not."""
        assert event.event is not None
        assert event.state is not None
        unmet = ""
        self.callbacks(self.prepare_event, event)
        for edge in event.event.transitions[event.state.name]:
            event.transition = edge
            self.callbacks(edge.prepare, event)
            failing = next((each for each in edge.conditions if not each.check(event)), None)
            if failing is None:
                return edge
            name = str(getattr(failing.func, "__name__", failing.func))
            unmet = "" if not name.isidentifier() else name if failing.target else f"not {name}"
        return unmet

    def _take(self, event: EventData, edge: Transition) -> None:
        event.transition, event.result = edge, True
        self._run_callbacks(event)

    def _enter(self, event: EventData) -> None:
        assert isinstance(event.model, WorkflowInstance)
        assert event.state is not None
        event.model._state = event.state.value

    def _require_state(self, name: object) -> None:
        if name not in self.states:
            raise ValueError(f"{self.name} has no state {name!r}, only {', '.join(self.states)}.")

    def _functions(self) -> Iterator[Any]:
        yield from (*self.prepare_event, *self.before_state_change, *self.after_state_change)
        yield from (*self.finalize_event, *self.on_exception, *self.on_final)
        for state in self.states.values():
            yield from (*state.on_enter, *state.on_exit)
        for edge in self.get_transitions():
            yield from (*edge.prepare, *edge.before, *edge.after)
            yield from (condition.func for condition in edge.conditions)
