"""What is known of a server across connections: what it speaks, what it serves, and how fast."""

from collections.abc import Sequence
from typing import Any

from attrs import Factory, define, evolve, field

from ....core.vocabulary import Json, member
from ....core.workflows.workflow import Workflow
from ....monitor.details import Known
from ....monitor.messages import members_of, work_of
from ....monitor.requests import SeenRequest

_SHORTEST_WAIT = 0.1
_LONGEST_START = 30.0


@define
class ServerProfile:
    #: How long a reply may take before it counts as a hang.
    timeout: float
    #: The params of each `tools/call` that may be made.
    calls: list[Json] = Factory(list)
    #: The tools that are marked as read-only may be called too. The survey adds to `calls`.
    calls_read_only: bool = False
    #: Those of a server in this process.
    workflows: Sequence[Workflow] = ()

    #: The part that verdicts rest on, and that a recording therefore holds.
    known: Known = Factory(Known)
    #: The server's capabilities in each revision that it speaks.
    capabilities: dict[str, Json] = Factory(dict)
    identity: Json = Factory(dict)
    #: The items of each list, by the method that gave them.
    lists: dict[str, list[Json]] = Factory(dict)
    #: The lists that have further pages.
    partial_lists: set[str] = Factory(set)
    #: The tools of which some call has succeeded, and the first error of each tool.
    succeeding_tools: set[str] = Factory(set)
    tool_errors: dict[str, str] = Factory(dict)
    #: On the read-only tools that could not be called.
    warnings: list[str] = Factory(list)
    #: The `work` of each call that has been seen to ask the client something.
    asking: set[str] = Factory(set)
    #: It has been seen to answer one request while a slow call ran.
    is_concurrent: bool = False
    #: The time to the first answer.
    startup: float | None = None
    _latencies: dict[str, float] = field(factory=dict, init=False)

    @property
    def speaks_modern(self) -> bool:
        return self.known.speaks_modern

    @property
    def handshake_versions(self) -> list[str]:
        return self.known.handshake_versions

    @property
    def speaks_both_eras(self) -> bool:
        return self.speaks_modern and len(self.capabilities) > 1

    @property
    def name(self) -> str:
        return " ".join(str(self.identity.get(key, "")) for key in ("name", "version")).strip()

    @property
    def longest_call(self) -> float:
        """How long a call that has not been timed yet may take."""
        return 4 * self.timeout

    def learn(self, **more: Any) -> None:
        """Add to the lists and the dicts of `known`."""
        for name, added in more.items():
            had = getattr(self.known, name)
            merged: Any = had | added if isinstance(had, dict) else sorted({*had, *added})
            if merged != had:
                self.known = evolve(self.known, **{name: merged})

    def note_revision(self, version: str, capabilities: Json) -> None:
        self.capabilities[version] = capabilities
        self.learn(versions=[version])

    def take_over(self, saved: Known) -> None:
        """What a saved trace knows of slow calls and tasks, which a replay may not try out."""
        slow = [work for work in saved.seconds if saved.duration(work)]
        self.learn(
            seconds={work: min(saved.seconds[work], self.longest_call) for work in slow},
            task_seconds={k: min(v, self.longest_call) for k, v in saved.task_seconds.items()},
            served_in_session=[work for work in slow if work in saved.served_in_session],
            served_modern=[work for work in slow if work in saved.served_modern],
            contents={work: saved.contents[work] for work in slow if work in saved.contents},
            task_support=saved.task_support,
        )

    def names_in(self, method: str, key: str) -> list[str]:
        """The name or URI of each listed item that needs no arguments."""
        items = (
            item
            for item in self.lists.get(method, ())
            if not any(each.get("required") for each in members_of(item.get("arguments")))
        )
        return [item[key] for item in items if isinstance(item.get(key), str)]

    @property
    def may_call_every_tool(self) -> bool:
        """Then even a handler that ignores the tool's name can run nothing that is forbidden."""
        listed = self.lists.get("tools/list")
        allowed = [call["name"] for call in self.calls]
        is_whole = bool(listed) and "tools/list" not in self.partial_lists
        return is_whole and all(tool.get("name") in allowed for tool in listed or ())

    def input_schema(self, tool: object) -> Json:
        listed = (item for item in self.lists.get("tools/list", ()) if item.get("name") == tool)
        return member(next(listed, {}), "inputSchema")

    def duration(self, call: Json) -> float:
        """How long a slow call with these params takes. For any other, zero."""
        return self.known.duration(work_of("tools/call", call))

    def handle_of(self, call: Json) -> str | None:
        """The argument by which one of `calls` names an instance of a workflow, if it lacks it."""
        for workflow in self.workflows if call in self.calls else ():
            if call["name"] in workflow.events and workflow.handle not in call["arguments"]:
                return workflow.handle
        return None

    def asks(self, call: Json) -> bool:
        return work_of("tools/call", call) in self.asking

    def note_task_support(self, tools: list[Json]) -> None:
        for tool in tools:
            support = member(tool, "execution").get("taskSupport")
            if support in ("optional", "required"):
                self.learn(task_support={str(tool.get("name")): support})

    def note_call(self, request: SeenRequest) -> None:
        params = request.params
        if request.result.get("resultType") == "input_required":
            self.asking.add(request.work)
        if not any(call["name"] == params.get("name") for call in self.calls):
            return
        match request.result, request.error:
            case ({"isError": True, "content": [{"text": text}, *_]}, _) | (_, {"message": text}):
                self.tool_errors.setdefault(params["name"], str(text))
            case {"isError": True}, _:
                self.tool_errors.setdefault(params["name"], "")
            case _:
                self.succeeding_tools.add(params["name"])

    def note_latency(self, kind: str, seconds: float) -> None:
        """Keep a fading maximum, so that one stall does not slow the whole run."""
        self._latencies[kind] = max(seconds, 0.7 * self._latencies.get(kind, 0.0))

    def wait_seconds(self, kind: str, *, in_full: bool) -> float:
        """How long to wait: enough to suspect a fault or, `in_full`, enough to report one."""
        return (self.timeout if in_full else _SHORTEST_WAIT) + 3 * self._latencies.get(kind, 0.0)

    def start_seconds(self, *, in_full: bool) -> float:
        if self.startup is None:
            return max(_LONGEST_START, self.timeout)
        return 5 * self.startup if in_full else 2 * self.startup
