"""A verifier's recording of a server.

It was made at the client's end, so it shows in what order things were sent and read. An observer
has to allow that any answer crossed a cancel. Here that can often be ruled out: once a request
that was sent after the cancel has been answered, the server has certainly read the cancel.

Over HTTP there can be several clients. Each has a judge of its own, which holds the server to all
that it would owe that client alone, so nothing that one client does changes what another is owed.
"""

from .judge import ServerJudge

__all__ = ["ServerJudge"]
