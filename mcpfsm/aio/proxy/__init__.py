"""A server that passes everything on to another server. It uses only mcpfsm's public API.

The host talks to a `Proxy` as to any server, and the proxy is a `Client` of the real one, which is
called the upstream. Each link has its own dispatcher, so neither side's mistakes reach the other.

A `Target` opens connections to the server. An `Upstream` keeps one of them open. A `Group` is the
callers who may share upstreams, and the `Pool` holds the groups. `translate` maps one era's
messages to the other's, and `parking` holds an old server's call while a new host answers.
"""

from .proxy import Proxy

__all__ = ["Proxy"]
