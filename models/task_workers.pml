/* One task in a store that several workers share, and everything that can race for it.
 *
 * One worker runs the handler, and may die. Any other serves the requester, fails the task when
 * the first one's lease has lapsed, and so on. None of them holds a lock. Each reads the task,
 * applies its event to that copy, and writes the copy back only if the stored task is still the
 * one that it read. If it is not, it starts again. That is write_back(), which decides every race:
 * of a cancel and a result, the one that is written first wins, and the other finds a final task.
 *
 * An atomic block is one command of the store. Anything else may happen between two of them.
 */

#include "task.pml"

/* Two small scenes in place of one huge one. Spin searches both, in each wire form. */
mtype = {
  ending,       /* a cancel, every kind of outcome, a lapsed lease and expiry; one question */
  asking        /* two questions, answers in any order and number, a cancel and a result */
}
mtype scene;

Task store;
Task draft;             /* a copy with the event in hand applied; empty between steps */
bit id_sent;            /* the requester has been told the task's id */
bit worker_dead;        /* the worker that ran the handler */

#define SAME(t, u) (t.status == u.status && t.ended_by == u.ended_by && \
                    t.question[0] == u.question[0] && t.question[1] == u.question[1])

inline copy(target, source) {
  target.status = source.status; target.ended_by = source.ended_by;
  target.question[0] = source.question[0]; target.question[1] = source.question[1]
}

inline clear(t) { t.status = 0; t.ended_by = 0; t.question[0] = 0; t.question[1] = 0 }

/* History, for the properties alone. */
mtype first_final;      /* the first final status that was stored */
mtype first_reported;   /* what had ended the task, in the first final report to the requester */
bit two_outcomes, cancel_accepted, has_expired, answered_twice;
bit sought_before_writing, lost_before_expiry;
bit answered[KEYS];
bit handler_waits, result_waits;

/* The latest event worth reaching. It lasts until the next command, so it adds few states. */
mtype = { retried, late_cancel, late_result, late_answer, partial_answer, resumed, expired_wait }
mtype seen;
#define SEE(cond, name) seen = ((cond) -> name : seen)

/* The requester learns of the task's status, by a reply or a notification. */
inline report(t) {
  WHEN(FINAL(t) && !first_reported, first_reported = t.ended_by);
  WHEN(FINAL(t) && first_reported != t.ended_by, two_outcomes = 1)
}

/* Whoever waits for the task to change looks at the store from time to time, because the notice
 * that another worker publishes may be lost. */
#ifdef BUG_TRUSTS_NOTICE
bit notice_arrived;
#define LOOKS notice_arrived
#else
#define LOOKS true
#endif

inline write() {
  copy(store, draft);
  WHEN(FINAL(store) && !first_final, first_final = store.status);
#ifdef BUG_DELETES_WHEN_ENDED
  WHEN(FINAL(store), store.status = gone);
#endif
#ifdef BUG_TRUSTS_NOTICE
  if :: notice_arrived = 1 :: notice_arrived = 0 fi
#endif
}

/* The event has taken effect, or has turned out to have none. */
inline conclude() {
  WHEN(verdict == accepted, report(draft));
  WHEN(verdict == accepted && event == cancel, cancel_accepted = 1);
  WHEN(verdict == accepted && event == answer,
       answered_twice = answered_twice || answered[key]; answered[key] = 1);
  /* No answer is taken from here on, so there is no need to tell these states apart. */
  WHEN(!LIVE(store), answered[0] = 0; answered[1] = 0);
  SEE(verdict != accepted && event == cancel && draft.status == completed, late_cancel);
  SEE(verdict == ignored && event == return_result && draft.status == cancelled, late_result);
  SEE(verdict == ignored && event == answer && draft.question[key] == closed, late_answer);
  SEE(verdict == accepted && event == answer && ASKING(draft), partial_answer);
  SEE(verdict == accepted && event == answer && draft.status == working, resumed)
}

#if defined(BUG_NO_COMPARE)
#define MAY_WRITE (store.status != gone)
#elif defined(BUG_WRITE_RECREATES)
#define MAY_WRITE (SAME(store, last_read) || store.status == gone)
#else
#define MAY_WRITE SAME(store, last_read)
#endif

inline read_for(some_event, some_key) {
  my_event = some_event; my_key = some_key; copy(last_read, store); seen = 0
}

/* Apply the event to what read_for() has read, and compare and swap until that succeeds. */
inline write_back() {
  do
  :: atomic {
       copy(draft, last_read); event = my_event; key = my_key;
       apply(draft);
#ifdef BUG_REPORTS_BEFORE_WRITING
       report(draft);
#endif
       seen = 0;
       if
       :: SAME(draft, last_read) -> conclude()
       :: !SAME(draft, last_read) && MAY_WRITE -> write(); conclude()
       :: else -> seen = retried
       fi;
       forget_event(); clear(draft);
       if
       :: seen == retried -> copy(last_read, store)
       :: else -> clear(last_read); my_event = 0; my_key = 0; break
       fi
     }
  od
}

/* The handler promises nothing. It may ask, wait, give up on a question, end in any way, or run for
 * ever. Its worker may die between any two of these. That covers a death inside write_back(),
 * which comes either before the one command that writes or after it. */
