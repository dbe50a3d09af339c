"""The asyncio server: handlers, the driver that runs them, and the stdio transport."""

from .server import Server

__all__ = ["Server"]
