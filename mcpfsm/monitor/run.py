"""What a whole recording has shown so far, and the breaches in its latest record."""

from attrs import Factory, define, evolve, field, frozen

from ..core.rules.base import Rule
from ..core.violation import Level, Violation
from ..core.vocabulary import SERVER, Side
from .acts import Act
from .details import Known, Setup
from .excuses import JUDGED_WITHOUT_IDS, MAKE_IDS_AMBIGUOUS, excusing_mistake
from .messages import DISCOVER
from .rules import ALL_RULES, CRASH
from .steps import Script

#: Among the `peer_actions`: an answer that fits no open request.
STRAY_ANSWER = "stray answer"


class Relation:
    """Some behaviour is a fault only if the peer does better on a run that differs in one respect.

    A server may ignore every cancel, but not just those of the id 0. A subclass says what to vary,
    and judges the second run. It is the search that plays that run.
    """


@frozen
class Complaint:
    """How a rule was broken."""

    cause: str
    #: The specification leaves this case open, so it is advice whatever the rule's level.
    is_advice: bool = False
    #: What tells this breach from another of the same rule, if the wording of `cause` does not.
    signature: str = ""
    stderr: str = ""
    #: A stall of the machine could have caused it.
    rests_on_timing: bool = False
    relation: Relation | None = None
    #: The method of the probe that the server failed on, which keeps some clients from connecting.
    probe: str = ""

    def on_probe(self, method: str) -> "Complaint":
        who = "a client that pings first"
        if method == DISCOVER:
            who = "a client that opens with server/discover, as the official Python one does,"
        return evolve(self, cause=f"{self.cause} So {who} cannot connect.", probe=method)


def unless(holds: object, cause: str, *, is_advice: bool = False) -> Complaint | None:
    return None if holds else Complaint(cause, is_advice)


@define(eq=False)
class Breach:
    """A violation, with what a search needs in order to shrink and confirm it."""

    rule: Rule
    violation: Violation
    complaint: Complaint
    #: The verifier's step that the breach is about, such as the request that was never answered.
    subject: int | None = None
    #: The first mistake that the verifier had made on purpose by then.
    mistake: str | None = None
    after_short_wait: bool = False
    #: What the peer was reacting to, where that is known to show under several rules.
    reacting_to: str = ""

    @property
    def needs_rerun(self) -> bool:
        """Whether it takes another run to confirm the breach."""
        return self.after_short_wait or self.complaint.relation is not None


@define(eq=False)
class SeenRun:
    """One connection or, where a client is under test, one run of it with all of its sessions."""

    #: `None` unless a verifier made the recording.
    setup: Setup | None = None
    known: Known = Factory(Known)
    #: The time and the line of the record at hand, and what it has been found to break.
    now: float = 0.0
    line: int | None = None
    breaches: list[Breach] = Factory(list)
    tested: Side | None = field(init=False)

    # The rest is kept for a verifier's recording alone.
    #: The rules that were put to the test.
    judged: set[Rule] = Factory(set)
    #: Some rules can be judged only once the peer has done a certain thing. These are the things
    #: done: each method that the peer has sent, and names such as "task" for the rest.
    peer_actions: set[str] = Factory(set)
    #: The verifier's steps, its mistakes, and the latest step with each act.
    steps: Script = Factory(list)
    mistakes: list[str] = Factory(list)
    acts: dict[Act, int] = Factory(dict)
    #: The steps that were refused by an HTTP status or by an error with no id, and those of which
    #: it cannot be told whether they were.
    refused_steps: set[int] = Factory(set)
    unclear_steps: set[int] = Factory(set)
    #: Several clients share the server under test. `mistakes` are then the latest client's.
    has_several_clients: bool = False
    #: Until when a call of any client's may yet cause a notification.
    busy_until: float = 0.0
    #: Something has happened that would explain a client's failure, which is then no new fault.
    is_explained: bool = False

    @tested.default
    def _tested_in_setup(self) -> Side | None:
        return self.setup.tested if self.setup else None

    @property
    def is_http(self) -> bool:
        return self.setup is not None and self.setup.is_http

    @property
    def has_ambiguous_ids(self) -> bool:
        return not MAKE_IDS_AMBIGUOUS.isdisjoint(self.mistakes)

    def judge(
        self,
        rule: Rule,
        complaint: Complaint | None,
        by: Side,
        revision: str | None,
        subject: int | None = None,
        *,
        after_short_wait: bool = False,
    ) -> None:
        """Note that `rule` was put to the test, and how it was broken if it was."""
        self.judged.add(rule)
        if complaint is not None:
            violation = rule.violation(by, revision, complaint.cause, self.line)
            self.report(violation, subject, complaint, after_short_wait)

    def report(
        self,
        violation: Violation,
        subject: int | None = None,
        complaint: Complaint | None = None,
        after_short_wait: bool = False,
    ) -> None:
        """Once the verifier has broken a rule itself, whatever the peer does is only advice."""
        rule, complaint = ALL_RULES[violation.rule], complaint or Complaint(violation.message)
        if self.tested is SERVER and self.has_ambiguous_ids and rule not in JUDGED_WITHOUT_IDS:
            return
        # A server at a URL is shared, so its death harms others than the client that erred.
        is_shared = rule is CRASH and self.is_http and not complaint.is_advice
        mistake = None if is_shared else excusing_mistake(rule, self.mistakes)
        if complaint.is_advice or mistake is not None:
            violation = evolve(violation, level=Level.ADVICE)
        self.breaches.append(Breach(rule, violation, complaint, subject, mistake, after_short_wait))
