"""One fault, as data and as a person reads it. Whatever a peer said stays plain text."""

import json
import os
from collections.abc import Mapping
from itertools import count
from pathlib import Path
from typing import Any

from attrs import field, frozen

from ...core.violation import Level
from ...core.vocabulary import CLIENT, META_CLIENT_INFO, META_SERVER_INFO, SERVER, Json, Side
from ...core.wire import printable
from ...monitor.steps import HEADER_MISTAKE_KEY

#: What a baseline keeps of a finding.
BRIEF_KEYS = "fingerprint", "rule", "level", "message"
_LINE_CHARACTERS, _RECORDS = 200, 24
#: The same in every message, and never the point.
_BOILERPLATE = ("jsonrpc", "clientInfo", META_CLIENT_INFO, META_SERVER_INFO)
_PACES = {
    "joined": "in the same write",
    "hurried": "without waiting",
    "midway": "midway through the call",
    "settled": "once all was answered",
}


@frozen
class Finding:
    """One fault of the peer's, with the shortest exchange that was found to show it."""

    rule: str
    level: Level
    message: str
    fix: str
    #: A path under modelcontextprotocol.io, or empty for a rule of our own.
    section: str
    #: The records of the exchange, in the trace format.
    trace: list[Json] = field(repr=False)
    #: It did not happen on every new connection.
    intermittent: bool = False
    #: A mistake that the verifier made first, which makes whatever followed advice.
    provoked_by: str | None = None
    #: The first error that the peer wrote there, if it crashed.
    stderr: str = ""
    by: Side = SERVER
    #: The same for this fault in every run. A baseline is a list of these.
    fingerprint: str = ""
    #: How often the exchange was played again, and how often that showed the fault.
    replays: int = 0
    hits: int = 0
    #: The index in `trace` of the step that matters.
    step: int | None = None
    #: Other breaches that seem to have the same cause.
    related: tuple["Finding", ...] = field(default=(), repr=False)
    #: In a replay, the trace that showed it.
    file: str | None = None
    #: The official SDKs that have this fault too, if it is one that fails only a strict run.
    sdks: tuple[str, ...] = ()

    def fails(self, fail_on: Level | str = Level.MUST, *, strict: bool = False) -> bool:
        """Whether this breach, or a related one, fails a run."""
        is_failing = self.level.rank >= Level(fail_on).rank and (strict or not self.sdks)
        return is_failing or any(each.fails(fail_on, strict=strict) for each in self.related)

    def to_json(self) -> Json:
        return {
            "rule": self.rule,
            "level": self.level.value,
            "by": self.by.value,
            "message": self.message,
            "fix": self.fix,
            "section": self.section,
            "fingerprint": self.fingerprint,
            "intermittent": self.intermittent,
            "hits": self.hits,
            "replays": self.replays,
            "provoked_by": self.provoked_by,
            "stderr": self.stderr,
            "sdks": list(self.sdks),
            "step": self.step,
            "related": [each._to_brief_json() for each in self.related],
            "trace": self.trace,
        }

    def _to_brief_json(self) -> Json:
        return {key: str(getattr(self, key)) for key in BRIEF_KEYS}

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Write the trace as `RULE.jsonl`, or the next free `RULE.N.jsonl`, for its owner only."""
        Path(folder).mkdir(parents=True, exist_ok=True)
        for number in count(1):
            path = Path(folder, self.rule + (f".{number}" if number > 1 else "") + ".jsonl")
            try:
                descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
            except FileExistsError:
                continue
            with open(descriptor, "w", encoding="utf-8") as file:
                file.writelines(json.dumps(record) + "\n" for record in self.trace)
            return path
        raise AssertionError("unreachable")

    @property
    def _headline(self) -> str:
        mark = " (intermittent)" if self.intermittent else ""
        sdks = f" Fails only with --strict, as it comes with {', '.join(self.sdks)}." * bool(
            self.sdks
        )
        return printable(f"{self.level} [{self.rule}]{mark}: {self.message}{sdks}")

    def __str__(self) -> str:
        mistake = f"only advice, as the verifier erred first: {self.provoked_by}"
        details = [
            self.provoked_by and self.level is Level.ADVICE and mistake,
            self.fix and f"fix: {self.fix}",
            self.section and f"spec: https://modelcontextprotocol.io/{self.section}",
            *self._exchange(),
            *(f"stderr: {line}" for line in self.stderr.splitlines()),
            *(f"also {each._headline}" for each in self.related),
            self.replays and f"seen in {self.hits} of {self.replays} replays",
            self.fingerprint and f"fingerprint: {self.fingerprint}",
        ]
        return "\n".join([self._headline, *(f"    {printable(str(d))}" for d in details if d)])

    def _exchange(self) -> list[str]:
        statuses = {r.get("exchange"): r["reply"].get("status") for r in self.trace if "reply" in r}
        lines = [
            f"{'*' if index == self.step else ' '} {_describe(record, self.by, statuses)}"
            for index, record in enumerate(self.trace)
            if "from" in record
        ]
        earlier = (
            [f"  ... {len(lines) - _RECORDS} earlier records"] if len(lines) > _RECORDS else []
        )
        shown = lines[-_RECORDS:]
        if self.step is not None and not any(line.startswith("*") for line in shown):
            earlier += [line for line in lines if line.startswith("*")] + ["  ..."]
        return earlier + shown + ["(* is the step that matters)"] * (self.step is not None)


def _describe(record: Json, tested: Side, statuses: Mapping[object, int | None]) -> str:
    is_ours = record["from"] != tested
    if record.get("eof"):
        body = "(end of input)" if is_ours else "(end of output)"
    elif record.get("partial"):
        body = "(no message)"
    else:
        body = json.dumps(_trimmed(record.get("message", record.get("raw"))), ensure_ascii=False)
        body = body.replace("io.modelcontextprotocol/", "io/")
    if len(body) > _LINE_CHARACTERS:
        body = body[: _LINE_CHARACTERS - 3] + "..."
    status = statuses.get(record.get("exchange")) if record["from"] == CLIENT else None
    notes = [
        _PACES.get(record.get("pace", "")),
        record.get("split") and "in two writes",
        record.get("layout") and f"written {record['layout']}",
        record.get("padding") and f"padded by {record['padding']} bytes",
        record.get("withholds_replies") and "before any reply to its requests",
        record.get("delays_reading") and "with a pause before its output is read",
        record.get(HEADER_MISTAKE_KEY),
        *(f"{key}: {value}" for key, value in record.get("extra", {}).items()),
        f"HTTP {status}" if status else None,
    ]
    how = ", ".join(filter(None, notes))
    return f"{'->' if is_ours else '<-'} {body}{f'  ({how})' if how else ''}"


def _trimmed(value: Any, depth: int = 3) -> Any:
    if isinstance(value, list) and depth:
        return [_trimmed(item, depth - 1) for item in value]
    if isinstance(value, dict) and depth:
        return {k: _trimmed(v, depth - 1) for k, v in value.items() if k not in _BOILERPLATE}
    return value
