/* One HTTP session, served by two workers that share one store.
 *
 * The store holds the session's snapshot, and deletes it when its idle timer runs out. A worker
 * holds a copy for as long as it has work in flight, which means a request or an open stream. All
 * of a worker's requests share that copy. They change it first, and then save it by
 * compare-and-swap: "write this, if the snapshot is still the one that I last read".
 *
 * A change stands for anything that a session has to remember, such as a subscription. Each
 * request may make one, so a snapshot is a set of changes, kept as one bit for each request.
 *
 * An atomic block is one command of the store, or what a worker does between two such commands.
 * Anything else may happen between two blocks.
 *
 * Each -DBUG_... flag plants one fault, to show that a property at the end of this file can fail.
 * Read the other way round, the faults list what an implementation has to get right.
 */

#define WHEN(cond, ...) if :: (cond) -> __VA_ARGS__ :: else fi

/* Time passes in ticks. */
#define IDLE_TIMEOUT   3
#define RENEW_INTERVAL 2

/* Two small scenes in place of one huge one. Spin searches both. */
mtype = {
  racing,       /* three requests that change the session, two of them on one worker; no time */
  idling        /* a request or a stream on each worker, while time passes; a worker may die */
}
mtype scene;

/* The store. */
bit stored = 1;
byte snapshot;
byte time_left = IDLE_TIMEOUT;

typedef Worker {
  byte in_flight;       /* how many requests and streams it holds */
  byte last_read;       /* the snapshot, as it last read or wrote it */
  byte unsaved;         /* changes that it has made to its copy since */
  byte since_renewal;   /* ticks since it last restarted the store's timer */
  bit saving;           /* a lock: it has one read or save of the session under way at a time */
  bit knows_end;        /* it has found out that the session is over */
  bit dead
}
Worker worker[2];

#define W         worker[w]
#define IN_FLIGHT (worker[0].in_flight + worker[1].in_flight > 0)

/* History, for the properties alone. */
byte acknowledged;      /* the changes whose requests were answered with success */
byte idle_for;          /* ticks since work was last in flight */
bit ended, served_after_end, served_without_change, expired_in_flight, expired_early;

/* The latest event worth reaching. It lasts until the next command, so it adds few states. */
mtype = { saved, conflict, missing, unreachable, not_found, expired, renewed }
mtype seen;

/* Restart the idle timer, if there still is a session. */
inline renew() {
#ifdef BUG_RENEWAL_RECREATES
  stored = 1;
#endif
  if
  :: stored -> time_left = IDLE_TIMEOUT
  :: else ->
#ifdef BUG_TRUSTS_NOTICE
     skip
#else
     W.knows_end = 1
#endif
  fi;
  W.since_renewal = 0
}

inline drop_copy() {
  W.in_flight = 0; W.last_read = 0; W.unsaved = 0; W.since_renewal = 0; W.knows_end = 0
}

inline end_session() { stored = 0; snapshot = 0; time_left = 0; idle_for = 0; ended = 1 }

/* Every request asks the store, even if its worker has a copy, because another worker may have
 * changed or ended the session. Reading and renewing are one command. */
inline admit() {
  if
#ifdef BUG_TRUSTS_COPY
  :: W.in_flight > 0 && !W.knows_end -> admitted = 1
  :: stored && W.in_flight == 0 ->
#else
  :: stored ->
#endif
     admitted = 1;
     W.last_read = snapshot;
#ifdef BUG_READ_DROPS_UNSAVED
     W.unsaved = 0;
#endif
#ifndef BUG_READS_WITHOUT_RENEWING
     renew()
#endif
  :: else -> seen = not_found
  fi;
  if
  :: admitted ->
     W.in_flight++;
     idle_for = 0;
     WHEN(ended, served_after_end = 1);
     WHEN(stored && (acknowledged & ~W.last_read), served_without_change = 1)
  :: else
  fi
}

#ifdef BUG_NO_COMPARE
#define UNCHANGED true
#else
#define UNCHANGED (snapshot == W.last_read)
#endif

/* The store's half of a save. A save that fails may or may not have been written. */
inline compare_and_swap() {
#ifdef BUG_SAVE_RECREATES
  WHEN(!stored, stored = 1; snapshot = W.last_read; time_left = IDLE_TIMEOUT);
#endif
  if
  :: !stored -> outcome = missing
  :: stored && !UNCHANGED -> outcome = conflict; W.last_read = snapshot
  :: stored && UNCHANGED ->
     snapshot = W.last_read | sending;
     if
     :: outcome = saved; W.last_read = snapshot
     :: outcome = unreachable
     fi
  :: outcome = unreachable
  fi;
  seen = outcome
}

/* Save until nothing is unsaved, or it cannot be done. After a conflict, the worker's own changes
 * go on top of the snapshot that it has just read. */
inline save() {
  do
  :: atomic { !W.unsaved -> outcome = saved; break }
  :: atomic {
       W.unsaved && !W.saving ->
       W.saving = 1;
       sending = W.unsaved;
#ifdef BUG_SAVED_WHEN_SENT
       W.unsaved = 0;
#endif
       compare_and_swap()
     }
     /* While the reply is on its way, another request may change the copy. */
     atomic {
#ifdef BUG_SAVE_CLEARS_ALL
       sending = W.unsaved;
#endif
#ifdef BUG_SAVED_WHEN_SENT
       WHEN(outcome != saved, W.unsaved = W.unsaved | sending);
#endif
       WHEN(outcome == saved, W.unsaved = W.unsaved & ~sending);
       WHEN(outcome == missing, W.knows_end = 1);
       W.saving = 0; sending = 0; seen = 0;
       if
       :: outcome == conflict -> outcome = 0
       :: else -> break
       fi
     }
  od
}

