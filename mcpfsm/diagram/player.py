"""The page that plays recorded traffic: a trace, a log, or the findings of a verification."""

import json
import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Protocol

from attrs import frozen

from ..core.lifecycle import STOCK
from ..core.masking import masked, masked_json
from ..core.table import DISCONNECTED, OPEN
from ..core.violation import Level
from ..core.vocabulary import PEER, VERSIONS, Json, Side, member
from ..core.wire import printable, quote
from ..monitor.messages import CANCELLED
from ..monitor.record import Record
from ..trace.diagnosis import Outcome
from .graph import Arrow, Graph
from .lifecycle import GROUP, lifecycle_graph
from .page import link, page
from .steps import Conversation, ShownStep, Stroke, follow, name_of

#: A browser can scroll only so far, and has to hold them all.
MOST_STEPS = 100_000
_LONGEST_JSON = 20_000
#: In indented JSON. Keys are masked in the text, since two in an object may come out alike.
_KEY = re.compile(r'^( +")((?:[^"\\]|\\.)*+)(?=": )', re.MULTILINE)


class Found(Protocol):
    """What a monitor's violation and a verifier's finding have in common."""

    @property
    def rule(self) -> str: ...
    @property
    def level(self) -> Level: ...
    @property
    def message(self) -> str: ...
    @property
    def fix(self) -> str: ...
    @property
    def section(self) -> str: ...


@frozen
class Exhibit:
    """A finding, and the records that show it."""

    finding: Found
    facts: str
    records: Sequence[Record]
    #: The index in `records` of the step that matters.
    position: int | None


def trace_page(records: Iterable[Record], *, title: str = "Trace", limit: int = MOST_STEPS) -> str:
    """A page that steps through the first `limit` records, beside the machine."""
    player = _Player(masked)
    return player.page(title, [player.run(records, limit)])


def report_page(
    title: str, headline: str, summary: str, exhibits: Iterable[Exhibit], mask: Callable[[str], str]
) -> str:
    player, runs = _Player(mask), []
    for exhibit in exhibits:
        run = player.run(exhibit.records, MOST_STEPS)
        finding = player.finding(exhibit.finding, exhibit.facts)
        steps = run["steps"]
        # A finding that took several connections to prove is not seen again in one trace.
        showing = [s for s in steps if any(f["id"] == finding["id"] for f in s["findings"])]
        named = [step for step in steps if step["position"] == exhibit.position]
        for step in (showing or named or steps[-1:])[:1]:
            step["findings"] = [finding, *(f for f in step["findings"] if f["id"] != finding["id"])]
            run["start"] = steps.index(step)
        runs.append(run | {"finding": finding})
    return player.page(title, runs, headline, summary)


