"""Random handlers, guards and middleware do the same in both eras, whatever carries the call.

Two callers run each program at once, in six settings. The yardstick is stdio in 2025-11-25.
"""

import asyncio
from collections import defaultdict

from hypothesis import example, given, settings
from hypothesis import strategies as st

from mcpfsm import Lifecycle
from mcpfsm.aio import Client, ConnectionClosed, RpcError, Server
from mcpfsm.aio.http import HttpApp
from mcpfsm.verify.simulator.simulation import Simulation
from tests.searches import briefly_and_in_full
from tests.simulator.support import needs_lupa
from tests.wire import FORM, R4, R5

CALLERS = ("ada", "bob")
names = st.sampled_from(["sure", "other"])
step = st.one_of(
    st.sampled_from(["act", "act", "progress", "log", "take argument", "sleep"]).map(
        lambda s: (s,)
    ),
    st.tuples(
        st.sampled_from(["ask", "ask", "ask side by side"]), st.lists(names, min_size=1, max_size=2)
    ),
    st.sampled_from(["stop if declined", "refuse", "crash", "keep data"]).map(lambda s: (s,)),
)
steps = st.lists(step, max_size=3)
layers = st.fixed_dictionaries({"before": steps, "after": steps, "catches": st.booleans()})
programs = st.fixed_dictionaries(
    {
        "method": st.sampled_from(["tools/call", "prompts/get", "resources/read"]),
        "handler": st.lists(step, max_size=7),
        "middleware": st.lists(layers, max_size=2),
        "refused at initialize": st.sampled_from([None, None, "bob"]),
        "quota": st.integers(1, 2),
        "answers": st.lists(st.sampled_from(["accept", "decline"]), min_size=1, max_size=3),
    }
)


class Run:
    """One program in one setting. `effects` is what the server did for each caller."""

    def __init__(self, program):
        self.program, self.effects = program, defaultdict(list)

    def build(self):
        program, lifecycle = self.program, Lifecycle()
        server = Server("random", "1", lifecycle=lifecycle, logging=True)

        @lifecycle.guard("initialize")
        def admission(session, message):
            is_refused = message.params["clientInfo"]["name"] == program["refused at initialize"]
            return "Not you." if is_refused else None

        @lifecycle.guard(program["method"])
        def quota(session, message):
            effects = self.effects[message.params["caller"]]
            effects.append("guard")
            return "Over the quota." if effects.count("guard") > program["quota"] else None

        @server.handler(program["method"])
        async def handle(call):
            return {"value": await self.perform("handler", program["handler"], call)}

        for number, layer in enumerate(program["middleware"]):
            server.middleware(self.middleware(number, layer))
        return server

    def middleware(self, number, layer):
        async def around(call, proceed):
            if call.method != self.program["method"]:
                return await proceed(call)
            before = await self.perform(f"before {number}", layer["before"], call)
            try:
                inner = await proceed(call)
            except RpcError as error:
                if not layer["catches"]:
                    raise
                inner = {"caught": error.code}
            self.effects[call.params["caller"]].append(("proceed gave", inner))
            after = await self.perform(f"after {number}", layer["after"], call)
            return {"value": [before, inner, after]}

        return around

    async def perform(self, place, steps, call):
        effects, answers = self.effects[call.params["caller"]], []

        def questions(names):
            text = f"{place} {len(effects)}"
            return {
                name: {
                    "method": "elicitation/create",
                    "params": {**FORM, "message": f"{text} {name}"},
                }
                for name in names
            }

        for kind, *arguments in steps:
            effects.append((place, kind.removesuffix(" fails")))
            match kind:
                case "ask":
                    answers += (await call.ask(questions(*arguments))).values()
                case "ask side by side":
                    asking = [call.ask(questions([name])) for name in arguments[0]]
                    answers += [a for each in await asyncio.gather(*asking) for a in each.values()]
                case "progress":
                    await call.progress(len(effects), message=place)
                case "log":
                    await call.log("info", [place, len(effects)])
                case "take argument":
                    effects.append(call.params["arguments"].pop("item", None))
                case "sleep":
                    await asyncio.sleep(3)
                case "stop if declined" if answers and answers[-1]["action"] == "decline":
                    break
                case "refuse":
                    raise RpcError(4000, f"Refused in {place}.", answers)
                case "crash" | "keep data fails":
                    raise KeyError(place)
                case "keep data":
                    call.session.data["count"] = call.session.data.get("count", 0) + 1
                    effects.append(("kept", call.session.data["count"]))
        return answers

    async def visit(self, target, version, caller):
        """What the caller saw, in order."""
        seen, choices = [], self.program["answers"]

        async def answer(params):
            seen.append(("question", params["message"]))
            number = int(params["message"].split()[-2])
            return {"action": choices[number % len(choices)], "to": params["message"]}

        client = Client(
            target,
            name=caller,
            versions=[version],
            handlers={"elicitation/create": answer},
            log_level="info",
            on_notification=lambda note: seen.append(("log", note.params["data"])),
        )
        params = {"name": "work", "uri": "work://", "caller": caller, "arguments": {"item": "tea"}}
        try:
            async with client:
                for _ in range(2):
                    try:
                        result = await client.request(
                            self.program["method"],
                            params,
                            on_progress=lambda report: seen.append(
                                ("progress", report["progress"])
                            ),
                        )
                        seen.append(("result", result["value"]))
                    except RpcError as error:
                        seen.append(("error", error.code, error.message, error.data))
        except (RpcError, ConnectionClosed) as error:
            seen.append(("not served", "Not you." in str(error)))
        return seen

    async def play(self, sim, carrier, version):
        if carrier == "stdio":
            sim.commands["server"], target = self.build, ["server"]
        elif carrier == "memory":
            target = self.build()
        else:
            for _ in range(2):
                await sim.site().start(lambda: HttpApp(self.build(), redis=sim.redis.url))
            target = sim.site().url
        return await asyncio.gather(*(self.visit(target, version, each) for each in CALLERS))


