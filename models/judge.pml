/* One party, fed every input in every state, whether legal or not.
 *
 * Spin's search tries each (state, input) once, and each try prints one line:
 *
 *   topic party policy | facts | input | verdict rules | what the party sent | facts
 *
 * prove.py collects those lines into the graph that the Python code is held against.
 */

#include "protocol.pml"

View V;
byte me;

mtype = { handshake, requests, eras }
mtype topic;

inline print_message() {
  printf(" %d,", from); printm(kind); printf(","); printm(arg); printf(",%d,%d", id, reuse)
}

inline print_facts() {
  printm(V.offered); printf(","); printm(V.agreed);
  printf(",%d,%d,%d,%d,%d", V.lost, V.confirmed, V.hasty, V.stateless, V.discovered);
  printf(",%d,%d,%d,%d,", V.stopping, V.ended[CLIENT], V.ended[SERVER], V.closed);
  printm(V.held[0]); printf(","); printm(V.held[1]);
  for (row : 0 .. IDS - 1) {
    printf(" %d,%d,%d,", V.req[row].asked, V.req[row].answered, V.req[row].cancelled);
    printf("%d,%d,%d,", V.req[row].overdue, V.req[row].refusable, V.req[row].excused);
    printf("%d,%d,%d,", V.req[row].twin, V.req[row].recycled, V.req[row].opens);
    printf("%d,%d,", V.req[row].token, V.req[row].acked);
    printm(V.req[row].what); printf(","); printm(V.req[row].meta); printf(",");
    printm(V.req[row].reported)
  }
  row = 0
}

inline judged()   { printf("|"); printm(verdict); printf(" %d|", broken); stepped = 1 }
inline transmit() { WHEN(stepped, print_message()) }
inline hang_up()  { skip }

/* This application refuses nothing, so that each input has one outcome. */
inline ask_application() { skip }

#include "endpoint.pml"

#define IN(f, k, a, i) from = f; kind = k; arg = a; id = i
#define C(k, a, i)     IN(CLIENT, k, a, i)
#define SV(k, a, i)    IN(SERVER, k, a, i)
#define LOCAL(k, i)    IN(me, k, 0, i)

inline choose_input() {
  if
  /* Every topic has a plain handshake and every way to shut down. */
  :: LOCAL(start, 0)  :: LOCAL(stop, 0)  :: LOCAL(drain, 0)
  :: C(eof, 0, 0)  :: SV(eof, 0, 0)
  :: C(initialize, new, I)  :: SV(result, new, I)  :: C(initialized, 0, 0)

  /* Order, versions and capabilities. */
  :: topic == handshake ->
     if
     :: C(initialize, old, I)  :: C(initialize, modern, I)  :: C(initialize, unknown, I)
     :: SV(result, old, I)  :: SV(result, modern, I)  :: SV(result, unknown, I)
     :: SV(error, 0, I)  :: C(cancel, 0, I)  :: LOCAL(expire, I)
     :: C(initialize, new, J)  :: SV(result, new, J)  :: SV(error, 0, J)
     :: C(ping, 0, X)  :: C(set_level, 0, X)  :: C(list, 0, X)  :: C(prompts, 0, X)
     :: C(prompt, 0, X)  :: SV(result, 0, X)  :: SV(error, 0, X)
     :: SV(ping, 0, Y)  :: SV(sample, 0, Y)  :: SV(elicit, 0, Y)  :: C(result, 0, Y)
     :: SV(log, 0, 0)  :: SV(changed, 0, 0)  :: SV(changed, prompts, 0)
     fi

  /* Ids, answers, cancellation, progress and timeouts, in both directions at once. */
  :: topic == requests && (V.confirmed || V.closed) ->
     if
     :: C(call, 0, A)  :: C(list, 0, A); reuse = 1
     :: SV(result, 0, A)  :: SV(error, 0, A)  :: C(cancel, 0, A)  :: LOCAL(expire, A)
     :: SV(progress, low, A)  :: SV(progress, high, A)
     :: me != OBSERVER ->
        if
        :: C(list, 0, B)  :: SV(result, 0, B)  :: C(cancel, 0, B)  :: SV(progress, low, B)
        fi
     :: SV(roots, 0, S)  :: SV(ping, 0, S); reuse = 1
     :: C(result, 0, S)  :: C(error, 0, S)  :: SV(cancel, 0, S)  :: LOCAL(expire, S)
     :: C(progress, low, S)
     fi

  /* The probe and its fallback, and 2026-07-28 requests before, during and after a handshake. */
  :: topic == eras ->
     if
     :: me == CLIENT ->
        if
        :: SV(result, 0, P)  :: SV(result, bare, P)  :: SV(error, method, P)
        :: SV(error, params, P)  :: SV(error, version, P)  :: SV(error, disjoint, P)
        :: LOCAL(expire, P)  :: SV(error, version, I)  :: SV(error, 0, I)  :: LOCAL(expire, I)
        :: SV(result, 0, Q)  :: SV(error, version, Q)  :: SV(error, 0, Q)  :: LOCAL(expire, Q)
        :: LOCAL(expire, A)
        fi
     :: me != CLIENT -> C(discover, modern, X)
     :: me == SERVER -> C(list, modern, A); reuse = 1
     :: C(list, 0, X)  :: C(prompts, modern, X)  :: C(ping, modern, X)
     :: C(list, partial, X)  :: C(list, unknown, X)
     :: SV(result, 0, X)  :: SV(error, 0, X)
     :: C(call, modern, A)  :: C(listen, modern, A)
     :: SV(result, 0, A)  :: C(cancel, 0, A)
     :: me != SERVER -> if :: SV(ack, 0, A)  :: SV(event, 0, A) fi
     :: me == SERVER -> SV(changed, 0, 0)
     :: me != OBSERVER -> SV(progress, low, A)
     :: SV(ping, 0, Y)  :: C(result, 0, Y)
     fi
  fi
}

