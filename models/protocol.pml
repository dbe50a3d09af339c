/* The MCP lifecycle as facts that have happened. Read this file first.
 *
 * A party knows only the messages that it has seen: its View. judge() says which rules the next
 * message breaks, given a view, and note() adds the message to the view. Both ask who sent the
 * message, never whether we are sending or receiving it.
 *
 * The server declares tools (with listChanged) and logging, but not prompts.
 * The client declares roots and elicitation, but not sampling.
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
#define J   4   /* a second initialize, forgotten once it ends */
#define X   5   /* any request of the client's, forgotten once it ends */
#define Y   6   /* the same for the server */
#define S   7   /* an ordinary request of the server's */
#define IDS 8
#define OWNER(n)     (n >= Y -> SERVER : CLIENT)
#define FORGOTTEN(n) (n == J || n == X || n == Y)

typedef Request {
  bit asked, answered;
  bit cancelled;        /* or failed, because no answer can come any more */
  bit overdue;          /* timed out, but a late answer would still be read */
  bit twin;             /* another request took this id meanwhile, and is owed an answer too */
  bit token;            /* it asked for progress */
  bit acked;            /* its subscription has been acknowledged */
  mtype what;           /* initialize, discover or listen; other methods need no memory */
  mtype meta;           /* what its _meta said; 0 in the handshake era */
  mtype reported        /* the last progress */
}

typedef View {
  mtype offered;        /* the version in initialize, unless that failed */
  mtype agreed;         /* the version in its result */
  bit unusable;         /* the result named a version that the client cannot use */
  bit confirmed;        /* notifications/initialized followed */
  bit stateless;        /* the server has shown that it speaks 2026-07-28 */
  bit discovered;       /* and has listed its capabilities in that era */
  bit stopping;         /* shutdown has begun */
  bit ended[2];         /* this party's output has ended */
  bit closed;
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

/* "Not after receiving ...": a correct sender seems to break these when two messages cross. */
#define CROSSING (CANCEL_RACE | CANCEL_STOP | CANCEL_SILENCE | SHUTTING_DOWN)

#define R          V.req[id]
#define PENDING(r) (r.asked && !r.answered && !r.cancelled)
#define IS_REQUEST (kind == initialize || kind == set_level || kind == call || kind == list || \
                    kind == prompts || kind == prompt || kind == discover || kind == listen || \
                    kind == ping || kind == roots || kind == sample || kind == elicit)
#define IS_ANSWER  (kind == result || kind == error)
#define HANDSHAKE_ERA   (kind == initialize || !arg)
#define NEEDS_HANDSHAKE (!arg && kind != ping)
#define WANTS_PROMPTS   (kind == prompts || kind == prompt)

#define RULE(rule, cond) broken = broken | ((cond) -> rule : 0)
#define WHEN(cond, ...)  if :: (cond) -> __VA_ARGS__ :: else fi

/* Each -DBUG_... flag plants one fault, to show that a property in pair.pml can fail. */

inline judge_client_request() {
  RULE(INITIALIZE_ONCE,    kind == initialize && V.offered == arg);
  RULE(AGREEMENT_STANDS,   kind == initialize && V.offered && V.offered != arg);
  RULE(INITIALIZE_FIRST,   NEEDS_HANDSHAKE && !V.offered);
  RULE(CLIENT_WAITS,       NEEDS_HANDSHAKE && V.offered && !V.agreed && !V.unusable);
  RULE(VERSION_DISCONNECT, NEEDS_HANDSHAKE && V.unusable);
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
  RULE(NEGOTIATED_ONLY, kind == sample && V.agreed);
  RULE(NEGOTIATED_ONLY, kind == elicit && V.agreed == old)    /* it came with 2025-06-18 */
}

inline judge_answer() {
  RULE(RESPONSE_ID, !R.asked);
#ifndef BUG_ANSWERS_TWICE
  RULE(ANSWER_ONCE, R.answered);
#endif
  RULE(CANCEL_STOP, R.cancelled);
  if
  :: kind == result && PENDING(R) ->
     RULE(VERSION_ANSWER,   R.what == initialize && arg == modern);
#ifndef BUG_RENEGOTIATES
     RULE(AGREEMENT_STANDS, R.what == initialize && V.agreed && V.agreed != arg);
#endif
     RULE(LISTEN_ACK_FIRST, R.what == listen && !R.acked);
     /* These two had to be refused, but a handshake-era server cannot know that. */
     RULE(VERSION_REJECT,   R.meta == unknown && V.stateless);
     RULE(REQUEST_META,     R.meta == partial && V.stateless)
  :: else
  fi
}

