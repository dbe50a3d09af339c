"""What has been learnt of a client, which its runs are compared with."""

from typing import Any

from attrs import Factory, define, evolve

from ....core.vocabulary import META_CLIENT_INFO, VERSIONS, member
from ....monitor.acts import obstacles_key
from ....monitor.details import Known
from ....monitor.messages import OPENING_METHODS
from ....monitor.steps import Script
from .held import HeldRequest

_SHORTEST_WAIT = 0.4


@define
class ClientProfile:
    timeout: float
    #: The part that verdicts rest on, and that a recording therefore holds.
    known: Known = Factory(Known)
    name: str = ""
    #: The revisions in which it has sent requests. The set is replaced and never changed.
    versions: frozenset[str] = frozenset()
    #: It fails even under the plain ordering, but broke a rule there. So the run ends with a report
    #: of that rule, and not with an error.
    is_at_fault: bool = False
    #: Its first request is of 2026-07-28.
    opens_modern: bool = False
    #: Some request of its has had a progress token.
    wants_progress: bool = False
    follows_cursors: bool = False

    # From the plain ordering.
    #: The seconds until its first message.
    startup: float = 0.0
    #: The longest that it was quiet while it was owed nothing.
    longest_pause: float = 0.0
    #: The methods of its requests, in order.
    methods: list[str] = Factory(list)

    #: How long it was quiet before it failed. A shorter wait would take that failure for a hang.
    pause_before_failure: float = 0.0
    #: It has been seen to wait for an answer for longer than `timeout`.
    outwaits_timeout: bool = False

    @property
    def short_wait(self) -> float:
        return min(_SHORTEST_WAIT + 2 * self.longest_pause, self.full_wait)

    @property
    def full_wait(self) -> float:
        return self.timeout + self.longest_pause

    def learn(self, **changes: Any) -> None:
        self.known = evolve(self.known, **changes)

    def note_obstacles(self, obstacles: Script, *, gets_past: bool) -> None:
        """The first run that had these and no other step is the one that counts."""
        if (key := obstacles_key(obstacles)) not in self.known.gets_past:
            self.learn(gets_past=self.known.gets_past | {key: gets_past})

    def note_request(self, request: HeldRequest) -> None:
        meta = request.seen.meta
        info = member(request.params, "clientInfo") or member(meta, META_CLIENT_INFO)
        if info and not self.name:
            self.name = f"{info.get('name')} {info.get('version', '')}".strip()[:100]
        if request.method != "ping":
            self.follows_cursors |= isinstance(request.params.get("cursor"), str)
            self.wants_progress |= "progressToken" in meta
            if request.version in VERSIONS and request.method not in OPENING_METHODS:
                self.versions |= {str(request.version)}
