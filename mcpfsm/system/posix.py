"""The POSIX half of `mcpfsm.system`. The docstrings here also hold for the Windows half."""

from __future__ import annotations

import sys

assert sys.platform != "win32"  # This tells the type checker to skip the file there.

import fcntl
import os
import select
import shlex
import signal
import stat
import subprocess
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NoReturn

from .watchdog import Watchdog

if TYPE_CHECKING:  # The tap has no loop, and starts faster without asyncio.
    from asyncio import AbstractEventLoop, Handle

#: What `new_fast_event_loop` needs to have installed.
FAST_LOOP_MODULES: tuple[str, ...] = ("uvloop",)
#: Whether the program that `write_launcher` writes becomes its command, and so gets its signals.
LAUNCHER_EXECS = True
#: Those that the official SDKs pass on to a server, and the locale, time zone and temporary folder.
SAFE_VARIABLES: tuple[str, ...] = (
    *("HOME", "LOGNAME", "PATH", "SHELL", "TERM", "USER"),
    *("LANG", "LC_ALL", "LC_CTYPE", "TMPDIR", "TZ"),
)
_USER_SIGNALS = (signal.SIGUSR1, signal.SIGUSR2)
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_FORWARDED_SIGNALS = (*_STOP_SIGNALS, signal.SIGQUIT, *_USER_SIGNALS)


# Processes.


class ProcessGroup:
    """A new process, together with the processes that it goes on to start.

    With `detached`, they form a group that our terminal's Ctrl-C does not reach, and that the
    methods here signal as a whole. Without it they stay in our own group, so that whoever kills
    that group kills them too, and the methods signal the first process only.

    If we die before `kill` is called, they are ended all the same. Here they get `exit_timeout`
    seconds before SIGTERM, and as long again before SIGKILL.
    """

    def __init__(
        self,
        command: Sequence[str],
        env: Mapping[str, str],
        detached: bool,
        exit_timeout: float = 2,
        **options: Any,
    ) -> None:
        self._watchdog = Watchdog(exit_timeout)
        try:
            self.leader = subprocess.Popen(command, env=env, start_new_session=detached, **options)
        except BaseException:
            self._watchdog.dismiss()
            raise
        self._watchdog.watch(-self.leader.pid if detached else self.leader.pid)
        self._detached = detached
        self._parent = os.getpid()
        # Once a group is empty, the system may give its number to somebody else's.
        self._is_gone = False

    def is_alive(self) -> bool:
        """Whether any of the processes still exists."""
        return self._signal(0)

    def terminate(self) -> None:
        """Ask them to exit."""
        self._signal(signal.SIGTERM)

    def kill(self) -> None:
        """End them at once. Nothing is signalled after this."""
        self._signal(signal.SIGKILL)
        self._is_gone = True
        if os.getpid() == self._parent:
            self._watchdog.dismiss()

    def wait_for_leader(self) -> int:
        """Block until the first process has exited, and return its status."""
        with suppress(ChildProcessError):
            while self._detached and self.leader.returncode is None:
                self._reap_one()
        return self.leader.wait()

    def reap_orphans(self) -> None:
        """After `wait_for_leader`, block until none of the group is a child of ours.

        A process whose parent has exited becomes a child of PID 1, which in a container may be us.
        Until its new parent waits for it, it stays as a zombie, and counts as alive.
        """
        with suppress(ChildProcessError):
            while self._detached:
                self._reap_one()

    def _reap_one(self) -> None:
        pid, status = os.waitpid(-self.leader.pid, 0)
        if pid == self.leader.pid:
            self.leader.returncode = os.waitstatus_to_exitcode(status)

    def _signal(self, number: int) -> bool:
        if self._is_gone or os.getpid() != self._parent:  # A fork of ours does not own them.
            return False
        if not self._detached:
            self.leader.send_signal(number)
            return self.leader.returncode is None
        try:
            os.killpg(self.leader.pid, number)
        except (ProcessLookupError, PermissionError):  # macOS says the latter of zombies.
            self._is_gone = True
        return not self._is_gone