def outcome(program, carrier, version, seed):
    run = Run(program)
    with Simulation(seed) as sim:
        seen = sim.run(run.play(sim, carrier, version))
    assert sim.violations == [] or all(
        each.rule in ("admission", "quota") for _, each in sim.violations
    )
    return {"effects": dict(run.effects), "seen": seen}, sim.errors


def with_failure_for_data(program):
    """The same program, had each write to `session.data` been a crash."""

    def changed(steps):
        return [("keep data fails",) if each == ("keep data",) else each for each in steps]

    layers = [
        layer | {"before": changed(layer["before"]), "after": changed(layer["after"])}
        for layer in program["middleware"]
    ]
    return program | {"handler": changed(program["handler"]), "middleware": layers}


PURCHASE = {
    "method": "tools/call",
    "handler": [("ask", ["sure"]), ("act",), ("progress",), ("log",), ("ask", ["sure"])],
    "middleware": [{"before": [("ask", ["sure"])], "after": [("keep data",)], "catches": False}],
    "refused at initialize": "bob",
    "quota": 1,
    "answers": ["accept", "decline"],
}


@needs_lupa
@briefly_and_in_full(8)
def test_a_program_means_the_same_everywhere(examples):
    check = example(PURCHASE, 0)(given(programs, st.integers(0, 1000))(compare_settings))
    settings(max_examples=examples)(check)()


def compare_settings(program, seed):
    expected, _ = outcome(program, "stdio", R4, seed)
    without_data, _ = outcome(with_failure_for_data(program), "stdio", R4, seed)
    for carrier, version in [("memory", R4), ("http", R4), ("stdio", R5)]:
        assert outcome(program, carrier, version, seed)[0] == expected, (carrier, version)
    # The stated failure: there a session ends with its request, so a write to its data fails.
    for carrier in ("memory", "http"):
        got, logged = outcome(program, carrier, R5, seed)
        assert got == without_data, carrier
        assert any("session.data" in each for each in logged) == (without_data != expected)
