"""The tools that run on each instance of a workflow have to form a path along its edges.

This stands between the workflow and the tool. It works out the states that an instance can be in
from the edges and the tools' results alone, and never reads the state that is stored.
"""

import asyncio
from collections.abc import Callable
from functools import partial

from attrs import define

from ...aio import Call
from ...aio.server.base import BaseServer
from ...aio.server.call import Handler
from ...core.vocabulary import Json
from ...core.workflows.workflow import Workflow


def destinations(workflow: Workflow, tool: str, state: str) -> list[str]:
    edges = workflow.events[tool].transitions.get(state, ()) if tool in workflow.events else ()
    return [str(edge.dest or state) for edge in edges]


@define
class _Path:
    principal: str | None
    #: More than one if conditions choose among edges, or if a tool may have acted.
    states: set[str]
    running: str | None = None


class Paths:
    """`on_breach` is told each way in which a tool ran that should not have."""

    def __init__(self, on_breach: Callable[[str], object]) -> None:
        self._on_breach = on_breach
        self._paths: dict[str, _Path] = {}
        self.edges_taken = 0

    def watch(self, server: BaseServer) -> None:
        if (service := server.workflow_service) is None:
            return
        around = service.around

        def watched(handle: Handler, call: Call) -> Handler:
            for workflow in server.workflows if call.method == "tools/call" else ():
                if call.params.get("name") in (workflow.opened_by, *workflow.events):
                    handle = partial(self._run, workflow, handle)
            return around(handle, call)

        service.around = watched  # type: ignore[method-assign]

    async def _run(self, workflow: Workflow, handle: Handler, call: Call) -> Json:
        tool, instance = call.params["name"], call.workflows[workflow.name]
        path = self._paths.setdefault(instance.id, _Path(call.principal, {str(workflow.initial)}))
        if tool == workflow.opened_by:
            return await handle(call)
        before, subject = path.states, f"{tool} ran on an instance of {workflow.name}"
        after = {each for state in before for each in destinations(workflow, tool, state)}
        if not after:
            self._on_breach(f"{subject} that was {' or '.join(sorted(before))}")
        if path.running is not None:
            self._on_breach(f"{subject} before {path.running} had ended")
        if path.principal != call.principal:
            self._on_breach(f"{subject} that is another principal's")
        path.running, path.states = tool, before | after
        try:
            result = await handle(call)
        finally:
            path.running = None
        if isinstance(result, dict) and "content" in result and not _is_cancelling():
            path.states = before if result.get("isError") else after
            self.edges_taken += not result.get("isError")
        return result


def _is_cancelling() -> bool:
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0
