"""The Windows half of `mcpfsm.system`. See `posix.py` for what each name promises.

Three things differ. A job object stands in for the process group, and the system ends the job's
processes when we exit, however we exit. A loop cannot poll a pipe, so each pipe has a thread. And
commands such as `npx` are batch files, which only `cmd.exe` can run.
"""

from __future__ import annotations

import sys

assert sys.platform == "win32"  # This tells the type checker to skip the file elsewhere.

import ctypes
import errno
import msvcrt
import os
import re
import signal
import subprocess
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from ctypes import wintypes
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

FAST_LOOP_MODULES: tuple[str, ...] = ()
LAUNCHER_EXECS = False
SAFE_VARIABLES: tuple[str, ...] = (
    *("APPDATA", "COMSPEC", "HOMEDRIVE", "HOMEPATH", "LOCALAPPDATA", "PATH", "PATHEXT"),
    *("PROCESSOR_ARCHITECTURE", "PROGRAMDATA", "PROGRAMFILES", "PROGRAMFILES(X86)", "PROGRAMW6432"),
    *("SYSTEMDRIVE", "SYSTEMROOT", "TEMP", "TMP", "USERNAME", "USERPROFILE", "WINDIR"),
)

_kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel32.CreateJobObjectW.restype = wintypes.HANDLE
_kernel32.OpenProcess.restype = wintypes.HANDLE
_CREATE_SUSPENDED = 0x4
_PROCESS_ALL_ACCESS = 0x1FFFFF
_JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE = 0x2000
_JOB_BASIC_ACCOUNTING_INFORMATION, _JOB_EXTENDED_LIMIT_INFORMATION = 1, 9

_BATCH_SUFFIXES = (".bat", ".cmd")
_PROGRAM_SUFFIXES = (".com", ".exe", *_BATCH_SUFFIXES)
_PERCENT_VARIABLE = "MCPFSM_PERCENT"
_WRITE_BYTES = 64 * 1024
#: A lock keeps other programs from reading the locked bytes, so it lies far past any file's end.
_LOCK_OFFSET = 2**40


# Processes.


class _JobLimits(ctypes.Structure):
    """JOBOBJECT_EXTENDED_LIMIT_INFORMATION, with the fields that stay zero run together."""

    _fields_ = (
        ("time_limits", ctypes.c_int64 * 2),
        ("flags", wintypes.DWORD),
        ("working_set_limits", ctypes.c_size_t * 2),
        ("process_limit", wintypes.DWORD),
        ("affinity", ctypes.c_size_t),
        ("classes", wintypes.DWORD * 2),
        ("io_counters", ctypes.c_uint64 * 6),
        ("memory_limits", ctypes.c_size_t * 4),
    )


class _JobAccounting(ctypes.Structure):
    """JOBOBJECT_BASIC_ACCOUNTING_INFORMATION."""

    _fields_ = (
        ("times", ctypes.c_int64 * 4),
        ("page_faults", wintypes.DWORD),
        ("total_processes", wintypes.DWORD),
        ("active_processes", wintypes.DWORD),
        ("terminated_processes", wintypes.DWORD),
    )


def _checked(result: int | None) -> int:
    if not result:
        raise ctypes.WinError(ctypes.get_last_error())
    return result


class ProcessGroup:
    def __init__(
        self,
        command: Sequence[str],
        env: Mapping[str, str],
        detached: bool,
        exit_timeout: float = 2,
        **options: Any,
    ) -> None:
        # Suspended, it cannot start a process of its own before it is in the job.
        flags = _CREATE_SUSPENDED
        has_console = bool(_kernel32.GetConsoleCP())
        if not has_console:
            flags |= subprocess.CREATE_NO_WINDOW
        if detached:
            flags |= subprocess.CREATE_NEW_PROCESS_GROUP
        self._can_send_break = detached and has_console
        line, env = _command_line(command, env, options.get("cwd"))
        self.leader = subprocess.Popen(line, env=env, creationflags=flags, **options)
        self._job: wintypes.HANDLE | None = None
        try:
            self._enter_job_and_resume()
        except BaseException:
            self.kill()
            self.leader.kill()
            raise

    def is_alive(self) -> bool:
        if self._job is None:
            return False
        counts = _JobAccounting()
        query = _JOB_BASIC_ACCOUNTING_INFORMATION, ctypes.byref(counts), ctypes.sizeof(counts)
        _checked(_kernel32.QueryInformationJobObject(self._job, *query, None))
        return bool(counts.active_processes)

    def terminate(self) -> None:
        """Ctrl-Break is the only polite request, and it needs a console and a living leader."""
        was_asked = (
            self._can_send_break
            and self.leader.poll() is None
            # Not `os.kill`, which in Python 3.11 turns a failure of this into a SystemError.
            and _kernel32.GenerateConsoleCtrlEvent(signal.CTRL_BREAK_EVENT, self.leader.pid)
        )
        if not was_asked and self._job is not None:
            _kernel32.TerminateJobObject(self._job, 1)

    def kill(self) -> None:
        job, self._job = self._job, None
        if job is not None:
            _kernel32.TerminateJobObject(job, 1)
            _kernel32.CloseHandle(job)

    def wait_for_leader(self) -> int:
        return self.leader.wait()

    def reap_orphans(self) -> None:
        """Windows has no zombies."""

    def _enter_job_and_resume(self) -> None:
        self._job = wintypes.HANDLE(_checked(_kernel32.CreateJobObjectW(None, None)))
        limits = _JobLimits(flags=_JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE)
        setting = _JOB_EXTENDED_LIMIT_INFORMATION, ctypes.byref(limits), ctypes.sizeof(limits)
        _checked(_kernel32.SetInformationJobObject(self._job, *setting))
        opened = _kernel32.OpenProcess(_PROCESS_ALL_ACCESS, False, self.leader.pid)
        process = wintypes.HANDLE(_checked(opened))
        try:
            _checked(_kernel32.AssignProcessToJobObject(self._job, process))
            # `Popen` has closed the handle of the thread, which `ResumeThread` would need.
            if ctypes.WinDLL("ntdll").NtResumeProcess(process) < 0:
                raise OSError(errno.EPERM, "The process could not be resumed")
        finally:
            _kernel32.CloseHandle(process)


