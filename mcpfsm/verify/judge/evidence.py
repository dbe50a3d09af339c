"""A rule that was seen broken once, with all that is needed to break it again."""

import hashlib
import re

from attrs import define, evolve

from ...core.rules.base import Rule
from ...core.violation import Level, Violation
from ...core.vocabulary import Json
from ..rules import is_fatal
from ..steps import Script
from .features import Features
from .reactions import Input

#: Quoted values, words with a digit or a slash in them, and the two methods that have no slash.
_PARTICULARS = re.compile(r""""(?:\\.|[^"\\])*"|'[^']*'|\S*[\d/]\S*|\bping\b|\binitialize\b""")


def wording(text: str) -> str:
    """A sentence without the ids, values, paths and methods that differ from run to run."""
    return " ".join(re.findall(r"\w+", _PARTICULARS.sub(" ", text)))


@define(eq=False, kw_only=True)
class Evidence:
    rule: Rule
    violation: Violation
    #: The steps until then, with the features and the kind of each.
    script: Script
    features: list[Features]
    inputs: list[Input | None]
    trace: list[Json]
    #: The rules that the peer had broken on this connection by then, this one included.
    rules_broken: frozenset[Rule]
    #: The first mistake that the verifier had made on purpose by then.
    mistake: str | None = None
    #: The index of the step that it is about, such as the request that was never answered.
    subject: int | None = None
    #: What tells it from another breach of the same rule. By default, the wording of its message.
    signature: str = ""
    #: What the peer was reacting to, where that is known to show under several rules.
    reacting_to: str = ""
    stderr: str = ""
    #: It rests on a wait that was shorter than the timeout.
    after_short_wait: bool = False
    #: A stall of the machine could have caused it.
    rests_on_timing: bool = False
    #: Some behaviour is a fault only if the peer does better on a run that differs in one respect.
    #: A server may ignore every cancel, but not just those of the id 0. This is what the role needs
    #: for that other run, and the evidence stands only once `Role.passes_comparison` has made it.
    comparison: object = None

    @property
    def level(self) -> Level:
        return self.violation.level

    @property
    def fingerprint(self) -> str:
        """The same for one fault, whatever the seed, the ids and the steps that led to it."""
        signature = self.signature or wording(self.violation.message)
        digest = hashlib.sha256(signature.encode(errors="replace")).hexdigest()
        return f"{self.rule.id}:{digest[:8]}"

    @property
    def chosen(self) -> list[int]:
        """The indices of the steps that were chosen, and not taken automatically."""
        return [index for index, step in enumerate(self.script) if not step.is_automatic]

    @property
    def chosen_script(self) -> Script:
        return [self.script[index] for index in self.chosen]

    @property
    def key_step(self) -> int | None:
        """The index of the step that matters: the subject, or else the last that is not plain.

        The shrinker turns whatever it can into a plain request, so one that remains is only there
        to keep the peer busy, or to see whether it still answers. Likewise, a hang of a request
        that was sent automatically is due to an earlier step.
        """
        chosen = self.chosen
        notable = [index for index in chosen if not self.script[index].is_plain]
        if self.subject in chosen or not (self.subject is None or is_fatal(self.rule)):
            return self.subject
        return max(notable or chosen, default=None)

    def as_advice(self) -> "Evidence":
        return evolve(self, violation=evolve(self.violation, level=Level.ADVICE))
