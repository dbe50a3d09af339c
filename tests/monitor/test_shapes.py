"""The shapes of messages, held to the official schemas, and the schemas of tools."""

import copy
import sys

import pytest

from mcpfsm.core.vocabulary import CLIENT, MODERN, SERVER, VERSIONS
from mcpfsm.monitor import Monitor, shapes
from mcpfsm.monitor.record import Record
from tests.wire import SHARED, schema

pytest.importorskip("mcp_types", reason="needs mcp-types and pydantic")

NEWEST = "2025-11-25"
OBJECT, NOTES = {"type": "object"}, {"annotations": {"audience": ["user"], "priority": 0.5}}
TEXT = {"type": "text", "text": "t", **NOTES}
BLOB = {"uri": "a:b", "mimeType": "a/b", "blob": "AAAA"}
CONTENT = [
    *(TEXT, {"type": "image", "data": "AAAA", "mimeType": "a/b"}),
    {"type": "resource", "resource": BLOB},
]
TOOL = {"name": "t", "description": "d", "inputSchema": {**OBJECT, "required": ["a"]}}
PROMPT = {"name": "p", "description": "d", "arguments": [{"name": "a", "required": True}]}
RESOURCE = {"uri": "a:b", "name": "r", "mimeType": "a/b", "size": 1, **NOTES}
RESULTS = {
    "tools/list": ("ListToolsResult", {"tools": [TOOL], "nextCursor": "c"}),
    "tools/call": ("CallToolResult", {"content": CONTENT, "isError": False}),
    "prompts/list": ("ListPromptsResult", {"prompts": [PROMPT]}),
    "prompts/get": ("GetPromptResult", {"messages": [{"role": "user", "content": TEXT}]}),
    "resources/list": ("ListResourcesResult", {"resources": [RESOURCE]}),
    "resources/read": ("ReadResourceResult", {"contents": [BLOB, {"uri": "a:b", "text": ""}]}),
    "completion/complete": ("CompleteResult", {"completion": {"values": ["v"], "total": 1}}),
}
GONE = object()


def mutants(whole, path=()):
    """Each member in turn, left out or given a value of each type."""
    value = whole
    for key in path:
        value = value[key]
    keys = value if isinstance(value, dict) else range(len(value)) if type(value) is list else ()
    for key in keys:
        for other in (GONE, None, True, 7, 0.5, "AAAA", [], {}):
            parent = mutant = copy.deepcopy(whole)
            for each in path:
                parent = parent[each]
            if other is GONE:
                del parent[key]
            else:
                parent[key] = other
            yield mutant
        yield from mutants(whole, (*path, key))


@pytest.mark.skipif(not (SHARED / "schema").is_dir(), reason="needs the official schemas")
@pytest.mark.parametrize("revision", VERSIONS)
@pytest.mark.parametrize("method", RESULTS)
def test_a_result_fits_exactly_if_the_official_schema_says_so(revision, method):
    name, result = RESULTS[method]
    official, check = schema(revision, name), shapes.result_check(SERVER, method, revision, True)
    modern = {"resultType": "complete", "ttlMs": 0, "cacheScope": "public"}
    envelope = modern if revision == MODERN else {}
    assert official.is_valid(result | envelope)
    for mutant in mutants(result):
        misfit = check(mutant | envelope, revision)
        assert official.is_valid(mutant | envelope) == (misfit is None), (mutant, misfit)


def judged(*exchanges, revision=NEWEST):
    """The monitor and its violations, for a handshake and then each method with its result."""
    opening = {"protocolVersion": revision, "capabilities": {"tools": {}}}
    identity, monitor = {"name": "n", "version": "1"}, Monitor(midway=False)
    messages = [
        (CLIENT, {"id": 0, "method": "initialize", "params": {**opening, "clientInfo": identity}}),
        (SERVER, {"id": 0, "result": {**opening, "serverInfo": identity}}),
        (CLIENT, {"method": "notifications/initialized"}),
    ]
    for id, (method, params, result) in enumerate(exchanges, 1):
        messages += [(CLIENT, {"id": id, "method": method, "params": params})]
        messages += [(SERVER, {"id": id, "result": result})]
    records = (Record("message", side, {"jsonrpc": "2.0", **body}) for side, body in messages)
    return monitor, [(v.rule, v.message) for record in records for v in monitor.feed(record)]


