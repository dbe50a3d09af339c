"""A bound on the memory that requests in flight take up.

A request counts from its first byte until its handler has ended, whether or not its client is still
connected. A large one is refused once the budget is spent. Small ones may go up to twice that, so
that a few large calls do not shut everybody out. Answers and cancels that are small are never
refused, since they are what brings the work in flight to an end.
"""

from attrs import define

from ...core.wire import count_values
from .. import rules
from .refusal import Refusal

SMALL_BODY_BYTES = 64 * 1024
#: Roughly what CPython spends on the objects that serve one request, and on one JSON value.
_REQUEST_BYTES, _VALUE_BYTES = 8 * 1024, 64
#: The values in a body shorter than this are not worth the time that counting them takes.
_COUNTED_FROM_BYTES = 4 * 1024


@define(eq=False)
class MemoryBudget:
    owner: str
    limit: int
    spent: int = 0

    def require_room(self, body_bytes: int, own_share: int = 0) -> None:
        """`own_share` is what the same request has been charged already."""
        limit = self.limit if body_bytes > SMALL_BODY_BYTES else 2 * self.limit
        if self.spent - own_share >= limit:
            cause = f"This {self.owner} has over {self.limit} bytes of requests in flight."
            raise Refusal(rules.BUSY, cause)


def cost_of(body: bytes) -> int:
    """An estimate of the memory that `body` takes once parsed, in bytes."""
    values = count_values(body) if len(body) > _COUNTED_FROM_BYTES else 0
    return _REQUEST_BYTES + len(body) + _VALUE_BYTES * values
