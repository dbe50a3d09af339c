"""The findings that are known already, and so fail nothing."""

import json
import os
from collections.abc import Mapping
from pathlib import Path

from ...core.violation import Level
from ..errors import VerifyError
from .report import Report


def read_baseline(path: str | os.PathLike[str]) -> Mapping[str, Level]:
    """The level of each known fingerprint. A report in JSON will do as a baseline."""
    try:
        stored = json.loads(Path(path).read_bytes())
        entries = [*stored["findings"], *stored.get("known", ())]
        entries += [related for entry in entries for related in entry.get("related", ())]
        return {str(entry["fingerprint"]): Level(entry.get("level", "must")) for entry in entries}
    except OSError as error:
        raise VerifyError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise VerifyError(f"{path} is not a baseline: {error}") from None
    except (KeyError, TypeError, AttributeError):
        shape = '{"findings": [{"fingerprint": "crash:1a2b3c4d"}]}'
        raise VerifyError(f"{path} is not a baseline, which has the form {shape}") from None


def baseline_text(report: Report, earlier: Mapping[str, Level]) -> str:
    """All that a run found. What it did not see again is kept, since a race can be missed."""
    new = [each for finding in report.findings for each in (finding, *finding.related)]
    entries = {key: {"fingerprint": key, "level": level.value} for key, level in earlier.items()}
    entries |= {each.fingerprint: each.to_brief_json() for each in (*report.known, *new)}
    return json.dumps({"findings": [entries[key] for key in sorted(entries)]}, indent=2) + "\n"
