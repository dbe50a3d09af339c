"""The official SDK's server inside FastAPI, with bearer tokens, on two workers.

    pip install '.[sdk,redis]' fastapi
    export TOKENS=ann:$(openssl rand -hex 16) REDIS_URL=redis://localhost
    uvicorn examples.fastapi_server:app --workers 2 --timeout-graceful-shutdown 10

Either worker serves any request of a session, any answer to a question, and any poll of a task.
"""

import asyncio
import os
import secrets

from fastapi import FastAPI
from mcp.server.auth.provider import AccessToken
from mcp.server.auth.settings import AuthSettings
from mcp.server.mcpserver import Context, MCPServer
from pydantic import AnyHttpUrl, BaseModel
from starlette.routing import Route

from mcpfsm import Lifecycle, Message, Session
from mcpfsm.aio.http import HttpApp
from mcpfsm.sdk import current_call, wrap

# The SDK's part.

TOKENS = dict(pair.split(":", 1) for pair in os.environ["TOKENS"].split(","))


class FixedTokens:
    """Stands in for a verifier that asks your authorization server."""

    async def verify_token(self, token: str) -> AccessToken | None:
        for user, expected in TOKENS.items():
            if secrets.compare_digest(token.encode(), expected.encode()):
                return AccessToken(token=token, client_id="example", subject=user, scopes=[])
        return None


auth = AuthSettings(
    issuer_url=AnyHttpUrl("https://auth.example.com"),
    resource_server_url=AnyHttpUrl("http://127.0.0.1:8000/mcp"),
    validate_token_resource=False,
)
mcp = MCPServer("office", version="1.0", auth=auth, token_verifier=FixedTokens())


class Name(BaseModel):
    name: str


@mcp.tool()
async def greet(ctx: Context) -> str:
    answer = await ctx.elicit("What is your name?", Name)
    return f"Hello, {answer.data.name}!" if answer.action == "accept" else "Hello!"


@mcp.tool()
async def reindex(seconds: float) -> str:
    await asyncio.sleep(seconds)
    return "Reindexed."


@mcp.tool()
def whoami() -> str:
    return str(current_call().principal)


# mcpfsm's part.

lifecycle = Lifecycle()


@lifecycle.guard("tools/call")
def only_ann_reindexes(session: Session, message: Message) -> str | None:
    is_refused = message.params.get("name") == "reindex" and session.principal != "ann"
    return "Only ann may reindex." if is_refused else None


server = wrap(mcp, lifecycle=lifecycle, as_task={"reindex": "optional"})
endpoint = HttpApp(
    server,
    principal=lambda scope: scope["user"].access_token.subject,
    redis=os.environ["REDIS_URL"],
)

app = FastAPI(lifespan=endpoint.lifespan)
app.routes.extend([Route("/mcp", endpoint), *server.http_routes()])
