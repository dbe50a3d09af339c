"""The fixed orderings: each thing that the protocol has, tried in the ways that it can vary.

Chance would come to most of these in time. But a server that takes a second to start gets only a
few dozen connections, and a gate must not pass or fail by its seed. An ordering is a script of the
search's own moves. It does nothing where the server lacks the feature, and leaves the connection
fit for the next, so that many share one start of the server. The lists here say which do.

A budget may end at any point, so the orderings that wait for a slow call come late.
"""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

from ..malformed import MALFORMED
from ..player import ClientPlayer
from . import features, load, sharing
from .routines import call_quick_tools

Ordering: TypeAlias = Callable[[ClientPlayer], object]


def _together(*orderings: Ordering) -> Ordering:
    """With no wait in between, so that their slow calls run in the time of one."""
    return lambda player: [ordering(player) for ordering in orderings]


#: Straight after the handshake, when a server may already be asking for the roots.
FIRST: list[Ordering] = [lambda player: [player.ping_before_replying() for _ in range(2)]]
#: On the main connection of each era.
MAIN: list[Ordering] = [
    *(features.vary_ids, features.vary_framing, features.vary_size, features.name_the_unknown),
    *(features.send_wrong_meta_and_headers, features.walk_workflows, features.follow_cursors),
    *(features.call_each_tool, features.leave_out_members, features.read_items),
    features.compare_lists,
    *(features.switch_subscription, features.switch_listens, features.switch_log_level),
    *(partial(features.treat_questions, attitude=each) for each in ("accept", "decline", "refuse")),
    *(features.keep_questions_waiting, load.cancel_late),
    *(features.follow_tasks, features.cancel_tasks),
]
#: These follow `MAIN` on stdio. Over HTTP each request costs far more, so they come later.
BURSTS: list[Ordering] = [load.send_bursts, load.send_many_at_once]
#: On a further connection of each era, if any call is slow.
SLOW: list[Ordering] = [
    *(_together(load.cancel_id_zero, load.cancel_calls), features.call_each_slow_tool),
    _together(load.overlap_calls, load.use_lookalike_ids, load.cancel_repeatedly),
]
#: Over HTTP, where a connection is cheap, each of these has one of its own. What a session's
#: streams lose shows only after the whole timeout, so those orderings come early.
STREAMS: list[Ordering] = [
    sharing.drop_requests,
    sharing.share_id,
    sharing.disrupt_gets,
    sharing.watch_and_stop,
]
SHARING: list[Ordering] = [
    sharing.differ,
    sharing.stall_others,
    sharing.collide,
    sharing.come_and_go,
]
#: In each older revision, and in the one that has batches.
OLDER: list[Ordering] = [
    features.send_batches,
    features.list_and_read,
    call_quick_tools,
    features.visit_other_era,
]
BATCHING: list[Ordering] = [*OLDER, load.cancel_in_batch]
#: Whatever follows these is only advice, so they come last on their connection.
MISTAKES: list[Ordering] = [
    *(features.request_undeclared, features.cancel_wrongly),
    *(partial(ClientPlayer.send_malformed, form=form) for form in MALFORMED),
    features.reuse_ids,
]
#: These take longest, and make long scripts, so they come after all the others.
LOAD: list[Ordering] = [
    call_quick_tools,
    load.send_longest_line,
    *(load.overlap_many_calls, load.repeat_requests, load.read_late),
]
