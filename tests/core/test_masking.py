import json

import pytest

from mcpfsm.core.masking import masked, masked_json
from mcpfsm.core.table import RULES
from mcpfsm.core.wire import quote
from mcpfsm.http.rules import HTTP_RULES

HIDDEN = {
    "postgres://me:ab@hunter2@db/x": "postgres://***@db/x",
    "postgres://me:ab/hunter2@db/x": "postgres://***@db/x",
    "postgres://me:12/hunter2@db/x": "postgres://***@db/x",
    "redis://:a#b?hunter2@cache:6379": "redis://***@cache:6379",
    "https://hunter2@git.example/x": "https://***@git.example/x",
    "http://oven/mcp?k=hunter2 failed": "http://oven/mcp?*** failed",
    "http://oven/s/hunter2hunter2hunter2hunter2/mcp": "http://oven/s/***/mcp",
    "POST /messages/?session_id=hunter2 HTTP/1.1": "POST /messages/?*** HTTP/1.1",
    "Server=db;User Id=me;Pwd=hunter2;Port=1": "Server=db;User Id=me;Pwd=***;Port=1",
    "Pwd={a;hunter2};": "Pwd=***;",
    "OVEN_TOKEN: hunter2 is wrong": "OVEN_TOKEN: *** is wrong",
    "Error: PGPASSWORD=hunter,two": "Error: PGPASSWORD=***",
    "password = 'hunter two'": "password = '***'",
    '{"apiKey": "hunter two", "n": 1}': '{"apiKey": "***", "n": 1}',
    r'"{\"client_secret\":\"hunter\"}"': r'"{\"client_secret\":\"***\"}"',
    "Invalid API key: hunter": "Invalid API key: ***",
    "bad token: hunter2.": "bad token: ***.",
    "token=hunter": "token=***",
    '{"token": "hunter"}': '{"token": "***"}',
    "oven --api-key hunter --fast": "oven --api-key *** --fast",
    "login with password hunter2, refused": "login with password ***, refused",
    "the password is 'hunter two'": "the password is '***'",
    "secret token hunter2 has expired": "secret token *** has expired",
    "curl -s -u bob:hunter http://oven": "curl -s -u *** http://oven",
    "Authorization: Bearer hunter": "Authorization: Bearer ***",
    "sent Bearer hunter2": "sent Bearer ***",
    "Cookie: a=hunter; b=two": "Cookie: ***",
    "Mcp-Session-Id: hunter": "Mcp-Session-Id: ***",
    "Session not found: 402d0d21-bafe-4bc6-a808-afb089808032": "Session not found: ***",
    "no transport for session ID hunter2": "no transport for session ID ***",
    "got eyJhbGciOiJI.eyJzdWIi.c2ln and sk-proj-12-hunter_two-x": "got *** and ***",
}
KEPT = [
    'password authentication failed for user "bob", and the token expired 2026-01-05',
    "The progress token 'bake-0001' is unknown. Unexpected token '2026-oven'",
    "KeyError: 'API_KEY'",
    "Unexpected token 'C', unknown token: progress",
    '{"progressToken": "bake-0001", "maxTokens": 100}',
    "http://127.0.0.1:8000/mcp and http://[::1]:80/ and https://npm.example/@scope/oven",
    "file:///app/node_modules/@scope/oven/index.js:26:44",
    "/logs/0123456789abcdef0123456789abcdef/0123456789abcdef0123456789abcdef.log:7: ok",
    "logs/session/oven-2026.log:3: The session of 2025-11-25 ended after 60000ms",
    "Send a Bearer token. Basic authentication is off.",
]


@pytest.mark.parametrize("text", HIDDEN)
def test_a_credential_is_hidden_and_stays_so(text):
    assert masked(text) == HIDDEN[text]
    assert "hunter" not in masked(quote(text))
    assert "hunter" not in masked(masked(text))


@pytest.mark.parametrize("text", KEPT)
def test_what_is_no_credential_is_kept(text):
    assert masked(text) == text


def test_a_password_is_hidden_where_a_quotation_ends_before_its_host():
    assert "hunter" not in masked(quote(f"postgres://me:{'hunter' * 20}@db"))


def test_the_rules_own_words_are_kept():
    for rule in (*RULES.values(), *HTTP_RULES.values()):
        text = f"[{rule.id}] client: {rule.summary} {rule.fix} {rule.section}"
        assert masked(text) == text


def test_json_keeps_its_shape():
    value = {"said": ['Pwd="hunter2'], "api_key": "hunter", "key": "name", "n": 1, "none": None}
    hidden = {**value, "said": ['Pwd="***'], "api_key": "***"}
    assert json.loads(json.dumps(masked_json(value))) == hidden


@pytest.mark.parametrize(
    "value",
    [
        {"api_key": ["hunter22"]},
        ["serve", "--token", "hunter22", "--port"],
        {"name": "X-Api-Key", "value": "hunter22"},
    ],
)
def test_a_secret_in_json_is_known_by_what_stands_beside_it(value):
    assert json.dumps(masked_json(value)) == json.dumps(value).replace("hunter22", "***")
