"""What a step of the server's can be, other than a message, and what else a step says.

The client leads a connection, so a step of the server's is tied to a request of the client's: its
`extra` has `on`, the method, and `nth` from the second such request on. A request that no step
answers gets the plain answer. So any step can be left out, and no steps are the plain ordering.
"""

from enum import StrEnum

from ..core.vocabulary import Json
from .details import Known
from .messages import DISCOVER, digest
from .steps import Script, Step


class Act(StrEnum):
    """A step with no message. Its value completes "The server ...", in traces and reports."""

    # What happens to the request.
    WAITS = "waits"
    DEFERS = "answers later requests first"
    STAYS_SILENT = "stays silent"
    REPORTS_FOR_EVER = "reports progress and never answers"
    EXITS = "exits"
    DIES_MIDWAY = "dies in the middle of the answer"
    CLOSES_OUTPUT = "closes its output"
    FILLS_STDERR = "writes much to stderr"
    EXPIRES = "answers 404"
    BREAKS_STREAM = "breaks the stream"
    SUSPENDS_STREAM = "ends the stream, to be resumed"

    # Settings, which hold from then on.
    ANSWERS_LATE = "answers though a cancel has crossed"
    LINGERS = "outlives the end of its input"
    IGNORES_SIGTERM = "ignores SIGTERM"
    STREAMS = "answers on event streams"
    OFFERS_GET = "offers a GET stream"
    KEEPS_NO_SESSION = "issues no session id"
    ODD_SESSION_ID = "issues a long session id with punctuation"
    REFUSES_DELETE = "answers DELETE with 405"
    LOWER_CASE = "writes header names in lower case"
    CHARSET = "adds a charset to Content-Type"
    CLOSES_CONNECTIONS = "closes each TCP connection"
    CRLF = "ends the lines of events with CRLF"
    COMMENTS = "puts comments between events"
    BARE_EVENTS = "leaves out event names and optional spaces"
    SEVERAL_LINES = "spreads an event's data over several lines"
    EVENT_IDS = "gives events ids, and begins with an empty one"


_ACTS = {act.value: act for act in Act}
STDIO_SETTINGS = (Act.LINGERS, Act.IGNORES_SIGTERM)
EVENT_SETTINGS = (Act.CRLF, Act.COMMENTS, Act.BARE_EVENTS, Act.SEVERAL_LINES, Act.EVENT_IDS)
HTTP_SETTINGS = (
    *(Act.STREAMS, Act.OFFERS_GET, Act.KEEPS_NO_SESSION, Act.ODD_SESSION_ID, Act.REFUSES_DELETE),
    *(Act.LOWER_CASE, Act.CHARSET, Act.CLOSES_CONNECTIONS, *EVENT_SETTINGS),
)
SETTINGS = frozenset({Act.ANSWERS_LATE, *STDIO_SETTINGS, *HTTP_SETTINGS})
#: After these the server is gone.
ENDS_SERVER = frozenset({Act.EXITS, Act.DIES_MIDWAY, Act.CLOSES_OUTPUT})
#: After these the request's answer does not come by the way that the client is waiting on.
LOSES_ANSWER = ENDS_SERVER | {Act.EXPIRES, Act.BREAKS_STREAM, Act.SUSPENDS_STREAM}
#: After these the answer is withheld until the client gives up.
SILENCES = frozenset({Act.STAYS_SILENT, Act.REPORTS_FOR_EVER})

# The keys of a step's `extra`.
ON, NTH, ACT = "on", "nth", "server"
#: Says what about the message gives a client a good reason to stop.
OBSTACLE = "obstacle"
OLDER_ERA, NEWER_ERA = "no 2026-07-28", "no handshake"
NO_COMMON_VERSION = "a version that nobody speaks"
#: The message breaks a rule on purpose.
MISTAKE = "breach"
#: On HTTP, it goes on the GET stream and not on the request's own.
ON_GET = "on the GET stream"


def act_of(step: Step) -> Act | None:
    return _ACTS.get(str(step.extra.get(ACT)))


def anchor(method: str, nth: int) -> Json:
    return {ON: method} if nth == 1 else {ON: method, NTH: nth}


def anchor_of(step: Step) -> tuple[str, int]:
    nth = step.extra.get(NTH)
    return str(step.extra.get(ON)), nth if type(nth) is int else 1


def obstacle_of(step: Step) -> object:
    return step.extra.get(OBSTACLE)


def is_obstacle(step: Step) -> bool:
    """Whether a sound client may be unable to do its work after this step."""
    return OBSTACLE in step.extra or act_of(step) in LOSES_ANSWER | SILENCES


def is_silent_probe(step: Step) -> bool:
    return act_of(step) is Act.STAYS_SILENT and anchor_of(step) == (DISCOVER, 1)


def obstacles_in(script: Script) -> Script:
    return [step for step in script if is_obstacle(step)]


def has_only_obstacles(script: Script) -> bool:
    """Whether it has some, and its other steps are plain answers, which have no `extra`."""
    chosen = [step for step in script if step.extra]
    return bool(chosen) and all(map(is_obstacle, chosen))


def obstacles_key(obstacles: Script) -> str:
    """The same for the same obstacles, whatever ids the client chose."""
    messages = ({**message, "id": None} for step in obstacles for message in step.members)
    return digest([*(step.extra for step in obstacles), *messages])


def loses_answer(script: Script) -> bool:
    """What a loss takes with it depends on timing, so no other run can be compared with it."""
    return any(act_of(step) in LOSES_ANSWER for step in script)


def is_hindered(script: Script, known: Known) -> bool:
    """Whether it has an obstacle that the client is not known to get past."""
    obstacles = obstacles_in(script)
    if not obstacles:
        return False
    return loses_answer(obstacles) or not known.gets_past.get(obstacles_key(obstacles))
