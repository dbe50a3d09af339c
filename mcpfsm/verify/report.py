"""What a run found, as data."""

import json
import os
from collections.abc import Mapping
from itertools import count
from pathlib import Path

from attrs import Factory, define, field, frozen

from ..core.violation import Level
from ..core.vocabulary import Json
from . import text


@frozen
class Finding:
    """One fault of the server's, with the shortest exchange that was found to show it."""

    rule: str
    level: Level
    message: str
    fix: str
    #: A path under modelcontextprotocol.io, or empty for a rule of our own.
    section: str
    #: The records of the exchange, in the trace format.
    trace: list[Json] = field(repr=False)
    #: It did not happen again on a new connection.
    intermittent: bool = False
    #: A rule that the client broke first, which makes whatever followed advice.
    provoked_by: str | None = None
    #: The end of what the server wrote there, if it crashed.
    stderr: str = ""

    def to_json(self) -> Json:
        return {
            "rule": self.rule,
            "level": self.level.value,
            "by": "server",
            "message": self.message,
            "fix": self.fix,
            "section": self.section,
            "intermittent": self.intermittent,
            "provoked_by": self.provoked_by,
            "stderr": self.stderr,
            "trace": self.trace,
        }

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Write the trace as `RULE.jsonl`, or the next free `RULE.N.jsonl`, for its owner only."""
        Path(folder).mkdir(parents=True, exist_ok=True)
        for number in count(1):
            path = Path(folder, self.rule + (f".{number}" if number > 1 else "") + ".jsonl")
            try:
                descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
            except FileExistsError:
                continue
            with open(descriptor, "w") as file:
                file.writelines(json.dumps(record) + "\n" for record in self.trace)
            return path
        raise AssertionError("unreachable")

    def __str__(self) -> str:
        return text.describe_finding(self)


@define(kw_only=True)
class Report:
    """A run's findings, gravest first, and what it covered."""

    findings: list[Finding] = Factory(list)
    #: The rules that were put to the test.
    judged: list[str] = Factory(list)
    #: The others, each with the reason.
    not_judged: Mapping[str, str] = Factory(dict)
    #: The server's name and version, as it gives them.
    server: str = ""
    #: The revisions that it speaks.
    versions: list[str] = Factory(list)
    seed: int | None = None
    seconds: float = 0.0
    connections: int = 0
    messages: int = 0
    #: How many rows of the table, and how many pairs of consecutive moves, were met.
    edges: int = 0
    pairs: int = 0
    #: Why the search ended before its budget did, if it did.
    cut_short: str | None = None

    def check(self, fail_on: Level | str = Level.MUST) -> None:
        """Raise `AssertionError`, with the findings, if any is at or above `fail_on`."""
        __tracebackhide__ = True
        failing = [f for f in self.findings if f.level.rank >= Level(fail_on).rank]
        if failing:
            raise AssertionError("\n\n".join([*map(str, failing), text.summary(self)]))

    def to_json(self) -> Json:
        return {
            "findings": [finding.to_json() for finding in self.findings],
            "not_judged": list(self.not_judged),
            "server": self.server,
            "versions": self.versions,
            "seed": self.seed,
            "seconds": round(self.seconds, 2),
            "connections": self.connections,
            "messages": self.messages,
            "edges": self.edges,
            "pairs": self.pairs,
            "cut_short": self.cut_short,
        }

    def __str__(self) -> str:
        return "\n\n".join([*map(str, self.findings), text.summary(self)])
