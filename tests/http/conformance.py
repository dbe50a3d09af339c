"""`make conformance`: the official suite, against the example server and the example client."""

import json
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from . import node
from .processes import ROOT, python_worker

SUITE = node.MODULES / "@modelcontextprotocol" / "conformance"
#: For each revision, how many scenarios it requires of a server, and of a client without OAuth.
REQUIRED = {"2025-11-25": (30, 4), "2026-07-28": (37, 7)}
#: The tenth, tasks-status-notifications, checks nothing: the suite skips it for every server.
TASK_SCENARIOS = [
    "tasks-lifecycle",
    "tasks-capability-negotiation",
    "tasks-wire-fields",
    "tasks-request-state-removal",
    "tasks-mrtr-input",
    "tasks-request-headers",
    "tasks-dispatch-and-envelope",
    "tasks-required-task-error",
    "tasks-mrtr-composition",
]
#: The suite runs these along with a revision's requirements, but leaves them out of its verdict.
UNSCORED = {
    "2025-11-25": ["server-session-lifecycle", "json-schema-2020-12"],
    "2026-07-28": [
        *("http-header-validation", "http-custom-header-server-validation"),
        *("json-schema-2020-12", *TASK_SCENARIOS),
    ],
}


def required(revision, role):
    text = (SUITE / "requirements" / f"{revision}.yaml").read_text()
    section = text.partition(f"\n{role}:\n")[2].partition("\n\n")[0]
    names = [line.split()[1] for line in section.splitlines() if line.startswith("  - ")]
    return [name for name in names if not name.startswith("auth/")]


def run_suite(env, *arguments):
    """Whether it was content, what it printed, and each scenario's checks."""
    with tempfile.TemporaryDirectory() as folder:
        command = ["node", SUITE / "dist" / "index.js", *arguments, "--output-dir", folder]
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=600)
        checks = {
            # A folder's name ends in a time stamp.
            path.parent.name.rsplit("-", 6)[0]: json.loads(path.read_text())
            for path in Path(folder).glob("*/checks.json")
        }
    return done.returncode == 0, done.stdout + done.stderr, checks


def passes(label, checks):
    """A warning fails too, and so does a scenario that checked nothing."""
    faults = [check for check in checks if check["status"] in ("FAILURE", "WARNING")]
    passed = not faults and any(check["status"] == "SUCCESS" for check in checks)
    print("ok    " if passed else "FAILED", label, flush=True)
    for check in faults:
        print("      ", check["id"], check.get("errorMessage", ""))
    return passed


def main():
    env, verdicts = node.install(), []
    client = shlex.join([sys.executable, str(ROOT / "examples" / "conformance_client.py")])
    for revision, counts in REQUIRED.items():
        of_server, of_client = required(revision, "server"), required(revision, "client")
        assert (len(of_server), len(of_client)) == counts, "The suite's requirements have changed."
        with python_worker("examples/conformance_server.py", 0) as server:
            content, output, checks = run_suite(
                env, "server", "--url", server.url, "--requirements", revision
            )
        print("" if content else output, end="")
        for name in of_server + UNSCORED[revision]:
            found = checks.get(f"server-{name}", [])
            verdicts.append(passes(f"{revision} server {name}", found) and content)
        for name in of_client:
            content, output, checks = run_suite(
                env, "client", "--command", client, "--scenario", name, "--spec-version", revision
            )
            print("" if content else output, end="")
            verdicts.append(passes(f"{revision} client {name}", checks.get(name, [])) and content)
    print(f"{sum(verdicts)} of {len(verdicts)} scenarios passed.")
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
