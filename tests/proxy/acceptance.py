"""The proxy among real peers, as docs/proxy.md reports it.

python -m tests.proxy.acceptance FOLDER_OF_PEERS [verify] [conformance] [clients] [--budget SECONDS]
"""

import argparse
import json
import os
import re
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

from mcpfsm.verify import verify
from tests.http import conformance, node
from tests.http.processes import python_worker, serve
from tests.peers.acceptance import peers_in
from tests.verify.targets import above_advice
from tests.wire import MCPFSM, R4, R5, ROOT

HERE = Path(__file__).parent
SDKS = ("python-1", "python-2", "fastmcp", "typescript-1", "typescript-2")


@contextmanager
def on_http(*arguments):
    with python_worker("-m", "mcpfsm", "proxy", "--http", 0, *arguments) as proxy:
        try:
            yield proxy
        finally:
            proxy.process.terminate()
            proxy.process.wait(60)


def verify_sdks(options):
    os.environ["NODE_PATH"] = str(options.folder / "node_modules")
    os.environ["FASTMCP_CHECK_FOR_UPDATES"] = "off"
    for name in options.sdks:
        command, calls = peers_in(options.folder)[name]
        # A start of the server counts as part of a reply, and a Python SDK's takes seconds.
        limits = {"budget": options.budget, "timeout": 30}
        report = verify([*MCPFSM, "proxy", "--", *command], calls=calls, seed=1, **limits)
        print(f"{name}: {report.messages} messages, {report.seconds:.0f} s", flush=True)
        for finding in report.findings:
            print(f"    {finding.level} {finding.rule}: {finding.message}", flush=True)
        yield report.messages > 0 and not above_advice(report)


def run_conformance(options):
    """A scenario has to pass, unless the page lists it, and then it has to fail."""
    env = node.install()
    page = (ROOT / "docs/proxy.md").read_text().partition("### The conformance suite")[2]
    excused = set(re.findall(r"`([a-z0-9-]+)`", page.partition("\n#")[0]))
    example = "examples/conformance_server.py"
    for revision, other in ((R4, R5), (R5, R4)):
        # The suite gives one call 0.6 s, which is too short to start a process for it. Its calls
        # declare all manner of capabilities, and `Host` is a header that makes them one caller's.
        with ExitStack() as stack:
            url = revision == R5 and stack.enter_context(serve(example)).url
            shared = ["--share", "--principal-header", "Host", "--url", url]
            server = shared if url else ["--", *MCPFSM, "serve", example]
            proxy = stack.enter_context(on_http("--revision", other, *server))
            *_, checks = conformance.run_suite(
                env, "server", "--url", proxy.url, "--requirements", revision
            )
        names = conformance.required(revision, "server")
        passed = {
            name: conformance.passes(f"{revision} {name}", checks.get(f"server-{name}", []))
            for name in names
        }
        print(f"{revision} host, {other} server: {sum(passed.values())} of {len(names)} pass.")
        yield from (passed[name] != (revision == R5 and name in excused) for name in names)


def run_clients(options):
    env = node.install()
    everything = [*map(str, peers_in(options.folder)["everything"][0])]
    python = [sys.executable, HERE / "official_client.py"]
    # Given as text, since a file would look for packages beside itself.
    script = ["node", "--input-type=module", "--eval", (HERE / "official_client.mjs").read_text()]
    clients = {
        "Python 2.x, legacy": ([*python, "legacy"], R4),
        "Python 2.x, auto": ([*python, "auto"], R5),
        "TypeScript 1.x": ([*script, "1.x"], R4),
        "TypeScript 2.x, auto": ([*script, "auto"], R5),
    }
    with on_http("--share", "--", *everything) as proxy:
        targets = {"HTTP": [proxy.url], "stdio": [*MCPFSM, "proxy", "--", *everything]}
        for name, (command, version) in clients.items():
            for transport, target in targets.items():
                done = subprocess.run(
                    [*command, *target], cwd=node.TOOLS, env=env, capture_output=True, timeout=120
                )
                spoken, texts = json.loads(done.stdout or "[null, []]")
                passed = spoken == version and "Name: Ada" in " ".join(texts)
                print("ok    " if passed else "FAILED", name, transport, spoken, flush=True)
                print("" if passed else f"{texts}\n{done.stderr.decode()}", end="")
                yield passed


def main():
    parts = {"verify": verify_sdks, "conformance": run_conformance, "clients": run_clients}
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=lambda text: Path(text).absolute())
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--budget", type=float, default=60)
    parser.add_argument("--sdks", nargs="+", choices=SDKS, default=SDKS)
    options = parser.parse_args()
    verdicts = [verdict for name in options.parts for verdict in parts[name](options)]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