#define UNSTARTED (me == CLIENT && !V.req[P].asked && !V.req[I].asked && !V.closed)

/* An input is left out only where it cannot be expressed, or lies beyond the bounds. */
inline check_possible() {
  if
  :: kind == start  -> possible = UNSTARTED
  :: kind == stop   -> possible = (me != OBSERVER)
  :: kind == drain  -> possible = (me != OBSERVER && V.stopping)
  :: kind == eof    -> possible = (from != me)
  :: kind == expire -> possible = (OWNER(id) == me && AWAITED(R) && R.what != listen)
  :: IS_REQUEST ->
     /* A name stands for one request at a time, and an endpoint picks its own ids. */
     possible = !R.twin && (reuse -> from != me && R.asked && !R.cancelled : !PENDING(R));
     WHEN(id == J, possible = possible && PENDING(V.req[I]));
     WHEN(me == OBSERVER && topic != requests && id != I && (PENDING(V.req[A]) ||
          PENDING(V.req[J]) || PENDING(V.req[X]) || PENDING(V.req[Y])), possible = 0);
     /* The client writes its own _meta, and sends its first initialize by itself. */
     WHEN(me == CLIENT && from == me,
          possible = possible && (kind == initialize -> V.offered :
                                  arg == (V.discovered -> modern : 0)))
  :: IS_ANSWER ->
     possible = (!FORGOTTEN(id) || R.asked);
     /* A server ends a subscription by itself, and keeps to the era that it has shown. */
     WHEN(from == me && R.what == listen || arg == bare && V.stateless, possible = 0);
     /* Only the client knows that it lacks a version. */
     WHEN(arg == unknown, possible = (me == CLIENT))
  :: else -> possible = 1
  fi;
  /* Nothing follows the end of an output. */
  WHEN(possible && V.ended[from] && kind != eof, possible = 0);
  /* A closed view has forgotten whether a request was cancelled, on which these depend. */
  WHEN(V.closed && from == me && (IS_ANSWER || kind == progress), possible = 0);
  /* Nobody can say what is agreed here, or which of two requests is meant. */
  WHEN(V.lost || kind == cancel && R.twin, possible = 0);
  /* A client has sent its first message before anything else can happen to it. */
  WHEN(UNSTARTED && kind != start, possible = 0)
}

active proctype Party() {
  byte row;
  bit possible, stepped;
  atomic {
    if :: topic = handshake :: topic = requests :: topic = eras fi;
    if :: me = SERVER :: me = SERVER; tolerant = 1 :: me = CLIENT :: me = OBSERVER fi;
    probes = (me == CLIENT && topic == eras)
  }
  do
  :: atomic {
       choose_input();
       check_possible();
       if
       :: possible ->
          printf("@"); printm(topic); printf(" %d %d|", me, tolerant);
          print_facts(); printf("|"); print_message();
          step();
          printf("|"); print_facts(); printf("\n")
       :: else -> from = 0; kind = 0; arg = 0; id = 0; reuse = 0
       fi;
       possible = 0; stepped = 0
     }
  od
}
