"""Who is admitted, and whose context variables and headers the code that runs for them sees."""

import asyncio
from contextvars import ContextVar

import pytest

from mcpfsm import Lifecycle, ServerConfig
from mcpfsm.aio import RpcError
from mcpfsm.http import AccessDenied
from tests.http.bare import Reply, Worker
from tests.http.harness import (
    UPDATED,
    Tools,
    Web,
    call,
    initialize,
    request,
    serving,
    settle,
    virtual,
)

USER = ContextVar("user", default=None)
ADA, BOB = {"user": "ada"}, {"user": "bob"}


def authenticate(scope):
    USER.set(dict(scope["headers"])[b"user"].decode())
    return USER.get()


@pytest.mark.parametrize("nobody", [None, ""])
@virtual
async def test_a_caller_with_no_name_gets_401_whatever_the_request(nobody):
    async with serving(principal=lambda scope: nobody, allow_anonymous=False) as web:
        session = {"mcp-session-id": "x"}
        replies = [web.post(initialize()), web.modern(call("echo"))]
        replies += [web.send(verb, headers=session) for verb in ("POST", "GET", "DELETE")]
        for reply in await asyncio.gather(*replies):
            assert (reply.status, reply.headers["www-authenticate"]) == (401, "Bearer")
            assert reply.error["data"]["rule"] == "http-access"


@pytest.mark.parametrize(("status", "challenge"), [(403, 'Bearer scope="x"'), (429, None)])
@virtual
async def test_the_principal_refuses_in_its_own_way(status, challenge):
    async def principal(scope):
        raise AccessDenied("Not you.", status=status, www_authenticate=challenge)

    async with serving(principal=principal) as web:
        reply = await web.modern(call("echo"))
    assert (reply.status, reply.headers.get("www-authenticate")) == (status, challenge)
    assert reply.error["message"].startswith("Not you.")


@pytest.mark.parametrize(
    "options", [{"status": 200}, {"status": 404}, {"www_authenticate": "Bearer\r\nSet-Cookie: a"}]
)
def test_a_denial_cannot_pass_for_something_else(options):
    with pytest.raises(ValueError, match="got"):
        AccessDenied(**options)


def test_a_bare_endpoint_denies_until_the_body_is_in():
    endpoint = Worker().endpoint
    denied, foreign, served = (
        endpoint.open("POST", {"host": host}) for host in ("localhost", "example.com", "localhost")
    )
    for exchange in (denied, foreign):
        endpoint.deny(exchange, AccessDenied())
    assert (Reply(denied).rule, Reply(foreign).rule) == ("http-access", "http-host")
    endpoint.receive(served, b"{}")
    with pytest.raises(RuntimeError, match="before its body"):
        endpoint.deny(served, AccessDenied())


@pytest.mark.parametrize("era", ["session", "listen"])
@virtual
async def test_an_update_is_checked_as_its_subscriber_and_not_its_announcer(era):
    lifecycle, seen = Lifecycle(), []
    tools = Tools(lifecycle=lifecycle)

    @lifecycle.guard("resources/subscribe")
    def watching(session, message):
        seen.append(("guard", USER.get()))

    @tools.server.middleware
    async def require_user(call, proceed):
        if call.method == "resources/subscribe":
            seen.append(("middleware", USER.get(), call.headers["user"]))
        return await proceed(call)

    async with serving(tools, principal=authenticate) as web:
        if era == "session":
            session = await web.open(headers=BOB)
            await web.post(request("resources/subscribe", {"uri": "a://b"}), session)
            stream = web.send("GET", headers=session)
        else:
            wanted = {"notifications": {"resourceSubscriptions": ["a://b"]}}
            stream = web.modern(request("subscriptions/listen", wanted), BOB)
        await settle()
        seen.clear()
        await web.modern(call("announce", uri="a://b/c"), ADA)
        await settle()
        assert seen == [("guard", "bob"), ("middleware", "bob", "bob")]
        assert UPDATED in stream.methods


@virtual
async def test_a_session_closes_in_its_own_caller_s_context_or_in_none():
    lifecycle, seen = Lifecycle(), []

    def note(session):
        seen.append((session.principal, USER.get()))

    lifecycle.on_enter_CLOSED(lambda event: note(event.model))
    web = Web(Tools(lifecycle=lifecycle), principal=authenticate, idle_timeout=10)
    web.tools.server.on_close(note)
    USER.set("the first caller")  # There is no lifespan, so this request starts the application.
    await web.open(headers=ADA)
    await asyncio.sleep(11)
    assert seen == [("ada", None)] * 2
    seen.clear()
    held = web.modern(call("hold", tag="t"), ADA)
    await settle()
    web.tools.gates["t"].set()
    await asyncio.gather(held, web.modern(call("echo"), BOB))
    await web.send("DELETE", headers=await web.open(headers=BOB))
    assert sorted(seen) == [("ada", "ada")] * 2 + [("bob", "bob")] * 4
    await web.app._stop()


def test_a_session_found_expired_by_another_caller_s_request_closes_in_no_context():
    lifecycle, seen = Lifecycle(), []
    lifecycle.on_enter_CLOSED(lambda event: seen.append(USER.get()))
    worker = Worker(config=ServerConfig("test", "1", lifecycle=lifecycle), idle_timeout=10)
    worker.send("POST", initialize(), principal="ada")
    # The session expires between the endpoint's timers and bob's request.
    lifecycle.after_state_change.append(lambda event: setattr(worker.clock, "now", 11))
    token = USER.set("bob")
    worker.send("POST", initialize(), principal="bob")
    USER.reset(token)
    assert seen == [None]


class TenantTools(Tools):
    """Only acme has tools, and they cannot be listed for no tenant."""

    async def _list(self, call):
        if USER.get() is None:
            raise RpcError(-32600, "No tenant.")
        return await super()._list(call) if USER.get() == "acme" else {"tools": []}


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"tenant": "acme", "mcp-param-region": "eu"}, 200),
        ({"tenant": "acme", "mcp-param-region": "us"}, 400),
        ({"mcp-param-region": "eu"}, 503),
    ],
)
@virtual
async def test_param_headers_are_checked_as_the_caller_or_the_call_is_not_served(headers, status):
    tools = TenantTools()

    @tools.server.middleware
    async def find_tenant(call, proceed):
        USER.set(call.headers.get("tenant"))
        return await proceed(call)

    async with serving(tools) as web:
        assert (await web.modern(call("routed", region="eu"), headers)).status == status
        assert (await web.modern(call("echo"))).status == 200


@virtual
async def test_one_tenant_s_list_does_not_excuse_another_s_headers():
    async with serving(TenantTools()) as web:
        USER.set("globex")
        await web.modern(call("echo"))
        USER.set("acme")
        reply = await web.modern(call("routed", region="eu"), {"mcp-param-region": "us"})
        assert reply.status == 400
