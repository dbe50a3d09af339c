/* The MCP lifecycle as facts that have happened. Read this file first.
 *
 * A party knows only the messages that it has seen: its View. judge() says which rules the next
 * message breaks, given a view, and note() adds the message to the view. Both ask who sent the
 * message, never whether we are sending or receiving it.
 *
 * The server declares tools (with listChanged) and logging, but not prompts.
 * The client declares roots and elicitation, but not sampling.
 * The server speaks 2025-03-26, 2025-11-25 and 2026-07-28. The client offers 2025-11-25, and also
 * accepts 2025-03-26.
 *
 * Where the specification is silent, this file and endpoint.pml have the library's choices:
 *
 * - A request between the initialize result and notifications/initialized breaks SEND_INITIALIZED.
 *   A server's notification before that result breaks SERVER_WAITS. Our server holds its own until
 *   the handshake is done, or until the client goes on without finishing it.
 * - DIRECTION applies once the server has answered in 2026-07-28, unless a handshake is under way
 *   or done. The client drops such a request, since that revision forbids it to send responses.
 * - An initialize result that names 2026-07-28 breaks VERSION_ANSWER. A client that lacks the named
 *   version leaves, by VERSION_DISCONNECT.
 * - If a server accepts a second initialize on new terms, the observer no longer knows the agreement.
 * - A probe or initialize is never cancelled, and does not hold up closing. A late answer to the
 *   probe makes the client modern, unless it has already agreed on a version. The client still
 *   confirms an initialize result that follows.
 * - After a -32022 that lists 2026-07-28, to the probe or to initialize, the client probes once
 *   more. So it probes three times at most. With no shared version it leaves.
 * - Serving a modern request with a bad version or _meta is held against the server only if the
 *   result is in the form of 2026-07-28.
 * - Once shutdown has begun, every request is refused, ping too, and each listen gets its result.
 */

#define CLIENT   0
#define SERVER   1
#define OBSERVER 2

mtype = {
  /* requests: the client's, either side's, the server's */
  initialize, set_level, call, list, prompts, prompt, discover, listen,
  ping,
  roots, sample, elicit,
  /* answers and notifications */
  result, error, initialized, cancel, progress, log, changed, ack, event,
  /* things that happen but are not messages */
  eof, start, stop, expire, drain,
  /* versions: 2025-03-26, 2025-11-25, 2026-07-28, and one that the receiver lacks */
  old, new, modern, unknown,
  /* other details: of a request, of progress, of a result, of an error */
  partial, low, high, nothing, bare, invalid, params, method, version, disjoint
}

/* Request ids go by name. */
#define P   0   /* the client's server/discover probe */
#define I   1   /* its initialize */
#define A   2   /* two of its ordinary requests */
#define B   3
#define Q   4   /* a second probe */
#define J   5   /* a second initialize, forgotten once it ends */
#define X   6   /* any request of the client's, forgotten once it ends */
#define Y   7   /* the same for the server */
#define S   8   /* an ordinary request of the server's */
#define IDS 9
#define OWNER(n)     (n >= Y -> SERVER : CLIENT)
#define FORGOTTEN(n) (n == J || n == X || n == Y)

typedef Request {
  bit asked, answered;
  bit cancelled;        /* or failed, because no answer can come any more */
  bit overdue;          /* timed out, but a late answer would still be read */
  bit refusable;        /* no policy serves it */
  bit excused;          /* its sender has shown that it no longer waits, even before it came */
  bit twin;             /* another request took this id meanwhile, and is owed an answer too */
  bit recycled;         /* an earlier request had this id, and asked for progress */
  bit opens;            /* it is the initialize that made the offer */
  bit token;            /* it asked for progress */
  bit acked;            /* its subscription has been acknowledged */
  mtype what;           /* its method, if its answer depends on that */
  mtype meta;           /* what its _meta said; 0 in the handshake era */
  mtype reported        /* the last progress */
}

typedef View {
  mtype offered;        /* the version in initialize, unless that failed */
  mtype agreed;         /* the version in its result */
  bit lost;             /* the peers have agreed on something by a route that is not defined */
  bit confirmed;        /* notifications/initialized followed */
  bit hasty;            /* a request came in its place */
  bit stateless;        /* the server has shown that it speaks 2026-07-28 */
  bit discovered;       /* and has listed its capabilities in that era */
  bit stopping;         /* shutdown has begun */
  bit ended[2];         /* this party's output has ended */
  bit closed;
  mtype held[2];        /* the server's notifications that wait for the handshake, in order */
  Request req[IDS]
}

