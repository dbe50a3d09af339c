"""On POSIX, what ends a child whose owner has died. Windows has job objects for that.

A process that is killed runs no code, so another process has to act for it. Each child gets a
shell that reads a pipe from the owner. The system closes that pipe however the owner ends, along
with the child's own input. The shell then does what the owner would have done: it waits, sends
SIGTERM, waits again, and sends SIGKILL.

Linux's PR_SET_PDEATHSIG would not do: it reaches no grandchild, and it fires when the thread that
started the child ends. A second Python would cost megabytes for each child, and in a frozen
program `sys.executable` is the program itself.
"""

import math
import os
import subprocess
import sys
import weakref
from contextlib import suppress

assert sys.platform != "win32"  # This tells the type checker to skip the file there.

_SHELL = "/bin/sh"
# It looks every second whether the target is gone, since the number may then become another's.
_SCRIPT = """# mcpfsm watchdog
trap '' HUP INT TERM
read -r target || exit
read -r never
for signal in TERM KILL; do
    left=$1
    while [ "$left" -gt 0 ]; do kill -s 0 -- "$target" || exit; sleep 1; left=$((left - 1)); done
    kill -s "$signal" -- "$target"
done
"""
_LONGEST_WAIT_SECONDS = 24 * 3600
_watchdogs: weakref.WeakSet["Watchdog"] = weakref.WeakSet()


class Watchdog:
    """Raises `OSError` if it cannot be started. On a system with no shell, it does nothing."""

    def __init__(self, exit_timeout: float) -> None:
        self._shell: subprocess.Popen[bytes] | None = None
        seconds = math.ceil(min(exit_timeout, _LONGEST_WAIT_SECONDS))
        reading_end, writing_end = os.pipe()
        self._lifeline = open(writing_end, "wb", buffering=0)  # noqa: SIM115
        _watchdogs.add(self)
        try:
            self._shell = subprocess.Popen(
                [_SHELL, "-c", _SCRIPT, "mcpfsm-watchdog", str(seconds)],
                stdin=reading_end,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                env={"PATH": os.pathsep.join([os.defpath, *os.get_exec_path()])},
                start_new_session=True,  # What kills the owner's whole group must not kill it.
            )
        except OSError as error:
            self._lifeline.close()
            if not isinstance(error, FileNotFoundError):
                raise
        finally:
            os.close(reading_end)

    def watch(self, target: int) -> None:
        """`target` is a process's id, or minus a group's, as `kill` takes them."""
        if self._shell is not None:
            with suppress(BrokenPipeError):
                self._lifeline.write(b"%d\n" % target)

    def dismiss(self) -> None:
        if self._shell is not None:
            self._shell.kill()
            self._shell.wait()
        self._lifeline.close()


def _close_lifelines() -> None:
    """A fork of the owner that kept them open would hide the owner's death."""
    for watchdog in _watchdogs:
        watchdog._lifeline.close()


os.register_at_fork(after_in_child=_close_lifelines)
