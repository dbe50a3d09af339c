"""Whether a real peer could read a message: its shape, and the schemas of tools."""

from ..core.methods import LIST_KEYS
from ..core.rules.base import Rule
from ..core.violation import Level
from ..core.vocabulary import CLIENT, MODERN_VERSIONS, VERSIONS, Json, Side
from ..core.wire import quote
from ..http import mirror
from . import rules
from .messages import members_of
from .requests import SeenRequest
from .run import Complaint
from .schemas import Undecided, has_jsonschema, misfit_in_output, misfit_in_schema
from .session import SeenSession
from .shapes import Misfit, has_shapes, params_check, result_check


def judge_params(message: Json, sender: Side, revision: str | None, session: SeenSession) -> None:
    method, params = str(message["method"]), message.get("params", {})
    if sender is CLIENT and not isinstance(params, dict):  # A server may serve it or refuse it.
        return
    if check := params_check(sender, method[:100], revision):
        if (misfit := check(params, revision or "")) or session.run.setup:
            _judge(rules.SHAPE, misfit, f"the params of {method}", sender, None, session)
    elif not has_shapes():
        session.observer.not_judged.add(rules.SHAPE.id)


def judge_result(request: SeenRequest, sender: Side, session: SeenSession) -> None:
    method, result = request.method, request.result
    revision = request.revision or session.observer.version or ""
    # A task stands in for the result, and the table judges it.
    if "task" in request.params or result.get("resultType") == "task" or revision not in VERSIONS:
        return
    is_final = result.get("resultType", "complete") == "complete"
    check = result_check(sender, method[:100], revision, is_final)
    if check and ((misfit := check(result, revision)) or session.run.setup):
        _judge(rules.SHAPE, misfit, f"the result of {method}", sender, request, session)
    if method == "tools/list":
        tools = members_of(result.get(LIST_KEYS[method]))
        session.output_schemas.note_listed(tools)
        _judge_tools(tools, request, sender, session)
    elif method == "tools/call" and is_final and not result.get("isError"):
        schema = session.output_schemas.by_tool.get(str(request.params.get("name")))
        if schema is not None and revision in rules.OUTPUT_SCHEMA.levels:
            _judge_output(schema, request, sender, session)


def _judge_tools(
    tools: list[Json], request: SeenRequest, sender: Side, session: SeenSession
) -> None:
    if not has_jsonschema():
        session.observer.not_judged.add(rules.TOOL_SCHEMA.id)
        return
    for tool in tools:
        for key in ("inputSchema", "outputSchema"):
            if isinstance(schema := tool.get(key), dict) and (misfit := misfit_in_schema(schema)):
                where = f"the tool {quote(tool.get('name'))}"
                _judge(rules.TOOL_SCHEMA, misfit.under(key), where, sender, request, session)
        try:
            if request.revision in MODERN_VERSIONS and session.run.is_http:
                mirror.annotations_of(tool)
        except ValueError as error:
            cause = f"Clients have to leave out the tool {quote(tool.get('name'))}: {error}."
            session.judge(rules.TOOL_SCHEMA, Complaint(cause), sender, request)
    session.run.judged.add(rules.TOOL_SCHEMA)


def _judge_output(schema: Json, request: SeenRequest, sender: Side, session: SeenSession) -> None:
    result, where = request.result, f"the result of the tool {quote(request.params.get('name'))}"
    try:
        if "structuredContent" not in result:
            misfit: Misfit | None = Misfit((), "is missing")
        elif has_jsonschema():
            misfit = misfit_in_output(result["structuredContent"], schema)
        else:
            raise Undecided
    except Undecided:
        session.observer.not_judged.add(rules.OUTPUT_SCHEMA.id)
    else:
        misfit = misfit and misfit.under("structuredContent")
        _judge(rules.OUTPUT_SCHEMA, misfit, where, sender, request, session)


def _judge(
    rule: Rule,
    misfit: Misfit | None,
    where: str,
    sender: Side,
    request: SeenRequest | None,
    session: SeenSession,
) -> None:
    session.run.judged.add(rule)
    # Another rule may have said what is wrong with this message.
    if misfit is not None and all(
        each.violation.level is not Level.MUST for each in session.run.breaches
    ):
        cause = f"In {where}, {misfit.member or 'the whole'} {misfit.problem}."
        names = [key for key in misfit.path if isinstance(key, str)]
        signature = " ".join([*names[-2:], misfit.problem])
        session.judge(rule, Complaint(cause, signature=signature), sender, request)
