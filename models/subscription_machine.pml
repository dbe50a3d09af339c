/* One thing that a client keeps up at a server on one connection: a subscriptions/listen, a
 * session's GET stream, or one URI of resources/subscribe. Read this before subscription.pml.
 *
 * Holders are the callers who want it. An attempt is one request to start it.
 *
 * step() is the whole machine: from `state` and `input` it finds `effect` and `next_state`.
 * Each -DBUG_... flag changes a row, to show that a property in subscription.pml can fail.
 */

#define WHEN(cond, ...) if :: (cond) -> __VA_ARGS__ :: else fi

mtype = {
  unwanted,
  starting,             /* an attempt is in flight, and every holder still waits for it */
  restarting,           /* an attempt is in flight, and a holder may have missed a change */
  live,
  backing_off,          /* the timer runs */
  refused,              /* the server has said no, and the holders know */
  stopping,             /* a stop is in flight */
  queued,               /* wanted again, but a start sent now could be undone by that stop */
  closed
}

mtype = {
  /* The holders' inputs */
  want,                 /* one arrives */
  unwant,               /* the last one leaves */
  overdue,              /* one goes on without waiting for the grant */
  /* The outcomes of an attempt */
  grant,                /* changes arrive from now on */
  resume,               /* so do those that were missed (Last-Event-ID) */
  refuse,               /* a lasting no */
  fail,                 /* nothing for now, though the server may hold it all the same */
  /* The rest */
  end,                  /* a live subscription has ended */
  retry,                /* the timer has run out */
  stopped,              /* the stop is over */
  close                 /* the connection is over */
}

mtype = {
  none,
  start,                /* send an attempt */
  pause,                /* start the timer */
  stop,                 /* cancel the timer, absorb the attempt, undo what the server may hold */
  report_gap,           /* tell the holders to read again */
  report_refusal,       /* tell the holders that they will not hear */
  drop                  /* cancel the timer, and forget what is in flight */
}

mtype state = unwanted;

/* The input in hand, and what step() made of it. `effect` stays 0 where there is no row. */
mtype input, effect, next_state;

#define ROW(from, given, does, to) \
  :: state == from && input == given -> effect = does; next_state = to

inline look_up() {
  if
  ROW(unwanted,    want,    start,          starting)

  ROW(starting,    want,    none,           starting)
  ROW(starting,    overdue, none,           restarting)
  ROW(starting,    unwant,  stop,           stopping)
  ROW(starting,    grant,   none,           live)
  ROW(starting,    refuse,  report_refusal, refused)
  ROW(starting,    fail,    pause,          backing_off)

  ROW(restarting,  want,    none,           restarting)
  ROW(restarting,  overdue, none,           restarting)
  ROW(restarting,  unwant,  stop,           stopping)
  ROW(restarting,  grant,   report_gap,     live)
  ROW(restarting,  resume,  none,           live)
  ROW(restarting,  refuse,  report_refusal, refused)
  ROW(restarting,  fail,    pause,          backing_off)

  ROW(live,        want,    none,           live)
  ROW(live,        overdue, none,           live)
  ROW(live,        unwant,  stop,           stopping)
  ROW(live,        end,     pause,          backing_off)

  ROW(backing_off, want,    none,           backing_off)
  ROW(backing_off, overdue, none,           backing_off)
  ROW(backing_off, unwant,  stop,           stopping)
  ROW(backing_off, retry,   start,          restarting)

  /* The holders that were refused have gone on, so a grant has to report a gap. */
  ROW(refused,     want,    start,          restarting)
  ROW(refused,     overdue, none,           refused)
  ROW(refused,     unwant,  none,           unwanted)

  ROW(stopping,    want,    none,           queued)
  ROW(stopping,    stopped, none,           unwanted)

  ROW(queued,      want,    none,           queued)
  ROW(queued,      overdue, none,           queued)
  ROW(queued,      unwant,  none,           stopping)
  ROW(queued,      stopped, start,          restarting)

  :: state != closed && input == close -> effect = drop; next_state = closed
  :: else -> next_state = state
  fi
}

