"""The Model Context Protocol's lifecycle as one explicit state machine.

This namespace has the core, which does no I/O. `mcpfsm.aio` has the asyncio server and client,
`mcpfsm.trace` reads and checks recordings, `mcpfsm.diagram` draws, and `mcpfsm.verify` tests.
"""

from typing import TYPE_CHECKING

from . import vocabulary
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
from .core.firing import Firing
from .core.lifecycle import Lifecycle
from .core.machine import LateCallbacks
from .core.message import Message
from .core.methods import Method
from .core.observer import Observer
from .core.outbox import Outgoing
from .core.receipts import Finished
from .core.server import ServerDispatcher
from .core.session import Session
from .core.snapshot import SnapshotError
from .core.tasks.status import TaskStatus
from .core.violation import Level, LocalProtocolError, Violation
from .core.vocabulary import VERSIONS, Side
from .core.wire import Limits

if TYPE_CHECKING:
    from .core.tasks.lifecycle import TaskLifecycle
    from .core.tasks.task import Task
    from .core.workflows.instance import WorkflowInstance
    from .core.workflows.workflow import Workflow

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
    "Finished",
    "Firing",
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
    "Task",
    "TaskLifecycle",
    "TaskStatus",
    "Violation",
    "Workflow",
    "WorkflowInstance",
    "vocabulary",
]

if not TYPE_CHECKING:  # A type checker would take any misspelt name for one of these.

    def __getattr__(name: str) -> object:
        """These machines are imported when they are first used, which most programs never do."""
        if name in ("Task", "TaskLifecycle"):
            from .core.tasks import lifecycle as module
        elif name in ("Workflow", "WorkflowInstance"):
            from .core.workflows import workflow as module
        else:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(module, name)

    def _as_svg(machine: object) -> str:
        """What Jupyter shows of a machine. It is added here, as the core may import no diagram."""
        from .diagram import machine_diagram

        is_own = isinstance(machine, Lifecycle | __getattr__("Workflow"))
        return machine_diagram(machine if is_own else "task", "svg")

    LateCallbacks._repr_svg_ = _as_svg
    del LateCallbacks
