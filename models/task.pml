/* The life of one task, as its receiver keeps it. Read this before the other task_*.pml files.
 *
 * A task is a request whose answer is fetched later. It starts as `working`, is `input_required`
 * while its handler waits for the answer to a question, and ends as `completed`, `failed` or
 * `cancelled`. Those three are final. When its time to live is up it is deleted, which is `gone`.
 *
 * Tasks have two wire forms: that of 2025-11-25, and the extension for 2026-07-28. Both have the
 * same statuses. Each place where they differ tests `extension`.
 *
 * Where the specification allows a choice, this has the library's:
 *
 * - Under the extension too, a task starts as `working`, and a cancel takes effect before it is
 *   acknowledged.
 * - Expiry deletes a task in any status, without failing it first.
 * - A stranger, who has another principal, is told what anyone is told about an unknown id.
 * - Questions may be answered one at a time. An answer to a key that is not open is ignored.
 * - Once a task has ended, what its handler returns is ignored, and a question is refused.
 *
 * apply() is the whole machine: it takes one event, changes the task, and says what to reply.
 * Each -DBUG_... flag plants one fault, to show that a property in task_workers.pml can fail.
 */

#define WHEN(cond, ...) if :: (cond) -> __VA_ARGS__ :: else fi

mtype = { working, input_required, completed, failed, cancelled, gone }

mtype = {
  /* The handler's events */
  ask,                  /* it puts a question to the requester */
  withdraw,             /* it stops waiting for the answer */
  return_result,
  return_tool_error,    /* a result with isError: true */
  raise_error,          /* a JSON-RPC error */
  /* The requester's */
  get, result, cancel,  /* tasks/get, tasks/result, tasks/cancel */
  answer,               /* tasks/update, or in 2025-11-25 the response to the question */
  /* The receiver's own */
  abandon,              /* the worker that ran the handler has died or been stopped */
  expire                /* the time to live is up */
}

/* What became of an event. Only an accepted one can change the task. */
mtype = { accepted, ignored, refused }

/* What the requester is sent. */
mtype = {
  task,                 /* the task as it is after the event */
  outcome,              /* what the request that began the task would have been answered */
  empty_result,
  deferred,             /* nothing yet: the request is judged again when the task changes */
  invalid_params,       /* -32602 */
  method_not_found      /* -32601 */
}

/* A handler may have two questions. Each has a key, which is never used for another. */
#define KEYS 2
mtype = { open, closed }

typedef Task {
  mtype status;
  mtype question[KEYS]; /* 0 until it is asked */
  mtype ended_by        /* the event that made the status final, and so gave the outcome */
}

bit extension;

/* The event in hand, and what apply() made of it. */
mtype event, verdict, reply;
byte key;
bit stranger;           /* it comes from a principal other than the one who began the task */

#define LIVE(t)   (t.status == working || t.status == input_required)
#define FINAL(t)  (t.status == completed || t.status == failed || t.status == cancelled)
#define ASKING(t) (t.question[0] == open || t.question[1] == open)

/* Questions that are still open end with the task. */
inline end_as(t, final_status) {
  t.status = final_status; t.ended_by = event; t.question[0] = 0; t.question[1] = 0
}

inline close_question(t) {
  t.question[key] = closed;
#if defined(BUG_RESUMES_EARLY)
  t.status = working
#elif defined(BUG_NEVER_RESUMES)
  skip
#else
  t.status = (ASKING(t) -> input_required : working)
#endif
}

inline refuse(code) { verdict = refused; reply = code }

/* A handler may run on after its task has ended, since it cannot be stopped at once. Whatever it
 * then returns is ignored. A question is refused, so that it does not wait for an answer. */
inline apply_own_event(t) {
  if
  :: event == ask && LIVE(t) && !t.question[key] ->
     t.question[key] = open; t.status = input_required
  :: event == ask && !(LIVE(t) && !t.question[key]) -> verdict = refused
  :: event == withdraw && t.question[key] == open -> close_question(t)
  :: event == return_result && LIVE(t) -> end_as(t, completed)
#ifdef BUG_TAKES_LATE_RESULT
  :: event == return_result && FINAL(t) -> end_as(t, completed)
#endif
  :: event == return_tool_error && LIVE(t) -> end_as(t, (extension -> completed : failed))
  :: (event == raise_error || event == abandon) && LIVE(t) -> end_as(t, failed)
  :: event == expire && t.status != gone -> end_as(t, gone); t.ended_by = 0
  :: else -> verdict = ignored
  fi
}

/* To a stranger, a task looks just like one that does not exist. */
#define FOUND(t) (t.status != gone && !stranger)

#ifdef BUG_TAKES_SECOND_ANSWER
#define AWAITS_ANSWER(t) (t.question[key] != 0)
#else
#define AWAITS_ANSWER(t) (t.question[key] == open)
#endif

/* In 2025-11-25 an answer is a JSON-RPC response, so nothing is sent back, not even an error. */
inline apply_answer(t) {
  if
  :: !FOUND(t) && extension -> refuse(invalid_params)
  :: else ->
     reply = (extension -> empty_result : 0);
     if
     :: FOUND(t) && AWAITS_ANSWER(t) -> close_question(t)
     :: else -> verdict = ignored
     fi
  fi
}

/* 2025-11-25 has to cancel before it replies, and to refuse when it is too late. The extension
 * only has to acknowledge. It may cancel at once too, and that is what is done here. */
inline apply_cancel(t) {
  if
  :: !FOUND(t) -> refuse(invalid_params)
  :: FOUND(t) && LIVE(t) -> end_as(t, cancelled); reply = (extension -> empty_result : task)
  :: FOUND(t) && FINAL(t) && extension -> verdict = ignored; reply = empty_result
  :: FOUND(t) && FINAL(t) && !extension -> refuse(invalid_params)
  fi
}

/* The extension has no tasks/result: its tasks/get carries the outcome. */
inline apply_read(t) {
  if
  :: event == result && extension -> refuse(method_not_found)
  :: else ->
     if
     :: !FOUND(t) -> refuse(invalid_params)
     :: FOUND(t) && event == get -> reply = task
     :: FOUND(t) && event == result -> reply = (FINAL(t) -> outcome : deferred)
     fi
  fi
}

inline apply(t) {
  verdict = accepted; reply = 0;
  if
  :: event == get || event == result -> apply_read(t)
  :: event == answer -> apply_answer(t)
  :: event == cancel -> apply_cancel(t)
  :: else -> apply_own_event(t)
  fi
}

/* Nothing of an event is kept once it has been handled, so that it adds no states. */
inline forget_event() { event = 0; key = 0; stranger = 0; verdict = 0; reply = 0 }
