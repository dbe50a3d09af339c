/* The machine of subscription_machine.pml, among two holders, a server and a timer.
 *
 * The world gives an input when its own variables allow it: an outcome because an attempt is in
 * flight, `retry` because the timer runs. So an input that the machine did not expect is found.
 * Nothing is counted: any number of changes, failures, holders' visits and connections may occur.
 *
 * Two things are assumed of the server. After a refusal it holds nothing, even if an earlier
 * attempt failed. And no attempt that has failed or been absorbed reaches it after the next stop.
 *
 * With -DGRAPH, each step prints `STEP <state> <input> <effect> <next state>`.
 */

#include "subscription_machine.pml"

/* Holders */
mtype = { waiting, reading, told_no }
mtype holder[2];        /* 0 while there is none */
bit stale[2];           /* it has not heard the last change */

#define EACH(action) action(0); action(1)
#define WANTED       (holder[0] || holder[1])
#define GONE_ON(h)   (holder[h] == reading || holder[h] == told_no)
#define DEAF(h)      (holder[h] == reading && stale[h])

/* What is in flight. A request is `sent`, and then holds the input that is on its way back. */
mtype = { sent }
mtype attempt, stop_request;
bit end_on_its_way;
bit timer_runs;

bit server_holds;
bit stream_open;        /* from the grant until it breaks or is stopped */
bit was_live;           /* so there is an event to resume from */
bit resumable;          /* the timer started this attempt, and was_live */
bit calm;               /* from now on nothing fails, ends or closes */

#define HEARING (server_holds && stream_open)

/* What the properties remember */
bit needs_retry, needs_want, server_may_hold;
bit doubled, spun_on_failure, spun_on_refusal, needless_stop;
bit gap_on_first_grant, gap_on_resume, early_gap, silent_refusal, no_row;

inline go_on(h)     { WHEN(holder[h] == waiting, holder[h] = reading) }
inline serve(h)     { WHEN(holder[h], holder[h] = reading) }
inline tell_no(h)   { WHEN(holder[h], holder[h] = told_no) }
inline untell(h)    { WHEN(holder[h] == told_no, holder[h] = reading) }
inline catch_up(h)  { stale[h] = 0 }
inline change_for(h) { stale[h] = (GONE_ON(h) && !HEARING) }

inline take_input() {
  if
  :: input == want -> needs_want = 0
  :: input == unwant -> needs_retry = 0; was_live = 0
  :: input == grant || input == resume ->
     stream_open = 1; was_live = 1; EACH(serve);
     WHEN(input == resume, EACH(catch_up))
  :: input == refuse -> needs_want = 1; server_may_hold = 0
  :: input == fail || input == end -> needs_retry = 1
  :: input == retry -> needs_retry = 0
  :: input == stopped -> server_may_hold = 0
  :: input == close ->
     server_holds = 0; server_may_hold = 0; stream_open = 0; was_live = 0;
     needs_retry = 0; needs_want = 0
  :: else
  fi
}

inline judge_effect() {
  no_row = no_row || !effect;
  doubled = (doubled || (effect == start && attempt) || (effect == stop && stop_request) ||
             (effect == pause && timer_runs));
  spun_on_failure = spun_on_failure || (effect == start && needs_retry);
  spun_on_refusal = spun_on_refusal || (effect == start && needs_want);
  needless_stop = needless_stop || (effect == stop && !server_may_hold);
  silent_refusal = silent_refusal || (input == refuse && effect != report_refusal);
  WHEN(effect == report_gap,
       gap_on_first_grant = gap_on_first_grant || (input == grant && state == starting);
       gap_on_resume = gap_on_resume || input == resume;
       early_gap = early_gap || !HEARING)
}

/* An attempt that nobody waits for may still arrive. The worst case is that the server takes it. */
inline let_go() {
  WHEN(attempt == sent && input != close, server_holds = 1);
  attempt = 0; resumable = 0; end_on_its_way = 0; stream_open = 0; timer_runs = 0
}

inline carry_out_effect() {
  if
  :: effect == start ->
     attempt = sent; resumable = (input == retry && was_live); server_may_hold = 1
  :: effect == pause -> timer_runs = 1
  :: effect == stop -> let_go(); stop_request = sent
  :: effect == drop -> let_go(); stop_request = 0
  :: effect == report_gap -> EACH(catch_up)
  :: effect == report_refusal -> EACH(tell_no)
  :: else
  fi
}

inline print_step() {
  printf("STEP "); printm(state); printf(" "); printm(input); printf(" ");
  printm(effect); printf(" "); printm(next_state); printf("\n")
}

