"""Calls that outlive their request. Only a server that has some imports this.

There are two kinds. A task is one that the client knows of, and polls. A parked call is one that
waits for a 2026-07-28 client's answers, and is a task which the client does not see. For both, a
`Job` runs the handler, and the `TaskKeeper` fires the task machine on what is in the store.
`service.py` answers the requests about tasks, and `parking.py` the retries of parked calls.
"""
