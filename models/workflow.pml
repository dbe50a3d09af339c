/* Calls on one workflow instance take turns, on two workers that share a store.
 *
 * The store can read the instance's record, and compare and swap it. A call takes the turn by
 * writing a new name into the record, and renews the record's lease until it is done. A call
 * that waits may find the lease lapsed at any moment, since a worker may stall and later go on.
 *
 * The code differs in two ways. It notes a lapse and takes the next turn in one write, and it
 * resends an unanswered outcome without reading first.
 *
 * An atomic block is one command of the store. Anything else may happen between two of them.
 * With -DGRAPH, each step prints `STEP <state> <input> <effect> <next state>`.
 */

#define WHEN(cond, ...) if :: (cond) -> __VA_ARGS__ :: else fi
#define NOTE(flag, cond) flag = (flag || (cond))

mtype = { free, taken, unsettled }
mtype = { call, succeeded, failed, interrupted }
mtype = { none, run_tool, wait, settle, store }

#define ROW(from, given, does, to) \
  :: copy.turn == from && input == given -> effect = does; draft.turn = to

inline look_up() {
  if
  ROW(free,      call,        run_tool, taken)
  ROW(taken,     call,        wait,     taken)
  ROW(taken,     succeeded,   store,    free)
  ROW(taken,     failed,      none,     free)
  ROW(taken,     interrupted, none,     unsettled)
  ROW(unsettled, call,        settle,   taken)

  /* A worker that was taken for dead still knows best, as long as the turn has its name. */
  ROW(unsettled, succeeded,   store,    free)
  ROW(unsettled, failed,      none,     free)
  ROW(unsettled, interrupted, none,     unsettled)
  :: else -> no_row = 1
  fi;
  if
#ifdef BUG_DOES_NOT_WAIT
  ROW(taken, call, run_tool, taken)
#endif
#ifdef BUG_INTERRUPTION_FREES
  ROW(taken, interrupted, none, free)
#endif
#ifdef BUG_STORES_FAILURE
  ROW(taken, failed, store, free)
#endif
#ifdef BUG_MISSING_ROW
  :: copy.turn == unsettled && input == failed -> no_row = 1
#endif
  :: else
  fi
}

/* Each call is one bit, so a byte is a set of calls. */
#define PAYS 5          /* of three calls, the first and the last are of a tool that may act only once */
typedef Record {
  mtype turn;
  byte name;            /* of the latest turn */
  byte pending;         /* the call whose tool runs, or may have acted */
  byte stored           /* the state and the data: the calls whose success they show */
}
Record record, draft;
mtype input, effect;

#define SAME(r, s) (r.turn == s.turn && r.name == s.name && r.pending == s.pending && r.stored == s.stored)
inline assign(r, s) { r.turn = s.turn; r.name = s.name; r.pending = s.pending; r.stored = s.stored }
inline clear(r) { r.turn = 0; r.name = 0; r.pending = 0; r.stored = 0 }

bit can_be_settled;     /* the application has a `settle` */
byte calls, names;
bit renews[2];          /* each worker believes that it holds the turn, and renews the lease */
bit mishap;             /* a reply has been lost or a worker has died: one of them in a run */
bit stalled;            /* a living worker's lease has lapsed: once in a run */
#define LEASED (renews[0] || renews[1])

/* History, for the properties alone. Each byte is a set of calls. */
byte running;           /* its tool may still act */
byte acted, lapsed, cleared;    /* `cleared`: `settle` has said that its tool did not act */
byte ever_stored, waiting;
bit overlapped, paid_again, answered_unstored, stored_unearned, left_trace, no_row;

/* The latest event worth reaching. It lasts until the next command, so it adds few states. */
mtype = { lost_race, late_store, stale_outcome, took_unheard, gave_up_waiting, refused_unsettled,
          settled_acted, settled_unknown, excused_overlap, second_pay, answered }
mtype seen;
#define SEE(cond, name) seen = ((cond) -> name : seen)

inline step(given) {
  input = given; assign(draft, copy); look_up();
#ifdef GRAPH
  printf("STEP "); printm(copy.turn); printf(" "); printm(input); printf(" ");
  printm(effect); printf(" "); printm(draft.turn); printf("\n");
#endif
  WHEN(effect == store, draft.stored = draft.stored | draft.pending);
  WHEN(draft.turn == free, draft.pending = 0)
}

