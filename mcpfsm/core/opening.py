"""How a client finds out which era one connection speaks.

It probes with `server/discover`. A handshake-era server answers that with an error of its own
choosing, or not at all, and is then sent `initialize`. But silence may also be a 2026-07-28 server
that starts slowly. So the probe is never withdrawn, and the two requests race: the first to succeed
opens the connection. An `initialize` that succeeds second is still owed its confirmation.

No row leads back to an earlier state, so a server cannot keep a client opening for ever.
"""

from enum import StrEnum, auto

from .config import ClientConfig
from .events import Failed, Response
from .rows import Table
from .vocabulary import HEADER_MISMATCH, MISSING_CAPABILITY, MODERN, UNSUPPORTED_VERSION, member
from .wire import quote

#: With these HTTP statuses the server is busy or out of reach, which says nothing about its era.
TRY_LATER = (408, 429, 502, 503, 504)


class State(StrEnum):
    NEW = auto()
    PROBING = auto()
    PROBING_AGAIN = auto()
    #: A probe that was met with silence may still be answered.
    INITIALIZING = auto()
    #: The server has refused `initialize` and named 2026-07-28.
    LAST_PROBE = auto()
    OPEN = auto()
    FAILED = auto()


class Input(StrEnum):
    BEGIN = auto()
    #: The client's `versions` leave out 2026-07-28, or it has a `first_offer`.
    BEGIN_WITH_HANDSHAKE = auto()

    # What became of a probe.
    DISCOVERED = auto()
    #: An error that lists 2026-07-28, and none of the client's other revisions.
    NAMES_MODERN = auto()
    #: An error that lists 2026-07-28 and a handshake revision of the client's.
    NAMES_BOTH = auto()
    #: Any other error, or silence, where the client has a handshake to fall back on.
    SEEMS_OLD = auto()
    #: A failure that `initialize` would not mend.
    PROBE_FAILED = auto()

    # What became of `initialize`.
    AGREED = auto()
    #: An error that lists 2026-07-28, which the client speaks.
    HANDSHAKE_REFUSED = auto()
    HANDSHAKE_FAILED = auto()


class Effect(StrEnum):
    PROBE = auto()
    INITIALIZE = auto()
    OPEN_MODERN = auto()
    CONFIRM_AND_OPEN = auto()
    CONFIRM = auto()
    LEAVE = auto()


NEW, PROBING, PROBING_AGAIN, INITIALIZING, LAST_PROBE, OPEN, FAILED = State
(
    BEGIN, BEGIN_WITH_HANDSHAKE,
    DISCOVERED, NAMES_MODERN, NAMES_BOTH, SEEMS_OLD, PROBE_FAILED,
    AGREED, HANDSHAKE_REFUSED, HANDSHAKE_FAILED,
) = Input  # fmt: skip
PROBE, INITIALIZE, OPEN_MODERN, CONFIRM_AND_OPEN, CONFIRM, LEAVE = Effect
_NOT_DISCOVERED = (NAMES_MODERN, NAMES_BOTH, SEEMS_OLD, PROBE_FAILED)

# fmt: off
OPENING: Table[State, Input, Effect] = Table("opening", NEW, {
    (NEW, BEGIN):                      (PROBE, PROBING),
    (NEW, BEGIN_WITH_HANDSHAKE):       (INITIALIZE, INITIALIZING),

    (PROBING, DISCOVERED):             (OPEN_MODERN, OPEN),
    (PROBING, NAMES_MODERN):           (PROBE, PROBING_AGAIN),
    (PROBING, NAMES_BOTH):             (PROBE, PROBING_AGAIN),
    (PROBING, SEEMS_OLD):              (INITIALIZE, INITIALIZING),
    (PROBING, PROBE_FAILED):           (LEAVE, FAILED),

    (PROBING_AGAIN, DISCOVERED):       (OPEN_MODERN, OPEN),
    (PROBING_AGAIN, NAMES_MODERN):     (LEAVE, FAILED),
    (PROBING_AGAIN, NAMES_BOTH):       (INITIALIZE, INITIALIZING),
    (PROBING_AGAIN, SEEMS_OLD):        (INITIALIZE, INITIALIZING),
    (PROBING_AGAIN, PROBE_FAILED):     (LEAVE, FAILED),

    (INITIALIZING, AGREED):            (CONFIRM_AND_OPEN, OPEN),
    (INITIALIZING, DISCOVERED):        (OPEN_MODERN, OPEN),
    (INITIALIZING, HANDSHAKE_REFUSED): (PROBE, LAST_PROBE),
    (INITIALIZING, HANDSHAKE_FAILED):  (LEAVE, FAILED),
    **{(INITIALIZING, late):           (None, INITIALIZING) for late in _NOT_DISCOVERED},

    (LAST_PROBE, DISCOVERED):          (OPEN_MODERN, OPEN),
    **{(LAST_PROBE, failure):          (LEAVE, FAILED) for failure in _NOT_DISCOVERED},

    # The request that lost the race.
    (OPEN, AGREED):                    (CONFIRM, OPEN),
    **{(OPEN, late):                   (None, OPEN)
       for late in (DISCOVERED, *_NOT_DISCOVERED, HANDSHAKE_REFUSED, HANDSHAKE_FAILED)},
})
# fmt: on


def input_for(outcome: Response | Failed, config: ClientConfig) -> Input:
    """What the outcome of a probe or of `initialize` means to a client with `config`."""
    has_result = isinstance(outcome, Response) and outcome.result is not None
    offered = _versions_in(outcome)
    names_modern = MODERN in (offered or ()) and MODERN in config.versions
    if outcome.method == "initialize":
        return AGREED if has_result else HANDSHAKE_REFUSED if names_modern else HANDSHAKE_FAILED
    can_fall_back = any(offered is None or each in offered for each in config.handshake_versions)
    if names_modern:
        return DISCOVERED if has_result else NAMES_BOTH if can_fall_back else NAMES_MODERN
    return SEEMS_OLD if can_fall_back and not _bars_fallback(outcome) else PROBE_FAILED


def reason_to_leave(outcome: Response | Failed) -> str:
    if isinstance(outcome, Failed):
        return f"{outcome.method} failed: {outcome.detail}"
    offered = _versions_in(outcome)
    if outcome.method != "initialize" and offered is not None:
        versions = ", ".join(quote(version) for version in offered[:8])
        return f"no usable version: the server offers {versions or 'none'}"
    if (error := outcome.error) is None:
        return f"{outcome.method} failed: the result names no versions"
    return f"{outcome.method} failed: error {error['code']}, {quote(error['message'])}"


def _bars_fallback(outcome: Response | Failed) -> bool:
    if isinstance(outcome, Failed):
        return outcome.status in TRY_LATER
    # Only a 2026-07-28 server sends these, and no other version mends them.
    return (outcome.error or {}).get("code") in (HEADER_MISMATCH, MISSING_CAPABILITY)


def _versions_in(outcome: Response | Failed) -> list[object] | None:
    """The versions that a discover result or a -32022 error lists."""
    if isinstance(outcome, Failed):
        return None
    listed = (outcome.result or {}).get("supportedVersions")
    if outcome.error is not None and outcome.error["code"] == UNSUPPORTED_VERSION:
        listed = member(outcome.error, "data").get("supported")
    return listed if isinstance(listed, list) else None
