/* A client and a server, each with its own view, joined by FIFO channels: one each way as on
 * stdio or, in the scene `streams`, one for each stream as over HTTP.
 *
 * Each side is three processes. Its reader and its clock are treated fairly: a message that has
 * been sent is read in the end, and a timer that is running fires in the end, though it may also
 * fire at once. Its application promises nothing, and may fall silent for ever. It may also refuse
 * any request of the peer's, initialize included: see ask_application().
 */

#define V view[me]
#define ON_STREAMS (scene == streams)
#include "protocol.pml"

View view[2];

chan wire[2] = [8] of { mtype, mtype, byte };           /* indexed by the sender */

/* Over HTTP the client's wire carries only its handshake, which nothing passes, and the server's is
 * the GET stream. Each other message of the client's is a POST, and its call has a reply stream. */
#define POSTS 5
#define POST_OF(k, a) \
  (k == call -> 0 : (k == cancel -> 1 : (k != progress -> 2 : (a == low -> 3 : 4))))
chan post[POSTS] = [1] of { mtype, mtype, byte };
chan reply = [3] of { mtype, mtype, byte };

/* Several small scenes in place of one huge one. Spin searches all of them. */
mtype = {
  opening,      /* each kind of client meets each breed of server; one request in either era */
  asking,       /* the client's request, with progress, cancellation, and endless logging */
  both_ways,    /* a request in each direction */
  streams,      /* a request in each direction, with progress and cancels, over HTTP */
  rude          /* the client ignores every rule, under each policy */
}
mtype scene;

/* History, for the properties alone. It is taken from what was sent and served, and the rules
 * never read it. */
mtype settled[2];       /* the first version that each side agreed to */
bit answered[IDS];      /* an answer has been sent for this id */
bit heard_initialize, heard_initialized, heard_cancel;
bit hung_up[2];
bit served_unopened, served_before_confirmation, changed_mind, posthumous, accused, answered_twice;
bit served_undeclared, called_undeclared, asked_undeclared, served_withdrawn;
bit declined_without_error, agreed_though_declined, asked_too_soon;

/* The latest event worth reaching. It lasts for one step, so it adds few states. */
mtype = { served_handshake, served_modern, served_by_client, served_unconfirmed, refused_early,
          refused_gate, refused_change, crossed_cancel, crossed_answer, crossed_progress,
          crossed_shutdown, crossed_close, crossed_eof, drained, timed_out, declined_probe,
          declined_initialize, declined_call, declined_by_client, passed_call,
          passed_question, passed_progress, passed_by_answer }
mtype seen;
#define SEE(cond, name) seen = ((cond) -> name : seen)

#define SERVED   (from != me && IS_REQUEST && (verdict == accepted || verdict == tolerated))
#define HEARD(r) (from != me && (broken & r))

/* The only rules that a request may have broken when the application is asked about it. */
#define MAY_HAVE_BROKEN (tolerant -> HARMLESS | NEGOTIATED_ONLY : ID_FRESH)

inline ask_application() {
  WHEN(broken & ~MAY_HAVE_BROKEN, asked_too_soon = 1);
  if
  :: verdict = declined
  :: skip
  fi
}

inline judged() {
  if
  :: SERVED && me == SERVER && !arg && kind != ping ->
     WHEN(!heard_initialize, served_unopened = 1);
     WHEN(heard_initialize && !heard_initialized && !tolerant && kind != set_level,
          served_before_confirmation = 1)
  :: else
  fi;
  WHEN(verdict == declined && !(len(outbox) == 1 && outbox?[error, _, eval(id)]),
       declined_without_error = 1);
  WHEN(SERVED && kind == initialize, heard_initialize = 1);
  WHEN(me == SERVER && from != me && kind == initialized, heard_initialized = heard_initialize);
  /* The tolerant server's empty list uses no feature. */
  WHEN(SERVED && WANTS_PROMPTS && len(outbox) == 0, served_undeclared = 1);
  WHEN(scene != rude && HEARD(~(EXCUSED | VERSION_DISCONNECT)), accused = 1);
  WHEN(ON_STREAMS && me == CLIENT && from != me && kind == cancel, heard_cancel = 1);
  WHEN(SERVED && kind == roots && heard_cancel, served_withdrawn = 1);

  seen = 0;
  SEE(SERVED && kind == call && !arg, served_handshake);
  SEE(SERVED && kind == call && arg, served_modern);
  SEE(SERVED && kind == roots, served_by_client);
  SEE(SERVED && HEARD(SEND_INITIALIZED), served_unconfirmed);
  SEE(verdict == refused && broken == SEND_INITIALIZED, refused_early);
  SEE(verdict == refused && broken == NEGOTIATED_ONLY, refused_gate);
  SEE(verdict == refused && broken == AGREEMENT_STANDS, refused_change);
  SEE(scene != rude && HEARD(CANCEL_RACE), crossed_cancel);
  SEE(scene != rude && HEARD(CANCEL_STOP), crossed_answer);
  SEE(scene != rude && HEARD(CANCEL_SILENCE), crossed_progress);
  SEE(scene != rude && HEARD(SHUTTING_DOWN), crossed_shutdown);
  SEE(scene != rude && HEARD(AFTER_CLOSE), crossed_close);
  SEE(scene != rude && HEARD(UNANSWERED), crossed_eof);
  SEE(ON_STREAMS && HEARD(CANCEL_TARGET), (me == SERVER -> passed_call : passed_question));
  SEE(ON_STREAMS && HEARD(PROGRESS_INCREASES), passed_progress);
  SEE(ON_STREAMS && HEARD(PROGRESS_STOPS), passed_by_answer);
  SEE(verdict == declined && kind == discover, declined_probe);
  SEE(verdict == declined && kind == initialize, declined_initialize);
  SEE(verdict == declined && kind == call, declined_call);
  SEE(verdict == declined && me == CLIENT, declined_by_client);
  SEE(kind == drain && len(outbox) > 0, drained);
  SEE(kind == expire && id == A, timed_out)
}

