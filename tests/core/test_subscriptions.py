"""Whatever refuses a subscription in one era keeps it out of the other."""

import pytest

from mcpfsm import Cancelled, Lifecycle, Limits, Request, ServerConfig, ServerDispatcher
from tests.wire import INITIALIZED, R5, cancel, initialize, lines, modern, request, sent

UPDATED = "notifications/resources/updated"
MINE, THEIRS = "notes://team/mine", "notes://team/theirs"


def server(**options):
    config = ServerConfig("s", "1", {"resources": {"subscribe": True}}, **options)
    dispatcher = ServerDispatcher(config)
    if config.handshake_versions:
        dispatcher.receive(lines(initialize(), INITIALIZED))
        dispatcher.data_to_send()
    return dispatcher


def listen(*uris, id="L"):
    return modern(id, "subscriptions/listen", notifications={"resourceSubscriptions": list(uris)})


def subscribe(uri):
    return request(1, "resources/subscribe", uri=uri)


def serve(dispatcher, events, refused=(THEIRS,)):
    for event in events:
        if isinstance(event, Request) and event.params["uri"] in refused:
            dispatcher.fail(event, -32602, "Not yours.")
        elif isinstance(event, Request):
            dispatcher.respond(event, {})
    return sent(dispatcher)


def updates_heard(dispatcher, refused=(THEIRS,)):
    for uri in (MINE, THEIRS):
        dispatcher.notify(UPDATED, {"uri": uri})
    return [update["params"]["uri"] for update in serve(dispatcher, dispatcher.tick(), refused)]


def granted(acknowledgement):
    return acknowledgement["params"]["notifications"]["resourceSubscriptions"]


def guarding(method):
    lifecycle = Lifecycle()

    @lifecycle.guard(method)
    def own_notes(session, message):
        listed = message.params.get("notifications", {}).get("resourceSubscriptions", [])
        return "Not yours." if THEIRS in (message.params.get("uri"), *listed) else None

    return lifecycle


either_era = pytest.mark.parametrize("ask", [subscribe, listen])


def test_a_listen_is_granted_what_the_application_allows():
    dispatcher = server()
    events = dispatcher.receive(listen(THEIRS, MINE, MINE))
    assert [(event.method, event.version) for event in events] == [("resources/subscribe", R5)] * 2
    assert sent(dispatcher) == []
    [acknowledgement] = serve(dispatcher, events)
    assert granted(acknowledgement) == [MINE]
    assert updates_heard(dispatcher) == [MINE]


@either_era
@pytest.mark.parametrize("method", ["resources/subscribe", "subscriptions/listen"])
@pytest.mark.parametrize(("uri", "heard"), [(THEIRS, []), (MINE, [MINE]), ("notes://team", [MINE])])
def test_a_guard_on_either_method_holds_in_both_eras(ask, method, uri, heard):
    dispatcher = server(lifecycle=guarding(method))
    serve(dispatcher, dispatcher.receive(ask(uri)), refused=())
    assert updates_heard(dispatcher, refused=()) == heard


@either_era
@pytest.mark.parametrize("scheme", ["notes:", "notes:/", "notes://", ""])
def test_a_scheme_alone_covers_nothing(ask, scheme):
    dispatcher = server()
    serve(dispatcher, dispatcher.receive(ask(scheme)))
    dispatcher.notify(UPDATED, {"uri": "/etc/passwd"})
    assert updates_heard(dispatcher) == []


@either_era
@pytest.mark.parametrize(
    ("options", "heard"), [({}, [MINE]), ({"check_subresources": False}, [MINE, THEIRS])]
)
def test_the_resources_below_a_parent_are_checked_too(ask, options, heard):
    dispatcher = server(**options)
    serve(dispatcher, dispatcher.receive(ask("notes://team")))
    assert updates_heard(dispatcher) == heard


@either_era
def test_updates_wait_for_their_check_and_past_a_limit_become_the_parents(ask):
    dispatcher, heard = server(limits=Limits(subscriptions=1)), []
    serve(dispatcher, dispatcher.receive(ask("notes://team")))
    uris = [THEIRS, *(f"{MINE}/{number}" for number in range(100))]
    for uri in uris:
        dispatcher.notify(UPDATED, {"uri": uri})
    while events := dispatcher.tick():
        assert len(events) == 1
        heard += [update["params"]["uri"] for update in serve(dispatcher, events)]
    assert heard == [*uris[1:65], "notes://team"]


def test_a_server_that_is_closing_sends_no_update_unchecked():
    dispatcher = server()
    serve(dispatcher, dispatcher.receive(subscribe("notes://team")))
    dispatcher.receive(request(2, "resources/list"))
    dispatcher.shutdown()
    assert updates_heard(dispatcher) == []


def test_an_update_is_not_sent_after_an_unsubscribe_that_overtook_its_check():
    dispatcher = server()
    serve(dispatcher, dispatcher.receive(subscribe("notes://team")))
    dispatcher.notify(UPDATED, {"uri": MINE})
    check, leaving = dispatcher.receive(request(2, "resources/unsubscribe", uri="notes://team"))
    assert [answer["id"] for answer in serve(dispatcher, [leaving, check])] == [2]


def test_a_cancelled_listen_cancels_its_checks():
    dispatcher = server()
    [check] = dispatcher.receive(listen(MINE))
    assert dispatcher.receive(cancel("L")) == [Cancelled(check)]
    assert serve(dispatcher, [check]) == []


def test_shutdown_ends_a_listen_that_was_still_being_checked():
    dispatcher = server()
    first, second = dispatcher.receive(listen(MINE, THEIRS))
    dispatcher.respond(first, {})
    assert Cancelled(second, "shut down") in dispatcher.shutdown()
    acknowledgement, result = sent(dispatcher)
    assert (granted(acknowledgement), result["id"], dispatcher.state) == ([MINE], "L", "CLOSED")


def test_a_server_with_no_handshake_is_asked_too():
    assert len(server(versions=[R5]).receive(listen(MINE))) == 1


def test_listens_count_towards_the_limit_of_subscriptions():
    dispatcher = server(limits=Limits(subscriptions=2))
    serve(dispatcher, dispatcher.receive(listen(MINE, THEIRS)))
    [refusal] = serve(dispatcher, dispatcher.receive(listen("notes://more", id="M")))
    assert refusal["error"]["data"]["rule"] == "in-flight-limit"
