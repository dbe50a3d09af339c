"""Faults of `blind/` that no other test plants, each against the ordering that is for it."""

import math
import sys
from pathlib import Path
from unittest.mock import patch

import pytest

from mcpfsm.verify.api import _role
from mcpfsm.verify.budget import Budget
from mcpfsm.verify.play.as_client.fixed_pass import features
from mcpfsm.verify.play.as_client.player import ClientPlayer
from mcpfsm.verify.play.as_client.profile import ServerProfile
from tests.verify.blind_acceptance import SERVER


def rules_broken(target, ordering, is_modern=False):
    profile = ServerProfile(60)
    profile.note_revision("2026-07-28", {})
    role = _role(target, None, None, profile)
    with role.connect(Budget(math.inf), lambda _: True) as connection:
        player = ClientPlayer(connection, is_modern=is_modern)
        player.open()
        getattr(features, ordering)(player)
        connection.finish()
        connection.end_input()
    evidence = connection.transcript.evidence.values()
    return {each.rule.id for each in evidence if each.level != "advice"}


@pytest.mark.parametrize(
    ("fault", "ordering", "rule"),
    [
        ("last-page-repeats-cursor", "follow_cursors", "pagination"),
        ("long-line-split", "vary_size", "long-message"),
    ],
)
def test_a_fault_on_stdio_shows_and_the_healthy_server_is_clean(fault, ordering, rule):
    assert rules_broken([*SERVER, "--fault", fault], ordering) == {rule}
    assert rules_broken(SERVER, ordering) == set()


@pytest.mark.parametrize(
    ("fault", "is_modern", "rule"),
    [
        ("origin-checked-on-post-only", False, "http-origin"),
        ("version-refusal-is-plain-text", True, "version-reject"),
    ],
)
def test_a_fault_on_http_shows_and_the_healthy_server_is_clean(
    virtual_time, monkeypatch, fault, is_modern, rule
):
    monkeypatch.syspath_prepend(Path(SERVER[1]).parent)
    with patch.dict(sys.modules):  # Its modules import each other by names that are too common.
        import faults
        import over_http
    url = virtual_time.serve(over_http.serve_connection)
    assert rules_broken(url, "send_wrong_meta_and_headers", is_modern) == set()
    faults.chosen = fault
    assert rules_broken(url, "send_wrong_meta_and_headers", is_modern) == {rule}
