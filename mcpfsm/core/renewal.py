"""A client's life across connections. `opening.py` is what happens within each attempt to connect.

An HTTP server may forget a session, or be redeployed in the other era. The connection has then
*expired*, and the client replaces it by itself, since a client that only listens would otherwise
never hear again. It keeps trying, with growing pauses, until it succeeds or is closed. A request
cuts a pause short, unless the server named its length with `Retry-After`.

A connection that *ends*, as when the server's process dies, is not replaced. That loses the
server's state, so it is for the caller to decide, by opening the client again.
"""

from enum import StrEnum, auto

from .rows import Table


class State(StrEnum):
    CLOSED = auto()
    OPENING = auto()
    #: The probe ended the server's process, so this attempt goes straight to `initialize`.
    OPENING_UNPROBED = auto()
    OPEN = auto()
    BACKING_OFF = auto()
    TOLD_TO_WAIT = auto()
    RENEWING = auto()


class Input(StrEnum):
    OPEN = auto()
    #: The caller has a request to send.
    REQUEST = auto()
    CLOSE = auto()

    # What became of an attempt to connect.
    CONNECTED = auto()
    FAILED = auto()
    DIED_OF_PROBE = auto()
    #: A failure with `Retry-After`.
    TURNED_AWAY = auto()

    # What became of an open connection.
    EXPIRED = auto()
    ENDED = auto()

    #: The pause is over.
    RETRY = auto()


class Effect(StrEnum):
    #: End any pause, and make an attempt.
    CONNECT = auto()
    CONNECT_UNPROBED = auto()
    #: Send requests on the new connection, and report the gap in the subscriptions.
    ADOPT = auto()
    PAUSE = auto()
    #: End any pause, any attempt and the connection.
    DISCONNECT = auto()


CLOSED, OPENING, OPENING_UNPROBED, OPEN, BACKING_OFF, TOLD_TO_WAIT, RENEWING = State
CONNECT, CONNECT_UNPROBED, ADOPT, PAUSE, DISCONNECT = Effect

# fmt: off
CLIENT: Table[State, Input, Effect] = Table("client", CLOSED, {
    (CLOSED, Input.OPEN):                    (CONNECT, OPENING),
    (CLOSED, Input.REQUEST):                 (None, CLOSED),

    (OPENING, Input.CONNECTED):              (ADOPT, OPEN),
    (OPENING, Input.DIED_OF_PROBE):          (CONNECT_UNPROBED, OPENING_UNPROBED),
    (OPENING, Input.FAILED):                 (DISCONNECT, CLOSED),
    (OPENING, Input.TURNED_AWAY):            (DISCONNECT, CLOSED),
    (OPENING, Input.REQUEST):                (None, OPENING),

    (OPENING_UNPROBED, Input.CONNECTED):     (ADOPT, OPEN),
    (OPENING_UNPROBED, Input.FAILED):        (DISCONNECT, CLOSED),
    (OPENING_UNPROBED, Input.REQUEST):       (None, OPENING_UNPROBED),

    (OPEN, Input.EXPIRED):                   (PAUSE, BACKING_OFF),
    (OPEN, Input.ENDED):                     (DISCONNECT, CLOSED),

    (BACKING_OFF, Input.RETRY):              (CONNECT, RENEWING),
    (BACKING_OFF, Input.REQUEST):            (CONNECT, RENEWING),

    (TOLD_TO_WAIT, Input.RETRY):             (CONNECT, RENEWING),
    (TOLD_TO_WAIT, Input.REQUEST):           (None, TOLD_TO_WAIT),

    (RENEWING, Input.CONNECTED):             (ADOPT, OPEN),
    (RENEWING, Input.FAILED):                (PAUSE, BACKING_OFF),
    (RENEWING, Input.TURNED_AWAY):           (PAUSE, TOLD_TO_WAIT),
    (RENEWING, Input.REQUEST):               (None, RENEWING),

    **{(state, Input.CLOSE):                 (DISCONNECT, CLOSED) for state in State},
})
# fmt: on
