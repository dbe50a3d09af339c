"""What the clients of a user's server do in one run. It is data, so that it can be shrunk."""

from collections.abc import Iterator, Sequence
from random import Random
from typing import Literal, Self

from attrs import evolve, frozen

from ...core.vocabulary import Json
from ...core.workflows.workflow import Workflow
from .paths import destinations

_Move = Literal["call", "repeat", "leave", "vanish"]
_Answer = Literal["accept", "decline", "cancel"]

_MOVES: dict[_Move, int] = {"call": 7, "repeat": 1, "leave": 1, "vanish": 1}
_ANSWERS: tuple[_Answer, ...] = ("accept", "accept", "accept", "decline", "cancel")
#: From less than one network delay, which is where most races are, to longer than most handlers.
_SECONDS = (0, 0, 0, 0.002, 0.02, 1, 10, 45)
_MOST_STEPS, _MOST_CALLERS = 8, 3
_TOLD = {"repeat": "sends its last call again", "leave": "closes", "vanish": "vanishes"}


@frozen
class Caller:
    """One client. After it has left or vanished, its next step connects again."""

    principal: str | None
    is_modern: bool


@frozen
class CallerStep:
    #: An index into the script's callers.
    caller: int
    move: _Move
    #: The params of its `tools/call`, if it makes one.
    call: Json
    #: The seconds since the step before, or if it `waits`, since the earlier calls have ended.
    pause: float = 0
    waits: bool = False
    #: Which handle a workflow's tool is given: 0 is the last that any client got, 1 the one before.
    handle: int = 0
    cancel_after: float | None = None
    #: What the call's elicitations are answered with, and after how many seconds.
    answer: _Answer = "accept"
    answer_after: float = 0

    def simpler(self) -> Iterator[Self]:
        yield evolve(self, cancel_after=None)
        yield evolve(self, answer="accept", answer_after=0)
        yield evolve(self, answer_after=0)
        yield evolve(self, pause=0)
        yield evolve(self, waits=False)
        yield evolve(self, handle=0)
        yield evolve(self, caller=0)
        if self.move == "repeat":
            yield evolve(self, move="call")

    def __str__(self) -> str:
        if self.move != "call":
            return _TOLD[self.move]
        text = f"calls {self.call['name']}"
        if self.answer != "accept" or self.answer_after:
            text += f", answers {self.answer} after {self.answer_after} s"
        if self.cancel_after is not None:
            text += f", cancels after {self.cancel_after} s"
        return text


@frozen
class Script:
    seed: int
    workers: int
    callers: tuple[Caller, ...]
    steps: tuple[CallerStep, ...]

    @classmethod
    def draw(
        cls,
        seed: int,
        calls: Sequence[Json],
        principals: Sequence[str | None],
        workers: int,
        workflows: Sequence[Workflow],
    ) -> Self:
        random = Random(f"script {seed}")
        callers = tuple(
            Caller(random.choice(principals), is_modern=random.random() < 0.5)
            for _ in range(random.randint(1, _MOST_CALLERS))
        )
        steps = [
            CallerStep(
                random.randrange(len(callers)),
                random.choices([*_MOVES], [*_MOVES.values()])[0] if number else "call",
                random.choice(calls),
                pause=random.choice(_SECONDS) if number else 0,
                waits=number > 0 and random.random() < 0.15,
                handle=random.choice([0, 0, 0, 1]),
                cancel_after=random.choice(_SECONDS) if random.random() < 0.25 else None,
                answer=random.choice(_ANSWERS),
                answer_after=random.choice(_SECONDS),
            )
            for number in range(random.randint(2, _MOST_STEPS + len(calls)))
        ]
        if workflows and (walk := _walk(random.choice(workflows), calls, random)):
            steps = [*walk, evolve(steps[0], waits=random.random() < 0.7), *steps[1:]]
        return cls(seed, random.randint(1, workers), callers, tuple(steps))

    def simpler(self) -> Iterator[Self]:
        """Scripts that differ from this one by one simplification, the largest first."""
        steps = self.steps
        for at, step in enumerate(steps):
            yield evolve(self, steps=steps[:at] + steps[at + 1 :])
            if step.pause and at + 1 < len(steps):  # The later steps keep their times.
                following = evolve(steps[at + 1], pause=step.pause + steps[at + 1].pause)
                yield evolve(self, steps=(*steps[:at], following, *steps[at + 2 :]))
        if self.workers > 1:
            yield evolve(self, workers=1)
        for at, step in enumerate(steps):
            for simpler in step.simpler():
                if simpler != step:
                    yield evolve(self, steps=(*steps[:at], simpler, *steps[at + 1 :]))

    def __str__(self) -> str:
        told: list[str] = []
        for step in self.steps:
            later = f"{step.pause:g} s later" if step.pause else "at once"
            when = f"when the calls have ended, {later}".removesuffix(" at once")
            when = when if step.waits else later
            principal = self.callers[step.caller].principal or "anonymous"
            told.append(
                f"{when + ' ' if told else ''}client {step.caller + 1} ({principal}) {step}"
            )
        return f"On {'one worker' if self.workers == 1 else 'two workers'}: {'; '.join(told)}."


def _walk(workflow: Workflow, calls: Sequence[Json], random: Random) -> list[CallerStep]:
    """Some way along the edges, since steps that are drawn blindly seldom reach a late state."""
    tools, state = [workflow.opened_by] if workflow.opened_by else [], str(workflow.initial)
    for _ in range(random.randint(0, 2 * len(workflow.states))):
        edges = [(t, each) for t in workflow.events for each in destinations(workflow, t, state)]
        if edges:
            tool, state = random.choice(edges)
            tools.append(tool)
    drawn = [random.choice([call for call in calls if call["name"] == tool]) for tool in tools]
    return [CallerStep(0, "call", call, waits=True) for call in drawn]
