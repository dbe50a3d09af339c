"""Property-based verification of an MCP peer. It needs the extra `verify`.

    verify(["node", "server.js"], calls={"echo": {"text": "hi"}}).check()

A run passes through five packages, each of which imports only those before it:

    transports  reach the peer under test
    judge       turns what was said on one connection into `Evidence` of broken rules
    play        makes the moves, as the rules of a Hypothesis state machine
    search      spends the budget: plays connections, then shrinks and confirms their evidence
    reports     groups the confirmed cases by cause, and writes them out

`search` and `reports` do not know which side is under test. A `play.role.Role` tells them.
"""

from . import strategies
from .api import replay, verify
from .errors import VerifyError
from .play.client.machine import ClientMachine
from .reports.finding import Finding
from .reports.report import Report

__all__ = ["ClientMachine", "Finding", "Report", "VerifyError", "replay", "strategies", "verify"]
