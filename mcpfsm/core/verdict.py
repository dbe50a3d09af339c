"""What the machine made of one message."""

from collections.abc import Mapping

from attrs import Factory, evolve, field, frozen

from .message import Message
from .role import Role
from .rules.base import UNKNOWN, Fault, GuardedRule, Reaction
from .table import Edge
from .violation import Level, Violation
from .vocabulary import Json


@frozen(eq=False)
class Verdict:
    """Nearly every message breaks no rule, so each edge keeps that verdict ready and shares it."""

    #: `None` if the table has no row for the message in that state.
    edge: Edge | None
    reaction: Reaction = Reaction.SERVE
    #: The rules that it broke, in the order in which they were asked.
    violations: Mapping[GuardedRule, Violation] = Factory(dict)
    #: The broken rules that messages which crossed or were reordered could explain.
    excused: tuple[GuardedRule, ...] = ()
    #: The rules whose guards lacked the evidence.
    not_judged: tuple[GuardedRule, ...] = ()
    #: The rule that kept the edge from being taken, and its guard's answer.
    stopped_by: GuardedRule | None = None
    fault: Fault | None = None
    #: A cache of this verdict with one more rule unjudged, which a log needs for most messages.
    _with_unjudged: "dict[GuardedRule, Verdict]" = field(factory=dict, init=False, repr=False)

    def __bool__(self) -> bool:
        """Whether the edge was taken, which is what a `transitions` trigger returns."""
        return self.stopped_by is None

    def error(self) -> Json:
        """The JSON-RPC error for a request that was stopped."""
        assert self.stopped_by is not None
        assert self.fault is not None
        return self.stopped_by.error(self.fault.cause, self.fault.code, self.fault.data)

    def with_fault(
        self, role: Role, message: Message, rule: GuardedRule, fault: Fault
    ) -> "Verdict":
        """This verdict, once `rule`'s guard has answered `fault` about `message`."""
        level = rule.level(message.revision)
        if level is None and message.revision is not None:
            return self  # That revision has no such rule.
        if level is None or fault is UNKNOWN:
            if rule not in self._with_unjudged:
                self._with_unjudged[rule] = evolve(self, not_judged=(*self.not_judged, rule))
            return self._with_unjudged[rule]
        is_excused = (rule.crosses or fault.may_be_reordered) and message.sender is not role.side
        if fault.left_open or is_excused:
            level = Level.ADVICE
        elif fault.only_should:
            level = Level.SHOULD
        section = rule.citation(message.revision, fault.section)
        line = (fault.blamed or message).line
        violation = Violation(rule.id, level, message.sender, fault.cause, rule.fix, section, line)
        reaction = _reaction(role, message, rule, fault)
        stopped_by, stopping_fault = (rule, fault) if reaction.stops else (None, None)
        return Verdict(
            self.edge,
            self.reaction if reaction is Reaction.SERVE else reaction,
            {**self.violations, rule: violation},
            (*self.excused, rule) if is_excused else self.excused,
            self.not_judged,
            stopped_by or self.stopped_by,
            stopping_fault or self.fault,
        )


def _reaction(role: Role, message: Message, rule: GuardedRule, fault: Fault) -> Reaction:
    if message.sender is role.side:
        return Reaction.REFUSE  # We send nothing that breaks a rule, however mild.
    if fault.harmless:
        return Reaction.SERVE
    return rule.tolerant_reaction if role.tolerant else rule.reaction
