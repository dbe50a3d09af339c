"""A `transitions.Machine` whose states and edges are fixed, and whose callbacks run afterwards.

The lifecycle is checked against a formal model, and that check says nothing about a machine with
other edges. So embedders may hang callbacks on it but may not reshape it. Every feature of
`transitions` either works here as its README says, or raises and says why.

Stock callbacks run in the middle of a transition, where one that raises leaves the model half
moved, and one that sends a message fires the machine from inside itself. Here a firing only
records its `EventData`. The owner of the model passes that to `_run_callbacks` once the message is
settled, and the callbacks run in the stock order. The one visible difference is that `before` and
`on_exit` callbacks find the model already in its new state. `event.state` is still the old one.
"""

import inspect
import logging
from collections.abc import Callable, Iterable, Mapping
from enum import Enum
from typing import Any, NoReturn, SupportsIndex

from transitions import Event, EventData, Machine, MachineError, State, Transition
from transitions.core import listify

logger = logging.getLogger("mcpfsm.machine")

FIXED_SHAPE = "The states, edges and guards are the protocol's, and cannot be added or removed."
_NO_MODELS = "One machine serves any number of models and holds none. Only a message moves one."
_NO_PREPARE = (
    "A prepare callback would have to run before the guards, and callbacks run only once a "
    "message is settled. Use a guard."
)
_CALLBACK_LISTS = frozenset(
    {"before", "after", "on_enter", "on_exit", "on_final", "on_exception", "finalize_event"}
    | {"before_state_change", "after_state_change"}
)


def refusing(why: str) -> Callable[..., NoReturn]:
    """A method that raises, in place of one that `transitions` offers and we cannot honour."""

    def refuse(*args: object, **kwargs: object) -> NoReturn:
        raise MachineError(why)

    return refuse


class FixedList(list[Any]):
    """Reads like the list that `transitions` has in its place, and refuses every change."""

    append = extend = insert = remove = pop = clear = sort = reverse = refusing(FIXED_SHAPE)
    __setitem__ = __delitem__ = __iadd__ = __imul__ = refusing(FIXED_SHAPE)


class _NoPrepare(FixedList):
    append = extend = insert = __iadd__ = refusing(_NO_PREPARE)


class _FixedDict(dict[Any, Any]):
    pop = popitem = clear = update = setdefault = refusing(FIXED_SHAPE)
    __setitem__ = __delitem__ = __ior__ = refusing(FIXED_SHAPE)


class _BySource(_FixedDict):
    def __missing__(self, source: str) -> FixedList:
        return FixedList()  # As the stock defaultdict does, but without adding the key.


class _Callbacks(list[Any]):
    """Refuses at once what could only fail later, when nobody would be there to see it."""

    def __init__(self, callbacks: Iterable[Any] = ()) -> None:
        self.extend(callbacks)

    def append(self, callback: Any) -> None:
        super().append(_checked(callback))

    def insert(self, index: SupportsIndex, callback: Any) -> None:
        super().insert(index, _checked(callback))

    def extend(self, callbacks: Iterable[Any]) -> None:
        super().extend([*map(_checked, callbacks)])


def _checked(callback: object) -> object:
    if inspect.iscoroutinefunction(callback):
        raise TypeError("Nothing would await this callback. Make it a plain def.")
    if not (callable(callback) or isinstance(callback, str)):
        raise TypeError(f"A callback is a function or the name of one, not {callback!r}.")
    return callback


class Fixed:
    """After `_freeze`, the only attributes that can be assigned are the callbacks."""

    _is_fixed = False

    def _freeze(self) -> None:
        self._is_fixed = True

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _CALLBACK_LISTS:
            value = _Callbacks(listify(value))
        elif name in ("prepare", "prepare_event"):
            if value:
                raise MachineError(_NO_PREPARE)
            value = _NoPrepare()
        elif self._is_fixed and name.startswith(("on_", "before_", "after_", "prepare_")):
            raise MachineError(f"{name} cannot be set. Add a callback with {name}(callback).")
        elif self._is_fixed and self._belongs_to_transitions(name):
            raise MachineError(f"{name} cannot be set. {FIXED_SHAPE}")
        super().__setattr__(name, value)

    def _belongs_to_transitions(self, name: str) -> bool:
        return name == "queued" or (not name.startswith("_") and hasattr(self, name))


