"""One instance of a workflow: as the application sees it, and as it is stored."""

import json
from typing import Any

from attrs import Factory, asdict, define, field, fields, setters

from ..vocabulary import Json
from ..wire import encode
from .turn import TurnState


@define(eq=False)
class WorkflowInstance:
    """`call.workflow`, and the `model` of conditions and callbacks. Only its `data` can change."""

    #: Unguessable, and so fit to be the handle.
    id: str = field(on_setattr=setters.frozen)
    principal: str | None = field(on_setattr=setters.frozen)
    _state: Any
    data: Json = Factory(dict)

    @property
    def state(self) -> Any:
        """As the workflow declares it: a string, or a member of an `Enum`."""
        return self._state


@define(kw_only=True)
class StoredInstance:
    id: str
    #: The state's name.
    state: str
    data: Json = Factory(dict)
    #: In seconds since the epoch.
    expires_at: float
    turn: TurnState = field(default=TurnState.free, converter=TurnState)
    #: Of the latest turn: a random name, its tool, and the state to which its edge leads, if any.
    turn_name: str = ""
    tool: str = ""
    destination: str | None = None

    def dump(self) -> str:
        """Raises `TypeError` or `ValueError` if the data is not JSON."""
        return encode(asdict(self, recurse=False)).decode()

    @classmethod
    def load(cls, text: str) -> "StoredInstance":
        """Members that a later release may add are skipped."""
        known = {attribute.name for attribute in fields(cls)}
        return cls(**{key: value for key, value in json.loads(text).items() if key in known})
