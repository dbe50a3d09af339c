"""Property-based verification of any MCP server. It needs the extra `verify`.

    verify(["node", "server.js"], calls={"echo": {"text": "hi"}}).check()

`survey.py` learns what the server speaks. `machine.py` then plays the client, one `moves.py` move
at a time, over one of the `links.py`. `referee.py` decides what the server is to blame for, and
`cases.py` shrinks and confirms each suspicion before it becomes a `Finding`.
"""

from . import strategies
from .api import replay, verify
from .links import VerifyError
from .machine import ClientMachine
from .report import Finding, Report

__all__ = ["ClientMachine", "Finding", "Report", "VerifyError", "replay", "strategies", "verify"]
