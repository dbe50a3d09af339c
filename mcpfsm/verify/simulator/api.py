"""`simulate`: a user's server and invariant, under the scripts that seeds draw."""

import asyncio
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING, Literal, TypeVar

from ...aio.server.base import BaseServer
from ...core.violation import Level
from ...diagram import sequence_diagram
from ...diagram.draw import Format
from ...monitor.record import Record
from ..api import Calls, params_of
from ..reports.finding import Finding
from ..reports.report import Report
from .script import Script

if TYPE_CHECKING:  # Importing httpx2 takes a while.
    from .trial import Trial

ServerT = TypeVar("ServerT", bound=BaseServer)

_NO_REDIS = (
    "Without the packages lupa and redis, two workers share no sessions or tasks, so each client "
    "kept to one of them."
)


class SimulationReport(Report):
    def summary(self, *, verbose: bool = False) -> str:
        """What `verbose` adds is the search's coverage of the table, which is not counted here."""
        return super().summary()

    def diagram(self, format: Format = "mermaid") -> str:
        """The sequence diagram of the first finding."""
        if (format != "mermaid" and format != "svg") or not self.findings:
            raise ValueError(
                "A simulation is drawn in mermaid or svg, and only if it has a finding."
            )
        records = [Record.from_json(each) for each in self.findings[0].trace]
        return sequence_diagram(records, limit=len(records), format=format)


def simulate(
    build: Callable[[], ServerT],
    *,
    calls: Calls = (),
    invariant: Callable[[ServerT], bool | None],
    runs: int = 1000,
    seed: int | None = None,
    principals: Sequence[str | None] = ("ada", "bob"),
    workers: Literal[1, 2] = 2,
) -> Report:
    """Search for an order of calls that breaks `invariant`, on virtual time.

    `build` makes a new server, once for each worker of each run. Clients of both eras, named by
    `principals`, make the `calls` and call the tools of its workflows, and they overlap, cancel,
    decline, vanish and repeat.
    `invariant(server)` is called whenever a worker has run. It asserts, or returns False.
    The runs have the seeds from `seed` on, and end with the first in which the invariant fails.
    Raises `VerifyError` if the server waits for something that virtual time cannot.
    """
    from .trial import INVARIANT, UNCAUGHT, WORKFLOW, Trial, can_share_state

    params = params_of(calls)
    if not callable(build):
        raise TypeError("Give a function that makes a new server, and not the server itself.")
    if isinstance(principals, str) or not all(isinstance(each, str | None) for each in principals):
        raise TypeError('principals is a list of names, such as ["ada"]. None is anonymous.')
    if not principals or runs < 1 or workers not in (1, 2):
        raise ValueError("It takes at least one principal, at least one run, and 1 or 2 workers.")
    first = secrets.randbelow(10**9) if seed is None else seed
    report = SimulationReport(seed=first, judged=[INVARIANT, UNCAUGHT])
    play, began = partial(_play, partial(Trial, build, invariant)), time.monotonic()
    workflows = play(Script(first, 1, (), ())).servers[0].workflows
    report.judged += [WORKFLOW] * bool(workflows)
    for tool in (tool for each in workflows for tool in (each.opened_by, *each.events) if tool):
        if tool not in [each["name"] for each in params]:
            params.append({"name": tool, "arguments": {}})
    if not params:
        raise ValueError('It takes at least one call, such as calls={"buy": {}}.')
    name = getattr(invariant, "__name__", "")
    subjects = {
        INVARIANT: f"{name if name.isidentifier() else 'The invariant'} failed",
        WORKFLOW: "A workflow was left",
    }
    findings: dict[str, Finding] = {}
    #: Why each tool that has yet to succeed last failed.
    unserved = {each["name"]: "No call of it ended." for each in params}
    for run_seed in range(first, first + runs):
        trial = play(Script.draw(run_seed, params, principals, workers, workflows))
        _count(trial, report, unserved)
        for rule in trial.failures:
            if rule not in findings:
                findings[rule] = _finding(rule, subjects.get(rule), trial, play)
        if findings.keys() & subjects:
            break
    else:
        report.warnings += [f"No call of {tool} succeeded. {why}" for tool, why in unserved.items()]
    report.warnings += [_NO_REDIS] * (workers > 1 and not can_share_state())
    report.findings = sorted(findings.values(), key=lambda finding: -finding.level.rank)
    report.seconds = time.monotonic() - began
    return report


def _play(new_trial: Callable[[Script], "Trial"], script: Script) -> "Trial":
    if asyncio._get_running_loop() is None:
        return new_trial(script).play()
    with ThreadPoolExecutor(1) as pool:  # The caller is a coroutine, and a thread has one loop.
        return pool.submit(_play, new_trial, script).result()


def _count(trial: "Trial", report: Report, unserved: dict[str, str]) -> None:
    config, records = trial.servers[0].config, trial.simulation.records
    report.server, report.versions = f"{config.name} {config.version}", list(config.versions)
    report.connections += sum(record.kind == "open" for record in records)
    report.messages += sum(record.kind == "message" for record in records)
    for name, outcome in trial.outcomes:
        if isinstance(outcome, dict) and not outcome.get("isError"):
            unserved.pop(name, None)
        elif name in unserved:
            unserved[name] = f"The last ended with: {outcome}"


def _finding(
    rule: str, subject: str | None, found: "Trial", play: Callable[[Script], "Trial"]
) -> Finding:
    """With no `subject`, what failed is a traceback."""

    def failing(scripts: Iterator[Script]) -> "Trial | None":
        return next((trial for trial in map(play, scripts) if rule in trial.failures), None)

    trial = found
    while simpler := failing(trial.script.simpler()):
        trial = simpler
    is_repeatable = failing(iter([trial.script])) is not None
    said, record_count = trial.failures[rule]
    headline = f"{subject}: {said}" if subject else said.strip().splitlines()[-1]
    return Finding(
        rule=rule,
        level=Level.MUST if subject else Level.SHOULD,
        message=f"{headline.rstrip('.')}. {trial.script}",
        fix=f"To run it again, give simulate seed={trial.script.seed}, runs=1.",
        section="",
        trace=[record.to_json() for record in trial.simulation.records[:record_count]],
        intermittent=not is_repeatable,
        stderr="" if subject else said,
    )
