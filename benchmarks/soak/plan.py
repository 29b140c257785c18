"""What a seed stands for: one study, and the kills that it suffers."""

import random
from dataclasses import dataclass

# The moments in the order in which a study meets them, and who may be killed at each. Repeats are weights.
VICTIMS = {
    "start-up": ("driver", "driver", "driver", "worker"),
    "compile": ("driver", "worker", "program"),
    "run": ("driver", "driver", "driver", "worker", "program", "program", "program", "raylet"),
    "recording": ("driver", "driver", "worker"),
    "confirmation": ("driver", "worker", "program"),
}
KILLS = 5


@dataclass(frozen=True)
class Kill:
    moment: str
    victim: str
    share: float  # how far into that moment it comes, from 0 to 1


@dataclass(frozen=True)
class Plan:
    seed: int
    is_served: bool
    on_postgres: bool
    stages: tuple[tuple[Kill, ...], ...]  # the kills under each version of the study file; the second is an update
    updates_midway: bool = False  # the update follows a kill, and does not wait for the study's end


def plan_of(seed: int) -> Plan:
    """Every eight seeds in a row have each combination of plain or served, the two databases, and updated or not."""
    is_served, on_postgres, is_updated = (bool(seed & bit) for bit in (1, 2, 4))
    generator = random.Random(seed)

    def kill(moment: str) -> Kill:
        victims = [*VICTIMS[moment]]
        victims += ["program", "program", "worker", "client"] * (is_served and moment in ("run", "confirmation"))
        victims += ["database"] * (on_postgres and moment in ("run", "recording"))
        victim = generator.choice(victims)
        is_server = victim == "program" and is_served and moment != "compile"
        return Kill(moment, "server" if is_server else victim, generator.random())

    def kills(count: int) -> tuple[Kill, ...]:
        drawn = [kill(moment) for moment in generator.sample([*VICTIMS, *VICTIMS, "run", "run"], count)]
        # The driver goes first, because only a new driver has another start-up.
        return tuple(sorted(drawn, key=lambda kill: ([*VICTIMS].index(kill.moment), kill.victim != "driver")))

    if not is_updated:
        return Plan(seed, is_served, on_postgres, (kills(KILLS),))
    shares = sorted(generator.random() for _ in range(generator.randint(1, 2)))
    updating = tuple(Kill("update", "driver", share) for share in shares)
    is_midway = generator.random() < 0.5
    first = (Kill("recording", "driver", generator.random()),) if is_midway else kills(1)
    return Plan(seed, is_served, on_postgres, (first, updating + kills(KILLS - 1 - len(updating))), is_midway)
