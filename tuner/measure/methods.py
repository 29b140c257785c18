"""The one place that chooses a study's method of measuring."""

from contextlib import AbstractContextManager
from typing import Any

from compile_backends.base.interface import Planner
from search_spaces.exam import ExamRequest
from tuner.measure import batch_exam
from tuner.measure.full_batches import FullBatches
from tuner.measure.method import Method, PreparedRun, Workplace
from tuner.measure.traffic.request import TrafficRequest
from tuner.measure.under_traffic import UnderTraffic, exam_alone
from tuner.study.problem import Problem


def method_of(backend: Planner) -> Method[Any]:
    return UnderTraffic() if backend.subject.served else FullBatches()


def exam_request(problem: Problem, exam: ExamRequest) -> TrafficRequest | ExamRequest:
    """What a worker is asked, to take an exam without timing anything."""
    return exam_alone(problem, exam) if problem.backend.serves else exam


def prepare(place: Workplace, request: Any) -> AbstractContextManager[PreparedRun]:
    """In a worker. Even a study of full batches starts a server for its exam, if the backend has one."""
    if isinstance(request, ExamRequest):
        return batch_exam.prepare(place, request)
    return (UnderTraffic() if isinstance(request, TrafficRequest) else FullBatches()).prepare(place, request)
