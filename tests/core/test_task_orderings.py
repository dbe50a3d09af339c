"""Tasks under any order of events, with answers that overtake each other as they do over HTTP.

What has to hold is stated on the messages alone. The real dispatcher and an observer judge every
one of them too, so a rule that blames a legal ordering fails here.
"""

from collections import defaultdict

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    Bundle,
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
)

from mcpfsm import Observer, ServerConfig, ServerDispatcher, TaskLifecycle
from mcpfsm.core.tasks import requests
from mcpfsm.core.tasks.task import Task, creation_result
from tests import wire
from tests.wire import R4, R5, TASKS, TASKS_EXTENSION

CONFIG = ServerConfig("s", "1", {"tools": {}, **TASKS, **TASKS_EXTENSION})
KEYS = st.sampled_from("abcd")
ENDINGS = st.sampled_from(
    [
        ("finish", {"text": "first"}),
        ("finish", {"text": "second"}),
        ("finish", {"isError": True}),
        ("fail", {"code": 1, "message": "no"}),
        ("abandon", "The worker died."),
    ]
)
FINAL = {"completed", "failed", "cancelled"}


class Orderings(RuleBasedStateMachine):
    tasks = Bundle("tasks")

    @initialize(version=st.sampled_from([R4, R5]))
    def connect(self, version):
        self.version, self.count = version, 0
        self.server, self.observer = ServerDispatcher(CONFIG), Observer(midway=False)
        self.ended, self.held = [], []
        self.lifecycle = TaskLifecycle(on_final=lambda event: self.ended.append(event.model.id))
        self.final_statuses, self.outcomes = defaultdict(set), defaultdict(set)
        for message in [wire.initialize(), wire.INITIALIZED] if version == R4 else []:
            self.receive(message)

    def receive(self, message):
        assert self.observer.observe("client", message) == []
        events = self.server.receive(message)
        self.send()
        return events

    def send(self):
        answers = wire.sent(self.server)
        for answer in answers:
            assert self.observer.observe("server", answer) == []
        return answers

    def request(self, method, **params):
        self.count += 1
        if self.version == R4:
            (request,) = self.receive(wire.request(self.count, method, **params))
        else:
            message = wire.modern(self.count, method, capabilities=TASKS_EXTENSION, **params)
            (request,) = self.receive(message)
        return request

    def serve(self, task, method, **params):
        request = self.request(method, taskId=task.id, **params)
        must_be_final = bool(self.final_statuses[task.id])
        reply = requests.serve(self.lifecycle, task, method, request.params, self.count)
        self.lifecycle._run_due(task)
        if any(each is not None for each in reply):
            self.held.append((request, reply, must_be_final))

    def fire(self, task, trigger, argument):
        self.lifecycle._fire(trigger, task, argument, self.count)
        self.lifecycle._run_due(task)

    @rule(target=tasks)
    def create(self):
        request = self.request("tools/call", task={})
        times = {"created_at": 0, "updated_at": 0, "ttl": 1000, "poll_interval": 1}
        task = Task(id=f"k{self.count}", version=self.version, **times)
        self.server.respond(request, creation_result(task))
        self.send()
        return task

    @rule(task=tasks, key=KEYS)
    def ask(self, task, key):
        self.fire(task, "ask", {key: {"method": "roots/list", "params": {"n": self.count}}})

    @rule(task=tasks, key=KEYS)
    def withdraw(self, task, key):
        self.fire(task, "withdraw", (key, None))

    @rule(task=tasks, keys=st.sets(KEYS, min_size=1))
    def answer(self, task, keys):
        if self.version == R5:
            self.serve(task, "tasks/update", inputResponses={key: {} for key in sorted(keys)})
        else:
            self.fire(task, "answer", (min(keys), {"result": {}}))

    @rule(task=tasks, ending=ENDINGS)
    def end(self, task, ending):
        self.fire(task, *ending)

    @rule(task=tasks, method=st.sampled_from(["get", "get", "result", "cancel"]))
    def ask_about(self, task, method):
        self.serve(
            task, "tasks/get" if (method, self.version) == ("result", R5) else f"tasks/{method}"
        )

    @precondition(lambda self: self.held)
    @rule(place=st.integers(0, 9))
    def deliver(self, place):
        request, (result, error), must_be_final = self.held.pop(place % len(self.held))
        if error:
            self.server.fail(request, error["code"], error["message"])
        else:
            self.server.respond(request, result)
        (answer,) = self.send()
        body, task_id = answer.get("result", {}), request.params["taskId"]
        if request.method == "tasks/result":
            self.outcomes[task_id].add(repr(body or answer["error"]))
        elif body.get("status") in FINAL:
            self.final_statuses[task_id].add(body["status"])
            if self.version == R5:
                self.outcomes[task_id].add(repr([body.get("result"), body.get("error")]))
        elif "status" in body:
            assert not must_be_final
            is_asking = body["status"] == "input_required" and self.version == R5
            assert bool(body.get("inputRequests")) == is_asking

    @invariant()
    def each_task_ends_once_with_one_status_and_one_outcome(self):
        assert len(self.ended) == len(set(self.ended))
        assert all(len(each) <= 1 for each in self.final_statuses.values())
        assert all(len(each) <= 1 for each in self.outcomes.values())

    def teardown(self):
        while getattr(self, "held", None):
            self.deliver(len(self.held) - 1)
            self.each_task_ends_once_with_one_status_and_one_outcome()


TestOrderings = Orderings.TestCase
TestOrderings.settings = settings(stateful_step_count=40)


def test_an_answer_that_is_sent_late_shows_the_task_as_it_was():
    orderings = Orderings()
    orderings.connect(R5)
    task = orderings.create()
    orderings.ask(task, "a")
    orderings.ask_about(task, "get")
    orderings.answer(task, {"a"})
    _, reply, _ = orderings.held[0]
    assert (reply.result["status"], list(reply.result["inputRequests"])) == (
        "input_required",
        ["a"],
    )
