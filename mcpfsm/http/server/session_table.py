"""The life of one worker's copy of an HTTP session.

The session itself is a snapshot in the store, and how far its handshake has come is the business of
`core/table.py`. This table says whether a copy may serve. A copy serves only in ACTIVE, and only
the store's word leads there: another worker may have changed or ended the session at any time.
Nothing leads back from ENDED, so a reply of the store's that comes late revives nothing.

A copy with no work is kept for a while, as IDLE. The next request still loads the snapshot, but it
usually finds the one that the copy already has, and so has nothing to parse or to build.
"""

from enum import StrEnum, auto

from ...core.rows import Table


class State(StrEnum):
    NEW = auto()
    #: `initialize` is being answered, and the store does not have the session yet.
    OPENING = auto()
    #: A request has named the session, and the store has not said whether it exists.
    LOADING = auto()
    ACTIVE = auto()
    IDLE = auto()
    #: The store does not have the session, but some work still holds this copy.
    ENDED = auto()
    DROPPED = auto()


class Input(StrEnum):
    # From the client.
    INITIALIZE = auto()
    #: A POST, GET or DELETE names a session for which this worker has no work.
    FIRST_REQUEST = auto()
    #: A request has waited for something, and is about to go on.
    SERVE = auto()

    # From the store.
    FOUND = auto()
    #: There is no snapshot, or none that can be read.
    MISSING = auto()
    #: This worker got the last snapshot, by a DELETE or an expiry. No other worker gets it.
    DELETED_OR_EXPIRED = auto()

    # From this worker.
    WORK_DONE = auto()
    #: The copy is not fit to keep, or newer ones need its place.
    EVICT = auto()


class Effect(StrEnum):
    RESUME = auto()
    CATCH_UP = auto()
    REPLY_404 = auto()
    #: Stop this copy's work, with no callback: those run where the last snapshot went.
    STOP_WORK = auto()
    RUN_ON_CLOSE = auto()
    KEEP = auto()
    DROP = auto()


NEW, OPENING, LOADING, ACTIVE, IDLE, ENDED, DROPPED = State
INITIALIZE, FIRST_REQUEST, SERVE, FOUND, MISSING, DELETED_OR_EXPIRED, WORK_DONE, EVICT = Input
RESUME, CATCH_UP, REPLY_404, STOP_WORK, RUN_ON_CLOSE, KEEP, DROP = Effect

# fmt: off
SESSION: Table[State, Input, Effect] = Table("http", NEW, {
    (NEW, INITIALIZE):             (None, OPENING),
    (NEW, FIRST_REQUEST):          (None, LOADING),
    (NEW, DELETED_OR_EXPIRED):     (RUN_ON_CLOSE, ENDED),

    (OPENING, FOUND):              (CATCH_UP, ACTIVE),
    (OPENING, MISSING):            (STOP_WORK, ENDED),
    (OPENING, DELETED_OR_EXPIRED): (RUN_ON_CLOSE, ENDED),
    (OPENING, WORK_DONE):          (DROP, DROPPED),

    (LOADING, FOUND):              (CATCH_UP, ACTIVE),
    (LOADING, MISSING):            (STOP_WORK, ENDED),
    (LOADING, DELETED_OR_EXPIRED): (RUN_ON_CLOSE, ENDED),
    (LOADING, WORK_DONE):          (DROP, DROPPED),

    (ACTIVE, SERVE):               (None, ACTIVE),
    (ACTIVE, FOUND):               (CATCH_UP, ACTIVE),
    (ACTIVE, MISSING):             (STOP_WORK, ENDED),
    (ACTIVE, DELETED_OR_EXPIRED):  (RUN_ON_CLOSE, ENDED),
    (ACTIVE, WORK_DONE):           (KEEP, IDLE),

    (IDLE, FIRST_REQUEST):         (RESUME, LOADING),
    (IDLE, EVICT):                 (DROP, DROPPED),

    (ENDED, SERVE):                (REPLY_404, ENDED),
    (ENDED, FOUND):                (None, ENDED),
    (ENDED, MISSING):              (None, ENDED),
    (ENDED, WORK_DONE):            (DROP, DROPPED),

    # A `Peer` that the application has kept can still begin and end work.
    (IDLE, WORK_DONE):             (None, IDLE),
    (DROPPED, WORK_DONE):          (None, DROPPED),
})
# fmt: on