def fork_if_init() -> None:
    """As PID 1, go on in a child, and leave this process to reap every orphan of the container.

    A `ProcessGroup` reaps only its members, and a daemon such as a browser leaves its group. To
    wait for any child at all takes a process that starts no others. Call this before any thread.
    """
    if os.getpid() != 1:
        return
    awaited = {signal.SIGCHLD, *_FORWARDED_SIGNALS}
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    if child := os.fork():
        _act_as_init(child, awaited)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _act_as_init(child: int, awaited: set[signal.Signals]) -> NoReturn:
    while True:
        received = signal.sigwaitinfo(awaited)
        # A terminal's Ctrl-C comes from the kernel, whose codes are positive, to the child too.
        is_from_keyboard = received.si_signo == signal.SIGINT and received.si_code > 0
        if received.si_signo != signal.SIGCHLD and not is_from_keyboard:
            os.kill(child, received.si_signo)
        while (reaped := os.waitpid(-1, os.WNOHANG))[0]:
            if reaped[0] == child:
                status = os.waitstatus_to_exitcode(reaped[1])
                os._exit(status if status >= 0 else 128 - status)


def join_command(command: Sequence[str]) -> str:
    """`command` as a user would type it, to be shown."""
    return shlex.join(command)


def write_launcher(path: str, command: Sequence[str]) -> str:
    """Write a program that runs `command`, and return its path, which may have gained a suffix."""
    with open(path, "wb") as file:
        file.write(os.fsencode(f"#!/bin/sh\nexec {shlex.join(command)}\n"))
    os.chmod(path, 0o700)
    return path


def forward_signals(group: ProcessGroup, on_stop: Callable[[str], None]) -> None:
    """Let a child that is not detached decide what happens when we are signalled.

    `on_stop` is told the name of each signal that is meant to end it.
    """

    def forward(number: int, frame: object) -> None:
        group.leader.send_signal(number)
        if number not in _USER_SIGNALS:
            on_stop(signal.Signals(number).name)

    for number in _FORWARDED_SIGNALS:
        signal.signal(number, forward)


def exit_like_child(status: int) -> int:
    """Die of the signal that a child died of, or else return the status to exit with."""
    if status < 0:
        sys.stderr.flush()
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    return status


# Signals, threads and loops.


def stop_signals() -> tuple[signal.Signals, ...]:
    """The signals that ask a program to finish its work and exit.

    SIGHUP is one only while it would kill the process. `nohup` ignores it, and a program may have
    a use of its own for it, such as reading its settings again.
    """
    if signal.getsignal(signal.SIGHUP) is signal.SIG_DFL:
        return _STOP_SIGNALS
    return signal.SIGTERM, signal.SIGINT


def on_stop_signal(loop: AbstractEventLoop, callback: Callable[[str], object]) -> None:
    """Call `callback` on the loop, with the signal's name, for each of `stop_signals`."""
    for number in stop_signals():
        loop.add_signal_handler(number, callback, number.name)


def ignore_stop_signals(loop: AbstractEventLoop) -> None:
    """Undo `on_stop_signal`, with no moment at which a signal would kill the process."""
    signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
    for number in _STOP_SIGNALS:
        if loop.remove_signal_handler(number):
            signal.signal(number, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)


def start_thread(work: Callable[[], object]) -> threading.Thread:
    """Start a thread that does not keep the process alive, and leaves signals to the main one."""

    def run() -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, _FORWARDED_SIGNALS)
        work()

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    return thread


def new_fast_event_loop() -> AbstractEventLoop:
    """The fastest loop for sockets that the `http` extra installs on this platform."""
    import uvloop

    return uvloop.new_event_loop()


# Files, and pipes for threads.


def set_binary(descriptor: int) -> None:
    """Pass bytes unchanged, as POSIX always does."""


def open_to_append(path: os.PathLike[str]) -> int:
    """Open or create a file for its owner only. A FIFO that nobody reads fails at once."""
    return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NONBLOCK, 0o600)


