"""The breaches that take a second run to prove: what to vary, and what that run has to show."""

from attrs import frozen

from ..core.rules.base import Rule
from .acts import obstacles_key
from .changes import ChangeKind
from .details import Known
from .requests import SeenRequest
from .run import Relation
from .session import SeenSession
from .steps import Script


@frozen
class UnderAnotherId(Relation):
    """A server may ignore every cancel of a call. So make it under another id, and cancel that."""

    call: SeenRequest
    #: What went on after the cancel was the call's progress, and not only its work.
    is_about_progress: bool = False

    def holds(self, other: SeenRequest) -> bool:
        goes_on = self.is_about_progress and other.has_progress_after_cancel
        return other.answer is None and not goes_on


@frozen
class WithoutSwitches(Relation):
    """A tool may run out of things to change. So take the same steps, but for these."""

    switches: frozenset[int]
    change: ChangeKind
    #: How many such notifications had come. A total is compared, since any one may come late.
    count: int
    client: int = 0

    def holds(self, session: SeenSession) -> bool:
        return session.changes.counts[self.change] > self.count


@frozen
class Undisturbed(Relation):
    """A server may end or refuse a session at any time. So try it without these steps."""

    #: The steps of other clients, and the steps that dropped a connection.
    switches: frozenset[int]
    client: int
    #: If given, the second run also has to keep this rule, whose breach alone is only advice.
    rule: Rule | None = None

    def holds(self, session: SeenSession) -> bool:
        is_served = session.agreement is not None and session.exit is None
        return is_served and self.rule not in session.broken_unprompted


@frozen
class ObstaclesAlone(Relation):
    """A client may leave at an obstacle. So take these with no other step, and see if it does."""

    obstacles: Script

    def holds(self, known: Known) -> bool | None:
        """`None` until such a run has ended."""
        return known.gets_past.get(obstacles_key(self.obstacles))
