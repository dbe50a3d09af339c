"""The forms that a row can take. `answers.py`, `owed.py` and `exchanges.py` have the rows.

They are kept out of `core/table.py`, whose rules the dispatchers enforce. No dispatcher can be made
to answer in time, or to serve today what it served on another connection.
"""

from collections.abc import Callable, Collection, Iterable
from typing import Generic, TypeVar

from attrs import frozen

from ..core.rules.base import Rule
from ..core.vocabulary import Side
from .details import Awaited
from .requests import SeenRequest
from .run import Complaint
from .session import SeenSession

_Subject = TypeVar("_Subject")


@frozen(eq=False)
class Expect(Generic[_Subject]):
    """This request, that answer. The rule has been judged if `when` holds, whatever `then` says."""

    rule: Rule
    when: Callable[[_Subject, SeenSession], object]
    then: Callable[[_Subject, SeenSession], Complaint | None]
    #: The row is asked about these methods alone, or about every request if this is `None`.
    methods: Collection[str] | None = None
    #: The row is asked only about a request of 2026-07-28.
    is_modern_only: bool = False
    #: The row is asked only where a verifier knows the server from other connections.
    needs_known: bool = False


@frozen(eq=False)
class Owed:
    """Something that has to come. Only the record of a wait that ran out shows that it did not."""

    rule: Rule
    by: Side
    awaited: Awaited
    #: Gives each request for which it is still owed, or one `None` if it belongs to no request.
    open: Callable[[SeenSession], Iterable[SeenRequest | None]]
    overdue: Callable[..., Complaint | None]


@frozen
class Debt:
    """Something that a peer owes now, and the rule that it breaks if that never comes."""

    rule: Rule
    by: Side
    awaited: Awaited
    request: SeenRequest | None