inline forget_step() { clear(draft); clear(copy); input = 0; effect = 0 }

#ifdef BUG_NO_COMPARE
#define UNCHANGED true
#else
#define UNCHANGED SAME(record, copy)
#endif

inline write() {
  NOTE(stored_unearned, draft.stored & ~acted);
  assign(record, draft); ever_stored = ever_stored | record.stored
}

/* When the reply is lost, or the call is cancelled before it comes, the write may have been made. */
mtype = { written, beaten, unknown }
inline compare_and_swap() {
  if
  :: UNCHANGED -> write(); reply = written
  :: !UNCHANGED -> reply = beaten; seen = lost_race
  :: !mishap && UNCHANGED -> write(); reply = unknown; mishap = 1
  :: !mishap -> reply = unknown; mishap = 1
  fi
}

#ifdef BUG_IGNORES_NAME
#define HOLDS(r) (r.turn != free)
#else
#define HOLDS(r) (r.turn != free && r.name == name)
#endif

/* A worker that dies leaves its lease to lapse, and a new one takes its place. A death at any
 * other point leaves the store as one of these does. */
#define MAY_DIE :: !mishap -> mishap = 1; running = running & ~me; outcome = 0; goto done

proctype Worker(bit worker) {
  Record copy;
  byte me, name, settles;       /* `settles`: the call that this turn settles */
  mtype outcome, reply;

end_idle:               /* The workers are alike, so the first call goes to one and the second to the other. */
  atomic {
    calls == worker || calls == 2 -> me = 1 << calls; calls++; waiting = waiting | me; seen = 0
  }

read:
  atomic { assign(copy, record); seen = 0 }
  atomic {
    seen = 0;
    if
    :: true ->          /* cancelled while it waits */
#ifdef BUG_WAITER_INTERRUPTS
       WHEN(copy.turn == taken && UNCHANGED, step(interrupted); write());
#endif
       NOTE(left_trace, input); SEE(copy.turn == taken, gave_up_waiting); goto done
    :: copy.turn == unsettled && !can_be_settled -> seen = refused_unsettled; goto done
    :: copy.turn == free && (PAYS & me) && (PAYS & copy.stored) -> goto done    /* out of order */
#ifndef BUG_NO_LEASE
    :: copy.turn == taken && (!LEASED || !stalled) ->                          /* a lapsed lease */
       NOTE(stalled, LEASED); step(interrupted);
       WHEN(UNCHANGED, write(); lapsed = lapsed | copy.pending)
#endif
    :: copy.turn == free && !((PAYS & me) && (PAYS & copy.stored)) ||
       copy.turn == unsettled && can_be_settled ||
       copy.turn == taken && LEASED ->
       step(call);
       if
       :: effect == wait
       :: else ->
          names++; name = names; draft.name = name;
          settles = (effect == settle -> copy.pending : 0);
          WHEN(!settles, draft.pending = me);
          compare_and_swap();
          if
          :: reply == written -> renews[worker] = 1; reply = 0; forget_step(); goto work
          :: reply == beaten -> names--; name = 0; settles = 0
          :: reply == unknown ->        /* It may hold the turn, so it gives the turn back. */
             outcome = (settles -> interrupted : failed); waiting = waiting & ~me;
             SEE(HOLDS(record), took_unheard); reply = 0; forget_step();
#ifdef BUG_KEEPS_UNHEARD_TURN
             goto done
#else
             goto report
#endif
          fi
       fi
#ifdef BUG_NO_LEASE
    :: copy.turn == taken
#endif
    fi;
    reply = 0; forget_step(); goto read
  }

work:
  atomic {
    seen = 0; waiting = waiting & ~me;
    if
    MAY_DIE
    :: settles ->       /* The application tells the truth so far, or cannot tell. */
       if
       :: acted & settles -> outcome = succeeded; seen = settled_acted
       :: !(acted & settles) -> outcome = failed; cleared = cleared | settles
       :: seen = settled_unknown;
#ifdef BUG_UNKNOWN_IS_NO
          outcome = failed
#else
          outcome = interrupted
#endif
       fi;
       goto report
    :: !settles ->
       NOTE(overlapped, running && !((running | me) & lapsed & cleared));
       SEE(running, excused_overlap);
       NOTE(paid_again, (PAYS & me) && !(cleared & me) && (PAYS & (acted | running) & ~cleared));
       SEE((PAYS & me) && (PAYS & cleared), second_pay);
       running = running | me
    fi
  }
  atomic {
    seen = 0; running = running & ~me;
    if :: acted = acted | me :: true fi;
    if
    MAY_DIE
    :: outcome = (acted & me -> succeeded : failed)
    :: outcome = interrupted    /* cancelled while it runs */
    fi;
#ifdef BUG_ANSWERS_BEFORE_STORING
    NOTE(answered_unstored, outcome == succeeded && !(record.stored & me))
#endif
  }

report:
  atomic {
    assign(copy, record); seen = 0;
    if
    MAY_DIE
    :: HOLDS(copy)
    :: !HOLDS(copy) ->  /* Either its own write went through unheard, or the turn was taken from it. */
       SEE(outcome == succeeded && !(copy.stored & me) && !settles, stale_outcome);
#ifdef BUG_ANSWERS_WHEN_STALE
       reply = written;
#else
       reply = (copy.turn == free && copy.name == name -> written : beaten);
#endif
       goto answer
    fi
  }
  atomic {
    seen = 0;
    step(outcome); compare_and_swap();
    SEE(reply == written && copy.turn == unsettled && effect == store, late_store);
    if
    :: reply == written
    :: else -> reply = 0; forget_step(); goto report
    fi;
answer:
    if
    :: settles && outcome != interrupted ->     /* Now the call waits for a turn of its own. */
       name = 0; renews[worker] = 0; settles = 0; outcome = 0; reply = 0; forget_step();
       waiting = waiting | me; goto read
    :: !settles && outcome == succeeded && reply == written ->
       NOTE(answered_unstored, !(ever_stored & me)); SEE(!seen, answered)
    :: else
    fi;
done:
    NOTE(left_trace, outcome == failed && HOLDS(record));
    waiting = waiting & ~me; renews[worker] = 0;
    me = 0; name = 0; settles = 0; outcome = 0; reply = 0; forget_step(); goto end_idle
  }
}

