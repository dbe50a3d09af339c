"""Deciding what the peer under test is to blame for. Nothing here does I/O or waits."""
