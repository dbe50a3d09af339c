"""Notes in Redis of whose tasks another server's tasks are, so that a proxy's next run knows."""

from functools import partial

from ....core.vocabulary import INTERNAL_ERROR
from ...errors import RpcError
from ..call import Call
from ..questions import digest
from .job import owner_of
from .keeper import StoreKeeper, despite_outage
from .options import TaskOptions
from .store import NewTask


class TaskClaims(StoreKeeper):
    """`server` is the command or URL. Two servers may have one name, and give the same ids.

    Without a Redis it notes nothing, since no later run could read it.
    """

    def __init__(self, options: TaskOptions, server: object) -> None:
        super().__init__(options, f"proxied:{digest(str(server))}", lambda: None)

    def add(self, call: Call, task_id: str, seconds: float) -> None:
        """In the background, since the task exists already and its id must reach the caller."""
        if self.store.is_shared:
            key = digest([call.principal, task_id])
            claim = NewTask(key, "", seconds, owner_of(call), is_leased=False)
            self.in_background(despite_outage(partial(self.store.create, claim), seconds))

    async def has(self, call: Call, task_id: object) -> bool:
        try:
            return await self.store.load(digest([call.principal, task_id])) is not None
        except ConnectionError as error:
            raise RpcError(INTERNAL_ERROR, str(error)) from error
