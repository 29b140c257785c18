"""The product's search loop over a backend whose work is made up, with no Ray and no processes."""

from dataclasses import asdict, dataclass, field, replace
from unittest import mock

from compile_backends.harness import Report
from search_spaces.exam import Answer, Exam, ExamRequest
from tuner.search.launch import resuming, starting
from tuner.study.result import StudyResult
from tuner.workers.local_site import LocalSite
from tuner.workers.tasks import Built, Ran, Tasks


class InlineSite(LocalSite):
    def start(self):
        pass

    def perform(self, work):
        return work()


@dataclass
class Scripted:
    """`run(config, request)` gives a Report or a Ran; `build(entry, step)` may give a Failure."""

    run: object
    build: object = lambda entry, step: None
    perplexity: object = lambda step: 10.0
    answer: object = lambda config, question, exam: Answer(content="It is so.")
    score: object = lambda config: None
    checksum: object = lambda entry, step: entry
    built: list = field(default_factory=list)
    measured: list = field(default_factory=list)
    examined: list = field(default_factory=list)

    def drive(self, name=None, /, *, budget=None, compile_only=False, resume=None, **definition):
        if name:
            launch = resuming(name, budget.model_dump(exclude_none=True) if budget else {}, **resume or {})
        else:
            fields = {"confirmation": {"rounds": 0}, **definition} | ({"budget": budget} if budget else {})
            launch = starting(None, fields, compile_only=compile_only)
        with (
            launch as driver,
            mock.patch("tuner.search.driver.LocalSite", InlineSite),
            mock.patch.object(Tasks, "build", lambda _, steps, given: self._build(steps)),
            mock.patch.object(Tasks, "run", lambda _, config, folders, request: self._run(config, request)),
        ):
            driver.drive(mock.Mock())
        return StudyResult.of(driver.study)

    def _build(self, steps):
        built = Built({})
        for entry, step in steps.items():
            self.built.append(entry)
            if failure := self.build(entry, step):
                return Built({}, failure=failure, failed_entry=entry)
            built.checksums[step.name] = {"file": self.checksum(entry, step)}
            built.perplexities[step.name] = self.perplexity(step)
        return built

    def _run(self, config, request):
        if isinstance(request, ExamRequest) or getattr(request, "is_only_exam", False):
            return Ran(self._with_exam(Report(), config, request), 0.0, "host")
        self.measured.append(config)
        result = self.run(config, request)
        ran = Ran(result, 1.0, "host") if isinstance(result, Report) else result
        return ran if ran.failure else replace(ran, report=self._with_exam(ran.report, config, request))

    def _with_exam(self, report, config, request):
        asked = request if isinstance(request, ExamRequest) else getattr(request, "exam", None)
        if not asked or report.throughput_bound:
            return report
        self.examined.append((config, asked))
        answers = tuple(self.answer(config, question, asked) for question in asked.questions)
        score = self.score(config) if asked.command else None
        error = "quality.command exited with code 1" if asked.command and score is None else None
        return replace(report, exam=asdict(Exam(answers=answers, score=score, error=error)))