inline judge_notification() {
  if
  :: kind == initialized ->
     RULE(INITIALIZED_ORDER,     !V.agreed || V.confirmed);
     RULE(VERSION_DISCONNECT,    V.unusable)
  :: kind == cancel ->
     RULE(CANCEL_TARGET,         !R.asked);
     RULE(CANCEL_NOT_INITIALIZE, R.what == initialize);
     RULE(CANCEL_RACE,           R.answered || R.cancelled)
  :: kind == progress ->
     RULE(PROGRESS_LIVE,         !R.token || R.answered);
     RULE(PROGRESS_STOPS,        R.token && R.answered);
     RULE(CANCEL_SILENCE,        R.token && R.cancelled);
     RULE(PROGRESS_INCREASES,    R.reported == high || R.reported == arg)
  :: kind == log || kind == changed ->
     RULE(SERVER_WAITS,          !V.agreed && !V.unusable);
     RULE(DECLARE_CAPABILITY,    arg == prompts && V.agreed)
  :: kind == ack || kind == event ->                    /* these name their subscription */
     RULE(LISTEN_ID,             R.what != listen || R.answered);
     RULE(CANCEL_SILENCE,        R.what == listen && R.cancelled);
     RULE(LISTEN_ACK_FIRST,      R.what == listen && PENDING(R) && R.acked != (kind == event))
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
  :: !broken && IS_ANSWER -> WHEN(!R.twin, judge_answer())
  :: else -> judge_notification()
  fi
}

/* An illegal request is still owed an answer, and a wrong answer still ends its request. Any
 * other illegal message changes nothing. */
#define COUNTS (!broken || (IS_REQUEST || IS_ANSWER) && \
                !(broken & (AFTER_CLOSE | RESPONSE_ID | ANSWER_ONCE | CANCEL_STOP)))

#define forget(r) \
  r.asked = 0; r.answered = 0; r.cancelled = 0; r.overdue = 0; r.twin = 0; \
  r.token = 0; r.acked = 0; r.what = 0; r.meta = 0; r.reported = 0

#define finish(n, how) \
  V.req[n].how = 1; \
  V.req[n].overdue = 0; V.req[n].acked = 0; V.req[n].meta = 0; V.req[n].reported = 0; \
  WHEN(FORGOTTEN(n), forget(V.req[n]))

inline note_request() {
  forget(R);
  R.asked = 1;
  R.token = (kind == call || kind == roots);
  R.what = (kind == initialize || kind == discover || kind == listen -> kind : 0);
  R.meta = (HANDSHAKE_ERA -> 0 : arg);
  WHEN(kind == initialize && !V.offered, V.offered = arg)
}

inline note_answer() {
  /* A client that has finished the handshake stays with it, whatever its probe says later. */
  if
  :: me == CLIENT && V.agreed && id == P
  :: else ->
     WHEN(kind == result && R.meta == modern && arg != bare || arg == version, V.stateless = 1);
     WHEN(kind == result && R.what == discover && arg != bare, V.discovered = 1)
  fi;
  if
  :: R.what == initialize && kind == result && !(broken & AGREEMENT_STANDS) ->
     V.unusable = (arg == modern || arg == unknown && me == CLIENT);
     V.agreed = (V.unusable -> 0 : arg)
  :: R.what == initialize && kind == error && !V.agreed && !V.unusable &&
     !(PENDING(V.req[I]) && PENDING(V.req[J])) ->
     V.offered = 0                                      /* a failed initialize may be retried */
  :: else
  fi;
  finish(id, answered)
}

inline note() {
  if
  :: IS_REQUEST && (broken & ID_NOT_PENDING) -> R.twin = 1
  :: IS_REQUEST && !(broken & ID_NOT_PENDING) -> note_request()
  :: IS_ANSWER && R.twin -> R.twin = 0
  :: IS_ANSWER && !R.twin -> note_answer()
  :: kind == initialized -> V.confirmed = 1
  :: kind == cancel -> finish(id, cancelled)
  :: kind == progress -> R.reported = arg
  :: kind == ack -> R.acked = 1
  :: else
  fi
}
