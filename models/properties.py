"""Each model's properties, and the planted faults that have to break them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from models import export
from models.spin import Result

# The one property that is no `ltl` claim: Spin looks for an invalid end state.
DEADLOCK = "no_deadlock"


@dataclass(frozen=True)
class Model:
    file: str
    states: int
    """How many Spin stores. Update it, and README.md, when the model is meant to change."""
    safety: Mapping[str, list[str]]
    liveness: Mapping[str, list[str]]
    """Checked under weak fairness."""
    needs_fairness: str
    """A liveness property that has to fail without it."""
    check_graph: Callable[[Path, bool], list[Result]] | None = None

    @property
    def faults(self) -> Mapping[str, list[str]]:
        return {**self.safety, **self.liveness}


MODELS = {
    "connection": Model(
        "pair.pml",
        states=96_174,
        safety={
            "nothing_served_early": ["BUG_SERVES_EARLY"],
            "same_version": ["BUG_KEEPS_OWN_VERSION"],
            "agreement_is_final": ["BUG_RENEGOTIATES"],
            "only_advertised": ["BUG_NO_GATE"],
            "at_most_one_answer": ["BUG_ANSWERS_TWICE"],
            "silent_after_close": ["BUG_TALKS_AFTER_CLOSE"],
            "no_false_accusation": ["BUG_SENDS_EARLY"],
            "declined_is_not_served": ["BUG_SERVES_DECLINED"],
            "protocol_checks_first": ["BUG_ASKS_APPLICATION_FIRST"],
            DEADLOCK: ["BUG_STOPS_READING"],
        },
        liveness={
            "requests_end": ["BUG_NO_TIMEOUT"],
            "opening_ends": ["BUG_NEVER_LEAVES"],
            "shutdown_ends": ["BUG_NO_DRAIN_LIMIT"],
        },
        needs_fairness="requests_end",
        check_graph=export.check_graph,
    ),
    "task": Model(
        "task_workers.pml",
        states=20_384,
        safety={
            "final_status_stays": ["BUG_TAKES_LATE_RESULT"],
            "one_outcome": ["BUG_REPORTS_BEFORE_WRITING"],
            "cancel_holds": ["BUG_NO_COMPARE"],
            "status_shows_input": ["BUG_RESUMES_EARLY"],
            "one_answer_each": ["BUG_TAKES_SECOND_ANSWER"],
            "found_until_expiry": ["BUG_SENDS_ID_BEFORE_WRITING"],
            "expired_stays_gone": ["BUG_WRITE_RECREATES"],
        },
        liveness={
            "orphan_ends": ["BUG_NO_LEASE"],
            "handler_resumes": ["BUG_TRUSTS_NOTICE"],
            "result_wait_ends": ["BUG_WAITS_PAST_EXPIRY"],
        },
        needs_fairness="orphan_ends",
        check_graph=export.check_task_graph,
    ),
    "sessions": Model(
        "sessions.pml",
        states=68_632,
        safety={
            "ended_never_serves": [
                "BUG_TRUSTS_COPY",
                "BUG_SAVE_RECREATES",
                "BUG_RENEWAL_RECREATES",
            ],
            "no_change_lost": [
                "BUG_NO_COMPARE",
                "BUG_ANSWERS_BEFORE_SAVING",
                "BUG_IGNORES_FAILED_SAVE",
                "BUG_READ_DROPS_UNSAVED",
                "BUG_SAVED_WHEN_SENT",
                "BUG_SAVE_CLEARS_ALL",
            ],
            "changes_are_seen": ["BUG_TRUSTS_COPY"],
            "no_expiry_in_flight": [
                "BUG_NO_RENEWAL",
                "BUG_READS_WITHOUT_RENEWING",
                "BUG_WORKER_EXPIRES_SESSION",
            ],
            "no_early_expiry": ["BUG_NO_RENEWAL_AT_END"],
        },
        liveness={
            "idle_session_expires": ["BUG_RENEWS_WHEN_IDLE"],
            "ended_work_stops": ["BUG_TRUSTS_NOTICE"],
        },
        needs_fairness="ended_work_stops",
    ),
}
