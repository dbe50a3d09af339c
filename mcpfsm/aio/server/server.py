"""An MCP server made of handlers."""

import inspect
from collections.abc import Callable, Coroutine, Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar, Unpack, cast

from attrs import evolve

from ...core.config import ServerConfig
from ...core.methods import MAY_NEED_INPUT, METHODS, Method, as_method, declares
from ...core.session import Session
from ...core.vocabulary import SERVER, Json
from ..capabilities import declaring, merged
from ..errors import RpcError
from .base import NotificationHandler, ServerOptions
from .call import Call, Handler, Result, copy_of
from .defaults import default_handler, method_not_found
from .stdio import RunnableServer

if TYPE_CHECKING:  # Only a server that has tasks pays for importing them.
    from ...core.tasks.requests import TaskSupport
    from ...core.workflows.workflow import Workflow
    from .tasks.options import TaskOptions
    from .tasks.service import TaskService

HandlerT = TypeVar("HandlerT", bound=Callable[[Call], Coroutine[Any, Any, Result]])

ANSWERED_BY_THE_DISPATCHER = (
    "initialize",
    "ping",
    "server/discover",
    "logging/setLevel",
    "subscriptions/listen",
    "notifications/initialized",
    "notifications/cancelled",
)
#: The dispatcher reads the `uri` of these again when they are answered.
_READ_AGAIN = ("resources/subscribe", "resources/unsubscribe")


