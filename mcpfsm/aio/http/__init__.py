"""Streamable HTTP in both eras: `HttpApp` serves a `Server`, and `Client` takes a URL.

A request passes through `app`, which finds its era. A 2026-07-28 request gets a `channel` of its
own, with a new dispatcher. A session's requests share one, which `sessions` builds from the
snapshot in the `store` and drops when the work is done. What the dispatcher says goes out through
the `exchange` that asked for it.
"""

from .app import HttpApp

__all__ = ["HttpApp"]
