"""The server's side of Streamable HTTP, with no I/O.

`endpoint` is what a host calls. Each HTTP request is an `exchange`, which `post` or `sessions`
takes through its steps. A message ends up in a `channel`: one dispatcher, whose output goes back to
the exchanges that asked for it. A 2026-07-28 request has a channel to itself. The requests of a
session share one, which is built from a snapshot in the `store` and dropped when the work is done.
"""
