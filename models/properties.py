"""Each model's properties, and the planted faults that have to break them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from models import export, subscription_graph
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
    "subscription": Model(
        "subscription.pml",
        states=1_236,
        safety={
            "live_is_true": ["BUG_IGNORES_END", "BUG_LIVE_BEFORE_GRANT", "BUG_STARTS_DURING_STOP"],
            "one_at_a_time": [
                "BUG_STARTS_TWICE",
                "BUG_STOPS_TWICE",
                "BUG_PAUSES_TWICE",
                "BUG_PAUSES_DURING_STOP",
            ],
            "failure_waits": ["BUG_CUTS_BACKOFF_SHORT", "BUG_SPINS_ON_FAIL", "BUG_SPINS_ON_END"],
            "refusal_stands": ["BUG_RETRIES_REFUSAL", "BUG_OVERDUE_ASKS_AGAIN"],
            "no_unwanted_timer": ["BUG_KEEPS_TIMER"],
            "no_needless_stop": ["BUG_STOPS_WHEN_REFUSED", "BUG_STOPS_WHEN_UNWANTED"],
            "no_needless_gap": ["BUG_GAP_ON_FIRST_GRANT", "BUG_GAP_ON_RESUME"],
            "no_early_gap": ["BUG_GAP_BEFORE_GRANT"],
            "refusal_is_reported": ["BUG_SILENT_REFUSAL"],
            "close_leaves_nothing": ["BUG_CLOSE_KEEPS_TIMER"],
            "every_input_has_a_step": ["BUG_MISSING_ROW"],
        },
        liveness={
            "never_deaf": [
                "BUG_GIVES_UP",
                "BUG_NO_RESTART",
                "BUG_NO_GAP",
                "BUG_IGNORES_OVERDUE",
                "BUG_LOSES_WANT",
                "BUG_FORGETS_BACKOFF",
                "BUG_FORGETS_REFUSED",
                "BUG_FORGETS_QUEUED",
            ],
            "wait_ends": ["BUG_NEVER_ASKS_AGAIN"],
            "no_leak": [
                "BUG_NO_STOP_WHEN_STARTING",
                "BUG_NO_STOP_WHEN_LIVE",
                "BUG_NO_STOP_IN_BACKOFF",
            ],
        },
        needs_fairness="never_deaf",
        check_graph=subscription_graph.check,
    ),
}
