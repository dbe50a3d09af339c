/* What a party does about each input: the policy, and everything that it sends unprompted.
 *
 * step() takes the input in hand and leaves a verdict. The including file defines four hooks:
 * transmit() puts the message in hand on the wire, judged() sees the verdict, hang_up() ends our
 * output, and ask_application() may set the verdict on a request to `declined`.
 */

mtype = {
  accepted,     /* legal */
  tolerated,    /* illegal, but it takes effect */
  refused,      /* an illegal request, answered with an error at once */
  declined,     /* a request that the protocol allows, but our application does not */
  dropped,      /* illegal, and ignored */
  raised,       /* our caller asked for something illegal: nothing is sent */
  withheld      /* our caller could not know that it was the wrong moment: nothing is sent */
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
                      AWAITED(v.req[B]) || AWAITED(v.req[Q]) || AWAITED(v.req[J]) || \
                      AWAITED(v.req[X]) || AWAITED(v.req[Y]) || AWAITED(v.req[S]))
#define OPENED (V.agreed || V.discovered)

/* The whole difference between the two policies. */
#define FORGIVEN \
  (tolerant && me == SERVER -> HARMLESS | (kind == prompts -> NEGOTIATED_ONLY : 0) : ID_FRESH)

#define ERROR_FOR(rules) \
  (rules & SHUTTING_DOWN -> invalid : \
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
#ifdef BUG_ANSWERS_SECOND_PROBE_TWICE
     WHEN(id == Q, outbox!error, 0, id);
#endif
     if
#ifdef BUG_NO_SECOND_PROBE_TIMEOUT
     :: id == Q -> forget(R)                            /* no breed is silent to this one */
#endif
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

/* Whatever we still owe gets an error, and whatever we still await has failed. */
inline settle_debts() {
  for (n : 0 .. IDS - 1) {
    if
    :: OWNER(n) != me && PENDING(V.req[n]) -> outbox!error, 0, n
    :: OWNER(n) == me && PENDING(V.req[n]) -> finish(n, cancelled)
    :: else
    fi
  }
}

/* Shutdown waits neither for the opening nor for a subscription, which would never end. */
inline begin_shutdown() {
  V.stopping = 1;
  for (n : 0 .. IDS - 1) {
    if
    :: me == SERVER && PENDING(V.req[n]) && V.req[n].what == listen -> outbox!result, 0, n
    :: me == CLIENT && PENDING(V.req[n]) && V.req[n].what -> finish(n, cancelled)
    :: else
    fi
  }
}

inline leave() { V.stopping = 1; settle_debts() }

/* A probe has ended with nothing agreed. While a later request is under way, that one decides. */
inline after_probe() {
  if
  :: PENDING(V.req[I]) || AWAITED(V.req[P]) || AWAITED(V.req[Q])
  :: else ->
     if
     :: !V.req[I].asked && arg == version && !V.req[Q].asked -> outbox!discover, modern, Q
     :: !V.req[I].asked && arg != version && arg != disjoint -> outbox!initialize, new, I
     :: else -> leave()
     fi
  fi
}

/* initialize has ended with nothing agreed. Its error may say that the server is modern, and then
 * there is one last probe. If it is the third, the first has been answered and its name is free. */
inline after_initialize() {
  if
  :: probes && arg == version -> outbox!discover, modern, (V.req[Q].asked -> P : Q)
  :: else ->
#ifdef BUG_NEVER_LEAVES
     skip
#else
     leave()
#endif
  fi
}

/* One of the client's requests has been answered, or has run out of time. */
inline go_on_opening() {
  if
  :: id == I && V.agreed ->
#ifdef BUG_KEEPS_OWN_VERSION
     V.agreed = V.offered;
#endif
     outbox!initialized, 0, 0
  :: id == I && !OPENED -> after_initialize()
  :: (id == P || id == Q) && !OPENED -> after_probe()
  :: else
  fi
}

/* Our caller cannot know whether the client is listening yet, or still is, so a notification for
 * the whole session waits for the handshake, or is left out. Each subscription gets a copy. */
inline announce() {
  for (n : 0 .. IDS - 1) { WHEN(kind == changed && V.req[n].acked, outbox!event, 0, n) }
  if
  :: !V.confirmed && !V.hasty && !V.stopping && !V.closed && (V.agreed || kind == log) ->
     verdict = withheld;
     V.held[(V.held[0] && V.held[0] != kind -> 1 : 0)] = kind
  :: else ->
     if
     :: broken -> verdict = withheld
     :: else -> transmit()
     fi
  fi
}

inline release() {
  for (n : 0 .. 1) { WHEN(V.held[n] && !V.stopping, outbox!V.held[n], 0, 0); V.held[n] = 0 }
}

/* The protocol has let a request through, and now the application may refuse it, as with a quota.
 * That is all that it can do: it cannot let in what the protocol has refused. It chooses the
 * error's code, and -32022 is the only one that changes what a client does next. */
inline serve_or_decline() {
  ask_application();
  if
  :: verdict == declined ->
#ifdef BUG_SERVES_DECLINED
     WHEN(kind == initialize, V.agreed = arg);
#endif
     if
#ifdef BUG_ANSWERS_DECLINED
     :: kind == call -> outbox!result, 0, id
#endif
     :: outbox!error, 0, id
     :: kind == discover || kind == initialize -> outbox!error, disjoint, id
     fi
  :: else -> serve()
  fi
}

inline receive() {
  judge();
#ifdef BUG_RENEGOTIATES
  broken = broken & ~AGREEMENT_STANDS;
#endif
  if
  :: !COUNTS || me == CLIENT && (broken & DIRECTION) ->         /* a modern client never replies */
     verdict = dropped;
     note_dropped()
  :: ON_STREAMS && !broken && IS_REQUEST && !R.asked && R.excused ->     /* its cancel came first */
     verdict = dropped;
     note();
     finish(id, cancelled)
  :: else ->
     verdict = (broken -> tolerated : accepted);
     note();
     if
     :: me != OBSERVER && IS_REQUEST && (broken & ~FORGIVEN) ->
#ifdef BUG_ASKS_APPLICATION_FIRST
        ask_application();
#endif
        verdict = refused;
        outbox!error, ERROR_FOR((broken & ~FORGIVEN)), id
     :: me != OBSERVER && IS_REQUEST && !(broken & ~FORGIVEN) -> serve_or_decline()
     :: me == CLIENT && IS_ANSWER -> go_on_opening()
     :: me == SERVER && kind == initialized -> release()
     :: else
     fi
  fi
}

/* The request has ended behind our caller's back, or never asked for progress. */
#define UNAVOIDABLE (broken & (CANCEL_STOP | CANCEL_SILENCE | CANCEL_RACE) || \
                     kind == cancel && V.closed || kind == progress && R.asked && !R.token)