inline plant_fault() {
  if
#ifdef BUG_GIVES_UP
  ROW(starting, fail, none, refused)
#endif
#ifdef BUG_NO_RESTART
  ROW(live, end, none, refused)
#endif
#ifdef BUG_NO_GAP
  ROW(restarting, grant, none, live)
#endif
#ifdef BUG_IGNORES_OVERDUE
  ROW(starting, overdue, none, starting)
#endif
#ifdef BUG_LOSES_WANT
  ROW(stopping, want, none, stopping)
#endif
#ifdef BUG_FORGETS_BACKOFF
  ROW(backing_off, retry, start, starting)
#endif
#ifdef BUG_FORGETS_REFUSED
  ROW(refused, want, start, starting)
#endif
#ifdef BUG_FORGETS_QUEUED
  ROW(queued, stopped, start, starting)
#endif
#ifdef BUG_NEVER_ASKS_AGAIN
  ROW(refused, want, none, refused)
#endif
#ifdef BUG_IGNORES_END
  ROW(live, end, none, live)
#endif
#ifdef BUG_LIVE_BEFORE_GRANT
  ROW(unwanted, want, start, live)
#endif
#ifdef BUG_STARTS_DURING_STOP
  ROW(stopping, want, start, starting)
#endif
#ifdef BUG_STARTS_TWICE
  ROW(starting, want, start, starting)
#endif
#ifdef BUG_STOPS_TWICE
  ROW(queued, unwant, stop, stopping)
#endif
#ifdef BUG_PAUSES_TWICE
  ROW(backing_off, want, pause, backing_off)
#endif
#ifdef BUG_PAUSES_DURING_STOP
  ROW(stopping, want, pause, backing_off)
#endif
#ifdef BUG_CUTS_BACKOFF_SHORT
  ROW(backing_off, want, start, restarting)
#endif
#ifdef BUG_SPINS_ON_FAIL
  ROW(restarting, fail, start, restarting)
#endif
#ifdef BUG_SPINS_ON_END
  ROW(live, end, start, restarting)
#endif
#ifdef BUG_RETRIES_REFUSAL
  ROW(restarting, refuse, pause, backing_off)
#endif
#ifdef BUG_OVERDUE_ASKS_AGAIN
  ROW(refused, overdue, start, restarting)
#endif
#ifdef BUG_NO_STOP_WHEN_STARTING
  ROW(starting, unwant, drop, unwanted)
#endif
#ifdef BUG_NO_STOP_WHEN_LIVE
  ROW(live, unwant, none, unwanted)
#endif
#ifdef BUG_NO_STOP_IN_BACKOFF
  ROW(backing_off, unwant, drop, unwanted)
#endif
#ifdef BUG_KEEPS_TIMER
  ROW(backing_off, unwant, none, unwanted)
#endif
#ifdef BUG_STOPS_WHEN_REFUSED
  ROW(refused, unwant, stop, stopping)
#endif
#ifdef BUG_STOPS_WHEN_UNWANTED
  ROW(unwanted, close, stop, closed)
#endif
#ifdef BUG_GAP_ON_FIRST_GRANT
  ROW(starting, grant, report_gap, live)
#endif
#ifdef BUG_GAP_ON_RESUME
  ROW(restarting, resume, report_gap, live)
#endif
#ifdef BUG_GAP_BEFORE_GRANT
  ROW(starting, overdue, report_gap, starting)
#endif
#ifdef BUG_SILENT_REFUSAL
  ROW(starting, refuse, none, refused)
#endif
#ifdef BUG_CLOSE_KEEPS_TIMER
  ROW(backing_off, close, none, closed)
#endif
#ifdef BUG_MISSING_ROW
  ROW(queued, overdue, 0, queued)
#endif
  :: else
  fi
}

inline step() { look_up(); plant_fault() }
