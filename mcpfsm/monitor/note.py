"""What a log says about a connection besides its messages, in words that all hosts share."""

from enum import StrEnum

from attrs import field, frozen

from ..core.masking import masked

#: A line is kept whole up to this length, which also bounds the work of each pattern run on it.
LONGEST_LINE = 2000


class NoteKind(StrEnum):
    """What the host is saying."""

    #: The handshake worked, or a request did.
    CONNECTED = "connected"
    #: A request was answered, which does not show how the connection was opened.
    SERVED = "served"
    #: The server sent the `endpoint` event with which the HTTP+SSE transport begins.
    ENDPOINT = "endpoint"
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


class Certainty(StrEnum):
    """How sure a reading is, from the most to the least."""

    #: From messages, or from a log whose form is known.
    CERTAIN = "certain"
    #: From the wording of a text that is about MCP, or from an error with nothing after it.
    LIKELY = "likely"
    #: From the wording of a text that never names MCP.
    POSSIBLE = "possible"


def shortened(text: str, length: int = LONGEST_LINE) -> str:
    """A long line loses its middle: it begins with what failed, and ends with why."""
    if len(text) <= length:
        return text
    # Masked first, since the cut could part a secret from the name that gives it away.
    half = length // 2 - 3
    return f"{masked(text[:length])[:half]} ... {masked(text[-length:])[-half:]}"


@frozen
class Note:
    """One thing that a log says."""

    kind: NoteKind
    text: str = field(default="", converter=shortened)
    #: Only for EXITED, where the log has it. A signal's number is negative.
    exit_code: int | None = None
    certainty: Certainty = Certainty.CERTAIN
