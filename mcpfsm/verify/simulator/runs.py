"""Running a seed, and telling what came of it."""

import hashlib
import json
import re
import shlex
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from attrs import frozen

from ...core.vocabulary import CLIENT
from ...monitor.record import Record
from .invariants import INVARIANTS
from .loop import Stuck
from .plan import Plan
from .scenario import Scenario
from .simulation import Simulation

_BRIEF_CHARACTERS = 200


@frozen
class Run:
    seed: int
    plan: Plan
    #: The name of each invariant that was broken, and the first way in which it was.
    failures: dict[str, str]
    seen: Counter[str]
    seconds: float
    records: list[Record]
    #: What the simulator did, and when.
    notes: list[tuple[float, str]]

    @property
    def trace(self) -> str:
        return "".join(json.dumps(record.to_json()) + "\n" for record in self.records)

    @property
    def digest(self) -> str:
        """Equal for two runs only if the same happened at the same times."""
        times = [record.time for record in self.records]
        told = repr((self.trace, times, self.notes, sorted(self.failures)))
        return hashlib.sha256(told.encode()).hexdigest()

    def timeline(self) -> Iterator[str]:
        events = [(time, f"* {text}") for time, text in self.notes]
        for record in self.records:
            if record.kind == "message":
                arrow = "->" if record.sender is CLIENT else "<-"
                events.append((record.time or 0, f"{record.session} {arrow} {_brief(record)}"))
        for time, text in sorted(events, key=lambda event: event[0]):
            yield f"{time:9.3f} {text}"

    def report(self, folder: Path) -> str:
        """Write the trace into `folder`, and say what went wrong and how to see it again."""
        path = folder / f"seed-{self.seed}.jsonl"
        folder.mkdir(parents=True, exist_ok=True)
        path.write_text(self.trace)
        return "\n".join(
            [
                f"Seed {self.seed}: {self.plan}",
                *(f"  {name}: {how}" for name, how in self.failures.items()),
                f"  Repeat it: python -m {__package__} --seed {self.seed}",
                f"  Draw it:   mcpfsm diagram --limit {len(self.records)} {shlex.quote(str(path))}",
            ]
        )


def _brief(record: Record) -> str:
    """The trace has the whole message."""
    text = re.sub(r'"jsonrpc": "2.0", |  +|"', "", json.dumps(record.message))
    return text.replace("io.modelcontextprotocol/", "")[:_BRIEF_CHARACTERS]


def run_seed(seed: int) -> Run:
    with Simulation(seed) as simulation:
        scenario = Scenario(simulation, Plan.of(seed))
        try:
            simulation.run(scenario.play())
        except Stuck as stuck:
            simulation.errors.append(str(stuck))
        except Exception as error:
            simulation.note_error("The scenario failed.", error)
        failures = {each.__name__: how for each in INVARIANTS if (how := next(each(scenario), ""))}
        plan, seen = scenario.plan, +scenario.books.seen
        seconds = max((record.time or 0 for record in simulation.records), default=0)
    seen[f"server on {plan.server}, proxy on {plan.proxy}"] += 1
    return Run(seed, plan, failures, seen, seconds, simulation.records, simulation.notes)