inline give_input() {
  d_step {
    take_input(); step();
#ifdef GRAPH
    assert(effect); print_step();
#endif
    judge_effect(); carry_out_effect();
    state = next_state;
    /* In these two states a new holder has nothing to wait for. */
    WHEN(state == live || state == queued, EACH(go_on));
    /* Nothing of a step is kept, so that it adds no states. */
    input = 0; effect = 0; next_state = 0
  }
}

#define HOLDER_MOVES(h)                                                                \
  :: !holder[h] -> holder[h] = waiting; input = want                                   \
  :: holder[h] -> go_on(h); input = overdue                                            \
  :: holder[h] -> holder[h] = 0; stale[h] = 0; WHEN(!WANTED, input = unwant)

/* All that may happen but does not have to. The last option lets a fair run do none of it. */
active proctype World() {
  do
  :: atomic {
       state != closed ->
       if
       HOLDER_MOVES(0)
       HOLDER_MOVES(1)
       :: EACH(change_for)
       :: !calm && stream_open ->
          stream_open = 0; end_on_its_way = 1;
          if :: server_holds = 0 :: skip fi
       :: !calm -> input = close
       :: calm = 1
       fi;
       WHEN(input, give_input())
     }
  :: atomic {
       /* A new connection has a new machine, and an earlier refusal says nothing about it. */
       state == closed ->
       state = unwanted; EACH(untell); EACH(go_on);
       WHEN(WANTED, input = want; give_input(); input = overdue; give_input())
     }
  :: input = 0
  od
}

/* The server and the way to it. An attempt and a stop may arrive in either order. */
active proctype Server() {
  do
  :: atomic {
       attempt == sent ->
       if
       :: attempt = grant; server_holds = 1
       :: resumable -> attempt = resume; server_holds = 1
       :: attempt = refuse; server_holds = 0
       :: !calm -> attempt = fail; if :: server_holds = 1 :: skip fi
       fi;
       resumable = 0
     }
  :: atomic { stop_request == sent -> stop_request = stopped; server_holds = 0 }
  :: atomic {
       if
       :: attempt && attempt != sent -> input = attempt; attempt = 0
       :: stop_request == stopped -> input = stopped; stop_request = 0
       :: end_on_its_way -> input = end; end_on_its_way = 0
       fi;
       give_input()
     }
  od
}

active proctype Timer() {
  do
  :: atomic { timer_runs -> timer_runs = 0; input = retry; give_input() }
  od
}

#define OUTSTANDING ((attempt != 0) + (stop_request != 0) + timer_runs)

/* Safety */
/* In `live`, changes arrive, or the news that they do not is on its way. */
ltl live_is_true           { [] (state != live || HEARING || end_on_its_way) }
/* At most one attempt, stop or pause is under way. */
ltl one_at_a_time          { [] (OUTSTANDING <= 1 && !doubled) }
/* After a failure the next attempt waits for the timer, and after a refusal for a new holder. */
ltl failure_waits          { [] !spun_on_failure }
ltl refusal_stands         { [] !spun_on_refusal }
ltl no_unwanted_timer      { [] (WANTED || !timer_runs) }
/* A stop is sent only if the server may hold the subscription. */
ltl no_needless_stop       { [] !needless_stop }
/* No gap is reported for a first grant or a resumed stream, nor before changes arrive again. */
ltl no_needless_gap        { [] !(gap_on_first_grant || gap_on_resume) }
ltl no_early_gap           { [] !early_gap }
ltl refusal_is_reported    { [] !silent_refusal }
ltl close_leaves_nothing   { [] (state != closed || OUTSTANDING == 0) }
ltl every_input_has_a_step { [] !no_row }

/* Liveness, under weak fairness. The holders are alike, so the first stands for both. */
/* Once nothing fails any more, a holder hears the last change or is told that it cannot. */
ltl never_deaf             { [] ((calm && DEAF(0)) -> <> !DEAF(0)) }
/* Once nothing fails any more, a holder's wait for the grant ends. */
ltl wait_ends              { [] ((calm && holder[0] == waiting) -> <> (holder[0] != waiting)) }
/* When the last holder has left for good, the server ends up holding nothing. */
ltl no_leak                { (<> [] !WANTED) -> (<> [] !server_holds) }

/* Reachability: each of these says "never", and Spin has to refute it. */
ltl can_share              { [] !(state == live && holder[0] && holder[1]) }
ltl can_miss_a_change      { [] !(calm && DEAF(0)) }
ltl can_miss_while_live    { [] !(state == live && DEAF(0)) }
ltl can_miss_while_queued  { [] !(state == queued && DEAF(0)) }
ltl can_resume             { [] !(attempt == resume && DEAF(0)) }
ltl can_ask_again          { [] !(attempt == grant && holder[0] == told_no) }
ltl can_hold_after_failure { [] !(state == backing_off && !was_live && server_holds) }
ltl can_hold_unwanted      { [] !(!WANTED && server_holds) }
