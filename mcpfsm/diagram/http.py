"""A session as an HTTP client sees it: requests, statuses, and the rules that refuse."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from ..core.connection import ConnectionState
from ..http import rules
from ..http.rules import HTTP_RULES, HttpRule

NO_SESSION, ENDED = "NO_SESSION", "ENDED"
INITIALIZING, READY = ConnectionState.INITIALIZING.name, ConnectionState.READY.name


class Step(NamedTuple):
    """`tests/http/test_diagram.py` takes each of these on a real endpoint."""

    source: str
    request: str
    #: The status, or the rule that refuses it. `None` where no request is made.
    outcome: int | HttpRule | None
    destination: str

    @property
    def label(self) -> str:
        outcome = self.outcome
        if isinstance(outcome, HttpRule):
            return f"{self.request} → {outcome.status} [{outcome.id}]"
        return self.request if outcome is None else f"{self.request} → {outcome}"


STEPS = (
    Step(NO_SESSION, "POST initialize", 200, INITIALIZING),
    Step(NO_SESSION, "POST 2026-07-28 request", 200, NO_SESSION),
    Step(NO_SESSION, "POST with headers unlike its body", rules.HEADER_MATCH, NO_SESSION),
    Step(NO_SESSION, "POST initialize, server full", rules.SESSION_LIMIT, NO_SESSION),
    Step(NO_SESSION, "POST ping, GET, DELETE", rules.SESSION_REQUIRED, NO_SESSION),
    Step(INITIALIZING, "POST notifications/initialized", 202, READY),
    Step(INITIALIZING, "DELETE", 204, ENDED),
    Step(INITIALIZING, "idle timeout", None, ENDED),
    Step(READY, "POST request", 200, READY),
    Step(READY, "POST notification or response", 202, READY),
    Step(READY, "GET", 200, READY),
    Step(READY, "POST subscription, session full", rules.SESSION_SIZE, READY),
    Step(READY, "POST in an unsupported version", rules.VERSION_HEADER, READY),
    Step(READY, "DELETE", 204, ENDED),
    Step(READY, "idle timeout", None, ENDED),
    Step(ENDED, "POST ping, GET, DELETE", rules.SESSION_ENDED, ENDED),
)
_OTHERS = "Other refusals, in any state"


def http_diagram(format: Literal["mermaid", "dot"] = "mermaid") -> str:
    """Draw a session over Streamable HTTP, with the status and the rule of every refusal."""
    writers = {"mermaid": _mermaid, "dot": _dot}
    if format not in writers:
        raise ValueError(f"The format is mermaid or dot; got {format!r}.")
    return "".join(f"{line}\n" for line in writers[format]())


def _boxes() -> dict[str, list[str]]:
    """Each state with the requests that leave it unchanged, and then the remaining refusals."""
    boxes: dict[str, list[str]] = {step.source: [] for step in STEPS}
    for step in STEPS:
        if step.source == step.destination:
            boxes[step.source].append(step.label)
    drawn = {step.outcome for step in STEPS}
    others = (rule for rule in HTTP_RULES.values() if rule.status and rule not in drawn)
    return boxes | {_OTHERS: sorted(f"{rule.status} [{rule.id}]" for rule in others)}


def _moves() -> list[Step]:
    return [step for step in STEPS if step.source != step.destination]


def _mermaid() -> Iterator[str]:
    yield "stateDiagram-v2"
    yield f"    [*] --> {NO_SESSION}"
    yield from (f"    {step.source} --> {step.destination}: {step.label}" for step in _moves())
    for heading, lines in _boxes().items():
        name = "others" if heading == _OTHERS else heading
        yield f"    {name}: {heading}"
        if lines:
            yield f"    {name}: {'<br>'.join(lines)}"


def _dot() -> Iterator[str]:
    font = 'fontname="Helvetica", fontsize=11'
    yield "digraph http {"
    yield "  graph [nodesep=0.6]"
    yield f'  node [shape=box, style="rounded,filled", fillcolor="#eef3fb", {font}]'
    yield f"  edge [{font}]"
    yield "  start [shape=point, width=0.15, fillcolor=black]"
    for heading, lines in _boxes().items():
        rows = "".join(f'<tr><td align="left">{line}</td></tr>' for line in lines)
        label = f'<<table border="0"><tr><td><b>{heading}</b></td></tr>{rows}</table>>'
        shape = ', shape=note, style=""' if heading == _OTHERS else ""
        yield f'  "{heading}" [label={label}{shape}]'
    yield f"  start -> {NO_SESSION}"
    for step in _moves():
        yield f'  {step.source} -> {step.destination} [label=" {step.label} "]'
    yield f'  {{rank=same; {NO_SESSION}; "{_OTHERS}"}}'
    yield "}"
