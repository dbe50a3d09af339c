"""The protocol with no I/O, no asyncio and no clock of its own. Start at `table.py`."""
