"""The findings that are known already, and so fail nothing."""

import json
import os
from collections.abc import Mapping
from pathlib import Path

from ...core.violation import Level
from ...core.vocabulary import Json
from ..errors import VerifyError
from .finding import BRIEF_KEYS
from .report import Report


def read_baseline(path: str | os.PathLike[str]) -> Mapping[str, Level]:
    """The level of each known fingerprint."""
    return {key: Level(entry["level"]) for key, entry in read_entries(path).items()}


def read_entries(path: str | os.PathLike[str]) -> dict[str, Json]:
    """By fingerprint. A report in JSON will do as a baseline, and so will an empty file."""
    try:
        data = Path(path).read_bytes()
        stored = json.loads(data) if data.strip() else {"findings": []}
        entries = [*stored["findings"], *stored.get("known", ())]
        entries += [related for entry in entries for related in entry.get("related", ())]
        return {str(entry["fingerprint"]): _as_entry(entry) for entry in entries}
    except OSError as error:
        raise VerifyError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise VerifyError(f"{path} is not a baseline: {error}") from None
    except (KeyError, TypeError, AttributeError):
        shape = '{"findings": [{"fingerprint": "crash:1a2b3c4d"}]}'
        raise VerifyError(f"{path} is not a baseline, which has the form {shape}") from None


def _as_entry(stored: Json) -> Json:
    """A whole finding is cut down. Any other entry keeps what a user has added, such as a note."""
    kept = {key: stored[key] for key in stored if "trace" not in stored or key in BRIEF_KEYS}
    return kept | {"level": Level(stored.get("level", "must")).value}


def baseline_text(report: Report, earlier: Mapping[str, Json]) -> str:
    """All that a run found. What it did not see again is kept, since a race can be missed."""
    new = [each for finding in report.findings for each in (finding, *finding.related)]
    entries = dict(earlier)
    for each in (*report.known, *new):
        entries[each.fingerprint] = entries.get(each.fingerprint, {}) | each._to_brief_json()
    return json.dumps({"findings": [entries[key] for key in sorted(entries)]}, indent=2) + "\n"