/* The message in hand. The including file defines V, the view, and `me`, whose view it is. */
byte from, id;
mtype kind, arg;
bit reuse;              /* the request repeats the id that its name already stands for */
int broken;             /* the rules that it breaks */

#define INITIALIZE_FIRST      (1 << 0)
#define CLIENT_WAITS          (1 << 1)
#define SEND_INITIALIZED      (1 << 2)
#define SERVER_WAITS          (1 << 3)
#define INITIALIZE_ONCE       (1 << 4)
#define AGREEMENT_STANDS      (1 << 5)
#define INITIALIZED_ORDER     (1 << 6)
#define VERSION_ANSWER        (1 << 7)
#define VERSION_DISCONNECT    (1 << 8)
#define NEGOTIATED_ONLY       (1 << 9)
#define DECLARE_CAPABILITY    (1 << 10)
#define METHOD_KNOWN          (1 << 11)
#define REQUEST_META          (1 << 12)
#define VERSION_REJECT        (1 << 13)
#define DIRECTION             (1 << 14)
#define ID_FRESH              (1 << 15)
#define ID_NOT_PENDING        (1 << 16)
#define RESPONSE_ID           (1 << 17)
#define ANSWER_ONCE           (1 << 18)
#define CANCEL_TARGET         (1 << 19)
#define CANCEL_NOT_INITIALIZE (1 << 20)
#define CANCEL_RACE           (1 << 21)
#define CANCEL_STOP           (1 << 22)
#define CANCEL_SILENCE        (1 << 23)
#define PROGRESS_LIVE         (1 << 24)
#define PROGRESS_STOPS        (1 << 25)
#define PROGRESS_INCREASES    (1 << 26)
#define LISTEN_ID             (1 << 27)
#define LISTEN_ACK_FIRST      (1 << 28)
#define SHUTTING_DOWN         (1 << 29)
#define AFTER_CLOSE           (1 << 30)
#define UNANSWERED            (1 << 31)

/* "Not after receiving ...": a correct sender seems to break these when two messages cross.
 * A cancel passes the answer (CANCEL_RACE for the side that answered, CANCEL_STOP for the other),
 * or progress, a log or a listen's notification (CANCEL_SILENCE). A request reaches a side that is
 * shutting down, or passes the end of its output (UNANSWERED). A message reaches a closed side. */
#define CROSSING \
  (CANCEL_RACE | CANCEL_STOP | CANCEL_SILENCE | SHUTTING_DOWN | UNANSWERED | AFTER_CLOSE)

/* Over HTTP each stream has an order of its own. A correct sender seems to break these when its
 * cancel passes the request, or when its progress is passed by the answer or by later progress. */
#ifndef ON_STREAMS
#define ON_STREAMS false
#endif
#define REORDERING \
  (CANCEL_TARGET | PROGRESS_INCREASES | PROGRESS_STOPS | (R.token -> PROGRESS_LIVE : 0))
#ifdef BUG_ASSUMES_ONE_CHANNEL
#define EXCUSED CROSSING
#else
#define EXCUSED (CROSSING | (ON_STREAMS -> REORDERING : 0))
#endif

#define R          V.req[id]
#define PENDING(r) (r.asked && !r.answered && !r.cancelled)
#define IS_REQUEST (kind == initialize || kind == set_level || kind == call || kind == list || \
                    kind == prompts || kind == prompt || kind == discover || kind == listen || \
                    kind == ping || kind == roots || kind == sample || kind == elicit)
#define IS_ANSWER  (kind == result || kind == error)
#define HANDSHAKE_ERA   (kind == initialize || !arg)
#define NEEDS_HANDSHAKE (!arg && kind != ping)
#define WANTS_PROMPTS   (kind == prompts || kind == prompt)
#define AGREES          (kind == result && R.what == initialize && V.offered && !R.refusable)
/* A repeated id is refused at once, so an error is taken for the twin's. */
#define TO_TWIN         (R.twin && (kind == error || !PENDING(R)))

#define RULE(rule, cond) broken = broken | ((cond) -> rule : 0)
#define WHEN(cond, ...)  if :: (cond) -> __VA_ARGS__ :: else fi

/* Each -DBUG_... flag plants one fault, to show that a property in pair.pml can fail. */

