"""This process's standard streams."""

import os
import sys
from contextlib import suppress
from functools import cache

from . import set_binary


@cache
def claim_standard_streams() -> tuple[int, int]:
    """Take stdin and stdout for the protocol alone, and return their new descriptors.

    From now on a `print`, even a C library's or a child process's, goes to stderr.
    """
    streams = os.dup(0), os.dup(1)
    for descriptor in streams:
        set_binary(descriptor)
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    sys.stdout.flush()  # After the switch, so that an earlier print still buffered is saved too.
    sys.stdout = sys.stderr
    return streams


def write_to_stderr(data: bytes) -> None:
    with suppress(OSError):
        sys.stderr.buffer.write(data)
        sys.stderr.buffer.flush()
