"""Child processes, pipes and signals: everything that differs between POSIX and Windows.

`posix.py` and `windows.py` define the same names, and this module picks one of them. No other
file of the package asks which platform it runs on.
"""

import sys

if sys.platform == "win32":
    from .windows import (
        FAST_LOOP_MODULES,
        LAUNCHER_EXECS,
        SAFE_VARIABLES,
        PipeReader,
        PipeWriter,
        ProcessGroup,
        exit_like_child,
        fork_if_init,
        forward_signals,
        ignore_stop_signals,
        is_broken_pipe,
        join_command,
        new_fast_event_loop,
        on_stop_signal,
        open_to_append,
        reserve_file,
        set_binary,
        start_thread,
        stop_signals,
        wait_for_input,
        write_all,
        write_launcher,
    )
else:
    from .posix import (
        FAST_LOOP_MODULES,
        LAUNCHER_EXECS,
        SAFE_VARIABLES,
        PipeReader,
        PipeWriter,
        ProcessGroup,
        exit_like_child,
        fork_if_init,
        forward_signals,
        ignore_stop_signals,
        is_broken_pipe,
        join_command,
        new_fast_event_loop,
        on_stop_signal,
        open_to_append,
        reserve_file,
        set_binary,
        start_thread,
        stop_signals,
        wait_for_input,
        write_all,
        write_launcher,
    )

__all__ = [
    "FAST_LOOP_MODULES",
    "LAUNCHER_EXECS",
    "SAFE_VARIABLES",
    "PipeReader",
    "PipeWriter",
    "ProcessGroup",
    "exit_like_child",
    "fork_if_init",
    "forward_signals",
    "ignore_stop_signals",
    "is_broken_pipe",
    "join_command",
    "new_fast_event_loop",
    "on_stop_signal",
    "open_to_append",
    "reserve_file",
    "set_binary",
    "start_thread",
    "stop_signals",
    "wait_for_input",
    "write_all",
    "write_launcher",
]