inline put(k, a, i) {
  assert(len(wire[me]) < 8);                            /* the bound never holds anyone back */
  wire[me]!k, a, i
}

inline transmit() {
  posthumous = posthumous || hung_up[me];
  WHEN(IS_REQUEST, answered[id] = 0);
  WHEN(IS_ANSWER, answered_twice = answered_twice || answered[id]; answered[id] = 1);
  WHEN(me == SERVER && V.agreed && !heard_initialize, agreed_though_declined = 1);
  WHEN(kind == prompts && (V.agreed || V.discovered), called_undeclared = 1);
  WHEN(kind == sample, asked_undeclared = 1);
  WHEN(!settled[me], settled[me] = V.agreed);
  WHEN(V.agreed != settled[me], changed_mind = 1);
  if
  :: ON_STREAMS && me == CLIENT && kind != initialize && kind != initialized ->
     assert(len(post[POST_OF(kind, arg)]) == 0);
     post[POST_OF(kind, arg)]!kind, arg, id
  :: ON_STREAMS && me == SERVER && (id == A || id == S && PENDING(V.req[A])) ->
     assert(len(reply) < 3);
     if
     :: reply!kind, arg, id
     :: id == S -> put(kind, arg, id)                   /* it need not belong to the call */
     fi
  :: else -> put(kind, arg, id)
  fi
}

inline hang_up() { hung_up[me] = 1; put(eof, 0, 0) }

#include "endpoint.pml"

#define DO(k, a, i) from = me; kind = k; arg = a; id = i
#define UNUSED(i)   (!V.req[i].asked && !V.closed)
#define HELD(i)     V.req[i].asked

/* The three processes of a side share one proctype. Spin copies step() wherever it is used, and
 * each copy takes seconds to compile. */
mtype = { reader, clock, application }
bit started;            /* the client has sent its first message, which comes before all else */

#define READER (role == reader && started)
#define CLOCK  (role == clock)
#define APP    (role == application && started)

inline read_message() {
#ifdef BUG_STOPS_READING
  !V.stopping && !V.closed &&
#endif
  READER && len(wire[1 - me]) > 0 -> wire[1 - me]?kind, arg, id; from = 1 - me
}

inline read_post(number) {
  READER && me == SERVER && len(wire[CLIENT]) == 0 && len(post[number]) > 0 ->
  post[number]?kind, arg, id; from = CLIENT
}

inline read_stream() {
  if
  :: read_post(0)  :: read_post(1)  :: read_post(2)  :: read_post(3)  :: read_post(4)
  :: READER && me == CLIENT && len(reply) > 0 -> reply?kind, arg, id; from = SERVER
  fi
}