class FixedState(Fixed, State):
    def __init__(self, value: Enum, final: bool) -> None:
        super().__init__(value, final=final)
        self._freeze()

    def add_callback(self, trigger: str, func: Any) -> Any:
        """Returns `func`, so that `@machine.on_enter_READY` works as a decorator."""
        super().add_callback(trigger, func)
        return func


class FixedTransition(Fixed, Transition):
    execute = refusing(_NO_MODELS)


class FixedEvent(Fixed, Event):
    """A subclass says in `trigger` how a firing finds its transition and asks its conditions."""

    add_transition = refusing(FIXED_SHAPE)

    def __init__(self, name: str, machine: Machine, transitions: Iterable[Transition]) -> None:
        super().__init__(name, machine)
        by_source: dict[str, list[Transition]] = {}
        for transition in transitions:
            by_source.setdefault(str(transition.source), []).append(transition)
        fixed = _BySource({source: FixedList(each) for source, each in by_source.items()})
        self.transitions = fixed  # type: ignore[assignment]
        self._freeze()

    def add_callback(self, trigger: str, func: Any) -> Any:
        """Returns `func`, so that `@machine.after_initialize` works as a decorator."""
        super().add_callback(trigger, func)
        return func


class LateCallbacks(Machine):
    """Runs the callbacks of a firing that is already decided, so one that raises is only logged."""

    def _run_callbacks(self, event: EventData) -> None:
        """Run the callbacks of one firing. `event.state` is its source, to begin with."""
        transition = event.transition
        if event.result and transition is not None:
            self._run_each([*self.before_state_change, *transition.before], event)
            if transition.dest is not None:
                self._run_each(self.get_state(transition.source).on_exit, event)
                destination = event.state = self.get_state(transition.dest)
                self._enter(event)
                self._run_each(destination.on_enter, event)
                self._run_each(self.on_final if destination.final else (), event)
            self._run_each([*transition.after, *self.after_state_change], event)
        self._run_each(self.finalize_event, event)

    def _run_each(self, callbacks: Iterable[Any], event: EventData, report: bool = True) -> None:
        for callback in tuple(callbacks):
            try:
                self.callback(callback, event)
            except Exception as error:
                logger.exception("The callback %r failed.", callback, extra=self._log_fields(event))
                if report:
                    event.error = error
                    self._run_each(self.on_exception, event, report=False)

    def _log_fields(self, event: EventData) -> Mapping[str, object]:
        return {}

    def _enter(self, event: EventData) -> None:
        """Move the model to `event.state`, unless the firing has done so already."""


class FixedMachine(Fixed, LateCallbacks):
    """Takes the stock class's arguments for callbacks, and its `name`."""

    def __init__(
        self,
        states: Iterable[FixedState],
        events: Callable[[Machine], Iterable[FixedEvent]],
        options: Mapping[str, Any],
    ) -> None:
        """The first of `states` is the initial one. `events` builds this machine's triggers."""
        for name in options.keys() - _CALLBACK_LISTS - {"name", "prepare_event"}:
            raise TypeError(f"{type(self).__name__} takes no {name}. {FIXED_SHAPE} {_NO_MODELS}")
        for name in dir(type(self)):
            # A stock machine that is its own model would call such a method. This one never is.
            if name.startswith(("on_enter_", "on_exit_")):
                raise TypeError(f"{name} would never run as a method. Call {name}(callback).")
        # With automatic transitions, `to_READY` would skip the handshake.
        super().__init__(
            model=None, initial=None, send_event=True, auto_transitions=False, **options
        )
        self.states = _FixedDict({state.name: state for state in states})  # type: ignore[assignment]
        self.events = _FixedDict({event.name: event for event in events(self)})
        self.initial = next(iter(self.states))
        self._freeze()

    add_state = add_states = add_transition = add_transitions = refusing(FIXED_SHAPE)
    add_ordered_transitions = remove_transition = refusing(FIXED_SHAPE)
    add_model = remove_model = set_state = dispatch = refusing(_NO_MODELS)
    __copy__ = __deepcopy__ = refusing("A copy would share its callbacks. Make a new machine.")