/* Sending is always strict. */
inline send() {
  judge();
  RULE(DECLARE_CAPABILITY, kind == changed && arg == prompts);  /* a server always knows its own */
#ifdef BUG_SENDS_EARLY
  broken = broken & ~SERVER_WAITS;
#endif
  if
  :: (kind == log || kind == changed) && arg != prompts -> announce()
  :: else ->
     if
     :: !broken -> note(); transmit()
     :: broken && UNAVOIDABLE -> verdict = withheld
     :: else -> verdict = raised
     fi
  fi
}

/* A request of ours has run out of time. initialize may not be cancelled, and a probe may yet be
 * answered, so neither gets a cancel. */
inline give_up() {
  if
  :: R.what == discover && !V.req[I].asked -> R.overdue = 1; outbox!initialize, new, I
  :: (R.what == initialize || R.what == discover) && V.discovered && V.req[I].asked -> R.overdue = 1
  :: (R.what == initialize || R.what == discover) && !V.discovered && V.req[I].asked ->
     finish(id, cancelled); go_on_opening()
  :: else -> outbox!cancel, 0, id
  fi
}

/* The output of `from` has ended, so it will answer nothing more. */
inline end_of_input() {
  RULE(SEND_INITIALIZED, from == CLIENT && V.hasty);
  for (n : 0 .. IDS - 1) {
    if
    :: OWNER(n) != from && PENDING(V.req[n]) ->
       RULE(UNANSWERED, V.req[n].what != listen &&
                        !V.req[n].refusable && !V.req[n].excused);
       finish(n, cancelled)
    :: else
    fi;
    V.req[n].twin = V.req[n].twin && OWNER(n) == from
  }
  verdict = (broken -> tolerated : accepted);
  V.ended[from] = 1;
  V.hasty = V.hasty && from == SERVER;
  begin_shutdown();
  WHEN(me == CLIENT, settle_debts())                    /* no answer could be of use any more */
}

#define DONE (me == OBSERVER -> V.ended[CLIENT] && V.ended[SERVER] : V.stopping && !IN_FLIGHT(V))

/* Nothing else matters after this, so all closed views are one. */
inline close() {
  V.closed = 1;
  V.offered = 0; V.agreed = 0; V.lost = 0; V.confirmed = 0; V.hasty = 0; V.stateless = 0;
  V.discovered = 0; V.stopping = 0; V.ended[CLIENT] = 0; V.ended[SERVER] = 0;
  V.held[0] = 0; V.held[1] = 0;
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
  :: kind == stop -> WHEN(!V.closed, begin_shutdown())
#ifdef BUG_IGNORES_END_OF_INPUT
  :: kind == eof -> WHEN(!V.closed && !V.ended[from] && me == SERVER, end_of_input())
#else
  :: kind == eof -> WHEN(!V.closed && !V.ended[from], end_of_input())
#endif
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
