"""No child outlives an owner that is killed, and an owner that is PID 1 keeps no zombies."""

import asyncio
import json
import os
import shlex
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from mcpfsm.aio import Client, ConnectionClosed
from tests.aio.support import all_end, awkward, is_running, posix_only, python, run, until
from tests.wire import MCPFSM, lines, modern

PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


@contextmanager
def owner_of(command, exit_timeout=0.1, then="", **options):
    """Yields a program that has a client open, and the pids of its server."""
    script = f"""if True:
        import asyncio, os, sys
        from mcpfsm.aio import Client
        client = Client({command!r}, exit_timeout={exit_timeout})
        loop = asyncio.new_event_loop()
        loop.run_until_complete(client.open())
        pids = loop.run_until_complete(client.request("tools/list"))["pids"]
        {then}
        print(*filter(None, pids), flush=True)
        sys.stdin.read()
    """
    with subprocess.Popen([sys.executable, "-c", script], **PIPES, **options) as owner:
        pids = list(map(int, owner.stdout.readline().split()))
        assert pids
        assert all(map(is_running, pids))
        yield owner, pids


def children_of(pid):
    """Their pids, each with its state, which is Z for a zombie."""
    listing = subprocess.check_output(["ps", "-A", "-o", "ppid=,pid=,stat=,comm="], text=True)
    rows = [line.split() for line in listing.splitlines()]
    return {int(row[1]): row[2][0] for row in rows if int(row[0]) == pid and row[3] != "ps"}


@pytest.mark.parametrize("how", ["stubborn", "leaves a child"])
@pytest.mark.parametrize("ending", ["terminate", "kill"])
@run
async def test_a_server_and_its_child_end_with_a_killed_owner(how, ending):
    with owner_of(awkward(how)) as (owner, pids):
        getattr(owner, ending)()
        await all_end(pids)


@posix_only
@run
async def test_killing_the_owners_whole_group_leaves_nothing():
    with owner_of(awkward("stubborn"), start_new_session=True) as (owner, pids):
        pids += children_of(owner.pid)
        os.killpg(owner.pid, signal.SIGKILL)
        await all_end(pids)


@posix_only
@run
async def test_a_fork_of_the_owner_does_not_keep_the_server_alive():
    fork = "os.fork() or (sys.stdin.read(), os._exit(0))"
    with owner_of(awkward("stubborn"), then=fork) as (owner, pids):
        owner.kill()
        await all_end(pids)


@posix_only
@run
async def test_an_orphan_has_exit_timeout_to_finish(tmp_path):
    script = f"{shlex.join(awkward('refuses'))}; sleep 3; touch saved"
    with owner_of(["sh", "-c", script], exit_timeout=600, cwd=tmp_path) as (owner, _):
        watchdog_and_server = children_of(owner.pid)
        owner.kill()
        await all_end(watchdog_and_server)
    assert (tmp_path / "saved").exists()


@posix_only
@run
async def test_an_orphan_gets_sigterm_before_sigkill(tmp_path):
    script = f"trap ': > asked' TERM; {shlex.join(awkward('refuses'))}; sleep 600 & wait"
    with owner_of(["sh", "-c", script], exit_timeout=2, cwd=tmp_path) as (owner, _):
        owner.kill()
        await until((tmp_path / "asked").exists)


@posix_only
@run
async def test_the_server_of_a_killed_tap_ends(tmp_path):
    server = python("import os, time; print(os.getpid(), flush=True); time.sleep(600)")
    with subprocess.Popen([*MCPFSM, "tap", "-o", tmp_path / "t", "--", *server], **PIPES) as tap:
        pid = int(tap.stdout.readline())
        tap.kill()
        await all_end([pid])


@linux_only
@run
async def test_no_watchdog_or_descriptor_is_left_by_a_close_or_a_failed_start():
    def held():
        return children_of(os.getpid()).keys(), set(os.listdir("/proc/self/fd"))

    children, descriptors = held()
    async with Client(awkward("refuses")):
        pass
    with pytest.raises(ConnectionClosed):
        await Client(["/no/such/program"]).open()
    await until(lambda: held()[0] <= children and held()[1] <= descriptors)


@posix_only
@run
async def test_a_system_with_no_shell_can_still_start_a_server(monkeypatch):
    monkeypatch.setattr("mcpfsm.system.watchdog._SHELL", "/no/such/shell")
    async with Client(awkward("refuses")) as client:
        pid, _ = (await client.request("tools/list"))["pids"]
    await all_end([pid])


@linux_only
@run
async def test_a_client_that_adopts_its_servers_orphans_reaps_them():
    """PR_SET_CHILD_SUBREAPER, which is 36, makes a process adopt orphans as PID 1 does."""
    then = "import ctypes; ctypes.CDLL(None).prctl(36, 1); loop.run_until_complete(client.close())"
    with owner_of(awkward("leaves a child"), then=f"{then}; pids = [os.getpid()]") as (owner, _):
        await until(lambda: not children_of(owner.pid), pause=0.1)


@linux_only
@run
async def test_the_proxy_as_pid_1_reaps_every_orphan_and_stops_on_sigterm(tmp_path):
    container = ["unshare", "--user", "--map-root-user", "--pid", "--kill-child"]
    if subprocess.run([*container, "true"]).returncode:
        pytest.skip("needs user and PID namespaces")
    daemon = "(setsid sh -c 'echo >> started; until [ -e go ]; do sleep 0.05; done' >/dev/null &)"
    server = ["sh", "-c", f"{daemon}; exec {shlex.join(awkward('refuses'))}"]
    command = [*container, *MCPFSM, "proxy", "--", *server]
    with subprocess.Popen(command, cwd=tmp_path, **PIPES) as unshare:
        try:
            unshare.stdin.write(lines(modern(1, "server/discover")))
            unshare.stdin.flush()
            assert "result" in json.loads(unshare.stdout.readline())
            [init] = children_of(unshare.pid)
            await until((tmp_path / "started").exists)
            daemons = [pid for pid in children_of(init) if b"started" in command_line_of(pid)]
            assert daemons
            (tmp_path / "go").touch()
            await until(lambda: not children_of(init).keys() & daemons)
            os.kill(init, signal.SIGTERM)
            assert await asyncio.to_thread(unshare.wait) == 0
        finally:
            unshare.kill()


def command_line_of(pid):
    """The first three words, which leaves out the command that a proxy was given."""
    return b" ".join(Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0")[:3])
