"""Each model's properties, and the planted faults that have to break them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from models import export, steps
from models.spin import Result

# The one property that is no `ltl` claim: Spin looks for an invalid end state.
DEADLOCK = "no_deadlock"
#: Joins a property's name to that of one of its clauses.
CLAUSE = "__"


@dataclass(frozen=True)
class Model:
    file: str
    states: int
    """How many Spin stores. Update it when the model is meant to change."""
    safety: Mapping[str, list[str]]
    liveness: Mapping[str, list[str]]
    """Checked under weak fairness."""
    needs_fairness: str
    """A liveness property that has to fail without it."""
    check_graph: Callable[[Path, bool], list[Result]] | None = None

    @property
    def faults(self) -> Mapping[str, list[str]]:
        return {**self.safety, **self.liveness}

    @property
    def fault_names(self) -> list[str]:
        return list(dict.fromkeys(fault for faults in self.faults.values() for fault in faults))


MODELS = {
    "connection": Model(
        "pair.pml",
        states=113_150,
        safety={
            "nothing_served_early__initialize": ["BUG_SERVES_UNOPENED"],
            "nothing_served_early__initialized": ["BUG_SERVES_EARLY"],
            "same_version": ["BUG_KEEPS_OWN_VERSION"],
            "agreement_is_final": ["BUG_RENEGOTIATES"],
            "only_advertised__served": ["BUG_NO_GATE"],
            "only_advertised__called": ["BUG_NO_GATE"],
            "only_advertised__asked": ["BUG_ASKS_UNDECLARED"],
            "at_most_one_answer": [
                "BUG_ANSWERS_TWICE",
                "BUG_CLIENT_ANSWERS_TWICE",
                "BUG_ANSWERS_SECOND_PROBE_TWICE",
            ],
            "silent_after_close": ["BUG_TALKS_AFTER_CLOSE"],
            "no_false_accusation": ["BUG_SENDS_EARLY", "BUG_ASSUMES_ONE_CHANNEL"],
            "withdrawn_is_not_served": ["BUG_FORGETS_EARLY_CANCEL"],
            "declined_is_not_served__error": ["BUG_ANSWERS_DECLINED"],
            "declined_is_not_served__agreement": ["BUG_SERVES_DECLINED"],
            "protocol_checks_first": ["BUG_ASKS_APPLICATION_FIRST"],
            "no_deadlock__all_is_read": ["BUG_STOPS_READING"],
            "no_deadlock__nobody_drains": ["BUG_NO_DRAIN_LIMIT"],
            "no_deadlock__nothing_awaited": ["BUG_NO_TIMEOUT"],
        },
        liveness={
            "requests_end__probe": ["BUG_NO_PROBE_TIMEOUT"],
            "requests_end__second_probe": ["BUG_NO_SECOND_PROBE_TIMEOUT"],
            "requests_end__initialize": ["BUG_NO_INITIALIZE_TIMEOUT"],
            "requests_end__call": ["BUG_NO_TIMEOUT"],
            "requests_end__question": ["BUG_NO_QUESTION_TIMEOUT"],
            "opening_ends": ["BUG_NEVER_LEAVES"],
            "shutdown_ends__server": ["BUG_NO_DRAIN_LIMIT"],
            "shutdown_ends__client": ["BUG_IGNORES_END_OF_INPUT"],
        },
        needs_fairness="requests_end__call",
        check_graph=export.check_graph,
    ),
    "task": Model(
        "task_workers.pml",
        states=20_384,
        safety={
            "final_status_stays": ["BUG_TAKES_LATE_RESULT"],
            "one_outcome": ["BUG_REPORTS_BEFORE_WRITING"],
            "cancel_holds": ["BUG_NO_COMPARE"],
            "status_shows_input__while_open": ["BUG_RESUMES_EARLY"],
            "status_shows_input__only_then": ["BUG_NEVER_RESUMES"],
            "one_answer_each": ["BUG_TAKES_SECOND_ANSWER"],
            "found_until_expiry__from_id": ["BUG_SENDS_ID_BEFORE_WRITING"],
            "found_until_expiry__to_expiry": ["BUG_DELETES_WHEN_ENDED"],
            "expired_stays_gone": ["BUG_WRITE_RECREATES"],
        },
        liveness={
            "orphan_ends": ["BUG_NO_LEASE"],
            "handler_resumes__answered": ["BUG_TRUSTS_NOTICE"],
            "handler_resumes__ended": ["BUG_TRUSTS_NOTICE"],
            "result_wait_ends__final": ["BUG_TRUSTS_NOTICE"],
            "result_wait_ends__expired": ["BUG_WAITS_PAST_EXPIRY"],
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
        check_graph=partial(steps.check, "subscription"),
    ),
    "upstream": Model(
        "upstream.pml",
        states=119,
        safety={
            "one_process": ["BUG_CONNECTS_BEFORE_EXIT", "BUG_STARTS_TWICE"],
            "sent_only_when_open": [
                "BUG_SENDS_WHILE_STARTING",
                "BUG_SENDS_WHILE_CLOSING",
                "BUG_ADMITS_AFTER_EXIT",
            ],
            "sent_only_when_synced": ["BUG_SENDS_WHILE_SYNCING", "BUG_SKIPS_SYNC"],
            "none_sent_after_stop": ["BUG_SENDS_AFTER_STOP", "BUG_ADMITS_AFTER_STOP"],
            "refused_after_stop": ["BUG_WAITS_AFTER_STOP"],
            "refused_when_failed": ["BUG_WAITS_WHEN_FAILED"],
            "no_early_refusal": ["BUG_REFUSES_IN_BACKOFF", "BUG_GIVES_UP_EARLY"],
            "loss_waits": ["BUG_CUTS_BACKOFF_SHORT", "BUG_CUTS_FAILED_SHORT", "BUG_SPINS_ON_EXIT"],
            "only_lasting_forgives": ["BUG_REQUEST_FORGIVES", "BUG_SYNC_FORGIVES"],
            "lasting_forgives": ["BUG_NEVER_FORGIVES"],
            "stopped_leaves_nothing": ["BUG_STOPS_BEFORE_EXIT", "BUG_TIMER_OUTLIVES_STOP"],
            "released_once": ["BUG_RELEASES_TWICE", "BUG_NEVER_RELEASES"],
            "no_early_release": [
                "BUG_RELEASES_BEFORE_EXIT",
                "BUG_RELEASES_BEFORE_STOP",
                "BUG_STOPS_ON_LOSS",
            ],
            "stop_releases_at_once": ["BUG_STOP_WAITS_FOR_PAUSE"],
            "no_connect_after_stop": ["BUG_RESTARTS_AFTER_STOP"],
            "no_connect_before_need": ["BUG_STARTS_UNASKED"],
            "request_ends_rest": ["BUG_RESTING_IGNORES_REQUEST"],
            "no_needless_disconnect": ["BUG_DISCONNECTS_NOTHING", "BUG_DISCONNECTS_TWICE"],
            "states_are_true": ["BUG_SHORT_REST"],
            "every_input_has_a_step": ["BUG_MISSING_ROW"],
        },
        liveness={
            "requests_end": ["BUG_NEVER_GIVES_UP"],
            "never_deaf": ["BUG_NO_TIMER_AT_REST", "BUG_RESTARTS_ONLY_ON_REQUEST"],
            "stop_ends": ["BUG_STOP_LEAVES_PROCESS"],
        },
        needs_fairness="never_deaf",
        check_graph=partial(steps.check, "upstream"),
    ),
    "workflow": Model(
        "workflow.pml",
        states=126_870,
        safety={
            "one_tool_at_a_time": ["BUG_DOES_NOT_WAIT"],
            "pays_once": ["BUG_INTERRUPTION_FREES", "BUG_UNKNOWN_IS_NO"],
            "stored_before_answered": ["BUG_ANSWERS_BEFORE_STORING", "BUG_ANSWERS_WHEN_STALE"],
            "failure_changes_nothing": ["BUG_STORES_FAILURE", "BUG_IGNORES_NAME"],
            "no_success_lost": ["BUG_NO_COMPARE"],
            "waiter_leaves_no_trace": ["BUG_WAITER_INTERRUPTS", "BUG_KEEPS_UNHEARD_TURN"],
            "every_input_has_a_step": ["BUG_MISSING_ROW"],
        },
        liveness={"turn_ends": ["BUG_NO_LEASE"]},
        needs_fairness="turn_ends",
        check_graph=partial(steps.check, "workflow"),
    ),
}
