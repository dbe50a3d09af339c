"""A claim says in Redis that a proxied task is a principal's, for the proxy's next run."""

from functools import partial

from ....core.vocabulary import INTERNAL_ERROR
from ...errors import RpcError
from ..call import Call
from ..questions import digest
from .job import owner_of
from .keeper import StoreKeeper, despite_outage
from .options import TaskOptions
from .shares import Shares
from .store import NewTask

#: Not empty: Redis keeps no account of an empty task, and so would never take it out of its index.
_TEXT = "claimed"


class TaskClaims(StoreKeeper):
    """`server` is the command or URL, and not the name, which two servers may have in common.

    Without a Redis no claim is stored, since no later run could read it.
    """

    def __init__(self, options: TaskOptions, server: object) -> None:
        super().__init__(options, f"proxied:{digest(str(server))}", lambda: None)
        #: The claims that Redis has yet to take. In an outage, they would pile up without limit.
        self._waiting = Shares(options)

    def add(self, call: Call, task_id: str, seconds: float) -> None:
        """In the background, since the task exists already and its id must reach the caller."""
        owner, waiting = owner_of(call), self._waiting
        if self.store.is_shared and waiting.owner_has_room(owner) and waiting.pool_has_room(owner):
            claim = NewTask(_key_of(call, task_id), _TEXT, seconds, owner, is_leased=False)
            storing = self.in_background(despite_outage(partial(self.store.create, claim), seconds))
            waiting.add(owner, 1, 0)
            storing.add_done_callback(lambda _: waiting.add(owner, -1, 0))

    async def has(self, call: Call, task_id: object) -> bool:
        try:
            return await self.store.load(_key_of(call, task_id)) is not None
        except ConnectionError as error:
            raise RpcError(INTERNAL_ERROR, str(error)) from error


def _key_of(call: Call, task_id: object) -> str:
    return digest([call.principal, task_id])
