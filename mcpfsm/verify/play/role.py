"""All that the search has to know about the side that is played."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence, Set
from contextlib import AbstractContextManager
from typing import Generic, TypeAlias, TypeVar

from attrs import frozen

from ...core.rules.base import Rule
from ...core.vocabulary import Json, Side
from ...monitor.details import Known
from ...monitor.steps import Script, Step
from ..budget import Budget
from ..evidence.evidence import BreachEvidence
from .connection import PlayedConnection, WaitsInFull
from .machine import MoveMachine

C = TypeVar("C", bound=PlayedConnection)
#: Opens a connection, and closes it at the end of the block.
Visit: TypeAlias = Callable[[], AbstractContextManager[C]]


@frozen(kw_only=True)
class Description:
    """What a run has learnt of the peer, apart from its faults."""

    #: Its name and version, as it gives them.
    name: str
    versions: list[str]
    #: Each rule that it could break, with the reason why that went unjudged, or `None`.
    unjudged: dict[str, str | None]
    warnings: list[str]
    tools_run: list[str] | None = None


class Simplifier(ABC):
    """What the shrinker cannot know of a role's scripts."""

    @abstractmethod
    def opening(self, script: Script) -> set[int]:
        """The indices of the steps that nearly every fault needs. They are deleted last."""

    @abstractmethod
    def guesses(self, script: Script, subject: int) -> Iterable[set[int]]:
        """Sets of indices that may be all that a fault at `subject` needs, likeliest first."""

    @abstractmethod
    def simplifications(self) -> Sequence[Callable[[Step], Step]]:
        """Each makes a step plainer in one respect, or returns it as it is."""

    def replacements(self, step: Step) -> Iterable[Step]:
        """Other steps that would be plainer than this one, plainest first."""
        return ()

    def renumberings(self, script: Script) -> Iterable[Script]:
        """The same script with plainer ids, plainest first."""
        return ()


class PlayedRole(ABC, Generic[C]):
    """One object for each run. It is shared by the run's threads."""

    #: The side that is under test. The role plays the other.
    tested: Side
    #: The built-in machine. A user's is a subclass of it.
    machine: type[MoveMachine]
    simplifier: Simplifier
    #: How long a full wait takes.
    timeout: float

    @property
    @abstractmethod
    def startup(self) -> float:
        """About how long a new connection takes to come up."""

    @abstractmethod
    def connect(self, budget: Budget, waits_in_full: WaitsInFull) -> C:
        """Raises `VerifyError` if the peer cannot be reached."""

    @abstractmethod
    def survey(self, visit: Visit[C], *, with_fixed_pass: bool) -> None:
        """Learn what the peer speaks and, if wanted, play the fixed orderings.

        The evidence of each visit is looked into. Raises `VerifyError` if the peer is unusable.
        """

    @property
    @abstractmethod
    def is_usable(self) -> bool:
        """Whether the survey has got far enough for a report, should it be cut short."""

    @abstractmethod
    def describe(
        self, judged: Set[Rule], peer_actions: Set[str], *, is_surveyed: bool
    ) -> Description: ...

    @abstractmethod
    def notes_on(self, evidence: BreachEvidence) -> Json:
        """What a replay needs and could not learn for itself. It is saved with the trace."""

    @abstractmethod
    def prepare_replay(
        self, visit: Visit[C], notes: Sequence[Json], known: Sequence[Known]
    ) -> None:
        """Learn what has to be known before these traces are replayed. No evidence is kept."""

    @abstractmethod
    def bears_out(self, evidence: BreachEvidence, visit: Visit[C]) -> bool:
        """For evidence with a `relation`: whether the peer does better on that other run."""

    def same_fault_as(self, rule: Rule) -> Set[Rule]:
        """The rules under which a breach of `rule` may show once it has been shrunk."""
        return {rule}
