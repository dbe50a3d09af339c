/* The one process, or remote session, that one owner has behind the proxy, over all its restarts.
 * Read this before upstream.pml.
 *
 * A request that arrives and gets neither `send` nor `refuse` waits. Settings are the owner's log
 * level and subscriptions, which a new process lacks. The count is that of losses in a row.
 *
 * step() is the whole machine: from `state` and `input` it finds `effect` and `next_state`.
 * Each -DBUG_... flag changes a row, to show that a property in upstream.pml can fail.
 */

#define WHEN(cond, ...) if :: (cond) -> __VA_ARGS__ :: else fi

mtype = {
  idle,                 /* nothing has been started yet */
  starting,
  syncing,              /* open, and the settings are being replayed */
  up,                   /* takes requests, but has not lasted yet */
  steady,
  closing,              /* lost, and what is left may still hold a lock or a port */
  backing_off,          /* a short pause, in which requests wait */
  failed,               /* lost too often: a pause in which requests are refused */
  resting,              /* a long pause, which a request ends */
  stopping,
  stopped
}

mtype = {
  need,                 /* a request arrives */
  opened,               /* the start has succeeded */
  synced,               /* the replay is over */
  lasted,               /* the steadiness timer has run out */
  lost,                 /* the start has failed, or the open connection has ended */
  exited,               /* what `disconnect` was ending is gone */
  exhausted,            /* the same, with the count at its limit and no `stop` so far */
  retry,                /* a pause has run out */
  stop                  /* the owner is done */
}

/* Each of these but the first three begins by cancelling the timer. */
mtype = {
  none,
  send,                 /* send the request that has just arrived */
  refuse,               /* refuse it */
  connect,              /* start a process */
  sync,                 /* replay the settings */
  admit,                /* send every request that waits, and start the steadiness timer */
  forgive,              /* clear the count */
  disconnect,           /* abandon any start or replay, and end the process */
  pause,                /* start the short pause */
  give_up,              /* refuse every request that waits, and start the pause of `failed` */
  rest,                 /* start the long pause */
  release               /* refuse every request that waits, and free the place under the cap */
}

mtype state = idle;

/* The input in hand, and what step() made of it. `effect` stays 0 where there is no row. */
mtype input, effect, next_state;

#define ROW(from, given, does, to) \
  :: state == from && input == given -> effect = does; next_state = to

inline look_up() {
  if
  ROW(idle,        need,      connect,    starting)
  ROW(idle,        stop,      release,    stopped)

  /* A start that has failed may have left a process behind, so it is ended like any other. */
  ROW(starting,    need,      none,       starting)
  ROW(starting,    opened,    sync,       syncing)
  ROW(starting,    lost,      disconnect, closing)
  ROW(starting,    stop,      disconnect, stopping)

  ROW(syncing,     need,      none,       syncing)
  ROW(syncing,     synced,    admit,      up)
  ROW(syncing,     lost,      disconnect, closing)
  ROW(syncing,     stop,      disconnect, stopping)

  ROW(up,          need,      send,       up)
  ROW(up,          lasted,    forgive,    steady)
  ROW(up,          lost,      disconnect, closing)
  ROW(up,          stop,      disconnect, stopping)

  ROW(steady,      need,      send,       steady)
  ROW(steady,      lost,      disconnect, closing)
  ROW(steady,      stop,      disconnect, stopping)

  /* The process is already being ended, so `stop` only changes what follows its exit. */
  ROW(closing,     need,      none,       closing)
  ROW(closing,     exited,    pause,      backing_off)
  ROW(closing,     exhausted, give_up,    failed)
  ROW(closing,     stop,      none,       stopping)

  ROW(backing_off, need,      none,       backing_off)
  ROW(backing_off, retry,     connect,    starting)
  ROW(backing_off, stop,      release,    stopped)

  ROW(failed,      need,      refuse,     failed)
  ROW(failed,      retry,     rest,       resting)
  ROW(failed,      stop,      release,    stopped)

  /* An owner that only listens sends no request, so the timer has to start a process too. */
  ROW(resting,     need,      connect,    starting)
  ROW(resting,     retry,     connect,    starting)
  ROW(resting,     stop,      release,    stopped)

  ROW(stopping,    need,      refuse,     stopping)
  ROW(stopping,    exited,    release,    stopped)

  :: else -> next_state = state
  fi
}

