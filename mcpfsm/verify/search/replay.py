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
from ...core.vocabulary import CLIENT, PEER, Json, Side, member
from ...monitor.details import Known, Setup
from ...monitor.messages import digest
from ...monitor.record import Record, TraceError
from ...monitor.rules import CRASH
from ...monitor.steps import Script, step_in
from ..errors import Unreachable, VerifyError
from ..evidence.evidence import BreachEvidence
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
    known: Known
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
        script, known = _read_first_connection(records, PEER[tested])
    except TraceError as error:
        raise VerifyError(f"cannot replay {name}: {error}") from None
    notes = member(records[0], "verify") if records else {}
    if notes.get("tested", tested) != tested:
        raise VerifyError(f"{name} is of a {PEER[tested]} under test, not of a {tested}")
    if not script and not notes:
        raise VerifyError(f"{name} has no message of the {PEER[tested]}'s")
    return SavedTrace(script, notes, known or _known_in(notes), file)


def _read_first_connection(records: list[Json], side: Side) -> tuple[Script, Known | None]:
    """What `side` sent, and what was known of its peer by the end."""
    script: Script = []
    known = None
    for stored in records:
        record = Record.from_json(stored)
        # A server's part goes on after its exit, since a client may start it again.
        has_ended = script and script[-1].message is None and not script[-1].client
        has_ended = has_ended and side is CLIENT
        if has_ended or (script and record.kind == "open"):
            break
        if isinstance(record.detail, Setup | Known):
            known = record.detail.known if isinstance(record.detail, Setup) else record.detail
        elif record.sender is side and record.kind in ("message", "eof"):
            if (step := step_in(stored)) is None:
                raise TraceError("a record is to be sent in a way that this release lacks")
            script.append(step)
    return script, known


def _known_in(notes: Json) -> Known:
    """A trace with no `Setup` has what was known among its notes, under each call in full."""
    known, calls = Known(), notes.get("calls")
    for note in calls if isinstance(calls, list) else ():
        with suppress(ValueError, RecursionError):
            match note:
                case {"task": str(call), "seconds": int(seconds) | float(seconds)}:
                    known.task_seconds[digest(json.loads(call))] = seconds
                case {"taskSupport": dict(support)}:
                    known.task_support.update((tool, str(support[tool])) for tool in support)
                case {"work": str(call), "seconds": int(seconds) | float(seconds)}:
                    known.seconds[work := digest(json.loads(call))] = seconds
                    if note.get("succeeds"):
                        known.served_in_session.append(work)
                        known.served_modern.append(work)
                    if note.get("content") is not None:
                        known.contents[work] = digest(note["content"])
    return known


class Replay:
    """Its cases are neither shrunk nor confirmed, but every wait is a full one."""

    def __init__(self, search: Search, traces: list[SavedTrace], repeats: int | None) -> None:
        self._search, self._traces, self._repeats = search, traces, repeats
        #: Each case, with the file that showed it.
        self.cases: dict[Case, str | None] = {}

    def run(self) -> None:
        search = self._search
        visit = partial(search.connection, lambda rule: True)
        notes, known = [each.notes for each in self._traces], [each.known for each in self._traces]
        search.role.prepare_replay(visit, notes, known)
        search.coverage, search.is_surveyed = Coverage(), True
        try:
            for trace in self._traces:
                self._repeat(trace)
        except Unreachable as error:
            search.end_early(error)
            self.cases = self.cases | {
                c: None for c in search.triage.pending if c.best.rule is CRASH
            }

    def _repeat(self, trace: SavedTrace) -> None:
        search = self._search
        found: dict[str, Case] = {}
        earlier = self.cases
        for count in range(1, (self._repeats or trace.repeats) + 1):
            with search.connection(lambda rule: rule.id not in search.ignore) as connection:
                connection.play(trace.script)
            gravest_last = sorted(
                connection.transcript.evidence.values(), key=lambda e: e.level.rank
            )
            for rule, evidence in {e.rule.id: e for e in gravest_last if self._stands(e)}.items():
                hits = found[rule].hits if rule in found else 0
                if rule not in found or evidence.level.rank > found[rule].level.rank:
                    found[rule] = Case(evidence, outlasted_timeout=True, is_borne_out=True)
                found[rule].hits = hits + 1
            for case in found.values():
                case.replays = count
            self.cases = earlier | dict.fromkeys(found.values(), trace.file)
            if any(map(trace.is_shown_by, found.values())):
                break

    def _stands(self, evidence: BreachEvidence) -> bool:
        search = self._search
        if evidence.rule.id in search.ignore:
            return False
        visit = partial(search.connection, lambda rule: False)
        return evidence.relation is None or search.role.bears_out(evidence, visit)
