"""Hypothesis strategies for what a client may vary. Each shrinks towards the plainest form."""

from typing import Literal

from attrs import frozen
from hypothesis import strategies as st

from ..core.vocabulary import LOG_LEVELS, Json, RequestId
from ..monitor.steps import Pace

__all__ = ["Manner", "Pace", "client_capabilities", "manners", "request_ids"]

ALL_CAPABILITIES: Json = {
    "roots": {"listChanged": True},
    "sampling": {},
    "elicitation": {"form": {}, "url": {}},
}
NON_ASCII_ID = "é\u2028😀"
# All legal. The largest is the last integer that JavaScript can tell from its neighbours.
AWKWARD_IDS = (
    0,
    "77",
    "1",
    "",
    "0",
    -1,
    "a",
    2**31,
    2**53 - 1,
    "null",
    NON_ASCII_ID,
    'a "b"',
    "x" * 300,
)

#: Legal ids that servers get wrong.
request_ids: st.SearchStrategy[RequestId] = st.sampled_from(AWKWARD_IDS)
client_capabilities: st.SearchStrategy[Json] = st.sampled_from(
    (
        {},
        ALL_CAPABILITIES,
        {"roots": {}, "sampling": {}, "elicitation": {}},
        {**ALL_CAPABILITIES, "experimental": {"example.com/x": {}}, "example.com/unknown": {}},
        ALL_CAPABILITIES,
        {"roots": {"listChanged": True}},
        {"sampling": {}},
        {"elicitation": {}},
        {"elicitation": {"url": {}}},
    )
)


@frozen(kw_only=True)
class Manner:
    """How a message is sent, whatever it says."""

    pace: Pace = Pace.PROMPT
    #: In two writes.
    split: bool = False
    #: `None` is the next number. So is an id that may not be used again yet.
    id: RequestId | None = None
    #: Ask for progress, under a new token or under that of a request that has ended.
    token: Literal["new", "used"] | None = None
    #: For a 2026-07-28 request. `None` is those that the connection began with.
    capabilities: Json | None = None
    log_level: str | None = None
    #: With spaces, with `\u` escapes, and with its members in reverse order.
    loose: bool = False


_PACES = (*[Pace.PROMPT] * 11, Pace.JOINED, Pace.JOINED, Pace.HURRIED, Pace.MIDWAY)
# Draws are repeated to weight them: most messages should be ordinary in most respects.
manners: st.SearchStrategy[Manner] = st.builds(
    Manner,
    pace=st.sampled_from(_PACES),
    split=st.sampled_from([False] * 11 + [True]),
    id=st.sampled_from([None] * 30 + [0, 0, 1, 1, 2, *AWKWARD_IDS]),
    token=st.sampled_from((None, "new", "used")),
    capabilities=st.none() | client_capabilities,
    log_level=st.sampled_from((*[None] * 6, "debug", "debug", *LOG_LEVELS[1:5])),
    loose=st.sampled_from([False] * 19 + [True]),
)
