"""A scripted study that a test changes with `resume --update`."""

from collections import Counter

from compile_backends.harness import Report
from search_spaces.units import MIB
from tests.support.search import Scripted

NAME = "changing"
STUDY = {
    "name": NAME,
    "backend": {"name": "command", "run": ["echo", "{config}"]},
    "space": {"x": [1, 2, 3, 4]},
    "sampler": "grid",
    "confirmation": {"rounds": 0},
}


def by_x(config, _):
    """Speed, memory and latency all grow with the knob x."""
    x = config["x"]
    return Report(throughput=10.0 * x, peak_bytes=100 * x * MIB, time_to_first_token=float(x))


class Changing(Scripted):
    def start(self, base=STUDY, **changes):
        self.study = base | changes
        return self.drive(**self.study)

    def update(self, **changes):
        """Goes on with these sections in place of the first study's. `measured` then has only the new runs."""
        self.measured.clear()
        return self.drive(NAME, resume={"update": self.study | changes})

    def runs(self, knob="x"):
        return Counter(config[knob] for config in self.measured)


def outcomes(result, knob="x"):
    return {trial.config[knob]: trial.set_aside or trial.outcome for trial in result.trials}
