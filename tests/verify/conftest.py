import signal
import subprocess

import pytest

from mcpfsm.cli import main
from mcpfsm.verify.play.as_client import fixed_pass
from tests.verify.virtual import on_virtual_time


@pytest.fixture
def virtual_time():
    with on_virtual_time() as loop:
        yield loop


@pytest.fixture
def no_load(monkeypatch):
    """Leaves out the orderings that send three quarters of the fixed pass's messages."""
    monkeypatch.setattr(fixed_pass, "LOAD", [])
    monkeypatch.setattr(fixed_pass, "BURSTS", [])


@pytest.fixture
def here(tmp_path, monkeypatch):
    """For a command that runs in this process."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr("hypothesis.configuration.set_hypothesis_home_dir", lambda _: None)


@pytest.fixture
def mcpfsm(here, capsys):
    def run(*words):
        return subprocess.CompletedProcess(words, main(list(words)), *capsys.readouterr())

    return run
