"""What a callback is given, with the types that `transitions` leaves open."""

from typing import Generic, TypeVar

from transitions import EventData

from .message import Message

ModelT = TypeVar("ModelT")


class Firing(EventData, Generic[ModelT]):
    """`def callback(event: Firing[Session])`, or `Firing[WorkflowInstance]`, or `Firing[Task]`."""

    model: ModelT
    #: The message that fired the machine. A task's machine is fired by none, so leave its unread.
    args: tuple[Message]
