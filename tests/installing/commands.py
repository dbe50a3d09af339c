"""Installed outside the checkout, every command runs or names its missing extra.

Where it names one, it runs in an installation that has that extra alone. This installs from the
package index, so `make test-install` runs it and `make test` does not.
"""

import re
import shlex
import subprocess
import sys
import venv
from contextlib import contextmanager
from functools import cache
from os import environ, pathsep
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
TRACE = ROOT / "tests/released/stored/2e91141/http.jsonl"

#: What to give each command so that it does real work, once for each extra that it may need.
#: A command that is not listed gets a server to start. Its input is empty.
ARGUMENTS = {
    "serve": ["", "--http 0", "--http 0 --redis unix://{folder}/no-redis"],
    "inspect": ["-- mcpfsm serve", "--url {url}"],
    "tap": ["-o trace.jsonl -- mcpfsm serve"],
    "check": ["{trace}"],
    "diagram": ["--detailed", "--format dot", "--format html", "{trace}"],
    "verify": [
        "--no-fixed-pass --budget 0.5 --timeout 60 -- mcpfsm serve",
        "--no-fixed-pass --budget 0.5 --timeout 60 --url {url}",
    ],
    # `inspect` is a client that connects and exits.
    "verify-client": ["--no-fixed-pass --budget 0 --timeout 60 -- mcpfsm inspect -- {{server}}"],
}
DEFAULT_ARGUMENTS = ["-- mcpfsm serve"]


def command_lines():
    usage = subprocess.check_output([sys.executable, "-m", "mcpfsm", "--help"], text=True)
    commands = re.findall(r"^ {4}([a-z][\w-]*)", usage, re.MULTILINE)
    assert ARGUMENTS.keys() <= set(commands)
    return [
        f"{command} {arguments}"
        for command in commands
        for arguments in ["--help", *ARGUMENTS.get(command, DEFAULT_ARGUMENTS)]
    ]


def pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", "--quiet", *arguments], check=True)


def build_wheel(folder):
    pip("wheel", "--no-deps", "--wheel-dir", folder, ROOT)
    return next(folder.glob("*.whl")).as_uri()


def make_repository(folder):
    """A repository of the files as they are, committed or not."""
    subprocess.run(["git", "init", "--quiet", "--bare", folder], check=True)
    git = ["git", "--git-dir", folder, "--work-tree", ROOT]
    git += ["-c", "user.name=test", "-c", "user.email=", "-c", "commit.gpgsign=false"]
    for arguments in (["add", "--all"], ["commit", "--quiet", "--message", "The working tree"]):
        subprocess.run([*git, *arguments], cwd=ROOT, check=True)
    return f"git+{folder.as_uri()}"


@pytest.fixture(scope="module", params=[build_wheel, make_repository], ids=["wheel", "git"])
def install(request, tmp_path_factory):
    """A function from an extra, or "" for none, to the `bin` folder of such an installation."""
    source = request.param(tmp_path_factory.mktemp("source"))

    @cache
    def install(extra):
        folder = tmp_path_factory.mktemp("venv")
        venv.create(folder, symlinks=True)
        pip("--python", folder, "install", "--no-compile", f"mcpfsm[{extra}] @ {source}")
        return folder / "bin"

    return install


@contextmanager
def started(command, **options):
    """Yields the process, what it said up to the URL that it serves or its exit, and that URL."""
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, text=True, **streams, **options) as process:
        try:
            output, url = "", None
            while url is None and (line := process.stdout.readline()):
                output += line
                url = re.search(r"[Ss]erving.*(http://127\.0\.0\.1:\d+/mcp)", line)
            yield process, output, url and url[1]
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def url():
    with started([sys.executable, "-m", "mcpfsm", "serve", "--http", "0"]) as (_, output, url):
        assert url, output
        yield url


def run(bin_folder, words, folder):
    """Returns the exit status and the output. An HTTP server is stopped once it listens."""
    env = {**environ, "PATH": f"{bin_folder}{pathsep}{environ['PATH']}", "PYTHONPATH": ""}
    with started([bin_folder / "mcpfsm", *words], cwd=folder, env=env) as (process, output, url):
        if url:
            process.terminate()
        output += process.stdout.read()
        return process.wait(), output


@pytest.mark.parametrize("line", command_lines())
def test_a_command_runs_or_names_its_extra(install, line, url, tmp_path):
    words = [word.format(url=url, trace=TRACE, folder=tmp_path) for word in shlex.split(line)]
    status, output = run(install(""), words, tmp_path)
    if status == 2 and (missing := re.search(r"needs the '([\w-]+)' extra", output)):
        assert "--help" not in words
        status, output = run(install(missing[1]), words, tmp_path)
    assert status == 0, output
    assert "Traceback" not in output


def test_every_source_file_is_installed(install):
    [installed] = install("").parent.glob("lib/*/site-packages/mcpfsm")

    def files_in(package):
        files = [path for path in package.rglob("*") if path.is_file() and path.suffix != ".pyc"]
        return {path.relative_to(package) for path in files}

    assert files_in(installed) == files_in(ROOT / "mcpfsm")


def test_the_base_brings_only_attrs_and_transitions(install):
    distributions = install("").parent.glob("lib/*/site-packages/*.dist-info")
    names = {path.name.partition("-")[0] for path in distributions}
    assert names == {"mcpfsm", "attrs", "transitions", "six"}  # transitions needs six.