inline fire_timer() {
  if
  :: CLOCK && me == CLIENT && !started -> started = 1; DO(start, 0, 0)
#ifndef BUG_NO_PROBE_TIMEOUT
  :: CLOCK && me == CLIENT && AWAITED(V.req[P]) -> DO(expire, 0, P)
#endif
#ifndef BUG_NO_SECOND_PROBE_TIMEOUT
  :: CLOCK && me == CLIENT && AWAITED(V.req[Q]) -> DO(expire, 0, Q)
#endif
#ifndef BUG_NO_INITIALIZE_TIMEOUT
  :: CLOCK && me == CLIENT && AWAITED(V.req[I]) && scene == opening -> DO(expire, 0, I)
#endif
#ifndef BUG_NO_TIMEOUT
  :: CLOCK && me == CLIENT && AWAITED(V.req[A]) -> DO(expire, 0, A)
#endif
#ifndef BUG_NO_QUESTION_TIMEOUT
  :: CLOCK && me == SERVER && AWAITED(V.req[S]) -> DO(expire, 0, S)
#endif
#ifndef BUG_NO_DRAIN_LIMIT
  :: CLOCK && V.stopping -> DO(drain, 0, 0)
#endif
  fi
}

/* The application tries things whether or not they are legal: its endpoint has to say no. */
inline act() {
  if
  :: APP && scene != rude && scene != streams && !V.stopping && !V.closed -> DO(stop, 0, 0)
  :: APP && me == CLIENT && scene != rude && UNUSED(A) ->
     if
     :: DO(call, (V.discovered -> modern : 0), A)
     :: scene == opening -> DO(prompts, (V.discovered -> modern : 0), A)
     fi
  :: APP && me == CLIENT && scene == asking && HELD(A) -> DO(cancel, 0, A)
  :: APP && me == SERVER && HELD(A) -> DO(result, 0, A)
  :: APP && me == SERVER && scene == asking && HELD(A) -> DO(progress, low, A)
  :: APP && me == SERVER && scene == asking && len(wire[me]) == 0 -> DO(log, 0, 0)
  :: APP && me == SERVER && scene == both_ways && UNUSED(S) ->
     if :: DO(roots, 0, S) :: DO(sample, 0, S) fi
  :: APP && me == SERVER && scene == streams && UNUSED(S) -> DO(roots, 0, S)
  :: APP && me == CLIENT && scene == streams && HELD(S) ->
     if :: DO(progress, low, S) :: DO(progress, high, S) fi
  :: APP && me == CLIENT && HELD(S) -> DO(result, 0, S)
  fi
}

proctype Side(byte me; mtype role) {
end:
  do
  :: atomic { if :: read_message() :: read_stream() :: fire_timer() :: act() fi; step() }
  :: APP -> break
  od
}

/* Any four messages, straight onto the wire, and then the end of its output. */
proctype RudeClient(byte me) {
  byte sent;
  do
  :: atomic {
       sent < 4 ->
       if
       :: put(initialize, new, sent)  :: put(initialize, old, sent)  :: put(initialized, 0, 0)
       :: put(call, 0, sent)  :: put(prompts, 0, sent)  :: put(set_level, 0, sent)
       fi;
       sent++
     }
     /* It reads nothing, and sends the next one when the server has read this one. */
end: atomic { len(wire[me]) == 0 -> do :: wire[SERVER]?_, _, _ :: empty(wire[SERVER]) -> break od }
  :: atomic { put(eof, 0, 0); break }
  od
}

#define CV view[CLIENT]
#define SV view[SERVER]

/* The clauses of no_deadlock. -DCLAUSE=NAME checks one alone. */
#define all_is_read \
  (len(wire[CLIENT]) == 0 && (scene == rude || len(wire[SERVER]) == 0) && len(reply) == 0 && \
   len(post[0]) + len(post[1]) + len(post[2]) + len(post[3]) + len(post[4]) == 0)
#define nobody_drains    (!CV.stopping && !SV.stopping)
#define nothing_awaited  (!IN_FLIGHT(CV))
#ifndef CLAUSE
#define CLAUSE (all_is_read && nobody_drains && nothing_awaited)
#endif

init {
  atomic {
    if
    :: scene = opening;
       if :: probes = 1 :: skip fi;
       if
       :: breed = dual  :: breed = legacy  :: breed = mute
       :: breed = hung  :: breed = alien   :: breed = only_modern
       fi
    :: scene = asking
    :: scene = both_ways
    :: scene = streams
    :: scene = rude; if :: tolerant = 1 :: skip fi
    fi;
    run Side(SERVER, reader); run Side(SERVER, clock); run Side(SERVER, application);
    if
    :: scene == rude -> started = 1; run RudeClient(CLIENT)
    :: else -> run Side(CLIENT, reader); run Side(CLIENT, clock); run Side(CLIENT, application)
    fi
  }
  /* no_deadlock: when nothing can move, nothing is left to do. Otherwise this line blocks, and
   * Spin reports an invalid end state. */
  timeout && CLAUSE
}

/* A property with several clauses has a claim, PROPERTY__CLAUSE, and a fault for each. */

/* Safety */
/* No handshake-era request but ping is served before initialize. A strict server also serves
 * only ping and logging/setLevel before notifications/initialized. */