class _Player:
    def __init__(self, mask: Callable[[str], str]) -> None:
        self._mask = lru_cache(4096)(mask)
        self._graphs: dict[str, Graph] = {}

    def page(self, title: str, runs: list[Json], headline: str = "", summary: str = "") -> str:
        data = {"headline": self._mask(headline), "summary": self._mask(summary), "runs": runs}
        return page(printable(self._mask(title)), self._graphs, data)

    def run(self, records: Iterable[Record], limit: int) -> Json:
        traffic = follow(records, limit)
        steps: list[Json] = []
        connections = []
        for number, conversation in enumerate(traffic.conversations):
            picture = conversation.revision if conversation.revision in VERSIONS else ""
            if picture not in self._graphs:
                self._graphs[picture] = lifecycle_graph(STOCK, picture or None)
            steps += (
                step | {"connection": number}
                for step in self._steps(conversation, self._graphs[picture])
            )
            status = conversation.outcome.status if conversation.outcome else ""
            name = ", ".join(filter(None, (self._mask(conversation.name), picture, status)))
            connections.append({"name": f"{number + 1}: {name}".strip(": "), "picture": picture})
        steps.sort(key=lambda step: step["position"])
        return {"steps": steps, "connections": connections, "omission": traffic.omission}

    def finding(self, found: Found, facts: str) -> Json:
        return {
            "id": found.rule,
            "level": found.level,
            "reason": printable(self._mask(found.message)),
            "fix": self._mask(found.fix),
            "facts": self._mask(facts),
            "link": link(found.section),
        }

    def _steps(self, conversation: Conversation, graph: Graph) -> Iterator[Json]:
        arrows = {arrow.key for arrow in graph.arrows}
        waiting = _Waiting(self._mask)
        state, position = None, 0
        for step in sorted(conversation.steps + conversation.notes, key=lambda s: s.position):
            before, position = state or DISCONNECTED, step.position
            state = state if step.stroke is Stroke.NOTE else step.state
            source = before if state in OPEN or before not in OPEN else GROUP
            arrow = Arrow(source, state or "").key
            # What stays in its state has taken the loop only if it is a message that broke no rule.
            is_sound = all(each.level is Level.ADVICE for each in step.violations)
            has_moved = state is not before or (is_sound and step.record.kind == "message")
            yield {
                "position": position,
                "line": step.record.line,
                "sender": None if step.stroke is Stroke.NOTE else step.sender,
                "stroke": step.stroke,
                "label": self._mask(step.label),
                "state": state,
                "arrow": arrow if has_moved and arrow in arrows else None,
                "opens": waiting.follow(step),
                "text": self._text(step.record),
                "findings": [self.finding(each, f"By the {each.by}.") for each in step.violations],
            }
        if conversation.outcome:
            yield self._conclusion(conversation.outcome) | {"position": position, "state": state}

    def _conclusion(self, outcome: Outcome) -> Json:
        summary = printable(self._mask(outcome.summary))
        evidence = (f"line {e.line}: {printable(self._mask(e.text))}" for e in outcome.evidence)
        failures = [outcome.failure] if outcome.failure else []
        return {
            "line": outcome.line if failures else None,
            "stroke": "outcome",
            "label": summary,
            "opens": [],
            "text": "\n".join(evidence),
            "findings": [self.finding(each, "The connection failed.") for each in failures],
        }

    def _text(self, record: Record) -> str:
        if record.note is not None:
            return printable(self._mask(record.note.text))
        value = record.message if record.kind == "message" else record.to_json()
        try:
            text = json.dumps(masked_json(value, self._mask), indent=2, ensure_ascii=False)
        except RecursionError:
            return "(nested too deeply to show)"
        text = _KEY.sub(lambda key: key[1] + self._mask(key[2]), text)
        rest = len(text) - _LONGEST_JSON
        return f"{text[:_LONGEST_JSON]}\n({rest} more characters)" if rest > 0 else text


class _Waiting:
    """One connection's requests that have had no answer and no cancel, paired by their ids."""

    def __init__(self, mask: Callable[[str], str]) -> None:
        self._mask = mask
        self._requests: dict[tuple[Side, str], deque[Json]] = defaultdict(deque)

    def follow(self, step: ShownStep) -> list[Json]:
        """The requests that `step` opens. Each is told later `until` which position it is open."""
        value, opened = step.record.message, []
        for message in value if isinstance(value, list) else [value]:
            if not isinstance(message, dict):
                continue
            if "method" not in message:
                self._end(PEER[step.sender], message.get("id"), step)
            elif "id" in message:
                label = printable(self._mask(name_of(message)))
                opened.append({"sender": step.sender, "label": label, "until": None})
                self._requests[step.sender, quote(message["id"])].append(opened[-1])
            elif message["method"] == CANCELLED:
                self._end(step.sender, member(message, "params").get("requestId"), step)
        return opened

    def _end(self, sender: Side, request_id: object, step: ShownStep) -> None:
        if alike := self._requests.get((sender, quote(request_id))):
            alike.popleft()["until"] = step.position
