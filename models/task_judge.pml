/* One task, fed every event in every state.
 *
 * Spin's search tries each (state, event) once, and each try prints one row of task_graph.csv,
 * the graph that the Python code is held against.
 */

#include "task.pml"

Task current;

inline print_name(name) { WHEN(name, printm(name)) }

inline print_state() {
  printm(current.status); printf(",");
  print_name(current.question[0]); printf(",");
  print_name(current.question[1]); printf(",");
  print_name(current.ended_by)
}

#define FROM_REQUESTER (event == get || event == result || event == answer || event == cancel)
#define HAS_KEY        (event == ask || event == withdraw || event == answer)

inline print_event() {
  if
  :: FROM_REQUESTER && stranger -> printf("stranger:")
  :: FROM_REQUESTER && !stranger -> printf("requester:")
  :: event == abandon || event == expire -> printf("receiver:")
  :: else -> printf("handler:")
  fi;
  printm(event);
  WHEN(HAS_KEY, printf("#%c", 'a' + key))
}

active proctype Receiver() {
  atomic { if :: extension = 0 :: extension = 1 fi; current.status = working }
  do
  :: atomic {
       /* Every choice comes before the first printf, so that each try prints a whole row. */
       if
       :: event = ask  :: event = withdraw  :: event = abandon  :: event = expire
       :: event = return_result  :: event = return_tool_error  :: event = raise_error
       :: event = get  :: event = result  :: event = answer  :: event = cancel
       fi;
       if :: FROM_REQUESTER -> stranger = 1 :: skip fi;
       if :: HAS_KEY -> key = 1 :: skip fi;

       if :: extension -> printf("@2026-07-28,") :: else -> printf("@2025-11-25,") fi;
       print_state(); printf(","); print_event(); printf(",");
       apply(current);
       printm(verdict); printf(","); print_name(reply); printf(","); print_state(); printf("\n");
       forget_event()
     }
  od
}