inline plant_fault() {
  if
#ifdef BUG_CONNECTS_BEFORE_EXIT
  ROW(closing, need, connect, starting)
#endif
#ifdef BUG_STARTS_TWICE
  ROW(starting, need, connect, starting)
#endif
#ifdef BUG_SENDS_WHILE_STARTING
  ROW(starting, need, send, starting)
#endif
#ifdef BUG_SENDS_WHILE_CLOSING
  ROW(closing, need, send, closing)
#endif
#ifdef BUG_ADMITS_AFTER_EXIT
  ROW(closing, exited, admit, up)
#endif
#ifdef BUG_SENDS_WHILE_SYNCING
  ROW(syncing, need, send, syncing)
#endif
#ifdef BUG_SKIPS_SYNC
  ROW(starting, opened, admit, up)
#endif
#ifdef BUG_SENDS_AFTER_STOP
  ROW(stopping, need, send, stopping)
#endif
#ifdef BUG_ADMITS_AFTER_STOP
  ROW(stopping, exited, admit, stopped)
#endif
#ifdef BUG_WAITS_AFTER_STOP
  ROW(stopping, need, none, stopping)
#endif
#ifdef BUG_REFUSES_IN_BACKOFF
  ROW(backing_off, need, refuse, backing_off)
#endif
#ifdef BUG_GIVES_UP_EARLY
  ROW(closing, exited, give_up, failed)
#endif
#ifdef BUG_STOPS_ON_LOSS
  ROW(closing, exited, release, stopped)
#endif
#ifdef BUG_WAITS_WHEN_FAILED
  ROW(failed, need, none, failed)
#endif
#ifdef BUG_CUTS_BACKOFF_SHORT
  ROW(backing_off, need, connect, starting)
#endif
#ifdef BUG_CUTS_FAILED_SHORT
  ROW(failed, need, connect, starting)
#endif
#ifdef BUG_SPINS_ON_EXIT
  ROW(closing, exited, connect, starting)
#endif
#ifdef BUG_REQUEST_FORGIVES
  ROW(up, need, forgive, steady)
#endif
#ifdef BUG_SYNC_FORGIVES
  ROW(syncing, synced, forgive, steady)
#endif
#ifdef BUG_NEVER_FORGIVES
  ROW(up, lasted, none, steady)
#endif
#ifdef BUG_STOPS_BEFORE_EXIT
  ROW(steady, stop, disconnect, stopped)
#endif
#ifdef BUG_TIMER_OUTLIVES_STOP
  ROW(backing_off, stop, none, stopped)
#endif
#ifdef BUG_RELEASES_TWICE
  ROW(idle, stop, release, stopping)
  ROW(stopping, need, release, stopped)
#endif
#ifdef BUG_NEVER_RELEASES
  ROW(stopping, exited, none, stopped)
#endif
#ifdef BUG_RELEASES_BEFORE_EXIT
  ROW(closing, stop, release, stopped)
#endif
#ifdef BUG_RELEASES_BEFORE_STOP
  ROW(closing, exhausted, release, stopped)
#endif
#ifdef BUG_STOP_WAITS_FOR_PAUSE
  ROW(resting, stop, none, stopping)
  ROW(stopping, retry, release, stopped)
#endif
#ifdef BUG_RESTARTS_AFTER_STOP
  ROW(closing, stop, none, closing)
#endif
#ifdef BUG_STARTS_UNASKED
  ROW(idle, stop, connect, starting)
#endif
#ifdef BUG_RESTING_IGNORES_REQUEST
  ROW(resting, need, none, resting)
#endif
#ifdef BUG_DISCONNECTS_NOTHING
  ROW(backing_off, stop, disconnect, stopping)
#endif
#ifdef BUG_DISCONNECTS_TWICE
  ROW(closing, stop, disconnect, stopping)
#endif
#ifdef BUG_SHORT_REST
  ROW(failed, retry, pause, resting)
#endif
#ifdef BUG_MISSING_ROW
  ROW(closing, need, 0, closing)
#endif
#ifdef BUG_NEVER_GIVES_UP
  ROW(closing, exhausted, pause, backing_off)
#endif
#ifdef BUG_NO_TIMER_AT_REST
  ROW(failed, retry, none, resting)
#endif
#ifdef BUG_RESTARTS_ONLY_ON_REQUEST
  ROW(closing, exited, none, idle)
#endif
#ifdef BUG_STOP_LEAVES_PROCESS
  ROW(steady, stop, none, stopping)
#endif
  :: else
  fi
}

inline step() { look_up(); plant_fault() }