inline judge_client_request() {
  RULE(INITIALIZE_ONCE,    kind == initialize && V.offered == arg);
  RULE(AGREEMENT_STANDS,   kind == initialize && V.offered && V.offered != arg);
#ifndef BUG_SERVES_UNOPENED
  RULE(INITIALIZE_FIRST,   NEEDS_HANDSHAKE && !V.offered);
#endif
  RULE(CLIENT_WAITS,       NEEDS_HANDSHAKE && V.offered && !V.agreed);
#ifndef BUG_SERVES_EARLY
  RULE(SEND_INITIALIZED,   NEEDS_HANDSHAKE && V.agreed && !V.confirmed && kind != set_level);
#endif
#ifndef BUG_NO_GATE
  RULE(NEGOTIATED_ONLY,    WANTS_PROMPTS && (arg -> me == SERVER || V.discovered : V.agreed));
#endif
  /* A 2026-07-28 request stands on its own _meta, whatever came before it. */
  RULE(METHOD_KNOWN,       !HANDSHAKE_ERA && (kind == ping || kind == set_level));
  RULE(REQUEST_META,       !HANDSHAKE_ERA && arg == partial);
  /* Trying a version is no fault, and only the server knows which ones it has. */
  RULE(VERSION_REJECT,     !HANDSHAKE_ERA && arg == unknown && me == SERVER)
}

inline judge_server_request() {
  RULE(DIRECTION,       V.stateless && !V.offered);     /* 2026-07-28 has no server requests */
  RULE(SERVER_WAITS,    kind != ping && !V.confirmed);
#ifndef BUG_ASKS_UNDECLARED
  RULE(NEGOTIATED_ONLY, kind == sample && V.agreed);
#endif
  RULE(NEGOTIATED_ONLY, kind == elicit && V.agreed == old)    /* it came with 2025-06-18 */
}

inline judge_answer() {
  RULE(RESPONSE_ID, !R.asked);
#if defined(BUG_CLIENT_ANSWERS_TWICE)
  RULE(ANSWER_ONCE, R.answered && from == SERVER);
#elif defined(BUG_ANSWERS_SECOND_PROBE_TWICE)
  RULE(ANSWER_ONCE, R.answered && id != Q);
#elif !defined(BUG_ANSWERS_TWICE)
  RULE(ANSWER_ONCE, R.answered);
#endif
  RULE(CANCEL_STOP, R.cancelled && !R.answered);
  if
  :: kind == result && PENDING(R) ->
     RULE(VERSION_ANSWER,     AGREES && arg == modern);
     /* Nobody's fault, and only the client knows which versions it has. */
     RULE(VERSION_DISCONNECT, AGREES && me == CLIENT && (arg == modern || arg == unknown));
#ifndef BUG_RENEGOTIATES
     RULE(AGREEMENT_STANDS,   AGREES && V.agreed && V.agreed != arg);
#endif
     RULE(LISTEN_ACK_FIRST,   R.what == listen && !R.acked);
     /* These had to be refused. */
     RULE(DECLARE_CAPABILITY, R.what == prompt && V.agreed || R.what == sample && V.offered);
     RULE(VERSION_REJECT,     R.meta == unknown);
     RULE(REQUEST_META,       R.meta == partial)
  :: else
  fi
}

inline judge_notification() {
  if
  :: kind == initialized ->
     RULE(INITIALIZED_ORDER,     !V.agreed || V.confirmed)
  :: kind == cancel ->
     RULE(CANCEL_TARGET,         !R.asked);
     RULE(CANCEL_NOT_INITIALIZE, R.what == initialize);
     RULE(CANCEL_RACE,           R.answered || R.cancelled)
  :: kind == progress ->
     RULE(PROGRESS_LIVE,         !R.token || R.answered);
     RULE(PROGRESS_STOPS,        R.token && R.answered || R.recycled);
     RULE(CANCEL_SILENCE,        R.token && R.cancelled);
     RULE(PROGRESS_INCREASES,    R.reported == high || R.reported == arg)
  :: kind == log || kind == changed ->
     /* A client that has given up on initialize does not read the result. */
     RULE(SERVER_WAITS,          !V.agreed && !V.req[I].cancelled);
     RULE(DECLARE_CAPABILITY,    arg == prompts && V.agreed);
     RULE(NEGOTIATED_ONLY,       arg == prompts && V.agreed)
  :: kind == ack || kind == event ->                    /* these name their subscription */
     RULE(LISTEN_ID,             R.what != listen || R.answered);
     RULE(CANCEL_SILENCE,        R.cancelled);
     RULE(LISTEN_ACK_FIRST,      R.what == listen && PENDING(R) && !R.acked && kind == event)
  fi
}

