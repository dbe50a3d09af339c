"""Holding tools to the order of a `Workflow`. Only a server that has one imports this."""
