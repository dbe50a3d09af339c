"""Small duties of the dispatchers, each of which a mutant showed to need a test."""

import pytest

from mcpfsm import Lifecycle
from mcpfsm.core.subscriptions import grantable
from mcpfsm.core.tasks.requests import support_error
from mcpfsm.core.vocabulary import never_published
from mcpfsm.core.wire import LineSplitter
from tests.core.test_client import opened
from tests.core.test_server import ready, reply, server
from tests.wire import R2, R4, R5, cancel, request, sent


def test_a_cancel_is_sent_and_stops_the_requests_timer():
    dispatcher = ready(client={"roots": {}})
    asked = dispatcher.request("roots/list")
    dispatcher.data_to_send()
    dispatcher.cancel(asked)
    assert [message["params"] for message in sent(dispatcher)] == [{"requestId": asked}]
    assert dispatcher.deadline is None


def test_a_batch_inside_a_batch_is_refused_and_not_served():
    dispatcher = ready(R2)
    [answer] = reply(dispatcher, [[request(1, "ping")]])
    assert answer["error"]["code"] == -32600


def test_a_relayed_notification_runs_its_callbacks_at_once():
    fired = []
    dispatcher = ready(lifecycle=Lifecycle(finalize_event=fired.append))
    fired.clear()
    dispatcher.relay("notifications/message", {"level": "error", "data": ""})
    assert len(fired) == 1


def test_a_listen_is_granted_no_filter_of_the_wrong_type():
    asked = {"toolsListChanged": ["yes"], "resourceSubscriptions": True}
    assert grantable(server().config, {"notifications": asked}) == {}


@pytest.mark.parametrize("cut", range(1, 12))
def test_a_line_is_the_same_wherever_a_read_cuts_it(cut):
    line, splitter = b'{"a":{"b":1}}\n', LineSplitter(100)
    assert splitter.feed(line[:cut]) + splitter.feed(line[cut:]) == [line.strip()]


def test_a_question_that_its_cancel_overtook_still_ends_its_exchange():
    dispatcher = opened(R4)
    dispatcher.receive(cancel(7), exchange="first")
    dispatcher.messages_to_send()
    assert dispatcher.receive(request(7, "roots/list"), exchange="second") == []
    assert dispatcher.messages_to_send() == [(b"", "second", True)]


def test_only_2025_11_25_refuses_to_run_a_plain_tool_for_a_client_that_wants_a_task():
    assert "does not run as a task" in support_error("forbidden", R4, True, "echo")["message"]
    assert support_error("forbidden", R5, True, "echo") is None


def test_the_draft_that_the_typescript_sdk_speaks_counts_as_published():
    assert not never_published("2024-10-07")
    assert never_published("2024-10-08")


def test_a_callback_may_be_given_by_its_dotted_name(capsys):
    ready(lifecycle=Lifecycle(after_state_change="builtins.print"))
    assert "Firing" in capsys.readouterr().out
