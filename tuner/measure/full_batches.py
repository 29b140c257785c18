"""Times a backend's own worker on full batches."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from compile_backends import harness
from search_spaces.knobs import Config
from tuner.measure.method import Goal, Method, PreparedRun, Workplace
from tuner.study.problem import Problem

_REQUEST_FILE = "request.json"


class FullBatches(Method[harness.Request]):
    def request(self, problem: Problem, config: Config, goal: Goal) -> harness.Request:
        return replace(
            batch_request(problem, config),
            give_up_below=goal.give_up_below or None,
            leader=goal.leader,
            is_repeat=goal.repeat is not None,
        )

    @contextmanager
    def prepare(self, place: Workplace, request: harness.Request) -> Iterator[PreparedRun]:
        harness.write_json(file := place.scratch / _REQUEST_FILE, request)
        command = place.backend.run_command(place.config, place.folders, file)
        assert command, "a backend that runs no batches is always served"
        yield PreparedRun(command, lambda output: place.backend.read_report(file, output))


def batch_request(problem: Problem, config: Config) -> harness.Request:
    workload = problem.definition.workload
    batch_size = int(problem.backend.standard_knobs(config).get("batch_size", 1))
    batches = [[(r.input_tokens, r.output_tokens) for r in batch] for batch in workload.batches(batch_size)]
    hardest = [(workload.hardest.input_tokens, workload.hardest.output_tokens)] * batch_size
    return harness.Request(batches, hardest)
