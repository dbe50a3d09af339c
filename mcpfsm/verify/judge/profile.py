"""What is known of a server across connections: what it speaks, what it serves, and how fast."""

import json

from attrs import Factory, define, field

from ...core.vocabulary import MODERN, Json, member
from ..messages import is_modern, params_of
from ..steps import Script

#: A call that takes this long leaves time to cancel it, or to overlap it with another.
SLOW_SECONDS = 0.08
_SHORTEST_WAIT = 0.1
_LONGEST_START = 30.0


def request_key(request: Json) -> str:
    """What two requests have in common if they ask for the same work."""
    params = params_of(request)
    particulars = (params.get(key) for key in ("name", "arguments", "uri", "cursor"))
    return json.dumps([request.get("method"), *particulars])


@define
class Profile:
    #: How long a reply may take before it counts as a hang.
    timeout: float
    #: The params of each `tools/call` that may be made.
    calls: list[Json] = Factory(list)

    #: The server's capabilities in each revision that it speaks.
    capabilities: dict[str, Json] = Factory(dict)
    #: The handshake revisions that it has named as its own, in any answer.
    claimed_versions: set[str] = Factory(set)
    identity: Json = Factory(dict)
    #: The items of each list, by the method that gave them.
    lists: dict[str, list[Json]] = Factory(dict)
    #: The lists that have further pages.
    partial_lists: set[str] = Factory(set)
    #: The key of each request that a new connection served, and whether in 2026-07-28.
    served: set[tuple[str, bool]] = Factory(set)
    #: How long each call takes, left alone.
    durations: dict[str, float] = Factory(dict)
    #: The same for each call as a task, from its creation until it was seen to have ended.
    task_durations: dict[str, float] = Factory(dict)
    #: The tools that 2025-11-25 lists as "optional" or "required" tasks.
    task_support: dict[str, str] = Factory(dict)
    #: The content of each call that gave the same one twice.
    stable_content: dict[str, object] = Factory(dict)
    #: The tools of which some call has succeeded, and the first error of each tool.
    succeeding_tools: set[str] = Factory(set)
    tool_errors: dict[str, str] = Factory(dict)
    #: The calls that have been seen to ask the client something.
    asking: set[str] = Factory(set)
    #: It has been seen to answer one request while a slow call ran.
    is_concurrent: bool = False
    #: The time to the first answer.
    startup: float | None = None
    _latencies: dict[str, float] = field(factory=dict, init=False)

    @property
    def speaks_modern(self) -> bool:
        return MODERN in self.capabilities

    @property
    def handshake_versions(self) -> list[str]:
        return sorted(self.capabilities.keys() - {MODERN})

    @property
    def speaks_both_eras(self) -> bool:
        return self.speaks_modern and len(self.capabilities) > 1

    @property
    def name(self) -> str:
        return " ".join(str(self.identity.get(key, "")) for key in ("name", "version")).strip()

    @property
    def has_slow_call(self) -> bool:
        return any(seconds >= SLOW_SECONDS for seconds in self.durations.values())

    @property
    def longest_call(self) -> float:
        """How long a call that has not been timed yet may take."""
        return 4 * self.timeout

    def notes_on(self, script: Script) -> list[Json]:
        """What is known of a script's slow calls and tasks, for `take_notes` in a replay."""
        requests = {request_key(m): m for step in script for m in step.members if self.duration(m)}
        keys = {request_key(message) for step in script for message in step.members}
        of_tasks: list[Json] = [
            {"task": key, "seconds": round(seconds, 3)}
            for key, seconds in self.task_durations.items()
            if key in keys
        ]
        of_tasks += [{"taskSupport": self.task_support}] if self.task_support else []
        return of_tasks + [
            {
                "work": key,
                "seconds": round(self.durations[key], 3),
                "succeeds": self.serves(request),
                "content": self.stable_content.get(key),
            }
            for key, request in requests.items()
        ]

    def take_notes(self, notes: object) -> None:
        for note in notes if isinstance(notes, list) else ():
            match note:
                case {"task": str(key), "seconds": int(seconds) | float(seconds)}:
                    self.task_durations[key] = min(seconds, self.longest_call)
                case {"taskSupport": dict(support)}:
                    self.task_support |= support
                case {"work": str(key), "seconds": int(seconds) | float(seconds)}:
                    self.durations[key] = min(seconds, self.longest_call)
                    if note.get("succeeds"):
                        self.served |= {(key, False), (key, True)}
                    if note.get("content") is not None:
                        self.stable_content[key] = note["content"]

    def names_in(self, method: str, key: str) -> list[str]:
        """The name or URI of each listed item that needs no arguments."""
        items = (item for item in self.lists.get(method, ()) if not item.get("arguments"))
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

    def serves(self, request: Json) -> bool:
        is_retry = "inputResponses" in params_of(request)
        return not is_retry and (request_key(request), is_modern(request)) in self.served

    def duration(self, request: Json) -> float:
        """How long a slow call takes. For anything else, zero."""
        if request.get("method") != "tools/call":
            return 0.0
        seconds = self.durations.get(request_key(request), 0.0)
        return seconds if seconds >= SLOW_SECONDS else 0.0

    def task_duration(self, key: str) -> float:
        return self.task_durations.get(key) or self.durations.get(key, 0.0)

    def note_task_support(self, tools: list[Json]) -> None:
        for tool in tools:
            support = member(tool, "execution").get("taskSupport")
            if support in ("optional", "required"):
                self.task_support[str(tool.get("name"))] = support

    def note_call(self, params: Json, answer: Json) -> None:
        if not any(call["name"] == params.get("name") for call in self.calls):
            return
        result = member(answer, "result")
        match result, member(answer, "error"):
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
