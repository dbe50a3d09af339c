"""Run the verifier on the official SDKs, and hold it to the results in docs/verify-sdks.md.

python -m tests.peers.acceptance FOLDER_OF_PEERS [--record] [--budget SECONDS] [NAME ...]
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
from tests.verify.targets import client_messages, listening

HERE = Path(__file__).parent
REPLAYS = HERE.parents[1] / "docs" / "replays"
CALLS = {"echo": {"text": "hi"}, "sleep": {"seconds": 0.3}}
EVERYTHING_CALLS = {
    "echo": {"message": "hi"},
    "trigger-long-running-operation": {"duration": 0.3, "steps": 2},
    "trigger-elicitation-request": {},
}
DRAWN = ("python-1", "python-2", "typescript-1", "typescript-2")
#: What a run may miss: races, and what only a random ordering shows.
RACES = {
    "python-1": {"answer-once"},
    "python-1-http": {"http-answer", "http-related-stream"},
    "typescript-2": {"stateless", "request-meta"},
}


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


def record(report, folder):
    """Keep the shortest replay of each rule."""
    for finding in breaches(report):
        path = folder / f"{finding.rule}.jsonl"
        if path.exists() and path.read_text().count('"from": "client"') < client_messages(finding):
            continue
        path.unlink(missing_ok=True)
        finding.save(folder)


def breaches(report):
    """The findings above advice, related ones included."""
    found = (each for finding in report.findings for each in (finding, *finding.related))
    return [each for each in found if each.level != "advice"]


def examine(name, options):
    command, calls = peers_in(options.folder.absolute())[name]
    serving = listening(command) if name.endswith("-http") else contextlib.nullcontext(command)
    with serving as target:
        report = verify(target, calls=calls, seed=1, budget=options.budget)
        if options.record:
            record(report, REPLAYS / name)
        if options.record and name in DRAWN:
            (REPLAYS / name / "behaviour.svg").write_text(report.diagram("svg"), "utf-8")
        recorded = {path.stem: path for path in (REPLAYS / name).glob("*.jsonl")}
        found, races = {each.rule for each in breaches(report)}, RACES.get(name, set())
        problems = [f"not found: {rule}" for rule in recorded.keys() - found - races]
        problems += [f"not recorded: {rule}" for rule in found - recorded.keys()]
        for rule, path in recorded.items():
            if rule not in {each.rule for each in breaches(replay(target, path))}:
                problems.append(f"does not replay: {path.name}")
    size = f"{report.messages} messages, {report.connections} connections, {report.seconds:.0f} s"
    lines = [f"{name}: {size}{f'; {report.cut_short}' if report.cut_short else ''}"]
    for finding in report.findings:
        for each in (finding, *finding.related):
            size = f"{client_messages(each)} steps, {each.hits} of {each.replays}"
            lines.append(f"    {'' if each is finding else '  also '}{each._headline} ({size})")
    print(*lines, *(f"    FAILED, {problem}" for problem in problems), sep="\n", flush=True)
    return not problems


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--record", action="store_true")
    parser.add_argument("--budget", type=float, default=120)
    options = parser.parse_intermixed_args()
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(3) as pool:
        os.environ["NODE_PATH"] = str(options.folder.absolute() / "node_modules")
        os.environ["MEMORY_FILE_PATH"] = f"{scratch}/memory.jsonl"
        os.environ["FASTMCP_CHECK_FOR_UPDATES"] = "off"
        names = options.names or peers_in(options.folder)
        passed = list(pool.map(partial(examine, options=options), names))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
