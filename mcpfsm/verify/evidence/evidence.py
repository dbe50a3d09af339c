"""A rule that was seen broken once, with all that is needed to break it again."""

import hashlib
import re

from attrs import define, evolve

from ...core.rules.base import Rule
from ...core.violation import Level
from ...core.vocabulary import CLIENT, Json
from ...monitor.rules import is_fatal
from ...monitor.run import Breach, Relation
from ...monitor.steps import Script
from .features import Features
from .reactions import PeerInput

#: Quoted values, words with a digit or a slash in them, and the two methods that have no slash.
_PARTICULARS = re.compile(r""""(?:\\.|[^"\\])*"|'[^']*'|\S*[\d/]\S*|\bping\b|\binitialize\b""")
#: Baselines hold fingerprints, so a client's keep the wording that they were first made from.
_CLIENT_SIGNATURES = {
    "Refused with": "Answered with an error",
    "Answered with a result that is not empty it has": "Answered with a result that is not empty",
    "Served a request for a method that does not exist": "Answered with a result",
    "Answered to a request for a method that does not exist": "Answered with",
}


def wording(text: str) -> str:
    """A sentence without the ids, values, paths and methods that differ from run to run."""
    return " ".join(re.findall(r"\w+", _PARTICULARS.sub(" ", text)))


@define(eq=False, kw_only=True)
class BreachEvidence:
    breach: Breach
    #: The steps until then, with the features and the kind of each.
    script: Script
    features: list[Features]
    inputs: list[PeerInput | None]
    trace: list[Json]
    #: The rules that the peer had broken on this connection by then, this one included.
    rules_broken: frozenset[Rule]

    @property
    def rule(self) -> Rule:
        return self.breach.rule

    @property
    def relation(self) -> Relation | None:
        """If it has one, it stands only once `PlayedRole.bears_out` has made that other run."""
        return self.breach.complaint.relation

    @property
    def level(self) -> Level:
        return self.breach.violation.level

    @property
    def fingerprint(self) -> str:
        """The same for one fault, whatever the seed, the ids and the steps that led to it."""
        violation = self.breach.violation
        signature = self.breach.complaint.signature or wording(violation.message)
        if violation.by is CLIENT:
            signature = _CLIENT_SIGNATURES.get(signature, signature)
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
        if self.breach.subject in chosen or not (
            self.breach.subject is None or is_fatal(self.rule)
        ):
            return self.breach.subject
        return max(notable or chosen, default=None)

    def as_advice(self) -> "BreachEvidence":
        violation = evolve(self.breach.violation, level=Level.ADVICE)
        return evolve(self, breach=evolve(self.breach, violation=violation))
