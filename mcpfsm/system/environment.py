"""Which of our environment variables a child process is given."""

import os

from . import SAFE_VARIABLES


def safe_environment() -> dict[str, str]:
    """What any program needs in order to run, and nothing that could hold a secret.

    This is for a server that a user's program starts. That program's own keys are not the server's.
    """
    return {name: os.environ[name] for name in SAFE_VARIABLES if name in os.environ}


def command_environment() -> dict[str, str]:
    """All but mcpfsm's own variables. What is set for a command is meant for the child it runs."""
    return {name: value for name, value in os.environ.items() if not name.startswith("MCPFSM_")}
