"""Records in, violations out. Nothing here does I/O or reads a clock.

    monitor = Monitor()
    for record in records:
        violations = monitor.feed(record)
    monitor.owed  # What has yet to come.

A verdict is a function of a recording and of nothing else. `check`, `tap`, the verifiers and the
simulator all ask the monitor, so no two of them can disagree, and a finding that a verifier has
saved is judged the same by `check`. For that, a recording has to hold every fact that a verdict
rests on. A verifier's has more than the messages: which waits ran out, how the peer exited, the
heads of HTTP exchanges, and what other connections had shown. `details.py` has those.

The core's table judges each message. The monitor adds what no one message shows, in three forms:

    Expect    this request, that answer                 answers.py, exchanges.py
    Owed      this has to come                          owed.py
    Relation  a fault only if a second run goes better  relations.py

The rows read a `SeenSession`, which a judge keeps up to date: `judge.py` for any recording, and
`server/` and `client.py` for a verifier's. What does not fit a row stays a function in those two.
`excuses.py` says what is not held against a peer.
"""

from .monitor import Monitor

__all__ = ["Monitor"]
