"""Run `verify-client` on the official clients, and hold it to docs/verify-client.md.

python -m tests.peers.client_acceptance FOLDER_OF_PEERS [--record] [NAME ...]

NODE_PATH has to lead to both TypeScript SDKs.
It replays each saved finding, and confirms each `must`. With --record it first searches again.
"""

import argparse
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from mcpfsm.verify import replay_client, verify_client
from tests.peers.acceptance import record

HERE = Path(__file__).parent
REPLAYS = HERE.parents[1] / "docs" / "replays" / "clients"
#: The case of confirm_client.py for each rule whose level is `must`.
CONFIRMATIONS = {
    "batch-receive": "batch",
    "http-new-session": "expiry",
    "cancel-not-initialize": "silence",
}


def clients_in(folder):
    python, typescript = HERE / "python_client.py", HERE / "typescript_client.cjs"
    sdks = {
        "python-1": [folder / "py1/bin/python", python, "1"],
        "python-2": [sys.executable, python, "2"],
        "typescript-1": ["node", typescript, "1"],
        "typescript-2": ["node", typescript, "2"],
        "mcpfsm": [sys.executable, python, "mcpfsm"],
    }
    return {
        name + suffix: [*command, target]
        for name, command in sdks.items()
        for suffix, target in (("", "{server}"), ("-http", "{url}"))
    }


def examine(name, options):
    command, problems = clients_in(options.folder)[name], []
    if options.record:
        report = verify_client(command, seed=1, budget=120)
        print(f"{name}: {report}", flush=True)
        record(report, REPLAYS / name)
    for path in sorted((REPLAYS / name).glob("*.jsonl")):
        again = [each for each in replay_client(command, path).findings if each.rule == path.stem]
        print(f"{name}: {again[0]._headline if again else path.stem}", flush=True)
        if not again:
            problems.append(f"does not replay: {path.name}")
        elif again[0].level == "must" and not is_confirmed(path.stem, command):
            problems.append(f"not confirmed: {path.stem}")
    for problem in problems:
        print(f"{name}: FAILED, {problem}", flush=True)
    return not problems


def is_confirmed(rule, command):
    script = [sys.executable, HERE / "confirm_client.py", CONFIRMATIONS.get(rule), *command]
    return rule in CONFIRMATIONS and subprocess.run(script, capture_output=True).returncode == 0


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--record", action="store_true")
    options = parser.parse_intermixed_args()
    names = options.names or clients_in(options.folder)
    with ProcessPoolExecutor(2) as pool:
        passed = list(pool.map(partial(examine, options=options), names))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
