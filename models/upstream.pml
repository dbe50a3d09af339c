/* The machine of upstream_machine.pml, among an owner, a process and a timer.
 *
 * The world gives an input when its own variables allow it: `opened` because a start is in flight,
 * `retry` because a pause runs. So an input that the machine did not expect is found. Any number
 * of requests, losses and restarts may occur.
 *
 * A start, a replay and the ending of a process are each assumed to finish, so an implementation
 * needs a deadline for each.
 *
 * With -DGRAPH, each step prints `STEP <state> <input> <effect> <next state>`.
 */

#include "upstream_machine.pml"

/* Both counts stay at their bound, which stands for every larger number too. */
#define LOSS_LIMIT   3
#define MOST_WAITING 2
#define COUNT(n, bound) WHEN(n < bound, n++)

byte losses, waiting;
bit asked;              /* a request has arrived at some time */
bit owner_done;
bit calm;               /* from now on nothing is lost, and the owner does not stop */

mtype = { launching, unsynced, replaying, ready, broken, ending }
mtype child;            /* the process, or 0 while there is none */

mtype = { steadiness, short_pause, failed_pause, long_pause }
mtype countdown;        /* the timer that runs, or 0 */

#define OPEN     (child == unsynced || child == replaying || child == ready)
#define SENDS    (effect == send || (effect == admit && waiting))
#define REFUSES  (effect == refuse || ((effect == give_up || effect == release) && waiting))

/* What the properties remember */
byte releases;
bit needs_retry;
bit doubled, sent_unopened, sent_unsynced, sent_late, kept_late, early_refusal, kept_when_failed;
bit spun, unearned_forgiving, not_forgiven, early_release, slow_release, late_connect;
bit early_connect, slept_on, needless_disconnect, untrue_state, no_row;

inline take_input() {
  if
  :: input == need -> asked = 1
  :: input == opened -> child = unsynced
  :: input == synced -> child = ready
  :: input == lasted -> countdown = 0
  :: input == lost -> child = broken; needs_retry = 1; COUNT(losses, LOSS_LIMIT)
  :: input == exited || input == exhausted -> child = 0
  :: input == retry -> countdown = 0; needs_retry = 0
  :: input == stop -> owner_done = 1
  fi
}

#define NOTE(flag, cond) flag = (flag || (cond))

inline judge_effect() {
  NOTE(no_row,              !effect);
  NOTE(doubled,             effect == connect && child);
  NOTE(spun,                effect == connect && needs_retry);
  NOTE(late_connect,        effect == connect && owner_done);
  NOTE(early_connect,       effect == connect && !asked);
  NOTE(sent_unopened,       SENDS && !OPEN);
  NOTE(sent_unsynced,       SENDS && child != ready);
  NOTE(sent_late,           SENDS && owner_done);
  NOTE(early_refusal,       REFUSES && !owner_done && losses < LOSS_LIMIT);
  NOTE(kept_late,           input == need && owner_done && effect != refuse);
  NOTE(kept_when_failed,    input == need && countdown == failed_pause && effect != refuse);
  NOTE(slept_on,            input == need && countdown == long_pause && effect != connect);
  NOTE(unearned_forgiving,  effect == forgive && input != lasted);
  NOTE(not_forgiven,        input == lasted && effect != forgive);
  NOTE(early_release,       effect == release && (child || !owner_done));
  NOTE(slow_release,        input == stop && !child && effect != release);
  NOTE(needless_disconnect, effect == disconnect && (!child || child == ending))
}

inline carry_out_effect() {
  WHEN(input == need && effect != send && effect != refuse, COUNT(waiting, MOST_WAITING));
  WHEN(effect && effect != none && effect != send && effect != refuse, countdown = 0);
  if
  :: effect == connect -> child = launching
  :: effect == sync -> child = replaying
  :: effect == admit -> waiting = 0; countdown = steadiness
  :: effect == forgive -> losses = 0
  :: effect == disconnect -> child = ending
  :: effect == pause -> countdown = short_pause
  :: effect == give_up -> waiting = 0; countdown = failed_pause
  :: effect == rest -> countdown = long_pause
  :: effect == release -> waiting = 0; COUNT(releases, 2)
  :: else
  fi
}

#define MEANS(name, its_child, its_countdown) \
  (state == name && child == its_child && countdown == its_countdown)

