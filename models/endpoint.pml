/* What a party does about each input: the policy, and everything that it sends unprompted.
 *
 * step() takes the input in hand and leaves a verdict. The including file defines three hooks:
 * transmit() puts the message in hand on the wire, judged() sees the verdict, and hang_up() ends
 * our output.
 */

mtype = {
  accepted,     /* legal */
  tolerated,    /* illegal, but it takes effect */
  refused,      /* an illegal request, answered with an error at once */
  dropped,      /* illegal, and ignored */
  raised,       /* our caller asked for something illegal: nothing is sent */
  withheld      /* our caller answered a cancelled request: nothing is sent, and nobody erred */
}
mtype verdict;

bit tolerant;           /* the server's policy */
bit probes;             /* the client tries 2026-07-28 before the handshake */

/* Servers differ. Ours is `dual`; the others are for our client to meet. */
mtype = {
  dual,                 /* both eras */
  legacy,               /* 2025-03-26 only; the probe gets an error */
  mute,                 /* the handshake only; the probe gets no answer */
  hung,                 /* initialize gets no answer either */
  alien,                /* a handshake version that the client lacks */
  only_modern           /* 2026-07-28 only */
}
mtype breed = dual;

chan outbox = [IDS] of { mtype, mtype, byte };          /* kind, arg, id; empty between steps */
byte n;

#define AWAITED(r) (PENDING(r) && !r.overdue)
#define IN_FLIGHT(v) (AWAITED(v.req[P]) || AWAITED(v.req[I]) || AWAITED(v.req[A]) || \
                      AWAITED(v.req[B]) || AWAITED(v.req[J]) || AWAITED(v.req[X]) || \
                      AWAITED(v.req[Y]) || AWAITED(v.req[S]))
#define OPENED (V.agreed || V.stateless)

/* The whole difference between the two policies. */
#define FORGIVEN (ID_FRESH | (tolerant && me == SERVER -> \
  SEND_INITIALIZED | INITIALIZE_ONCE | (kind == prompts -> NEGOTIATED_ONLY : 0) : 0))

#define ERROR_FOR(rules) \
  (rules & SHUTTING_DOWN -> 0 : \
  (rules & (INITIALIZE_FIRST | REQUEST_META) -> params : \
  (rules & VERSION_REJECT -> version : \
  (rules & ~(NEGOTIATED_ONLY | METHOD_KNOWN) -> invalid : method))))

/* The requests that need no handler. */
inline serve() {
  if
  :: kind == initialize ->
     if
     :: breed == only_modern -> outbox!error, version, id
     :: breed == legacy -> outbox!result, old, id
     :: breed == hung -> forget(R)
     :: breed == alien -> outbox!result, unknown, id
     :: else -> outbox!result, (arg == old -> old : new), id    /* echo, or offer our newest */
     fi
  :: kind == discover ->
     if
     :: breed == dual || breed == only_modern -> outbox!result, 0, id
     :: breed == mute || breed == hung -> forget(R)
     :: else -> outbox!error, method, id
     fi
  :: kind == ping || kind == set_level -> outbox!result, 0, id
  :: kind == listen -> outbox!ack, 0, id
  :: broken & NEGOTIATED_ONLY -> outbox!result, nothing, id
  :: else
  fi
}

inline fall_back() {
  WHEN(!V.req[I].asked && !V.stopping, outbox!initialize, new, I)
}

/* The client has the answer to its probe or to its initialize. */
inline go_on_opening() {
  if
  :: id == I && V.agreed ->
#ifdef BUG_KEEPS_OWN_VERSION
     V.agreed = V.offered;
#endif
     outbox!initialized, 0, 0
  :: id == I && !V.agreed -> WHEN(!(probes && V.stateless), V.stopping = 1)
  :: id == P && !OPENED && arg == disjoint -> V.stopping = 1    /* modern, but no shared version */
  :: id == P && !OPENED && arg != disjoint -> fall_back()       /* on any other answer at all */
  :: else
  fi
}

