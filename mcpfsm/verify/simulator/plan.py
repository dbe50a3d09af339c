"""What one seed sets up. Each takes only some kinds of fault, so that no kind hides another."""

from enum import StrEnum
from random import Random
from typing import Self

from attrs import frozen

from ...core.vocabulary import HANDSHAKE_VERSIONS, MODERN, VERSIONS

USERS = ("ada", "bob", "cyd")
OLD, NEW, BOTH = tuple(HANDSHAKE_VERSIONS), (MODERN,), tuple(VERSIONS)
FAULTS = (
    *("crash", "drain", "crash_loop", "redeploy", "stall", "vanish"),
    *("cut", "silence", "outage", "refuse_some", "lose_some"),
    *("redis_down", "redis_silent", "redis_forgets", "redis_loses_replies"),
)
#: Most faults show in a short run, which is also the easier to read.
_STEPS = (3, 4, 6, 8, 20)


class Tier(StrEnum):
    """How a server, or a proxy, is run."""

    STDIO = "stdio"
    HTTP = "http"
    REDIS = "http with Redis"
    TWO_WORKERS = "two workers"


@frozen
class Plan:
    server: Tier
    server_versions: tuple[str, ...]
    proxy: Tier | None
    #: The revisions that each user's client speaks.
    users: dict[str, tuple[str, ...]]
    faults: tuple[str, ...]
    latency: float
    steps: int

    @classmethod
    def of(cls, seed: int) -> Self:
        random = Random(f"plan {seed}")
        # A run with a proxy or with Redis costs several of the others.
        [proxy] = random.choices([None, Tier.STDIO, Tier.HTTP], [6, 1, 1])
        [server] = random.choices([*Tier], [7, 9, 1, 3])
        versions = random.choice([OLD, NEW, BOTH, BOTH])
        faults = tuple(random.sample(FAULTS, random.choice([0, 2, 3, 4, 6, 10])))
        spoken = [BOTH, NEW, OLD, OLD, OLD[: random.randint(1, len(OLD))]]
        if proxy is None:
            needed = {OLD[-1], MODERN} if "redeploy" in faults else set()
            spoken = [each for each in spoken if {*each} & {*versions} and needed <= {*each}]
        users = {name: random.choice(spoken) for name in USERS[: random.choice([1, 1, 2, 2, 3])]}
        latency = random.choice([0.001, 0.01, 0.05])
        return cls(server, versions, proxy, users, faults, latency, random.choice(_STEPS))

    @property
    def has_redis(self) -> bool:
        return self.server in (Tier.REDIS, Tier.TWO_WORKERS)

    def __str__(self) -> str:
        users = ", ".join(f"{name} ({_era(versions)})" for name, versions in self.users.items())
        proxy = f" -> proxy on {self.proxy}" if self.proxy else ""
        server = f"server ({_era(self.server_versions)}) on {self.server}"
        return f"{users}{proxy} -> {server}. Faults: {', '.join(self.faults) or 'none'}"


def _era(versions: tuple[str, ...]) -> str:
    return "both eras" if versions == BOTH else versions[-1]