inline judge() {
  broken = 0;
#ifndef BUG_TALKS_AFTER_CLOSE
  RULE(AFTER_CLOSE, V.closed || V.ended[from]);
#endif
  if
  :: broken
  :: !broken && IS_REQUEST ->
     RULE(SHUTTING_DOWN,  V.stopping);
     RULE(ID_FRESH,       reuse && HANDSHAKE_ERA);      /* 2026-07-28 frees an answered id */
     RULE(ID_NOT_PENDING, reuse && PENDING(R));
     if
     :: from == CLIENT -> judge_client_request()
     :: else -> judge_server_request()
     fi
  :: !broken && IS_ANSWER -> WHEN(!TO_TWIN, judge_answer())
  :: else -> judge_notification()
  fi
}

/* An illegal request is still owed an answer, and a wrong answer still ends its request. Any
 * other illegal message is only remembered, by note_dropped(). */
#define COUNTS (!broken || (IS_REQUEST || IS_ANSWER) && \
                !(broken & (AFTER_CLOSE | RESPONSE_ID | ANSWER_ONCE | CANCEL_STOP)))

#define forget(r) \
  r.asked = 0; r.answered = 0; r.cancelled = 0; r.overdue = 0; r.refusable = 0; \
  r.excused = 0; r.twin = 0; r.recycled = 0; r.opens = 0; \
  r.token = 0; r.acked = 0; r.what = 0; r.meta = 0; r.reported = 0

#define finish(n, how) \
  V.req[n].how = 1; \
  V.req[n].overdue = 0; V.req[n].excused = 0; V.req[n].refusable = 0; V.req[n].opens = 0; \
  V.req[n].acked = 0; V.req[n].meta = 0; V.req[n].reported = 0; \
  WHEN(FORGOTTEN(n), forget(V.req[n]))

/* A tolerant server serves a request that breaks only these. */
#define HARMLESS (ID_FRESH | SEND_INITIALIZED | INITIALIZE_ONCE)

inline note_request() {
  if
  :: reuse && (R.token || R.recycled) -> forget(R); R.recycled = 1
  :: else -> forget(R)
  fi;
  R.asked = 1;
  R.refusable = (broken & ~HARMLESS) != 0;
  R.token = (kind == call || kind == roots);
  R.what = (kind == initialize || kind == discover || kind == listen ||
            kind == prompt || kind == sample -> kind : 0);
  R.meta = (HANDSHAKE_ERA -> 0 : arg);
  /* Falling back to the handshake is giving up on the probe. */
  WHEN(kind == initialize && !broken, V.offered = arg; R.opens = 1;
       V.req[X].excused = (V.req[X].what == discover));
  WHEN((broken & SEND_INITIALIZED) && !V.stopping, V.hasty = 1)
}

inline note_answer() {
  /* A client that has finished the handshake stays with it, whatever its probe says later. */
  if
  :: me == CLIENT && V.agreed && (id == P || id == Q)
  :: else ->
     WHEN(kind == result && R.meta && R.meta != unknown && arg != bare, V.stateless = 1);
     WHEN(arg == version, V.stateless = 1);
     WHEN(kind == result && R.what == discover && arg != bare, V.discovered = 1)
  fi;
  if
  :: AGREES && !(broken & (AGREEMENT_STANDS | VERSION_DISCONNECT)) -> V.agreed = arg
  :: kind == error && R.opens && !V.agreed && !V.stopping ->
     V.offered = 0                                      /* a failed initialize may be retried */
  :: else -> WHEN(me == OBSERVER && kind == result && R.what == initialize, V.lost = 1)
  fi;
  finish(id, answered)
}

inline note_dropped() {
  WHEN(broken == CANCEL_STOP, R.answered = 1);          /* late, but a second one is a fault */
#ifndef BUG_FORGETS_EARLY_CANCEL
  WHEN(broken == CANCEL_TARGET && ON_STREAMS && me == CLIENT, R.excused = 1);
#endif
  WHEN(broken == CANCEL_NOT_INITIALIZE, R.excused = 1)
}

inline note() {
  if
  :: IS_REQUEST && (broken & ID_NOT_PENDING) -> R.twin = 1
  :: IS_REQUEST && !(broken & ID_NOT_PENDING) -> note_request()
  :: IS_ANSWER && TO_TWIN -> R.twin = 0
  :: IS_ANSWER && !TO_TWIN -> note_answer()
  :: kind == initialized -> V.confirmed = 1; V.hasty = 0
  :: kind == cancel -> finish(id, cancelled)
  :: kind == progress -> R.reported = arg
  :: kind == ack -> R.acked = 1
  :: else
  fi
}
