"""Starting a child process. The client, the tap, the verifier and the proxy all do it here."""

import os
import subprocess
import weakref
from collections.abc import Mapping, Sequence

from . import ProcessGroup
from .environment import command_environment


class Child:
    """A command that runs on pipes. Raises `OSError` if it cannot be started.

    `stdin`, `stdout` and `stderr` are our ends of the pipes, as descriptors that the caller has to
    close. `env` is its whole environment, by default `command_environment()`. A child that is not
    `detached` stands in for us: it shares our process group and our terminal's Ctrl-C.

    Whatever is left of `group` is killed when this object is dropped, or when Python exits. If we
    are killed, it is ended within twice `exit_timeout`.
    """

    def __init__(
        self,
        command: Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        detached: bool = True,
        exit_timeout: float = 2,
    ) -> None:
        self.group = ProcessGroup(
            command,
            command_environment() if env is None else env,
            detached,
            exit_timeout,
            cwd=cwd,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            bufsize=0,
        )
        weakref.finalize(self, self.group.kill)
        leader = self.group.leader
        self.pid = leader.pid
        descriptors = []
        for pipe in filter(None, (leader.stdin, leader.stdout, leader.stderr)):
            with pipe:
                descriptors.append(os.dup(pipe.fileno()))
        self.stdin, self.stdout, self.stderr = descriptors

    @property
    def exit_status(self) -> int | None:
        """Known once `wait` has returned. It is minus the signal's number if one killed it."""
        status: int | None = self.group.leader.returncode
        return status

    def wait(self) -> int:
        """Block until the command's own process has exited. Those that it started may live on."""
        return self.group.wait_for_leader()
