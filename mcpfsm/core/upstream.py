"""The process, or the remote session, that one owner has behind a proxy, over all its restarts.

A request that gets neither `send` nor `refuse` waits. Nothing is sent to a new process before it
has the owner's log level and subscriptions. What is left of a lost process may still hold a lock or
a port, so the next start waits for its exit.

Losses in a row are counted, and only lasting clears the count. An answer does not: hosts list again
after each restart, and a server that dies soon after would be started without end.
"""

from enum import StrEnum, auto

from .rows import Table


class State(StrEnum):
    IDLE = auto()
    STARTING = auto()
    #: Open, and being given the owner's log level and subscriptions.
    SYNCING = auto()
    UP = auto()
    #: Up for long enough that the next loss counts as the first.
    STEADY = auto()
    #: Lost, and what is left of the process is being ended.
    CLOSING = auto()
    BACKING_OFF = auto()
    #: Lost too often in a row. Requests are refused for a while.
    FAILED = auto()
    #: After that, a long pause that a request cuts short.
    RESTING = auto()
    STOPPING = auto()
    STOPPED = auto()


class Input(StrEnum):
    #: A request arrives.
    NEED = auto()
    OPENED = auto()
    SYNCED = auto()
    LASTED = auto()
    #: The start has failed, or the open connection has ended.
    LOST = auto()
    EXITED = auto()
    #: In place of `exited`, when a loss has brought the count to its limit.
    EXHAUSTED = auto()
    #: A pause is over.
    RETRY = auto()
    #: The owner is done.
    STOP = auto()


class Effect(StrEnum):
    """There is one timer, which each effect but the first two begins by cancelling."""

    SEND = auto()
    REFUSE = auto()
    CONNECT = auto()
    SYNC = auto()
    #: Send the requests that wait, and set the timer for `lasted`.
    ADMIT = auto()
    #: Clear the count of losses.
    FORGIVE = auto()
    #: Abandon any start or sync, and end the process.
    DISCONNECT = auto()
    PAUSE = auto()
    #: Refuse the requests that wait, and pause.
    GIVE_UP = auto()
    REST = auto()
    #: Refuse the requests that wait, and free the place under the cap on processes.
    RELEASE = auto()


# fmt: off
(
    IDLE, STARTING, SYNCING, UP, STEADY, CLOSING, BACKING_OFF, FAILED, RESTING, STOPPING, STOPPED,
) = State
NEED, OPENED, SYNCED, LASTED, LOST, EXITED, EXHAUSTED, RETRY, STOP = Input
SEND, REFUSE, CONNECT, SYNC, ADMIT, FORGIVE, DISCONNECT, PAUSE, GIVE_UP, REST, RELEASE = Effect

#: The states that have a process which is not being ended, and those that have no process.
_CONNECTED = (STARTING, SYNCING, UP, STEADY)
_UNCONNECTED = (IDLE, BACKING_OFF, FAILED, RESTING)

UPSTREAM: Table[State, Input, Effect] = Table("upstream", IDLE, {
    # What a request meets.
    **{(state, NEED):     (CONNECT, STARTING) for state in (IDLE, RESTING)},
    **{(state, NEED):     (None, state) for state in (STARTING, SYNCING, CLOSING, BACKING_OFF)},
    **{(state, NEED):     (SEND, state) for state in (UP, STEADY)},
    **{(state, NEED):     (REFUSE, state) for state in (FAILED, STOPPING)},

    # The way up.
    (STARTING, OPENED):   (SYNC, SYNCING),
    (SYNCING, SYNCED):    (ADMIT, UP),
    (UP, LASTED):         (FORGIVE, STEADY),

    # The way down and back. An owner that only listens sends no request, so `resting` ends too.
    **{(state, LOST):     (DISCONNECT, CLOSING) for state in _CONNECTED},
    (CLOSING, EXITED):    (PAUSE, BACKING_OFF),
    (CLOSING, EXHAUSTED): (GIVE_UP, FAILED),
    (BACKING_OFF, RETRY): (CONNECT, STARTING),
    (FAILED, RETRY):      (REST, RESTING),
    (RESTING, RETRY):     (CONNECT, STARTING),

    # The way out.
    **{(state, STOP):     (DISCONNECT, STOPPING) for state in _CONNECTED},
    **{(state, STOP):     (RELEASE, STOPPED) for state in _UNCONNECTED},
    (CLOSING, STOP):      (None, STOPPING),
    (STOPPING, EXITED):   (RELEASE, STOPPED),
})
# fmt: on