proctype Handler() {
  Task last_read;
  mtype my_event;
  byte my_key, asked;
#ifdef BUG_SENDS_ID_BEFORE_WRITING
  id_sent = 1;
#endif
  store.status = working;
  id_sent = 1;
  do
  :: atomic {
       if
       :: asked < (scene == asking -> KEYS : 1) -> read_for(ask, asked); asked++
       :: scene == asking && asked > 0 -> read_for(withdraw, 0)
       fi
     }
     write_back()
  :: atomic { ASKING(store) -> handler_waits = 1 }
     atomic { LOOKS && !ASKING(store) -> handler_waits = 0 }
  :: atomic {
       asked = 0;
       if
       :: read_for(return_result, 0)
       :: scene == ending -> read_for(return_tool_error, 0)
       :: scene == ending -> read_for(raise_error, 0)
       fi
     }
     write_back(); break
  :: atomic { scene == ending -> worker_dead = 1; asked = 0; break }
  :: seen = 0           /* it works on */
  od
}

/* The requester answers and cancels as often as it likes, whether or not that makes sense. */
proctype Requester() {
  Task last_read;
  mtype my_event;
  byte my_key;
  do
  :: atomic {
       id_sent ->
       if
       :: read_for(cancel, 0)
       :: scene == asking -> read_for(answer, 0)
       :: scene == asking -> read_for(answer, 1)
       fi
     }
     write_back()
  :: seen = 0           /* it may do nothing, so fairness forces none of those */
  od
}

/* Meanwhile it polls, or waits in tasks/result. Neither changes the task, so one read is enough. */
inline read_task(method) {
  event = method;
  apply(store);
  WHEN(reply == task || reply == outcome, report(store));
  WHEN(reply == invalid_params && !has_expired, lost_before_expiry = 1);
  WHEN(!store.status, sought_before_writing = 1);
  seen = (result_waits && reply == invalid_params -> expired_wait : 0);
  result_waits = (reply == deferred);
  forget_event()
}

#ifdef BUG_WAITS_PAST_EXPIRY
#define WAIT_IS_OVER FINAL(store)
#else
#define WAIT_IS_OVER (!LIVE(store))
#endif

proctype Poller() {
  do
  :: atomic { id_sent && !result_waits -> read_task(get) }
  :: atomic { id_sent && !result_waits && !extension -> read_task(result) }
  :: atomic { result_waits && LOOKS && WAIT_IS_OVER -> read_task(result) }
  od
}

/* The handler's worker keeps renewing a lease, and another fails the task once that has lapsed.
 * It always lapses after a death. It may also lapse because the worker is only slow, and then the
 * handler runs on. */
proctype LeaseWatcher() {
  Task last_read;
  mtype my_event;
  byte my_key;
  do
#ifndef BUG_NO_LEASE
  :: atomic { id_sent && LIVE(store) -> read_for(abandon, 0) }
     write_back()
#endif
  :: atomic { !worker_dead -> seen = 0 }                /* the lease has been renewed */
  od
}

/* The store deletes the task at any moment, or never, since a time to live may be unlimited. */
proctype Clock() {
  do
  :: atomic {
       store.status && !has_expired ->
       event = expire; copy(draft, store); apply(draft); write();
       has_expired = 1; seen = 0; forget_event(); clear(draft)
     }
  :: seen = 0
  od
}

init {
  atomic {
    if :: extension = 0 :: extension = 1 fi;
    run Handler(); run Requester(); run Poller();
    if
    :: scene = ending; run LeaseWatcher(); run Clock()
    :: scene = asking
    fi
  }
}

/* A property with several clauses has a claim, PROPERTY__CLAUSE, and a fault for each. */

/* Safety */
ltl final_status_stays   { [] (first_final == 0 || store.status == first_final || has_expired) }
/* Every reply and notification that shows a final status shows the same outcome. */
ltl one_outcome          { [] !two_outcomes }
/* A cancel that was accepted is not undone by a result that races it. */
ltl cancel_holds         { [] (!cancel_accepted || store.status == cancelled || has_expired) }
ltl status_shows_input__while_open { [] (ASKING(store) -> store.status == input_required) }
ltl status_shows_input__only_then  { [] (store.status == input_required -> ASKING(store)) }
/* A question takes at most one answer. */
ltl one_answer_each      { [] !answered_twice }
/* A task can be found from when its id is sent until it expires. */
ltl found_until_expiry__from_id    { [] !sought_before_writing }
ltl found_until_expiry__to_expiry  { [] !lost_before_expiry }
/* No late write brings an expired task back. */
ltl expired_stays_gone   { [] (!has_expired || store.status == gone) }

/* Liveness, under weak fairness */
/* A task whose worker has died ends, even with no time to live. */
ltl orphan_ends          { [] (worker_dead -> <> !LIVE(store)) }
/* A handler stops waiting once its questions are answered or its task has ended. */
ltl handler_resumes__answered { [] ((handler_waits && store.status == working) -> <> !handler_waits) }
ltl handler_resumes__ended    { [] ((handler_waits && !LIVE(store)) -> <> !handler_waits) }
/* A tasks/result is answered once the task is final or has expired. */
ltl result_wait_ends__final   { [] ((result_waits && FINAL(store)) -> <> !result_waits) }
ltl result_wait_ends__expired { [] ((result_waits && store.status == gone) -> <> !result_waits) }

/* Reachability: each of these says "never", and Spin has to refute it. */
ltl can_complete            { [] (first_reported != return_result) }
ltl can_retry               { [] (seen != retried) }
ltl can_cancel_too_late     { [] (seen != late_cancel) }
ltl can_finish_too_late     { [] (seen != late_result) }
ltl can_answer_too_late     { [] (seen != late_answer) }
ltl can_answer_in_part      { [] (seen != partial_answer) }
ltl can_resume              { [] (seen != resumed) }
ltl can_expire_during_wait  { [] (seen != expired_wait) }
ltl can_fail_an_orphan      { [] !(worker_dead && first_reported == abandon) }
ltl can_fail_a_slow_worker  { [] !(handler_waits && first_reported == abandon) }
