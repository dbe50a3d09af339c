"""The faults that come with an official SDK, and that no common peer provokes.

The author of a server cannot mend these, and no user meets them, so they fail only a strict run.
The list is taken from docs/replays, and tests/verify/test_gate.py holds it to those records.
"""

from ...core.rules.base import Rule
from ...core.rules.modern import version_reject
from ...core.table import RULES
from ...core.vocabulary import CLIENT, META_VERSION, MODERN_VERSIONS, PEER, Json, Side
from ...monitor.messages import members_of, meta_of, params_of
from ...monitor.rules import BATCH_RECEIVE

_DECLARES = RULES["declare-capability"]
_PYTHON_1, _PYTHON_2 = "mcp 1.30.0", "mcp 2.4.1"
_TYPESCRIPT_1 = "@modelcontextprotocol/sdk 1.32.3"
_SERVER_2, _CLIENT_2 = "@modelcontextprotocol/server 2.6.0", "@modelcontextprotocol/client 2.6.0"


def sdks_with(rule: Rule, by: Side, trace: list[Json]) -> tuple[str, ...]:
    """The SDKs that break `rule` in the way that `trace` ends with."""
    sent = [each["message"] for each in trace if each.get("from") == PEER[by] and "message" in each]
    if rule is BATCH_RECEIVE:
        newest = (_CLIENT_2,) if by is CLIENT else ("fastmcp 4.2.10", _SERVER_2)
        return _PYTHON_1, _PYTHON_2, _TYPESCRIPT_1, *newest
    if by is CLIENT or not sent:
        return ()
    last = next(iter(members_of(trace[-1].get("message"))), {})
    if rule is _DECLARES and params_of(last).get("logger") == "mcp.server.exception_handler":
        return (_PYTHON_1,)  # It logs that it cannot read a batch, or a POST that broke off.
    versions = [meta_of(each).get(META_VERSION) for each in members_of(sent[0])]
    if rule is version_reject and "result" in last and any(v in MODERN_VERSIONS for v in versions):
        return (_SERVER_2,)  # It checks the version of the first request only.
    return ()
