"""A move is a method of a player, marked with when it can be made and what its arguments can be.

The search draws moves and their arguments. The fixed pass calls the same methods with arguments of
its own choice, and has no other way to send anything. So what one can do, the other can do too, and
a new kind of step is one new method.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

from attrs import frozen
from hypothesis import strategies as st

_T = TypeVar("_T")
_Method = TypeVar("_Method", bound=Callable[..., Any])
When: TypeAlias = Callable[[Any], object]


@frozen
class Move:
    name: str
    play: Callable[..., object]
    #: Whether the search may draw it, given the player.
    when: When
    arguments: Mapping[str, st.SearchStrategy[Any]]


def move(
    when: When = lambda player: True, name: str = "", /, **arguments: st.SearchStrategy[Any]
) -> Callable[[_Method], _Method]:
    """One method can be several moves, each with a `name`, which the search then tries apart."""

    def mark(play: _Method) -> _Method:
        vars(play).setdefault("moves", []).append(
            Move(name or play.__name__, play, when, arguments)
        )
        return play

    return mark


def moves_of(player: type) -> list[Move]:
    return [each for member in vars(player).values() for each in getattr(member, "moves", ())]


def one_of(options: Callable[[Any], Sequence[_T]]) -> st.SearchStrategy[_T]:
    """A move's argument that depends on the player, such as a request that is running."""
    return st.runner().flatmap(lambda machine: st.sampled_from(options(machine._actor())))
