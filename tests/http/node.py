"""Node, and the official TypeScript packages, kept under the ignored `.tools`."""

import os
import shutil
import subprocess
from pathlib import Path

TOOLS = Path(__file__).parents[2] / ".tools"
MODULES = TOOLS / "node_modules"
_OWN_NODE = TOOLS / "node"
_NODE_PACKAGE = "nodejs=22.22.3"
_PACKAGES = (
    "@modelcontextprotocol/conformance@0.2.0-alpha.12",
    "@modelcontextprotocol/client@2.6.0",
    "@modelcontextprotocol/sdk@1.32.3",
)


def environment() -> dict[str, str] | None:
    """One with Node 22 or later first on its PATH, if there is such a Node."""
    for node in (shutil.which("node"), shutil.which("node", path=_OWN_NODE / "bin")):
        if node and int(subprocess.check_output([node, "-v"])[1:].partition(b".")[0]) >= 22:
            return {**os.environ, "PATH": f"{Path(node).parent}{os.pathsep}{os.environ['PATH']}"}
    return None


def install() -> dict[str, str]:
    if environment() is None and shutil.which("micromamba"):
        create = ["micromamba", "create", "--yes", "--quiet", "--prefix", _OWN_NODE]
        subprocess.run([*create, "--channel", "conda-forge", _NODE_PACKAGE], check=True)
    env = environment()
    if env is None:
        raise SystemExit("This needs Node 22 or later on PATH, or micromamba to install it.")
    stamp, wanted = MODULES / "installed", " ".join(_PACKAGES)
    if not stamp.exists() or stamp.read_text() != wanted:
        options = [
            "--save-exact",
            "--no-package-lock",
            "--ignore-scripts",
            "--no-audit",
            "--no-fund",
        ]
        subprocess.run(
            ["npm", "install", "--prefix", TOOLS, *options, *_PACKAGES], env=env, check=True
        )
        stamp.write_text(wanted)
    return env
