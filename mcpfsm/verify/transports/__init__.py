"""Reaching the peer under test: a process, a URL, or an object in this process."""