def _command_line(
    command: Sequence[str], env: Mapping[str, str], cwd: str | os.PathLike[str] | None
) -> tuple[str, dict[str, str]]:
    """The line that starts `command`, and the environment that the line needs."""
    env = {name.upper(): value for name, value in env.items()}
    name, *arguments = map(os.fspath, command)
    program = _find_program(name, env.get("PATH", ""), cwd or "")
    if not program.lower().endswith(_BATCH_SUFFIXES):
        return subprocess.list2cmdline([program, *arguments]), env
    shell = os.path.join(os.environ["SYSTEMROOT"], "System32", "cmd.exe")
    words = " ".join(map(_quote_for_cmd, [program, *arguments]))
    return f'"{shell}" /d /v:off /s /c "{words}"', {**env, _PERCENT_VARIABLE: "%"}


def _find_program(name: str, path: str, cwd: str | os.PathLike[str]) -> str:
    """Look for `name` as a shell would. Windows itself would only try adding `.exe`."""
    folders = [os.fspath(cwd)] if os.path.dirname(name) else filter(None, path.split(os.pathsep))
    # npm also installs a file with no suffix, which is a script for POSIX shells.
    suffixes = ("",) if name.lower().endswith(_PROGRAM_SUFFIXES) else _PROGRAM_SUFFIXES
    for folder in folders:
        for suffix in suffixes:
            if os.path.isfile(candidate := os.path.join(folder.strip('"'), name + suffix)):
                return os.path.abspath(candidate)
    return name


def _quote_for_cmd(word: str) -> str:
    """Quote `word` so that it stays text, both for `cmd.exe` and for the program behind it.

    Inside quotes, `cmd.exe` leaves `&`, `|`, `<`, `>` and `^` alone. A quote is doubled, which
    keeps what follows inside quotes. `%` has no escape there, so it is written as a variable
    whose value is `%`: the result of an expansion is not expanded again.
    """
    if "\n" in word or "\r" in word:
        raise OSError(errno.EINVAL, "A batch file cannot take an argument with a line break")
    return _quote_word(word).replace("%", f"%{_PERCENT_VARIABLE}%")


def _quote_word(word: str) -> str:
    if re.fullmatch(r"[\w@+./:\\-]+", word):
        return word
    word = re.sub(r'(\\+)(?="|\Z)', r"\1\1", word).replace('"', '""')
    return '"' + word + '"'


def fork_if_init() -> None:
    """Windows gives no process that duty."""


def join_command(command: Sequence[str]) -> str:
    return " ".join(map(_quote_word, command))


def write_launcher(path: str, command: Sequence[str]) -> str:
    words = " ".join('"' + word.replace("%", "%%") + '"' for word in command)
    with open(path + ".cmd", "w", encoding="oem") as file:
        file.write(f"@{words}\n")
    return path + ".cmd"


def forward_signals(group: ProcessGroup, on_stop: Callable[[str], None]) -> None:
    """The console sends Ctrl-C to the child as well, so all that we have to do is survive it."""
    for number in stop_signals():
        signal.signal(number, lambda received, _: on_stop(signal.Signals(received).name))


def exit_like_child(status: int) -> int:
    """The status of a crash, such as 0xC0000005, only fits `sys.exit` as a signed number."""
    return ctypes.c_int32(status).value