/* The idle time counts from the end of the last request, not from its last renewal. */
inline release() {
#ifndef BUG_NO_RENEWAL_AT_END
  renew();
#endif
  W.in_flight--;
  WHEN(W.in_flight == 0, drop_copy())
}

proctype Request(byte w; byte change) provided (!W.dead) {
  bit admitted;
  byte sending;
  mtype outcome;
  atomic {
    !W.saving -> seen = 0; admit();
    if
    :: !admitted -> goto done
    :: admitted                                         /* a request that makes a change */
    :: admitted && scene == idling -> goto stream
    fi
  }
  atomic {
    W.unsaved = W.unsaved | change;
#ifdef BUG_ANSWERS_BEFORE_SAVING
    acknowledged = acknowledged | change
#endif
  }
  save();
  atomic {
#ifdef BUG_IGNORES_FAILED_SAVE
    outcome = saved;
#endif
    WHEN(outcome == saved, acknowledged = acknowledged | change);
    outcome = 0;
    release();
    goto done
  }
stream:                 /* its client never hangs up, so only the session's end closes it */
  atomic { W.knows_end -> release() }
done:
  admitted = 0
}

#ifdef BUG_NO_RENEWAL
#define RENEWAL_DUE(w) false
#else
#define RENEWAL_DUE(w) (worker[w].since_renewal == RENEW_INTERVAL)
#endif
#ifdef BUG_RENEWS_WHEN_IDLE
#define RENEWING(w) (!worker[w].dead)
#else
#define RENEWING(w) (worker[w].in_flight > 0)
#endif

proctype Renewer(byte w) {
  do
  :: atomic { RENEWAL_DUE(w) -> renew(); seen = (stored -> renewed : 0) }
  od
}

/* The one assumption about speed is here: time waits for a renewal that is due. So a worker that
 * stalls, or cannot reach the store, for the rest of the idle timeout is beyond this model. */
proctype Clock() {
  byte w;
  do
  :: atomic {
       !RENEWAL_DUE(0) && !RENEWAL_DUE(1) ->
       seen = 0;
       for (w : 0 .. 1) { WHEN(RENEWING(w) && W.since_renewal < RENEW_INTERVAL, W.since_renewal++) }
       w = 0;
       WHEN(stored, time_left--; idle_for = (IN_FLIGHT -> 0 : idle_for + 1));
#ifdef BUG_WORKER_EXPIRES_SESSION
       /* Worker 1 goes by what it has seen itself. */
       WHEN(stored && worker[1].in_flight == 0 && snapshot, time_left = 0);
#endif
       if
       :: stored && time_left == 0 ->
          expired_in_flight = IN_FLIGHT;
          /* A worker that dies cannot renew at the end of its requests. */
          expired_early = idle_for < IDLE_TIMEOUT && !worker[0].dead;
          end_session();
          seen = expired
       :: else
       fi
     }
  od
}

/* The client may delete the session, and worker 0 may die, each at any moment or never. */
proctype Chance() {
  byte w = 0;
  do
  :: atomic {
       stored -> end_session(); seen = 0;
       /* A notice goes to the workers, but pub/sub may lose it. Only a stream acts on it. */
       if :: scene == idling && worker[0].in_flight -> worker[0].knows_end = 1 :: skip fi;
       if :: scene == idling && worker[1].in_flight -> worker[1].knows_end = 1 :: skip fi
     }
  :: atomic { scene == idling && !W.dead -> drop_copy(); W.saving = 0; W.dead = 1; seen = 0 }
  :: seen = 0           /* it may do nothing, so fairness forces neither of those */
  od
}

init {
  atomic {
    run Chance(); run Request(0, 1); run Request(1, 2);
    if
    :: scene = racing; run Request(0, 4)
    :: scene = idling; run Renewer(0); run Renewer(1); run Clock()
    fi
  }
}

/* Safety */
/* No request is admitted after a delete or expiry. So the code reads the store for every
 * request, and never creates a session by a save or a renewal. */
ltl ended_never_serves   { [] !served_after_end }
/* The store has every acknowledged change. So the code compares before it writes, answers only
 * after the save, fails if the save fails, and keeps each change until the store confirms it. */
ltl no_change_lost       { [] !(stored && (acknowledged & ~snapshot) != 0) }
/* A request sees every change that was acknowledged before it. */
ltl changes_are_seen     { [] !served_without_change }
/* No session expires with work in flight. So the code renews with the first read and during
 * work, and leaves expiry to the store. */
ltl no_expiry_in_flight  { [] !expired_in_flight }
/* Unless a worker dies, a session gets its whole idle time. So the code renews as a request
 * ends. */
ltl no_early_expiry      { [] !expired_early }

/* Liveness, under weak fairness */
/* A session with no work ends. So the code stops renewing when idle. */
ltl idle_session_expires { [] <> (!stored || IN_FLIGHT || scene == racing) }
/* An ended session's streams close. So the code closes them when a renewal finds no session. */
ltl ended_work_stops     { [] (ended -> <> !IN_FLIGHT) }

/* Reachability: each of these says "never", and Spin has to refute it. */
ltl can_keep_every_change { [] !(stored && acknowledged == 7) }
ltl can_conflict          { [] (seen != conflict) }
ltl can_end_during_save   { [] (seen != missing) }
ltl can_fail_to_save      { [] (seen != unreachable) }
ltl can_refuse_with_copy  { [] !(seen == not_found && worker[0].in_flight > 0) }
ltl can_renew             { [] (seen != renewed) }
ltl can_expire            { [] (seen != expired) }
ltl can_outlive_a_worker  { [] !(worker[0].dead && worker[1].in_flight > 0 && stored) }