init {
  atomic {
    record.turn = free;
    if :: can_be_settled = 0 :: can_be_settled = 1 fi;
    run Worker(0); run Worker(1)
  }
}

/* Safety */
/* Two tools run at once only if a lease lapsed and `settle` said that its tool did not act. */
ltl one_tool_at_a_time      { [] !overlapped }
/* A once-only tool that acted, or still may, runs again only if `settle` said that it did not.
 * A stalled tool can still act after `settle` has truthfully said that it had not. */
ltl pays_once               { [] !paid_again }
ltl stored_before_answered  { [] !answered_unstored }
/* Nothing is stored for a tool that did not act. */
ltl failure_changes_nothing { [] !stored_unearned }
/* No write undoes a stored success. */
ltl no_success_lost         { [] (record.stored == ever_stored) }
/* A call that ends before its tool starts changes no other call's turn, and gives back its own. */
ltl waiter_leaves_no_trace  { [] !left_trace }
ltl every_input_has_a_step  { [] !no_row }

/* Liveness, under weak fairness. Only a call notices a lapsed lease, so a turn may stay taken while none waits. */
ltl turn_ends               { [] <> (record.turn != taken || waiting == 0) }

/* Reachability: each of these says "never", and Spin has to refute it. */
ltl can_answer              { [] (seen != answered) }
ltl can_store_two_calls     { [] (record.stored != 3) }
ltl can_lose_a_race         { [] (seen != lost_race) }
ltl can_store_late          { [] (seen != late_store) }
ltl can_finish_too_late     { [] (seen != stale_outcome) }
ltl can_take_turn_unheard   { [] (seen != took_unheard) }
ltl can_give_up_waiting     { [] (seen != gave_up_waiting) }
ltl can_refuse_unsettled    { [] (seen != refused_unsettled) }
ltl can_settle_as_acted     { [] (seen != settled_acted) }
ltl can_stay_unsettled      { [] (seen != settled_unknown) }
ltl can_overlap_once_cleared { [] (seen != excused_overlap) }
ltl can_pay_once_cleared    { [] (seen != second_pay) }