# Signals, threads and loops.


def stop_signals() -> tuple[signal.Signals, ...]:
    return signal.SIGTERM, signal.SIGINT, signal.SIGBREAK


def on_stop_signal(loop: AbstractEventLoop, callback: Callable[[str], object]) -> None:
    def handle(number: int, frame: object) -> None:
        _call_on(loop, callback, signal.Signals(number).name)

    for number in stop_signals():
        signal.signal(number, handle)


def ignore_stop_signals(loop: AbstractEventLoop) -> None:
    for number in stop_signals():
        signal.signal(number, signal.SIG_IGN)


def start_thread(work: Callable[[], object]) -> threading.Thread:
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    return thread


def new_fast_event_loop() -> AbstractEventLoop:
    import asyncio

    return asyncio.ProactorEventLoop()


def _call_on(loop: AbstractEventLoop, callback: Callable[..., object], *arguments: object) -> None:
    with suppress(RuntimeError):  # The loop has been closed.
        loop.call_soon_threadsafe(callback, *arguments)


# Files, and pipes for threads.


def set_binary(descriptor: int) -> None:
    """In text mode, line ends are rewritten and the byte 0x1A ends the input."""
    msvcrt.setmode(descriptor, os.O_BINARY)


def open_to_append(path: os.PathLike[str]) -> int:
    return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_BINARY)


def reserve_file(descriptor: int) -> bool:
    os.lseek(descriptor, _LOCK_OFFSET, os.SEEK_SET)
    try:
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
    except OSError:
        return False
    return not os.fstat(descriptor).st_size


def is_broken_pipe(error: OSError) -> bool:
    """The C library reports "the pipe is being closed" as an invalid argument."""
    return error.errno in (errno.EPIPE, errno.EINVAL) and error.filename is None


def wait_for_input(source: int, sink: int | None, interrupt: int) -> bool:
    """The read itself has to wait. Killing the job ends it, by closing the pipe's other end."""
    return True


def write_all(descriptor: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(descriptor, rest) :]


# Pipes for a loop. The thread closes the descriptor, as `os.close` waits for a read or a write.


class PipeReader:
    def __init__(
        self,
        loop: AbstractEventLoop,
        descriptor: int,
        on_data: Callable[[bytes], None],
        chunk_bytes: int = 64 * 1024,
    ) -> None:
        self._loop, self._descriptor, self._on_data = loop, descriptor, on_data
        self._chunk_bytes = chunk_bytes
        self._is_paused, self._is_closed, self._has_asked = True, False, False
        #: The thread reads one chunk for each `True`, and ends at a `False`.
        self._orders: SimpleQueue[bool] = SimpleQueue()
        start_thread(self._read_on_order)

    def resume(self) -> None:
        self._is_paused = False
        if not self._has_asked:
            self._has_asked = True
            self._orders.put(True)

    def pause(self) -> None:
        """A read that has begun is still delivered."""
        self._is_paused = True

    def close(self) -> None:
        self._is_closed = self._has_asked = True
        self._orders.put(False)

    def _read_on_order(self) -> None:
        while self._orders.get():
            try:
                data = os.read(self._descriptor, self._chunk_bytes)
            except OSError:
                data = b""
            _call_on(self._loop, self._deliver, data)
        os.close(self._descriptor)

    def _deliver(self, data: bytes) -> None:
        if self._is_closed:
            return
        self._has_asked = False
        if not data:
            self.close()
        self._on_data(data)
        if not (self._is_paused or self._is_closed):
            self.resume()


class PipeWriter:
    def __init__(
        self, loop: AbstractEventLoop, descriptor: int, on_progress: Callable[[], None]
    ) -> None:
        self._loop, self._descriptor, self._on_progress = loop, descriptor, on_progress
        self._queue: SimpleQueue[bytes] = SimpleQueue()
        self.backlog_bytes = 0
        self.is_closed = False
        start_thread(self._write_queue)

    def write(self, data: bytes) -> None:
        if not self.is_closed:
            self.backlog_bytes += len(data)
            for start in range(0, len(data), _WRITE_BYTES):
                self._queue.put(data[start : start + _WRITE_BYTES])

    def close(self) -> None:
        self.is_closed, self.backlog_bytes = True, 0
        self._queue.put(b"")

    def _write_queue(self) -> None:
        try:
            while (data := self._queue.get()) and not self.is_closed:
                write_all(self._descriptor, data)
                _call_on(self._loop, self._note_written, len(data))
        except OSError:
            _call_on(self._loop, self._note_broken)
        finally:
            os.close(self._descriptor)

    def _note_written(self, size: int) -> None:
        if not self.is_closed:
            self.backlog_bytes -= size
            self._on_progress()

    def _note_broken(self) -> None:
        if not self.is_closed:
            self.close()
            self._on_progress()