def reserve_file(descriptor: int) -> bool:
    """Take an empty file for ourselves until it is closed. False if it is used or reserved."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    if os.fstat(descriptor).st_size:
        return False
    os.fchmod(descriptor, 0o600)
    return True


def is_broken_pipe(error: OSError) -> bool:
    """Whether a write failed because nobody reads the pipe any more."""
    return isinstance(error, BrokenPipeError)


def wait_for_input(source: int, sink: int | None, interrupt: int) -> bool:
    """Wait until `source` can be read. False if `interrupt` can be read while it cannot.

    Raises `BrokenPipeError` as soon as the reader of `sink` has left.
    """
    watched = [source, interrupt]
    # The writing end of a pipe counts as readable once its other end is closed.
    if sink is not None and _is_writing_end_of_pipe(sink):
        watched.append(sink)
    ready = select.select(watched, [], [])[0]
    if sink in ready and source not in ready:
        raise BrokenPipeError
    return source in ready


def _is_writing_end_of_pipe(descriptor: int) -> bool:
    is_write_only = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_WRONLY
    return is_write_only and stat.S_ISFIFO(os.fstat(descriptor).st_mode)


def write_all(descriptor: int, data: bytes) -> None:
    """Block until all is written, even where another process has made it non-blocking."""
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(descriptor, rest) :]
        except BlockingIOError:
            select.select([], [descriptor], [])


# Pipes for a loop. Each object owns its descriptor, which may also be a socket, file or terminal.


class PipeReader:
    """Calls `on_data` with each chunk, and with `b""` at the end. It starts out paused."""

    def __init__(
        self,
        loop: AbstractEventLoop,
        descriptor: int,
        on_data: Callable[[bytes], None],
        chunk_bytes: int = 64 * 1024,
    ) -> None:
        self._loop, self._descriptor, self._on_data = loop, descriptor, on_data
        self._chunk_bytes = chunk_bytes
        self._is_reading = self._is_closed = False
        self._next_read: Handle | None = None
        self._was_blocking = os.get_blocking(descriptor)

    def resume(self) -> None:
        if self._is_reading or self._is_closed:
            return
        self._is_reading = True
        try:
            self._loop.add_reader(self._descriptor, self._read)
        except PermissionError:  # A file cannot be polled, and is always ready.
            self._next_read = self._loop.call_soon(self._read_file)

    def pause(self) -> None:
        if self._is_reading:
            self._is_reading = False
            self._loop.remove_reader(self._descriptor)
            if self._next_read is not None:
                self._next_read.cancel()

    def close(self) -> None:
        if not self._is_closed:
            self.pause()
            self._is_closed = True
            with suppress(OSError):  # uvloop changes this, also for whoever shares the pipe.
                os.set_blocking(self._descriptor, self._was_blocking)
            os.close(self._descriptor)

    def _read_file(self) -> None:
        self._next_read = None
        self._read()
        # After the read, so that the work which it started goes ahead of the next one.
        if self._is_reading and self._next_read is None:
            self._next_read = self._loop.call_soon(self._read_file)

    def _read(self) -> None:
        try:
            data = os.read(self._descriptor, self._chunk_bytes)
        except BlockingIOError:
            return
        except OSError:  # A terminal that hung up, or a socket that was reset.
            data = b""
        if not data:
            self.close()
        self._on_data(data)


class PipeWriter:
    """Writes without blocking, and keeps what the pipe has no room for. Its user bounds that.

    `on_progress` is called when some of that backlog has gone out, or the reader has left.
    """

    def __init__(
        self, loop: AbstractEventLoop, descriptor: int, on_progress: Callable[[], None]
    ) -> None:
        self._loop, self._descriptor, self._on_progress = loop, descriptor, on_progress
        self._backlog = bytearray()
        self.is_closed = False
        # A file never blocks for long, and a terminal's flags are shared with the user's shell.
        mode = os.fstat(descriptor).st_mode
        self._was_blocking = os.get_blocking(descriptor)
        if stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode):
            os.set_blocking(descriptor, False)

    @property
    def backlog_bytes(self) -> int:
        return len(self._backlog)

    def write(self, data: bytes) -> None:
        if self._backlog:
            self._backlog += data
        elif not self.is_closed:
            written = self._write_some(data)
            if self.is_closed:
                self._on_progress()
            elif written < len(data):
                self._backlog += memoryview(data)[written:]
                self._loop.add_writer(self._descriptor, self._write_backlog)

    def close(self) -> None:
        """Close at once, and drop the backlog."""
        if not self.is_closed:
            self.is_closed = True
            if self._backlog:
                self._loop.remove_writer(self._descriptor)
                self._backlog = bytearray()
            with suppress(OSError):
                os.set_blocking(self._descriptor, self._was_blocking)
            os.close(self._descriptor)

    def _write_backlog(self) -> None:
        written = self._write_some(self._backlog)
        if not self.is_closed:
            del self._backlog[:written]
            if not self._backlog:
                self._loop.remove_writer(self._descriptor)
        self._on_progress()

    def _write_some(self, data: bytes | bytearray) -> int:
        try:
            return os.write(self._descriptor, data)
        except BlockingIOError:
            return 0
        except OSError:
            self.close()
            return 0
