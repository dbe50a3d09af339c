"""The form of a small machine: rows of (state, input) -> (effect, next state)."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Generic, TypeVar

from attrs import frozen

StateT = TypeVar("StateT", bound=StrEnum)
InputT = TypeVar("InputT", bound=StrEnum)
EffectT = TypeVar("EffectT", bound=StrEnum)


@frozen(eq=False)
class Table(Generic[StateT, InputT, EffectT]):
    """The owner of a machine keeps its state. It moves the state first, and then does the effect.

    So an effect that ends at once may give the machine its next input.
    """

    name: str
    first: StateT
    rows: Mapping[tuple[StateT, InputT], tuple[EffectT | None, StateT]]

    def step(self, state: StateT, given: InputT) -> tuple[EffectT | None, StateT]:
        """An input with no row is a bug in the owner, and never the peer's doing."""
        if (row := self.rows.get((state, given))) is None:
            raise RuntimeError(f"The {self.name} machine has no row for {given} in {state}.")
        return row
