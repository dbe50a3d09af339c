"""The page on which a reader chooses a state or an arrow, and sees what holds there."""

from collections.abc import Iterable, Sequence

from ..core.connection import ConnectionState
from ..core.lifecycle import Lifecycle
from ..core.message import Kind
from ..core.rules.base import GuardedRule, Reaction
from ..core.table import CLOSED, NO_EDGE, Edge
from ..core.user_guards import UserRule
from ..core.vocabulary import HANDSHAKE_VERSIONS, VERSIONS, Json
from .cases import Case, cases_in
from .graph import Graph, Line, Tone
from .lifecycle import edges_in, lifecycle_graph, moves_in
from .page import link, page

_REQUESTS = (Kind.INITIALIZE, Kind.REQUEST, Kind.MODERN_REQUEST)


def lifecycle_page(
    lifecycle: Lifecycle, revision: str | None, highlight: ConnectionState | None
) -> str:
    graphs = {each: lifecycle_graph(lifecycle, each) for each in VERSIONS}
    views = {each: _Explainer(lifecycle, each).view(graph) for each, graph in graphs.items()}
    start = {"view": revision or HANDSHAKE_VERSIONS[-1], "key": highlight}
    return page("The MCP lifecycle", graphs, {"views": views, **start})


def graph_page(graph: Graph) -> str:
    """A machine that has no rules to explain lists what leads to and from each part."""

    def items(lines: Iterable[Line], remark: str = "") -> list[Json]:
        return [_item(each.text, each.tone, remark=remark or each.remark) for each in lines]

    view = {arrow.key: _sections(Inputs=items(arrow.lines)) for arrow in graph.arrows}
    for node in graph.nodes:
        sources = node.name, graph.group if node.name in graph.members else None
        out = (items(a.lines, f"to {a.destination}") for a in graph.arrows if a.source in sources)
        back = (
            items(a.lines, f"from {a.source}") for a in graph.arrows if a.destination == node.name
        )
        view[node.name] = _sections(
            Here=items(node.lines),
            Leaving=[item for each in out for item in each],
            Arriving=[item for each in back for item in each],
        )
    return page(graph.name, {"": graph}, {"views": {"": view}, "view": "", "key": None})


def _sections(**sections: list[Json]) -> list[Json]:
    return [
        {"title": title.replace("_", " "), "items": items}
        for title, items in sections.items()
        if items
    ]


def _item(
    text: str, tone: Tone, *, lead: str = "", remark: str = "", rules: Sequence[Json] = ()
) -> Json:
    return {"text": text, "tone": tone, "lead": lead, "remark": remark, "rules": rules}


class _Explainer:
    def __init__(self, lifecycle: Lifecycle, revision: str) -> None:
        self._lifecycle, self._revision = lifecycle, revision

    def view(self, graph: Graph) -> Json:
        """The sections for each state and each arrow, by its key."""
        view = {node.name: self._state(ConnectionState(node.name)) for node in graph.nodes}
        moves = moves_in(self._revision)
        for arrow in graph.arrows:
            rows = [*map(self._row, moves.get((arrow.source, arrow.destination), ()))]
            view[arrow.key] = _sections(Taken_on=rows) or view[arrow.source]
        return view

    def _state(self, state: ConnectionState) -> list[Json]:
        if state is CLOSED:
            rules = [self._rule(NO_EDGE, None)]
            refusal = _item("everything", Tone.REFUSED, remark=NO_EDGE.id, rules=rules)
            return _sections(Refused=[refusal])
        cases = cases_in(state, self._revision)
        shown = {case.edge for case in cases}
        others = (e for e in edges_in(self._revision) if state in e.sources and e not in shown)
        return _sections(
            Served=[self._case(case) for case in cases if not case.stopped_by],
            Refused=[self._case(case) for case in cases if case.stopped_by],
            Other_messages=[self._row(edge) for edge in others if not edge.destination],
        )

    def _case(self, case: Case) -> Json:
        if case.stopped_by:
            rules = [self._rule(case.stopped_by, case.edge)]
            remark = case.stopped_by.id
            return _item(case.label, Tone.REFUSED, lead=case.sender, remark=remark, rules=rules)
        assert case.edge is not None
        asked = [*case.guards(self._lifecycle), *case.edge.rules]
        return _item(case.label, Tone.SERVED, lead=case.sender, rules=self._rules(asked, case.edge))

    def _row(self, edge: Edge) -> Json:
        rules = self._rules(self._lifecycle._rules_on(edge), edge)
        return _item(edge.kind.value, Tone.PLAIN, lead=edge.sender or "either", rules=rules)

    def _rules(self, rules: Iterable[GuardedRule], edge: Edge) -> list[Json]:
        return [self._rule(rule, edge) for rule in rules if self._revision in rule.levels]

    def _rule(self, rule: GuardedRule, edge: Edge | None) -> Json:
        reaction = rule.reaction.value
        if rule.reaction is Reaction.REFUSE:
            others = "".join(f", or {code} {case}" for code, case in rule.other_codes.items())
            is_request = edge is not None and edge.kind in _REQUESTS
            reaction = f"refused with {rule.code}{others}" if is_request else "dropped"
        # What refuses an `initialize` in 2026-07-28 is a rule of the handshake era.
        level = rule.level(self._revision) or rule.level(None)
        facts = [f"If broken: {reaction}."]
        if rule.tolerant_reaction is not rule.reaction:
            facts.append(f"If tolerant: {rule.tolerant_reaction.value}.")
        if rule.methods:
            facts.append(f"Asked about {', '.join(sorted(rule.methods))}.")
        return {
            "id": rule.id,
            "level": "yours" if isinstance(rule, UserRule) else level,
            "reason": rule.summary,
            "fix": rule.fix,
            "facts": " ".join(facts),
            "link": link(rule.citation(self._revision)),
        }
