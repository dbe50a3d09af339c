"""The fixed orderings: what the protocol has, each thing tried in the ways that it can vary.

Chance would come to most of these in time. But a server that takes a second to start gets only a
few dozen connections, and a gate must not pass or fail by its seed. Each check does nothing where
the server lacks the feature, and leaves the connection fit for the next.
"""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

from ..malformed import MALFORMED
from ..player import Player
from ..tasks import cancel_tasks, follow_tasks, request_for_unknown_task
from . import calls, messages, mistakes, overlaps, questions, switches

Check: TypeAlias = Callable[[Player], object]


def of_main_connection() -> list[Check]:
    return [
        *(
            messages.vary_ids,
            messages.vary_framing,
            messages.vary_size,
            messages.request_for_unknown,
            messages.request_with_wrong_meta,
            messages.send_wrong_headers,
        ),
        *(calls.call_each_tool, calls.read_items, calls.follow_cursors, calls.compare_lists),
        *(switches.switch_subscription, switches.switch_listens, switches.switch_log_level),
        *(
            partial(questions.treat_questions, attitude=each)
            for each in ("accept", "decline", "refuse")
        ),
        *(
            questions.keep_questions_waiting,
            overlaps.cancel_calls,
            overlaps.overlap_calls,
            overlaps.use_lookalike_ids,
            overlaps.send_bursts,
        ),
        *(overlaps.cancel_repeatedly, overlaps.send_many_at_once),
        *(follow_tasks, cancel_tasks, request_for_unknown_task),
    ]


def of_load() -> list[Check]:
    """These take longest, and make long scripts, so they come after all the others."""
    return [
        messages.send_longest_line,
        overlaps.overlap_many_calls,
        overlaps.repeat_requests,
        messages.read_late,
    ]


def of_mistakes() -> list[Check]:
    """Whatever follows these is only advice, so they have a connection of their own."""
    return [
        mistakes.request_undeclared,
        mistakes.cancel_wrongly,
        *MALFORMED.values(),
        mistakes.reuse_ids,
    ]
