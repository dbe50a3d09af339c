"""A server that passes everything on to another server.

The host talks to a `Proxy` as to any server, and the proxy is a `Client` of the real one. Each link
has its own dispatcher, so neither side's mistakes reach the other.

A server may keep anything for its client, so each of its processes has one `ProcessOwner` for life:
a session or a principal. The owner's `Upstream` keeps that process running, and `Owners` finds the
owner of each request. `translate` maps one era's messages to the other's.
"""

from .proxy import Proxy

__all__ = ["Proxy"]
