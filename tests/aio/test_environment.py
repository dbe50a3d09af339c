"""A server is given the environment variables that are meant for it, and no others."""

import asyncio
import json
import os
import subprocess

import pytest

from mcpfsm.aio import Client, Proxy
from tests.aio.support import awkward, python
from tests.wire import MCPFSM

SECRETS = {"MCPFSM_STATE_KEY": "made-up-signing-key", "MODEL_API_KEY": "made-up"}


@pytest.fixture(autouse=True)
def secrets(monkeypatch):
    for name, value in SECRETS.items():
        monkeypatch.setenv(name, value)


def environment_under(client):
    async def ask():
        async with client:
            return (await client.request("tools/call", {"name": "environment"}))["environment"]

    return asyncio.run(ask())


@pytest.mark.parametrize("env", [None, {"REGION": "eu", "TEMP": "other", "TZ": "other"}])
@pytest.mark.parametrize("through_proxy", [False, True])
def test_in_code_a_server_gets_a_safe_set_and_env(through_proxy, env):
    command = awkward("refuses")
    client = Client(Proxy(command, env=env)) if through_proxy else Client(command, env=env)
    seen = environment_under(client)
    assert not seen.keys() & SECRETS
    assert seen["PATH"] == os.environ["PATH"]
    assert seen.items() >= (env or {}).items()


def test_a_program_can_pass_on_its_whole_environment():
    seen = environment_under(Client(awkward("refuses"), env=os.environ))
    assert seen.items() >= SECRETS.items()


@pytest.mark.parametrize("words", [["proxy"], ["inspect"], ["tap", "-o", "trace"], ["verify"]])
def test_a_command_passes_on_all_but_its_own_variables(words, tmp_path):
    server = python("import json, os; open('seen', 'w').write(json.dumps(dict(os.environ)))")
    subprocess.run([*MCPFSM, *words, "--", *server], cwd=tmp_path, input=b"", capture_output=True)
    seen = json.loads((tmp_path / "seen").read_text())
    assert seen.keys() & SECRETS == {"MODEL_API_KEY"}
