"""Running a search or a replay for any role: the options that they share, and the threads."""

import math
import os
import secrets
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial
from typing import Any, TypeAlias

from attrs import frozen

from ..core.violation import Level
from ..monitor.schemas import has_jsonschema
from ..monitor.shapes import has_shapes
from .budget import Budget
from .errors import Stopped
from .play.machine import MoveMachine
from .play.role import PlayedRole
from .reports.baseline import read_baseline
from .reports.build import Reporter
from .reports.report import Report
from .search.replay import Replay, Traces, load
from .search.run import Search

Levels: TypeAlias = Mapping[str, Level | str]
OnProgress: TypeAlias = Callable[[Report], object]
Baseline: TypeAlias = str | os.PathLike[str]

_PROGRESS_INTERVAL = 0.25


@frozen
class Runner:
    role: PlayedRole[Any]
    ignore: Iterable[str]
    baseline: Baseline | None
    levels: Levels | None
    on_progress: OnProgress | None

    def __attrs_post_init__(self) -> None:
        # Loaded at the first message, these would keep a client waiting until it times out.
        has_shapes()
        has_jsonschema()

    def search(
        self,
        machine: type[MoveMachine],
        budget: float | None,
        orderings: int | None,
        seed: int | None,
        jobs: int,
        fixed_pass: bool,
    ) -> Report:
        if not (budget is None or budget >= 0) or jobs < 1:
            raise ValueError("The budget is at least 0, and jobs at least 1.")
        seed = secrets.randbelow(2**32) if seed is None else seed
        reporter = self._reporter(Budget(budget), seed)
        search = reporter.search
        stages = [
            [partial(search.survey, with_fixed_pass=fixed_pass)],
            [partial(search.explore, machine, seed, orderings)] * jobs,
        ]
        return _run(search.budget, stages, reporter.of_search, self.on_progress)

    def replay(self, traces: Traces, repeat: int | None) -> Report:
        if repeat is not None and repeat < 1:
            raise ValueError("A trace is repeated at least once.")
        reporter = self._reporter(budget := Budget(), None)
        replay = Replay(reporter.search, load(traces, self.role.tested), repeat)
        return _run(
            budget, [[replay.run]], lambda _: reporter.of_cases(replay.cases), self.on_progress
        )

    def _reporter(self, budget: Budget, seed: int | None) -> Reporter:
        if not 0 < self.role.timeout < math.inf:
            raise ValueError("The timeout is a positive number of seconds.")
        ignore = {self.ignore} if isinstance(self.ignore, str) else set(self.ignore)
        known = {} if self.baseline is None else read_baseline(self.baseline)
        levels = {rule: Level(to) for rule, to in (self.levels or {}).items()}
        return Reporter(Search(self.role, budget, ignore), seed, known, levels)


def _run(
    budget: Budget,
    stages: Sequence[Sequence[Callable[[], None]]],
    report: Callable[[bool], Report],
    on_progress: OnProgress | None,
) -> Report:
    """Run the tasks of each stage side by side, on threads.

    The caller's thread only waits, so a Ctrl-C cannot land in the middle of a clean-up. That also
    leaves the caller free to have an event loop of its own running.
    """
    futures: list[Future[None]] = []
    with ThreadPoolExecutor(max(map(len, stages)), "mcpfsm-verify") as pool:
        try:
            for tasks in stages:
                futures += map(pool.submit, tasks)
                while _is_running(futures):
                    if on_progress is not None:
                        on_progress(report(False))
        except BaseException as error:
            budget.interrupt()
            while not all(future.done() for future in futures):
                with suppress(KeyboardInterrupt, SystemExit):  # A second must not orphan the peer.
                    wait(futures)
            if on_progress is not None and not isinstance(error, Exception):
                on_progress(report(True))
            raise
    return report(True)


def _is_running(futures: list[Future[None]]) -> bool:
    """Wait a moment, and raise whatever a task has raised, other than that it was stopped."""
    unfinished = [future for future in futures if not future.done()]
    wait(unfinished, _PROGRESS_INTERVAL, FIRST_EXCEPTION)
    done = [future for future in futures if future.done()]
    for future in done:
        with suppress(Stopped):
            future.result()
    return len(done) < len(futures)
