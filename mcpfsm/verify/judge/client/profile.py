"""What has been learnt of a client, which its runs are compared with."""

import json
from collections import Counter

from attrs import Factory, define

from ...steps import Script

_SHORTEST_WAIT = 0.4


@define
class ClientProfile:
    timeout: float
    name: str = ""
    #: The revisions in which it has sent requests. The set is replaced and never changed.
    versions: frozenset[str] = frozenset()
    #: It has been seen to do its work and exit with 0. Until then, a failure proves nothing.
    succeeds: bool = False
    #: It fails even under the plain ordering, but broke a rule there. So the run ends with a report
    #: of that rule, and not with an error.
    is_at_fault: bool = False
    #: Its first request is of 2026-07-28.
    opens_modern: bool = False
    #: It sends `initialize` if that request gets -32601.
    falls_back: bool = False
    #: Some request of its has had a progress token.
    wants_progress: bool = False

    # From the plain ordering.
    #: The seconds until its first message.
    startup: float = 0.0
    #: The longest that it was quiet while it was owed nothing.
    longest_pause: float = 0.0
    #: The methods of its requests, in order, and how many there were with each key.
    methods: list[str] = Factory(list)
    request_counts: Counter[str] = Factory(Counter)

    #: How long it was quiet before it failed. A shorter wait would take that failure for a hang.
    pause_before_failure: float = 0.0
    #: It has been seen to wait for an answer for longer than `timeout`.
    outwaits_timeout: bool = False
    #: Whether it succeeds in spite of some obstacles, by `key_of` them.
    overcomes: dict[str, bool] = Factory(dict)

    @property
    def short_wait(self) -> float:
        return min(_SHORTEST_WAIT + 2 * self.longest_pause, self.full_wait)

    @property
    def full_wait(self) -> float:
        return self.timeout + self.longest_pause


def key_of(obstacles: Script) -> str:
    messages = ({**(step.message or {}), "id": None} for step in obstacles)
    return json.dumps([[step.extra for step in obstacles], *messages], sort_keys=True)
