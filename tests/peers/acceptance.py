"""Run the verifier on the official SDKs, and hold it to the results in docs/verify-sdks.md.

python -m tests.peers.acceptance FOLDER_OF_PEERS [--record] [NAME ...]
"""

import argparse
import contextlib
import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from mcpfsm.verify import replay, verify
from tests.verify.targets import above_advice, client_messages, listening

HERE = Path(__file__).parent
REPLAYS = HERE.parents[1] / "docs" / "replays"
CALLS = {"echo": {"text": "hi"}, "sleep": {"seconds": 0.3}}
EVERYTHING_CALLS = {
    "echo": {"message": "hi"},
    "trigger-long-running-operation": {"duration": 0.3, "steps": 2},
    "trigger-elicitation-request": {},
}
#: Races and rare orderings, which a run may miss and a replay may need many tries to show.
RACES = {
    "python-1": {"answer-once", "crash"},
    **{name: {"hang"} for name in ("python-2", "fastmcp")},
    **{f"{name}-http": {"hang"} for name in ("python-1", "python-2", "fastmcp")},
}
TRIES = 20


def peers_in(folder):
    """Each peer's command and calls. One whose name ends in -http takes a port."""
    python, typescript = HERE / "python_sdk.py", HERE / "typescript_sdk.cjs"
    packages = folder / "node_modules" / "@modelcontextprotocol"
    sdks = {
        "python-1": [folder / "py1/bin/python", python, "mcp"],
        "python-2": [sys.executable, python, "mcp"],
        "fastmcp": [folder / "fastmcp/bin/python", python, "fastmcp"],
        "typescript-1": ["node", typescript, "1"],
    }
    return {
        **{name: (command, CALLS) for name, command in sdks.items()},
        "typescript-2": (["node", typescript, "2"], CALLS),
        "everything": (["node", packages / "server-everything/dist/index.js"], EVERYTHING_CALLS),
        "memory": (["node", packages / "server-memory/dist/index.js"], {"read_graph": {}}),
        **{f"{name}-http": (command, CALLS) for name, command in sdks.items()},
    }


def record(findings, folder, races):
    """One replay for each rule. That of a race stays, if this run missed it."""
    by_rule = {finding.rule: finding for finding in reversed(findings)}
    for path in folder.glob("*.jsonl"):
        if path.stem in by_rule or path.stem not in races:
            path.unlink()
    for finding in by_rule.values():
        finding.save(folder)


def examine(name, options):
    command, calls = peers_in(options.folder.absolute())[name]
    serving = listening(command) if name.endswith("-http") else contextlib.nullcontext(command)
    with serving as target:
        report = verify(target, calls=calls, seed=1)
        races = RACES.get(name, set())
        if options.record:
            record(above_advice(report), REPLAYS / name, races)
        recorded = {path: path.name.partition(".")[0] for path in (REPLAYS / name).glob("*.jsonl")}
        found = {finding.rule for finding in above_advice(report)}
        problems = [f"not found: {rule}" for rule in set(recorded.values()) - found - races]
        problems += [f"not recorded: {rule}" for rule in found - set(recorded.values()) - races]
        for path, rule in recorded.items():
            tries = (replay(target, path) for _ in range(TRIES if rule in races else 1))
            if not any(f.rule == rule for again in tries for f in above_advice(again)):
                problems.append(f"does not replay: {path.name}")
    lines = [f"{name}: {report.messages} messages, {report.seconds:.0f} s"]
    for finding in report.findings:
        mark = ", intermittent" if finding.intermittent else ""
        size = f"{client_messages(finding)} steps{mark}"
        lines.append(f"    {finding.level} {finding.rule} ({size}): {finding.message}")
    print(*lines, *(f"    FAILED, {problem}" for problem in problems), sep="\n", flush=True)
    return not problems


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--record", action="store_true")
    options = parser.parse_intermixed_args()
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(4) as pool:
        os.environ["NODE_PATH"] = str(options.folder.absolute() / "node_modules")
        os.environ["MEMORY_FILE_PATH"] = f"{scratch}/memory.jsonl"
        os.environ["FASTMCP_CHECK_FOR_UPDATES"] = "off"
        names = options.names or peers_in(options.folder)
        passed = list(pool.map(partial(examine, options=options), names))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