inline receive() {
  judge();
#ifdef BUG_RENEGOTIATES
  broken = broken & ~AGREEMENT_STANDS;
#endif
  if
  :: !COUNTS || me == CLIENT && (broken & DIRECTION) ->         /* a modern client never replies */
     verdict = dropped
  :: else ->
     verdict = (broken -> tolerated : accepted);
     note();
     if
     :: me != OBSERVER && IS_REQUEST && (broken & ~FORGIVEN) ->
        verdict = refused;
        outbox!error, ERROR_FOR((broken & ~FORGIVEN)), id
     :: me != OBSERVER && IS_REQUEST && !(broken & ~FORGIVEN) -> serve()
     :: me == CLIENT && IS_ANSWER -> go_on_opening()
     :: else
     fi
  fi
}

/* Sending is always strict. */
inline send() {
  judge();
#ifdef BUG_SENDS_EARLY
  broken = broken & ~SERVER_WAITS;
#endif
  if
  :: !broken -> verdict = accepted; note(); transmit()
  :: broken == CANCEL_STOP -> verdict = withheld
  :: else -> verdict = raised
  fi
}

/* A request of ours has run out of time. */
inline give_up() {
  if
  :: id == P -> R.overdue = 1; fall_back()
  :: id == I ->                                         /* initialize cannot be cancelled */
     R.overdue = 1;
#ifndef BUG_NEVER_LEAVES
     WHEN(!V.stateless, V.stopping = 1)
#endif
  :: else -> outbox!cancel, 0, id
  fi
}

/* The output of `from` has ended, so it will answer nothing more. */
inline end_of_input() {
  V.ended[from] = 1;
  V.stopping = 1;
  for (n : 0 .. IDS - 1) {
    WHEN(OWNER(n) == me && PENDING(V.req[n]), finish(n, cancelled))
  }
}

/* The drain time is up: whatever we still owe gets an error, and a subscription its result. */
inline settle_debts() {
  for (n : 0 .. IDS - 1) {
    if
    :: OWNER(n) != me && PENDING(V.req[n]) ->
       outbox!(V.req[n].what == listen -> result : error), 0, n
    :: OWNER(n) == me && PENDING(V.req[n]) -> finish(n, cancelled)
    :: else
    fi
  }
}

#define DONE (me == OBSERVER -> V.ended[CLIENT] && V.ended[SERVER] : \
              me == CLIENT && V.ended[SERVER] || V.stopping && !IN_FLIGHT(V))

/* Nothing else matters after this, so all closed views are one. */
inline close() {
  V.closed = 1;
  V.offered = 0; V.agreed = 0; V.unusable = 0; V.confirmed = 0; V.stateless = 0;
  V.discovered = 0; V.stopping = 0; V.ended[CLIENT] = 0; V.ended[SERVER] = 0;
  for (n : 0 .. IDS - 1) { forget(V.req[n]) }
}

inline step() {
  verdict = accepted;
  if
  :: kind == start ->
     if
     :: probes -> outbox!discover, modern, P
     :: else -> outbox!initialize, new, I
     fi
  :: kind == stop -> V.stopping = !V.closed
  :: kind == eof -> WHEN(!V.closed, end_of_input())
  :: kind == expire -> give_up()
  :: kind == drain -> settle_debts()
  :: else ->
     if
     :: from == me -> send()
     :: else -> receive()
     fi
  fi;
  judged();
  /* What we send unprompted is held to the same rules. */
  from = me; reuse = 0;
  do
  :: outbox?kind, arg, id -> judge(); assert(!broken); note(); transmit()
  :: empty(outbox) -> break
  od;
  WHEN(DONE, close(); hang_up());
  from = 0; id = 0; kind = 0; arg = 0; broken = 0; verdict = 0; n = 0
}
