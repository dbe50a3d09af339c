"""Finding the first error in what a crashed peer wrote."""

import pytest

from mcpfsm.verify.transports.stderr import first_error

PYTHON_GROUP = """\
INFO Processing request
  + Exception Group Traceback (most recent call last):
  |   File "server.py", line 9, in run
  | ExceptionGroup: unhandled errors in a TaskGroup (1 sub-exception)
  +-+---------------- 1 ----------------
    | Traceback (most recent call last):
    |   File "session.py", line 129, in respond
    |     assert not self._completed
    | AssertionError: Request 7 already responded to
    +------------------------------------
Traceback (most recent call last):
  File "stdio.py", line 80, in write
anyio.ClosedResourceError
"""
NODE = """\
/srv/index.js:12
    throw error;
TypeError [ERR_X]: Cannot read properties of undefined (reading 'id')
    at Server.onCancel (/srv/index.js:12:9)
Error: write EPIPE
"""


@pytest.mark.parametrize(
    ("stderr", "signature", "later"),
    [
        (PYTHON_GROUP, "AssertionError Request already responded to in respond", "ClosedResource"),
        (
            NODE,
            "TypeError ERR_X Cannot read properties of undefined reading in Server.onCancel",
            "EPIPE",
        ),
    ],
)
def test_the_first_error_on_stderr_is_shown_and_signed(stderr, signature, later):
    shown, signed = first_error(stderr)
    assert signed == signature
    assert signature.split()[0] in shown
    assert later not in shown


def test_stderr_with_no_error_has_no_signature():
    assert first_error("starting\nbye") == ("starting\nbye", "")
