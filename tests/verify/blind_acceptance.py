"""The faults of `blind/`, which were planted with no sight of the verifier.

A fault counts as found if the run has a finding above advice, since the healthy server has none.

python -m tests.verify.blind_acceptance [--no-fixed-pass] [--seeds N] [faults] [clean] [FAULT ...]
"""

import argparse
import contextlib
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from mcpfsm.verify import verify
from tests.verify import targets
from tests.verify.blind.faults import LISTED

SERVER = [sys.executable, str(Path(__file__).parent / "blind" / "server.py")]
CALLS = {"echo": {"text": "hello"}, "sleep": {"seconds": 1}, "touch": {}, "ask": {}}
BUDGET, TARGET = 20, 27


def findings_in(name, command, transport, seed, fixed_pass):
    is_http = transport == "http"
    serving = (
        targets.listening([*command, "--http"]) if is_http else contextlib.nullcontext(command)
    )
    with serving as target:
        report = verify(target, calls=CALLS, budget=BUDGET, seed=seed, fixed_pass=fixed_pass)
    found = targets.above_advice(report)
    lines = [f"    {each.level} {each.rule}: {each.message}" for each in found]
    print(f"{name} on {transport}: {len(found)} findings", *lines, sep="\n", flush=True)
    return len(found)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*", default=["faults", "clean"])
    parser.add_argument("--seeds", type=int, default=20, help="of the healthy server")
    parser.add_argument("--no-fixed-pass", dest="fixed_pass", action="store_false")
    options = parser.parse_args()
    faults = [each for each in LISTED if {each.name, "faults"} & {*options.parts}]
    seeds = range(1, 1 + options.seeds) if "clean" in options.parts else ()
    # Most of a run is waiting, so four fit on two cores.
    with ProcessPoolExecutor(4) as pool:
        faulty = [
            pool.submit(
                findings_in, name, [*SERVER, "--fault", name], transport, 1, options.fixed_pass
            )
            for name, transport, *_ in faults
        ]
        # The fixed pass is the same for every seed, so most runs give their time to chance.
        healthy = [
            pool.submit(findings_in, f"seed {seed}", SERVER, transport, seed, seed % 4 == 1)
            for seed in seeds
            for transport in ("stdio", "http")
        ]
    counts, alarms = [run.result() for run in faulty], sum(run.result() > 0 for run in healthy)
    found, brief = sum(count > 0 for count in counts), sum(count in (1, 2) for count in counts)
    print(f"{found} of {len(counts)} faults found, {brief} as one or two findings")
    print(f"{alarms} of {len(healthy)} healthy runs had a finding")
    return 1 if alarms or len(counts) - brief > len(LISTED) - TARGET else 0


if __name__ == "__main__":
    sys.exit(main())
