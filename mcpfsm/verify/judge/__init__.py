"""Deciding what the peer under test is to blame for. Nothing here does I/O or waits.

`server` judges a server, with the modules beside it, and the package `client` judges a client.

A *breach* is the peer's breaking of a rule. A *mistake* is the verifier's own, made on purpose.
"""