class Server(RunnableServer):
    """Register a handler for each method, and the capabilities follow.

    What no handler implies is an option: `logging`, `list_changed` (any of "tools", "prompts" and
    "resources"), `subscribe` and `extensions`. A client has `state_lifetime` seconds to answer a
    question. `task_options` says how tasks and the calls that wait for answers are kept.
    `state_key` is for handlers with `rerun=True`. `workflows` hold tools to an order. The other
    options are those of `ServerConfig`, and `capabilities` adds to what the handlers imply.
    """

    def __init__(
        self,
        name: str,
        version: str,
        *,
        logging: bool = False,
        list_changed: Iterable[str] = (),
        subscribe: bool = False,
        extensions: Json | None = None,
        state_key: bytes | str | None = None,
        state_lifetime: float = 600,
        task_options: "TaskOptions | None" = None,
        workflows: "Iterable[Workflow]" = (),
        **options: Unpack[ServerOptions],
    ) -> None:
        # A server's requests are questions, and a person needs as long for one in either era.
        options.setdefault("request_timeout", state_lifetime)
        config = ServerConfig(name, version, **options)
        super().__init__(config, state_key, state_lifetime, task_options, workflows)
        self._logging, self._extensions = logging, extensions or {}
        features = [list_changed] if isinstance(list_changed, str) else list_changed
        self._flags = [(feature, "listChanged") for feature in features]
        self._flags += [("resources", "subscribe")] if subscribe else []
        self._methods: dict[str, Method] = {}
        self._handlers: dict[str, Handler] = {}
        self._default_handlers: dict[str, Handler] = {}
        self._notification_handlers: dict[str, NotificationHandler] = {}
        self._tasks: TaskService | None = None

    def handler(
        self,
        method: str | Method,
        *,
        as_task: "TaskSupport | Mapping[str, TaskSupport] | None" = None,
        rerun: bool = False,
    ) -> Callable[[HandlerT], HandlerT]:
        """Register `async def handle(call: Call) -> dict` for a request method.

        Pass a `Method` for one of your own that an experimental capability or extension gates.
        For `tools/call`, `as_task` says that a call may ("optional") or must ("required") run as
        a task: for every tool, or as a mapping from the names of some.

        With `rerun`, a 2026-07-28 call that asks is not kept. Guards, middleware and the handler
        run again from the top for each round, on any worker that has the same `state_key`.
        """

        named = self._method_named(method)
        if as_task is not None and named.name != "tools/call":
            raise ValueError(f"Only tools/call can run as a task, not {named.name}.")
        if rerun and named.name not in MAY_NEED_INPUT:
            raise ValueError(f"Only {', '.join(MAY_NEED_INPUT)} can be rerun, not {named.name}.")

        def register(given: HandlerT) -> HandlerT:
            handle = cast(Handler, given)
            name = self._register(named, handle, is_request=True)
            self._handlers[name] = _on_a_copy(handle) if name in _READ_AGAIN else handle
            if rerun:
                self.rerun_methods.add(name)
            if as_task is not None:
                self._serve_tasks(as_task, handle)
            return given

        return register

    def notification_handler(
        self, method: str | Method
    ) -> Callable[[NotificationHandler], NotificationHandler]:
        """Register `async def handle(params: dict)` for a client's notification."""

        named = self._method_named(method)

        def register(handle: NotificationHandler) -> NotificationHandler:
            self._notification_handlers[self._register(named, handle, is_request=False)] = handle
            return handle

        return register

    async def finish_task(self, task_id: str, outcome: Json | RpcError) -> bool:
        """End a task that was handed over, from any process that has the same store.

        False if it had ended or expired already. Raises `LookupError` if this process's store never
        had the task, and `ConnectionError` if the store cannot be reached.
        """
        if self._tasks is None:
            raise RuntimeError("This server has no tasks. Give its tools/call handler as_task.")
        return await self._tasks.finish(task_id, outcome)

    def handler_for(self, method: str) -> Handler:
        return self._handlers.get(method) or self._default_handlers.get(method, method_not_found)

    def has_handler(self, method: str) -> bool:
        return method in self._handlers

    def notification_handler_for(self, method: str, session: Session) -> NotificationHandler | None:
        return self._notification_handlers.get(method)

    def complete_config(self, given: ServerConfig) -> ServerConfig:
        capabilities = self._capabilities(given.capabilities)
        for name, method in METHODS.items():
            is_ours = method.sender is not SERVER and not name.startswith("notifications/")
            if is_ours and method.capability and declares(capabilities, method.capability):
                self._default_handlers[name] = default_handler(name)
        decides_subscriptions = "resources/subscribe" in self._handlers or bool(
            given.lifecycle and given.lifecycle._has_guard_on("resources/subscribe")
        )
        methods = {method.name: method for method in given.methods} | self._methods
        if self._tasks is not None:
            if own := sorted(self._tasks.handlers.keys() & methods.keys()):
                raise ValueError(f"With as_task, mcpfsm answers {own[0]}. Drop your own.")
            self._default_handlers |= self._tasks.handlers
        return evolve(
            given,
            capabilities=capabilities,
            methods=methods.values(),
            _lists_tasks_by_principal=self._tasks is not None and not self.has_one_client,
            check_subresources=True,
            _check_every_update=not decides_subscriptions,
        )

    def _serve_tasks(
        self, support: "TaskSupport | Mapping[str, TaskSupport]", handle: Handler
    ) -> None:
        from .tasks.service import TaskService

        tasks = self._tasks = TaskService(support, self.jobs)
        self.middleware_layers.insert(0, tasks.outermost_layer)
        self._handlers["tools/call"] = tasks.around_handler(handle)

    def _capabilities(self, given: Json) -> Json:
        paths = [self._methods[name].capability for name in self._handlers]
        features = {path[0] for path in paths if path} | set(given)
        for feature, flag in self._flags:
            if feature not in features or feature not in ("tools", "prompts", "resources"):
                raise ValueError(f"{flag} is set for {feature!r}, but no handler serves that.")
            paths.append((feature, flag))
        if "tasks" in features and "tools/call" in self._handlers:
            paths.append(("tasks", "requests", "tools", "call"))
        if self._tasks is not None:
            paths += self._tasks.capabilities
        if self._logging:
            paths.append(("logging",))
        extensions = {"extensions": self._extensions} if self._extensions else {}
        return merged(merged(declaring(paths), extensions), given)

    def _method_named(self, method: str | Method) -> Method:
        """A name stands for the `Method` in the option `methods`, if there is one."""
        given = [each for each in self._given.methods if each.name == method]
        return given[-1] if given else as_method(method)

    def _register(self, method: Method, handle: object, *, is_request: bool) -> str:
        name = method.name
        self._require_unstarted(name)
        if name in ANSWERED_BY_THE_DISPATCHER or method.sender is SERVER:
            raise ValueError(f"{name} takes no handler: mcpfsm answers it, or servers send it.")
        if name.startswith("notifications/") == is_request:
            raise ValueError(f"Use {'notification_handler' if is_request else 'handler'}: {name}.")
        if name in self._methods:
            raise ValueError(f"{name} has a handler already.")
        if not inspect.iscoroutinefunction(handle):
            raise TypeError(f"The handler for {name} has to be an async def.")
        self._methods[name] = method
        return name


def _on_a_copy(handle: Handler) -> Handler:
    """Let a handler change its params without changing the request."""

    async def copy_and_handle(call: Call) -> Json:
        call.params = copy_of(call.params)
        return await handle(call)

    return copy_and_handle
