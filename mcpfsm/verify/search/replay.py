"""Playing saved traces again, often enough that a race in one would show."""

import json
import math
import os
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeAlias

from attrs import frozen

from ...core.violation import Level
from ...core.vocabulary import PEER, Json, Side, member
from ...monitor.record import TraceError
from ..errors import Unreachable, VerifyError
from ..judge.evidence import Evidence
from ..steps import Script, script_in
from .case import Case
from .coverage import Coverage
from .run import Search

#: A file, a folder of files, or a finding's `trace`.
Traces: TypeAlias = str | os.PathLike[str] | Iterable[Json]

#: The chance that a fault which is still there shows in none of the replays.
_MISS_CHANCE = 0.01
_UNRATED_REPEATS, _MOST_REPEATS = 10, 100


@frozen
class SavedTrace:
    script: Script
    #: What the run that found it wrote in its first record.
    notes: Json
    file: str | None = None

    @property
    def repeats(self) -> int:
        match self.notes:
            case {"hits": int(hits), "replays": int(replays)} if 0 <= hits <= replays > 0:
                rate = (hits + 1) / (replays + 2)  # A few replays cannot show that it is certain.
                return min(math.ceil(math.log(_MISS_CHANCE, 1 - rate)), _MOST_REPEATS)
        return _UNRATED_REPEATS

    def is_shown_by(self, case: Case) -> bool:
        """Whether `case` is the fault that the trace was saved for, so that repeating can stop.

        Another fault may show every time and fail nothing, and must not cut short the tries for a
        race. A trace that names no rule is repeated until it shows any `must`.
        """
        rule = case.best.rule.id
        is_as_grave = case.level in (Level.MUST, self.notes.get("level"))
        return is_as_grave and self.notes.get("rule", rule) == rule


def load(traces: Traces, tested: Side) -> list[SavedTrace]:
    if not isinstance(traces, str | os.PathLike):
        return [_parse(list(traces), tested, None)]
    paths = sorted(Path(traces).rglob("*.jsonl")) if Path(traces).is_dir() else [Path(traces)]
    if not paths:
        raise VerifyError(f"{traces} has no .jsonl file")
    return [_parse(_read(path), tested, str(path)) for path in paths]


def _read(path: Path) -> list[Json]:
    try:
        lines = path.read_bytes().splitlines()
    except OSError as error:
        raise VerifyError(f"cannot read {path}: {error.strerror}") from None
    with suppress(ValueError, RecursionError):
        records = [json.loads(line) for line in lines if line.strip()]
        if all(isinstance(record, dict) for record in records):
            return records
    raise VerifyError(f"{path} is not a trace, which has one JSON object on each line")


def _parse(records: list[Json], tested: Side, file: str | None) -> SavedTrace:
    name = file or "the trace"
    try:
        script = script_in(records, PEER[tested])
    except TraceError as error:
        raise VerifyError(f"cannot replay {name}: {error}") from None
    notes = member(records[0], "verify") if records else {}
    if notes.get("tested", tested) != tested:
        raise VerifyError(f"{name} is of a {PEER[tested]} under test, not of a {tested}")
    if not script and not notes:
        raise VerifyError(f"{name} has no message of the {PEER[tested]}'s")
    return SavedTrace(script, notes, file)


class Replay:
    """Its cases are neither shrunk nor confirmed, but every wait is a full one."""

    def __init__(self, search: Search, traces: list[SavedTrace], repeats: int | None) -> None:
        self._search, self._traces, self._repeats = search, traces, repeats
        #: Each case, with the file that showed it.
        self.cases: dict[Case, str | None] = {}

    def run(self) -> None:
        search = self._search
        visit = partial(search.connection, lambda rule: True)
        search.role.prepare_replay(visit, [trace.notes for trace in self._traces])
        search.coverage, search.is_surveyed = Coverage(), True
        try:
            for trace in self._traces:
                self._repeat(trace)
        except Unreachable as error:
            search.cut_short = str(error)

    def _repeat(self, trace: SavedTrace) -> None:
        search = self._search
        found: dict[str, Case] = {}
        for count in range(1, (self._repeats or trace.repeats) + 1):
            with search.connection(lambda rule: rule.id not in search.ignore) as connection:
                connection.play(trace.script)
            gravest_last = sorted(connection.judge.evidence.values(), key=lambda e: e.level.rank)
            for rule, evidence in {e.rule.id: e for e in gravest_last if self._stands(e)}.items():
                hits = found[rule].hits if rule in found else 0
                if rule not in found or evidence.level.rank > found[rule].level.rank:
                    found[rule] = Case(evidence, outlasted_timeout=True, passed_comparison=True)
                found[rule].hits = hits + 1
            for case in found.values():
                case.replays = count
            if any(map(trace.is_shown_by, found.values())):
                break
        self.cases = self.cases | dict.fromkeys(found.values(), trace.file)

    def _stands(self, evidence: Evidence) -> bool:
        search = self._search
        if evidence.rule.id in search.ignore:
            return False
        visit = partial(search.connection, lambda rule: False)
        return evidence.comparison is None or search.role.passes_comparison(evidence, visit)
