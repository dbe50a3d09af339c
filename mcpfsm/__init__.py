"""The Model Context Protocol's lifecycle as one explicit state machine.

This namespace has the core, which does no I/O. `mcpfsm.aio` has the asyncio server and client,
`mcpfsm.trace` reads and checks recordings, `mcpfsm.diagram` draws, and `mcpfsm.verify` tests.
"""

from .core.client import ClientDispatcher
from .core.config import ClientConfig, ServerConfig
from .core.connection import ConnectionState
from .core.events import (
    Agreement,
    Cancelled,
    Closed,
    Event,
    Failed,
    Notification,
    Ready,
    Request,
    Response,
)
from .core.lifecycle import Lifecycle
from .core.message import Message
from .core.methods import Method
from .core.observer import Observer
from .core.outbox import Outgoing
from .core.server import ServerDispatcher
from .core.session import Session
from .core.snapshot import SnapshotError
from .core.violation import Level, LocalProtocolError, Violation
from .core.vocabulary import VERSIONS, Side
from .core.wire import Limits

__version__ = "0.1.0"

__all__ = [
    "VERSIONS",
    "Agreement",
    "Cancelled",
    "ClientConfig",
    "ClientDispatcher",
    "Closed",
    "ConnectionState",
    "Event",
    "Failed",
    "Level",
    "Lifecycle",
    "Limits",
    "LocalProtocolError",
    "Message",
    "Method",
    "Notification",
    "Observer",
    "Outgoing",
    "Ready",
    "Request",
    "Response",
    "ServerConfig",
    "ServerDispatcher",
    "Session",
    "Side",
    "SnapshotError",
    "Violation",
]