def listing(**tool):
    return "tools/list", {}, {"tools": [{**TOOL, **tool}]}


def call(**result):
    return "tools/call", {"name": "t"}, {"content": [], **result}


@pytest.mark.parametrize(
    ("exchange", "said"),
    [
        (listing(description=None), "tools[0].description is null, and not a string"),
        (listing(inputSchema={}), "tools[0].inputSchema.type is missing"),
        (call(content=[{"type": "text"}]), "content[0].text is missing"),
        (call(content=[{"type": "json"}]), "content[0].type is none that the schema has"),
        (call(content=[{**CONTENT[1], "data": "data:,"}]), "content[0].data is not base64"),
        (("tools/call", {"name": "t", "arguments": None}, {"content": []}), "arguments is null"),
    ],
)
def test_the_member_at_fault_is_named(exchange, said):
    ((rule, message),) = judged(exchange)[1]
    assert rule == "message-shape"
    assert said in message


def test_content_has_to_exist_in_the_revision():
    link = call(content=[{"type": "resource_link", "uri": "a:b", "name": "r"}])
    assert judged(link)[1] == []
    assert "that 2025-03-26 lacks" in judged(link, revision="2025-03-26")[1][0][1]


def test_a_tools_schema_has_to_be_one():
    ((rule, message),) = judged(
        listing(inputSchema={**OBJECT, "properties": {"a": {"type": "str"}}})
    )[1]
    assert (rule, "inputSchema.properties.a.type" in message) == ("tool-schema", True)
    older = {**OBJECT, "properties": {"a": {"items": [{}], "pattern": r"\p{L}"}}}
    assert judged(listing(inputSchema=older))[1] == []


COUNTED = {**OBJECT, "properties": {"n": {"$ref": "#/$defs/n"}}, "required": ["n"]}
COUNTED["$defs"] = {"n": {"type": "integer"}}


@pytest.mark.parametrize(
    ("result", "said"),
    [
        ({"structuredContent": {"n": 1}}, None),
        ({"isError": True}, None),
        ({}, "structuredContent is missing"),
        ({"structuredContent": {}}, "structuredContent.n is missing"),
        ({"structuredContent": {"n": "1"}}, "structuredContent.n breaks the schema's type"),
    ],
)
def test_structured_content_has_to_fit(result, said):
    expected = [("output-schema", f'In the result of the tool "t", {said}.')] if said else []
    assert judged(listing(outputSchema=COUNTED), call(**result))[1] == expected


DOUBLING = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(40)}


@pytest.mark.parametrize("kind", ["elsewhere", "endless", "doubling"])
def test_a_reference_is_neither_fetched_nor_followed_for_ever(kind, tmp_path):
    (document := tmp_path / "schema.json").write_text("false")
    target = {"elsewhere": document.as_uri(), "endless": "#", "doubling": "#/$defs/d0"}[kind]
    output = {**OBJECT, "$ref": target, "$defs": {**DOUBLING, "d40": {}}}
    monitor, violations = judged(listing(outputSchema=output), call(structuredContent={}))
    assert (violations, monitor.observer.not_judged) == ([], {"output-schema"})


def test_shapes_go_unjudged_without_the_package(monkeypatch):
    caches = shapes._models, shapes.params_check, shapes.result_check
    monkeypatch.setitem(sys.modules, "mcp_types", None)
    try:
        [each.cache_clear() for each in caches]
        monitor, violations = judged(listing(description=None))
    finally:
        [each.cache_clear() for each in caches]
    assert (violations, monitor.observer.not_judged) == ([], {"message-shape"})


@pytest.mark.parametrize(
    ("names", "said"),
    [
        ([["a"], ["b"], ["c"]], None),
        ([["a", "b"], ["b", "c"]], "repeats items"),
        ([[]] * 30, "do not come to an end"),
        ([[f"t{n}"] for n in range(200)], "do not come to an end"),
    ],
)
def test_pages_have_to_lead_somewhere(names, said):
    pages = [
        (
            "tools/list",
            {"cursor": str(number)} if number else {},
            {"tools": [{**TOOL, "name": name} for name in page], "nextCursor": str(number + 1)},
        )
        for number, page in enumerate(names)
    ]
    found = [(rule, said in message) for rule, message in judged(*pages)[1]]
    assert found == [("pagination", True)] * bool(said)