inline judge_state() {
  NOTE(untrue_state,
       !(MEANS(idle, 0, 0) || MEANS(starting, launching, 0) || MEANS(syncing, replaying, 0) ||
         MEANS(up, ready, steadiness) || MEANS(steady, ready, 0) || MEANS(closing, ending, 0) ||
         MEANS(backing_off, 0, short_pause) || MEANS(failed, 0, failed_pause) ||
         MEANS(resting, 0, long_pause) || MEANS(stopping, ending, 0) || MEANS(stopped, 0, 0)))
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
    judge_state();
    /* Nothing of a step is kept, so that it adds no states. */
    input = 0; effect = 0; next_state = 0
  }
}

/* All that may happen but does not have to. The last option lets a fair run do none of it. */
active proctype World() {
  do
  :: atomic {
       state != stopped ->
       if
       :: input = need
       :: !calm && !owner_done -> input = stop
       :: !calm && (child == launching || OPEN) -> input = lost
       :: !owner_done -> calm = 1
       fi;
       WHEN(input, give_input())
     }
  :: input = 0
  od
}

/* What the process does in the end, unless it is lost or disconnected first. */
active proctype Child() {
  do
  :: atomic {
       state != stopped && (child == launching || child == replaying || child == ending) ->
       if
       :: child == launching -> input = opened
       :: child == replaying -> input = synced
       :: child == ending -> input = (losses < LOSS_LIMIT || owner_done -> exited : exhausted)
       fi;
       give_input()
     }
  od
}

active proctype Timer() {
  do
  :: atomic {
       state != stopped && countdown ->
       input = (countdown == steadiness -> lasted : retry);
       give_input()
     }
  od
}

/* Safety */
/* A start waits for the last process's exit. */
ltl one_process             { [] !doubled }
/* A request goes only to an open process that has the owner's settings. */
ltl sent_only_when_open     { [] !sent_unopened }
ltl sent_only_when_synced   { [] !sent_unsynced }
ltl none_sent_after_stop    { [] !sent_late }
/* A request is refused after a stop and at the limit of losses, and not otherwise. */
ltl refused_after_stop      { [] !kept_late }
ltl refused_when_failed     { [] !kept_when_failed }
ltl no_early_refusal        { [] !early_refusal }
/* A pause follows each loss. */
ltl loss_waits              { [] !spun }
/* A process that lasts clears the count of losses, and nothing else does. */
ltl only_lasting_forgives   { [] !unearned_forgiving }
ltl lasting_forgives        { [] !not_forgiven }
/* The place under max_processes is freed once, as soon as the owner has stopped and no process
 * is left. */
ltl stopped_leaves_nothing  { [] (state != stopped || (!child && !countdown && !waiting)) }
ltl released_once           { [] (releases <= 1 && (state != stopped || releases > 0)) }
ltl no_early_release        { [] !early_release }
ltl stop_releases_at_once   { [] !slow_release }
/* No process starts after the stop, or before the first request. */
ltl no_connect_after_stop   { [] !late_connect }
ltl no_connect_before_need  { [] !early_connect }
/* A request cuts the long rest short. */
ltl request_ends_rest       { [] !slept_on }
/* Each process is ended once. */
ltl no_needless_disconnect  { [] !needless_disconnect }
/* Each state has the process and the timer that it stands for. */
ltl states_are_true         { [] !untrue_state }
ltl every_input_has_a_step  { [] !no_row }

/* Liveness, under weak fairness */
/* Each request is sent or refused. */
ltl requests_end            { [] ((waiting > 0) -> <> (waiting == 0)) }
/* Once losses cease, the server becomes steady. */
ltl never_deaf              { (<> (calm && asked)) -> (<> [] (state == steady)) }
ltl stop_ends               { [] (owner_done -> <> (state == stopped)) }

/* Reachability: each of these says "never", and Spin has to refute it. */
ltl can_become_steady       { [] !(state == steady) }
ltl can_wait_for_replay     { [] !(state == syncing && waiting == MOST_WAITING) }
ltl can_wait_in_backoff     { [] !(state == backing_off && waiting) }
ltl can_wait_at_limit       { [] !(state == closing && waiting && losses == LOSS_LIMIT) }
ltl can_rest_while_calm     { [] !(state == resting && calm) }
ltl can_restart_unasked     { [] !(state == starting && !waiting && losses == LOSS_LIMIT) }
ltl can_recover_at_limit    { [] !(state == up && losses == LOSS_LIMIT) }
ltl can_stop_at_limit       { [] !(state == stopping && needs_retry && losses == LOSS_LIMIT) }
ltl can_stop_with_waiters   { [] !(state == stopping && waiting) }
ltl can_stop_unused         { [] !(state == stopped && !asked) }
