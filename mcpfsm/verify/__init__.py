"""Property-based verification of an MCP peer. It needs the extra `verify`.

    verify(["node", "server.js"], calls={"echo": {"text": "hi"}}).check()
    verify_client(["node", "client.js", "{server}"]).check()
    simulate(build, calls={"buy": {}}, invariant=served_once).check()

A run passes through five packages, each of which imports only those before it:

    transports  reach the peer under test
    evidence    records one connection, and keeps the steps behind each verdict of the monitor's
    play        makes the moves and waits, as the rules of a Hypothesis state machine
    search      spends the budget: plays connections, then shrinks and confirms their evidence
    reports     groups the confirmed cases by cause, and writes them out

`search` and `reports` do not know which side is under test. A `play.role.Role` tells them.
`simulate` shares only the reports with these. It plays on virtual time, in `simulator`.
"""

from . import strategies
from .api import replay, verify
from .client_api import replay_client, verify_client
from .errors import VerifyError
from .play.as_client.machine import ClientMachine
from .play.as_server.machine import ServerMachine
from .reports.finding import Finding
from .reports.report import Report
from .simulator.api import simulate

__all__ = [
    "ClientMachine",
    "Finding",
    "Report",
    "ServerMachine",
    "VerifyError",
    "replay",
    "replay_client",
    "simulate",
    "strategies",
    "verify",
    "verify_client",
]
