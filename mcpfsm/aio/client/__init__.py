"""The asyncio client, and its transports other than HTTP."""

from .client import Client

__all__ = ["Client"]
