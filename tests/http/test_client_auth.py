"""Credentials, TLS and `HTTP_PROXY`, against servers on loopback."""

import asyncio
import base64
import hashlib
import shutil
import ssl
import subprocess
from contextlib import asynccontextmanager
from urllib.parse import parse_qsl, urlencode

import httpx2
import pytest
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response

from mcpfsm.aio import Client, ConnectionClosed, Proxy
from tests.http.harness import LEGACY, MODERN, real
from tests.http.test_client import BOTH_ERAS, Restartable, hosting, use


class Guarded:
    """Our server, behind a mock of an authorization server that lets everybody in."""

    def __init__(self):
        self.server, self.valid, self.grants = Restartable(), set(), []
        self.challenge = None

    async def __call__(self, scope, receive, send):
        if scope["type"] == "http":
            reply = await self.reply(Request(scope, receive))
            await (reply or self.server)(scope, receive, send)

    async def reply(self, request):
        origin, query = str(request.base_url).rstrip("/"), request.query_params
        match request.url.path:
            case "/mcp" if request.headers.get("authorization") in self.valid:
                return None
            case "/mcp":
                challenge = f'Bearer resource_metadata="{origin}/resource"'
                return Response(status_code=401, headers={"www-authenticate": challenge})
            case "/resource":
                return JSONResponse(
                    {"resource": f"{origin}/mcp", "authorization_servers": [origin]}
                )
            case "/.well-known/oauth-authorization-server":
                paths = {"authorization": "authorize", "token": "token", "registration": "register"}
                return JSONResponse(
                    {
                        "issuer": origin,
                        **{f"{name}_endpoint": f"{origin}/{path}" for name, path in paths.items()},
                        "response_types_supported": ["code"],
                        "code_challenge_methods_supported": ["S256"],
                    }
                )
            case "/register":
                return JSONResponse({**await request.json(), "client_id": "app"}, 201)
            case "/authorize":
                self.challenge = query["code_challenge"]
                answer = urlencode({"code": "c", "state": query["state"]})
                return RedirectResponse(f"{query['redirect_uri']}?{answer}", 302)
            case "/token":
                return self.issue(dict(parse_qsl((await request.body()).decode())))
        return Response(status_code=404)

    def issue(self, form):
        if form["grant_type"] == "authorization_code":
            digest = hashlib.sha256(form["code_verifier"].encode()).digest()
            assert base64.urlsafe_b64encode(digest).decode().rstrip("=") == self.challenge
        self.grants.append(form["grant_type"])
        token = f"token-{len(self.grants)}"
        self.valid.add(f"Bearer {token}")
        return JSONResponse({"access_token": token, "token_type": "Bearer", "refresh_token": "r"})


@pytest.fixture
def oauth(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")  # The SDK makes its own requests.
    return pytest.importorskip("mcp.client.oauth")


@BOTH_ERAS
@real
async def test_the_official_sdk_signs_in_and_refreshes_its_token(oauth, version):
    host, browsing = Guarded(), []

    async def browse(url):
        await asyncio.sleep(0.2)  # A person takes longer than the probe is waited for.
        async with httpx2.AsyncClient(follow_redirects=True, trust_env=False) as browser:
            await browser.get(url)

    async def open_url(url):
        browsing.append(asyncio.create_task(browse(url)))

    options = {"versions": [LEGACY, version], "probe_timeout": 0.05}
    auth = oauth.BrowserAuth("test", open_url=open_url)
    async with hosting(host) as url, Client(url, auth=auth, **options) as client:
        assert await use(client, "echo", n=1) == {"n": 1}
        host.valid.clear()
        assert await use(client, "echo", n=2) == {"n": 2}
        await asyncio.gather(*browsing)
    assert host.grants == ["authorization_code", "refresh_token"]


@pytest.mark.parametrize("through_a_proxy", [False, True])
@real
async def test_the_official_sdk_gets_tokens_for_a_program(oauth, through_a_proxy):
    host = Guarded()
    async with hosting(host) as url:
        account = {"client_id": "app", "client_secret": "secret", "scopes": []}
        auth = oauth.ClientCredentialsAuth(url, issuer=url.removesuffix("/mcp"), **account)
        client = Client(Proxy(url, auth=auth)) if through_a_proxy else Client(url, auth=auth)
        async with client:
            host.valid.clear()
            assert await use(client, "echo", n=1) == {"n": 1}
    assert host.grants == ["client_credentials"] * 2


@real
async def test_opening_with_no_token_gives_the_challenge():
    async with hosting(Guarded()) as url:
        with pytest.raises(ConnectionClosed) as raised:
            await Client(url).open()
    assert (raised.value.status, raised.value.may_have_run) == (401, False)
    assert raised.value.challenge.startswith("Bearer resource_metadata=")


@real
async def test_an_auth_that_fails_says_why():
    class Locked(httpx2.Auth):
        def auth_flow(self, request):
            raise PermissionError("The keyring is locked.")

    async with hosting(Guarded()) as url:
        with pytest.raises(ConnectionClosed, match="keyring is locked") as raised:
            await Client(url, auth=Locked()).open()
    assert not raised.value.may_have_run


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl, to make a certificate")
@pytest.mark.parametrize("through_a_proxy", [False, True])
@real
async def test_a_private_certificate_is_trusted_only_with_its_context(tmp_path, through_a_proxy):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    files = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*command.split(), *files], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(certificate)

    def client(**options):
        return Client(Proxy(url, **options)) if through_a_proxy else Client(url, **options)

    async with hosting(Restartable(), ssl_keyfile=key, ssl_certfile=certificate) as url:
        url = url.replace("http:", "https:")
        with pytest.raises(ConnectionClosed, match="CERTIFICATE_VERIFY_FAILED"):
            await client().open()
        async with client(ssl_context=context) as trusting:
            assert await use(trusting, "echo") == {}


@asynccontextmanager
async def office_proxy(monkeypatch, variable):
    seen = []

    async def app(scope, receive, send):
        if scope["type"] == "http":
            seen.append(dict(scope["headers"])[b"host"])
            await Response(status_code=502)(scope, receive, send)

    async with hosting(app) as url:
        for name in ("no_proxy", "http_proxy", "all_proxy"):
            monkeypatch.delenv(name, raising=False)
            monkeypatch.delenv(name.upper(), raising=False)
        monkeypatch.setenv(variable, url.removesuffix("/mcp"))
        yield seen


@pytest.mark.parametrize("variable", ["HTTP_PROXY", "ALL_PROXY"])
@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
@real
async def test_loopback_is_kept_from_the_environments_proxy(monkeypatch, variable, host):
    async with hosting(Restartable()) as url, office_proxy(monkeypatch, variable) as seen:
        async with Client(url.replace("127.0.0.1", host)) as client:
            assert client.agreement.version == MODERN
        with pytest.raises(ConnectionClosed, match="502"):
            await Client("http://shop.test/mcp").open()
    assert seen == [b"shop.test"]


@pytest.mark.parametrize(
    ("server", "options", "cause"),
    [
        (["server"], {"auth": httpx2.Auth()}, "go with a URL"),
        ("http://localhost", {"auth": "Bearer secret"}, "httpx2.Auth"),
        ("http://localhost", {"ssl_context": "ca.pem"}, "SSLContext"),
    ],
)
@pytest.mark.parametrize("kind", [Client, Proxy])
def test_a_mistake_in_these_options_is_named(kind, server, options, cause):
    with pytest.raises(TypeError, match=cause) as raised:
        kind(server, **options)
    assert "secret" not in str(raised.value)
