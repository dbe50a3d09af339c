"""What a log says about a connection besides its messages, in words that all hosts share."""

from enum import StrEnum

from attrs import field, frozen

#: Enough for any reason, and it bounds the work of every pattern that is run on a note.
_LONGEST_TEXT = 2000


class NoteKind(StrEnum):
    """What the host is saying."""

    #: The handshake worked, or a request did.
    CONNECTED = "connected"
    #: The server was not connected when it was needed. That is a consequence, never a cause.
    NOT_CONNECTED = "not-connected"
    #: `initialize` has not been answered yet.
    WAITING = "waiting"
    #: One line of the server's stderr.
    STDERR = "stderr"
    #: An error, which the connection may survive.
    ERROR = "error"
    #: The host has given up.
    FAILED = "failed"
    #: The process ended without being asked to.
    EXITED = "exited"
    #: The host is ending the connection on purpose.
    STOPPING = "stopping"


def _shortened(text: str) -> str:
    return text[:_LONGEST_TEXT]


@frozen
class Note:
    """One thing that a log says."""

    kind: NoteKind
    text: str = field(default="", converter=_shortened)
    #: Only for EXITED, where the log has it. A signal's number is negative.
    exit_code: int | None = None
