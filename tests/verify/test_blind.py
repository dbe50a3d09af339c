"""Faults of `blind/` that no other test plants, each against the ordering that is for it."""

import contextlib
import math

import pytest

from mcpfsm.verify.api import _role
from mcpfsm.verify.budget import Budget
from mcpfsm.verify.play.as_client import fixed_pass
from mcpfsm.verify.play.as_client.player import ClientPlayer
from mcpfsm.verify.play.as_client.profile import ServerProfile
from tests.verify.blind.faults import FAULTS
from tests.verify.blind_acceptance import SERVER
from tests.verify.targets import listening


def rules_broken(command, transport, ordering, is_modern):
    profile = ServerProfile(60)
    profile.note_revision("2026-07-28", {})
    is_http = transport == "http"
    with listening([*command, "--http"]) if is_http else contextlib.nullcontext(command) as target:
        role = _role(target, None, None, profile)
        with role.connect(Budget(math.inf), lambda _: True) as connection:
            player = ClientPlayer(connection, is_modern=is_modern)
            player.open()
            ordering(player)
            connection.finish()
            connection.end_input()
    evidence = connection.transcript.evidence.values()
    return {each.rule.id for each in evidence if each.level != "advice"}


@pytest.mark.parametrize(
    ("fault", "ordering", "is_modern", "rule"),
    [
        ("origin-checked-on-post-only", "_send_wrong_meta_and_headers", False, "http-origin"),
        ("version-refusal-is-plain-text", "_send_wrong_meta_and_headers", True, "version-reject"),
        ("last-page-repeats-cursor", "_follow_cursors", False, "pagination"),
        ("long-line-split", "_vary_size", False, "long-message"),
    ],
)
def test_a_fault_shows_and_the_healthy_server_is_clean(fault, ordering, is_modern, rule):
    how = FAULTS[fault].transport, getattr(fixed_pass, ordering), is_modern
    assert rules_broken([*SERVER, "--fault", fault], *how) == {rule}
    assert rules_broken(SERVER, *how) == set()
