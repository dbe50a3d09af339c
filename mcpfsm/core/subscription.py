"""One thing that a client keeps up at a server: a listen, a GET stream or a subscribed URI.

What is wanted is kept apart from what is so. *Holders* come and go, and the machine works until the
server agrees with them: it starts the subscription, starts it again after a pause whenever it
fails or ends, and stops it when the last holder has left. Only a refusal ends the trying, and the
holders are told of it. A machine lasts for one connection.

Nobody knows what changed while a subscription was down. So the grant that ends such a *gap* is
reported as a change to everything, and the holders read again. Reporting it any earlier would let
a change slip in between their read and the grant.

Over HTTP two requests can overtake each other, and a late unsubscribe would undo a new subscribe.
So a start waits in `queued` until the stop before it is over.
"""

from enum import StrEnum, auto

from .rows import Table


class State(StrEnum):
    UNWANTED = auto()
    #: The first attempt is in flight, and the holders wait for it, so they miss nothing.
    STARTING = auto()
    #: An attempt is in flight, and a holder may have missed a change.
    RESTARTING = auto()
    LIVE = auto()
    BACKING_OFF = auto()
    REFUSED = auto()
    STOPPING = auto()
    #: Wanted again, while a stop is still in flight.
    QUEUED = auto()
    CLOSED = auto()


class Input(StrEnum):
    #: A holder arrives, whether or not there are others.
    WANT = auto()
    #: The last holder leaves.
    UNWANT = auto()
    #: A holder goes on without waiting for the grant.
    OVERDUE = auto()
    GRANT = auto()
    #: A grant with which the server replays what was missed, by `Last-Event-ID`.
    RESUME = auto()
    REFUSE = auto()
    #: The attempt came to nothing, for now. The server may hold the subscription all the same.
    FAIL = auto()
    #: The server ended a live subscription, or its stream broke or fell silent.
    END = auto()
    #: The pause is over.
    RETRY = auto()
    STOPPED = auto()
    #: The connection is over.
    CLOSE = auto()


class Effect(StrEnum):
    START = auto()
    PAUSE = auto()
    #: End any pause, and undo whatever the server may hold. `stopped` is the only outcome.
    STOP = auto()
    REPORT_GAP = auto()
    REPORT_REFUSAL = auto()
    #: End any pause, and forget whatever is in flight.
    DROP = auto()


UNWANTED, STARTING, RESTARTING, LIVE, BACKING_OFF, REFUSED, STOPPING, QUEUED, CLOSED = State
WANT, UNWANT, OVERDUE, GRANT, RESUME, REFUSE, FAIL, END, RETRY, STOPPED, CLOSE = Input
START, PAUSE, STOP, REPORT_GAP, REPORT_REFUSAL, DROP = Effect

# fmt: off
SUBSCRIPTION: Table[State, Input, Effect] = Table("subscription", UNWANTED, {
    (UNWANTED, WANT):       (START, STARTING),

    (STARTING, GRANT):      (None, LIVE),
    (STARTING, REFUSE):     (REPORT_REFUSAL, REFUSED),
    (STARTING, FAIL):       (PAUSE, BACKING_OFF),
    (STARTING, WANT):       (None, STARTING),
    (STARTING, OVERDUE):    (None, RESTARTING),
    (STARTING, UNWANT):     (STOP, STOPPING),

    (RESTARTING, GRANT):    (REPORT_GAP, LIVE),
    (RESTARTING, RESUME):   (None, LIVE),
    (RESTARTING, REFUSE):   (REPORT_REFUSAL, REFUSED),
    (RESTARTING, FAIL):     (PAUSE, BACKING_OFF),
    (RESTARTING, WANT):     (None, RESTARTING),
    (RESTARTING, OVERDUE):  (None, RESTARTING),
    (RESTARTING, UNWANT):   (STOP, STOPPING),

    (LIVE, END):            (PAUSE, BACKING_OFF),
    (LIVE, WANT):           (None, LIVE),
    (LIVE, OVERDUE):        (None, LIVE),
    (LIVE, UNWANT):         (STOP, STOPPING),

    # A new holder does not cut the pause short, since the server may have named its length.
    (BACKING_OFF, RETRY):   (START, RESTARTING),
    (BACKING_OFF, WANT):    (None, BACKING_OFF),
    (BACKING_OFF, OVERDUE): (None, BACKING_OFF),
    (BACKING_OFF, UNWANT):  (STOP, STOPPING),

    (REFUSED, WANT):        (START, RESTARTING),
    (REFUSED, OVERDUE):     (None, REFUSED),
    (REFUSED, UNWANT):      (None, UNWANTED),

    (STOPPING, STOPPED):    (None, UNWANTED),
    (STOPPING, WANT):       (None, QUEUED),

    (QUEUED, STOPPED):      (START, RESTARTING),
    (QUEUED, WANT):         (None, QUEUED),
    (QUEUED, OVERDUE):      (None, QUEUED),
    (QUEUED, UNWANT):       (None, STOPPING),

    **{(state, CLOSE):      (DROP, CLOSED) for state in State if state is not CLOSED},
})
# fmt: on
