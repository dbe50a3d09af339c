"""What the asyncio tests share. Nothing here is particular to one platform."""

import asyncio
import ctypes
import functools
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.wire import MCPFSM, R4, R5

HERE = Path(__file__).parent
BUSY = [*MCPFSM, "serve", f"{HERE / 'busy_server.py'}:server"]
ON_WINDOWS = sys.platform == "win32"

both_eras = pytest.mark.parametrize("version", [R4, R5])
posix_only = pytest.mark.skipif(ON_WINDOWS, reason="Windows has no such thing")


def run(test):
    return functools.wraps(test)(lambda **arguments: asyncio.run(test(**arguments)))


def python(code):
    return [sys.executable, "-S", "-c", code]


def awkward(how):
    return [sys.executable, "-S", str(HERE / "awkward_server.py"), how]


def is_running(pid):
    if ON_WINDOWS:
        kernel32, synchronize = ctypes.WinDLL("kernel32"), 0x100000
        process = kernel32.OpenProcess(synchronize, False, pid)
        still_waiting = bool(process) and kernel32.WaitForSingleObject(process, 0) != 0
        kernel32.CloseHandle(process)
        return still_waiting
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True).stdout
    return state.strip()[:1] not in (b"", b"Z")


async def until(condition, pause=0.01):
    give_up = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < give_up, "it never happened"
        await asyncio.sleep(pause)


async def all_end(pids):
    await until(lambda: not any(map(is_running, pids)), pause=0.1)  # Each look starts `ps`.
