"""The server's side of Streamable HTTP, with no I/O.

`endpoint` is what a host calls. Each HTTP request is an `exchange`, which `post` or `sessions`
takes through its steps. A message ends up in a `channel`: one dispatcher, whose output goes back to
the exchanges that asked for it. A 2026-07-28 request has a channel to itself. The requests of a
session share one, which is built from a snapshot in the `store` and dropped when the work is done.

No one place sees the end of all the work, so references are counted.

- A channel counts references, by `retain` and `release`. There is one for each exchange that it is
  serving, each delivery, each background load or save, and each running task, and one while the
  client owes it an answer. At zero the dispatcher is dropped, and a session's idle time begins.
- An exchange counts references too: one until it has been served, and one for each delivery that it
  caused. At zero its bytes stop counting against the `budget`.
- A delivery has one reference to each, which the next tick releases. A host that is still working
  on the event calls `Delivery.hold`, and releases them itself.
"""
