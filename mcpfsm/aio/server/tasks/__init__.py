"""Running tool calls as tasks. Only a server that has some imports this.

`service.py` answers the client, a `Job` runs one handler, and both change a task only through the
`TaskKeeper`, which fires the task machine on what is in the store.
"""