ltl nothing_served_early__initialize    { [] !served_unopened }
ltl nothing_served_early__initialized   { [] !served_before_confirmation }
ltl same_version            { [] (settled[CLIENT] == 0 || settled[CLIENT] == settled[SERVER]) }
ltl agreement_is_final                  { [] !changed_mind }
/* No method of a capability that is known to be undeclared is sent, or reaches a handler. */
ltl only_advertised__served             { [] !served_undeclared }
ltl only_advertised__called             { [] !called_undeclared }
ltl only_advertised__asked              { [] !asked_undeclared }
ltl at_most_one_answer                  { [] !answered_twice }
ltl silent_after_close                  { [] !posthumous }
/* Two correct endpoints find no fault in each other, apart from the EXCUSED rules and a version
 * that the client lacks. */
ltl no_false_accusation                 { [] !accused }
/* A question whose cancel came first, on another stream, does not reach the client's handler. */
ltl withdrawn_is_not_served             { [] !served_withdrawn }
/* A request that the application declines gets an error and nothing else. A declined initialize
 * agrees on nothing. */
ltl declined_is_not_served__error       { [] !declined_without_error }
ltl declined_is_not_served__agreement   { [] !agreed_though_declined }
/* The application is never asked about a request that the protocol refuses. */
ltl protocol_checks_first               { [] !asked_too_soon }

/* Liveness, under weak fairness */
#define ENDS(r) [] (AWAITED(r) -> <> !AWAITED(r))
#define CLOSING (CV.stopping || SV.stopping || CV.closed || SV.closed)
ltl requests_end__probe         { ENDS(CV.req[P]) }
ltl requests_end__second_probe  { ENDS(CV.req[Q]) }
ltl requests_end__initialize    { ENDS(CV.req[I]) }
ltl requests_end__call          { ENDS(CV.req[A]) }
ltl requests_end__question      { ENDS(SV.req[S]) }
ltl opening_ends                { <> (scene == rude || CV.confirmed || CV.discovered || CV.closed) }
ltl shutdown_ends__server       { [] (CLOSING -> <> SV.closed) }
ltl shutdown_ends__client       { [] (CLOSING -> <> (CV.closed || scene == rude)) }

/* Reachability: each of these says "never", and Spin has to refute it. */
ltl can_agree               { [] !(CV.confirmed && SV.confirmed) }
ltl can_counter_offer       { [] !(CV.offered == new && CV.agreed == old) }
ltl can_reject_version      { [] !(breed == alien && settled[SERVER] && CV.closed) }
ltl can_fall_back_on_error  { [] !(CV.req[P].answered && CV.confirmed && breed == legacy) }
ltl can_fall_back_on_silence { [] !(CV.req[P].overdue && CV.confirmed && breed == mute) }
ltl can_go_modern_late      { [] !(CV.discovered && CV.req[I].answered && breed == only_modern) }
ltl can_mix_eras            { [] !(seen == served_modern && SV.confirmed) }
ltl can_serve               { [] (seen != served_handshake) }
ltl can_serve_the_server    { [] (seen != served_by_client) }
ltl can_tolerate_early      { [] (seen != served_unconfirmed) }
ltl can_refuse_early        { [] (seen != refused_early) }
ltl can_refuse_unadvertised { [] (seen != refused_gate) }
ltl can_refuse_new_terms    { [] (seen != refused_change) }
ltl can_decline_probe       { [] (seen != declined_probe) }
ltl can_decline_initialize  { [] (seen != declined_initialize) }
ltl can_decline_call        { [] (seen != declined_call) }
ltl can_decline_the_server  { [] (seen != declined_by_client) }
ltl can_answer              { [] !(CV.req[A].answered && SV.req[S].answered) }
ltl can_time_out            { [] (seen != timed_out) }
ltl can_cross_cancel        { [] (seen != crossed_cancel) }
ltl can_cross_answer        { [] (seen != crossed_answer) }
ltl can_cross_progress      { [] (seen != crossed_progress) }
ltl can_cross_shutdown      { [] (seen != crossed_shutdown) }
ltl can_cross_close         { [] (seen != crossed_close) }
ltl can_cross_eof           { [] (seen != crossed_eof) }
ltl can_pass_call           { [] (seen != passed_call) }
ltl can_pass_question       { [] (seen != passed_question) }
ltl can_pass_progress       { [] (seen != passed_progress) }
ltl can_answer_first        { [] (seen != passed_by_answer) }
ltl can_run_out_of_drain    { [] (seen != drained) }
ltl can_close               { [] !(CV.closed && SV.closed) }
