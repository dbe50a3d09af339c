"""How calls on one instance take turns. `models/workflow.pml` models this among workers.

A call writes its turn into the stored instance before its tool runs, and takes the turn out in the
same write that stores the new state. So if the call is cancelled or its worker dies, the turn that
it leaves behind shows that the tool may have acted. The instance is then unsettled, and no tool
runs on it until the application has said what happened.

Every input but `call` ends a turn, and counts only for the very turn that it names. So a worker
that was taken for dead can still store its outcome, unless its turn has been settled meanwhile.
"""

from enum import StrEnum, auto

from ..rows import Table


class TurnState(StrEnum):
    free = auto()
    taken = auto()
    unsettled = auto()


class TurnInput(StrEnum):
    call = auto()
    #: The tool has acted.
    succeeded = auto()
    #: The tool has not acted, or never ran.
    failed = auto()
    #: Nobody knows: the call was cancelled, or its worker's lease ran out.
    interrupted = auto()


class TurnEffect(StrEnum):
    run_tool = auto()
    wait = auto()
    #: Ask the application whether the tool of the interrupted turn acted.
    settle = auto()
    store = auto()


_STATE, _INPUT, _EFFECT = TurnState, TurnInput, TurnEffect

TURN = Table[TurnState, TurnInput, TurnEffect](
    "turn",
    _STATE.free,
    {
        (_STATE.free, _INPUT.call): (_EFFECT.run_tool, _STATE.taken),
        (_STATE.taken, _INPUT.call): (_EFFECT.wait, _STATE.taken),
        (_STATE.taken, _INPUT.succeeded): (_EFFECT.store, _STATE.free),
        (_STATE.taken, _INPUT.failed): (None, _STATE.free),
        (_STATE.taken, _INPUT.interrupted): (None, _STATE.unsettled),
        (_STATE.unsettled, _INPUT.call): (_EFFECT.settle, _STATE.taken),
        (_STATE.unsettled, _INPUT.succeeded): (_EFFECT.store, _STATE.free),
        (_STATE.unsettled, _INPUT.failed): (None, _STATE.free),
        (_STATE.unsettled, _INPUT.interrupted): (None, _STATE.unsettled),
    },
)
