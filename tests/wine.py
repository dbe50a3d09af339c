"""Run the tests that fit Windows under Wine, or those named. Arguments go to pytest.

The first run installs a Windows build of Python under .tools. Its packages are resolved from
pyproject.toml as for Windows, so a dependency that Windows lacks fails here.
"""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
HOME = ROOT / ".tools" / "wine"
PYTHON = HOME / "python"
VERSION = "3.11"  # Later ones call WMI as they start, which Wine 8 cannot do.

#: Starting a process is slow under Wine, so these are the tests of what differs there.
TESTS = [
    "tests/aio/test_windows.py",
    "tests/aio/test_children.py",
    "tests/aio/test_environment.py",
    "tests/aio/test_orphans.py",
    "tests/aio/test_client.py::test_failing_to_open_says_why",
    "tests/aio/test_stdio.py::test_prints_go_to_stderr_and_hooks_run_once",
    "tests/aio/test_stdio.py::test_a_reader_that_goes_away_ends_the_server",
    "tests/aio/test_stdio.py::test_files_serve_as_input_and_output_and_no_answer_is_lost",
    "tests/cli/test_commands.py::test_a_closed_pipe_is_no_error",
    "tests/cli/test_tap.py",
    "tests/simulator/test_simulate.py",
]

#: Gives pytest a console if Wine has none, and a job, so that a failed run leaves no process.
LAUNCHER = """if True:
    import os, sys
    from mcpfsm.system import ProcessGroup
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", *sys.argv[1:]]
    sys.exit(ProcessGroup(command, os.environ, False, stdin=0, stdout=1, stderr=2).leader.wait())
"""


def as_windows_sees(path):
    return "Z:" + str(path.resolve()).replace("/", "\\")


def wine(*command):
    """Run `command`. Its streams are pipes, since Wine cannot use every kind of file."""
    env = os.environ | {
        "WINEPREFIX": str(HOME.resolve() / "prefix"),
        "WINEPATH": as_windows_sees(PYTHON / "Library" / "bin"),
        "WINEDEBUG": "-all",
        # No offer to install .NET or a browser, and no debugger that would wait after a crash.
        "WINEDLLOVERRIDES": "mscoree=;mshtml=;winedbg.exe=",
        # The tests start many processes, and compiling is most of what each would do.
        "PYTHONDONTWRITEBYTECODE": "",
        "PYTHONPYCACHEPREFIX": as_windows_sees(HOME / "bytecode"),
    }
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(["wine", *command], cwd=ROOT, env=env, **pipes) as process:
        process.stdin.close()
        while output := process.stdout.read1():
            sys.stdout.buffer.write(output)
            sys.stdout.flush()
    return process.returncode


def install():
    HOME.mkdir(parents=True, exist_ok=True)
    if not (PYTHON / "python.exe").exists():
        create = ["micromamba", "create", "--yes", "--quiet", "--channel", "conda-forge"]
        subprocess.check_call([*create, "--platform=win-64", "-p", PYTHON, f"python={VERSION}"])
    if not (HOME / "prefix").exists():
        wine("winecfg", "-v", "win10")
    # pip would judge each dependency's markers by this platform. uv can judge them by another.
    subprocess.check_call(
        [
            *(sys.executable, "-m", "uv", "pip", "install", "--quiet"),
            *("--python-platform", "windows", "--python-version", VERSION),
            *("--target", PYTHON / "Lib" / "site-packages"),
            *("--requirements", "pyproject.toml", "--extra", "all", "--group", "runner"),
        ],
        cwd=ROOT,
    )
    # Not PYTHONPATH, which a server that a client starts is not given.
    (PYTHON / "Lib" / "site-packages" / "mcpfsm.pth").write_text(as_windows_sees(ROOT))


if __name__ == "__main__":
    install()
    named = any(argument.startswith("tests") for argument in sys.argv[1:])
    sys.exit(wine(PYTHON / "python.exe", "-c", LAUNCHER, *([] if named else TESTS), *sys.argv[1:]))
