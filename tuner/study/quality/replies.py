"""Holds a config's replies to the reference's: by divergence, by agreement, and by whether its calls of tools parse."""

import functools
import math
import statistics
from collections.abc import Iterator, Sequence

from search_spaces.exam import Exam
from search_spaces.knobs import Config
from search_spaces.metrics import AGREEMENT, DIVERGENCE
from storage.trials import Measurement, Trial
from tuner.study.judged import JudgedTrial
from tuner.study.problem import Problem
from tuner.study.quality.answers import Agreement, AnswerPair, is_well_formed, pairs_of
from tuner.study.quality.check import Objection, QualityCheck, knows_its_knobs, lossy_settings
from tuner.study.quality.exams import Exams, Reference
from tuner.study.quality.perplexity import has_perplexity, unquantized_name

# In llama.cpp's tables of Llama 3, the likeliest token changes this often, times the root of the divergence.
_PARTINGS_PER_ROOT = 0.46
_BESIDE_DIVERGENCE = 2  # where the divergence is known, agreement only has to catch what log-probabilities cannot show
_WITHOUT_LOSS = 0.4  # the share of that allowance for a config that should differ only by rounding
_CHANCE, _CHANCE_OF_LONGEST = 0.02, 0.002  # too little agreement counts if it is less likely than this
_LONGEST = 3
_CALLS_LOST = 0.15  # the share of the reference's well-formed answers that chance may cost, and always one


class ReplyCheck(QualityCheck):
    metric = DIVERGENCE
    measures = "replies"

    def __init__(self, problem: Problem, trials: Sequence[Trial] = ()) -> None:
        super().__init__(problem, trials)
        self._exams = Exams(problem, trials)

    @functools.cached_property
    def reference(self) -> Reference | None:
        return self._exams.reference(lambda exam: exam.has_answers) if self._exams.questions else None

    def pairs(self, measurement: Measurement) -> list[AnswerPair]:
        """Empty if there is nothing to compare. A lossy reference says nothing of itself."""
        exam, reference = self._exams.of(measurement), self.reference
        if not exam or not reference or (reference.is_lossy and exam is reference.exam):
            return []
        return pairs_of(self._exams.questions, reference.exam.answers, exam.answers)

    def figures(self, measurement: Measurement) -> dict[str, float]:
        if not (answered := [pair for pair in self.pairs(measurement) if not pair.is_unanswered]):
            return {}
        figures = {AGREEMENT.name: Agreement.of(answered).share}
        # Each question counts the same, so that a reply that goes wrong at once is not outweighed by long good ones.
        known = [divergence for pair in answered if (divergence := pair.divergence) is not None]
        return figures | ({DIVERGENCE.name: statistics.fmean(known)} if known else {})

    def objections(self, config: Config, measurement: Measurement) -> Iterator[Objection]:
        if not (pairs := self.pairs(measurement)):
            return
        if unanswered := [pair for pair in pairs if pair.is_unanswered]:
            error = unanswered[0].found.error or "a refusal as a chat"
            yield Objection(1.0, f"{len(unanswered)} of {len(pairs)} prompts that the reference answered got {error}")
        if answered := [pair for pair in pairs if not pair.is_unanswered]:
            yield from self._of_agreement(config, answered)
            yield from _of_form(answered)

    def _least_agreement(self, config: Config, pairs: Sequence[AnswerPair]) -> float:
        assert self.reference
        exam = self.reference.exam
        with_itself = Agreement.of(pairs_of(self._exams.questions, exam.answers, exam.second_answers))
        allowed = _PARTINGS_PER_ROOT * math.sqrt(self.problem.definition.limits.divergence or 0)
        if 2 * sum(pair.divergence is not None for pair in pairs) >= len(pairs):
            allowed *= _BESIDE_DIVERGENCE
        elif not any(
            lossy_settings(self.problem, each) for each in (config, self.trials[self.reference.number].config)
        ):
            allowed *= _WITHOUT_LOSS
        return max(with_itself.share - allowed, 0)

    def _of_agreement(self, config: Config, pairs: Sequence[AnswerPair]) -> Iterator[Objection]:
        least = self._least_agreement(config, pairs)
        longest = sorted(pairs, key=lambda pair: pair.question.input_tokens)[-_LONGEST:]
        overall = Agreement.of(pairs)
        for where, agreement, chance in (
            ("", overall, _CHANCE),
            (" on the longest prompts", Agreement.of(longest), _CHANCE_OF_LONGEST),
        ):
            if agreement.chance_at(least) < chance:
                reason = f"agreement is {agreement.share:.1%}{where}, and the divergence limit asks for {least:.1%}"
                yield Objection(1 - agreement.share / least, reason)
                return
        if not any(pair.divergence is not None for pair in pairs):  # the agreement then stands for the limit
            yield Objection(min((1 - overall.share) / (1 - least or 1) - 1, 0), "")

    def lacks_result(self, trial: Trial, measurement: Measurement) -> bool:
        exam = self._exams.of(measurement)
        return bool(self._exams.questions) and not (exam and exam.answers)

    def needs_figure(self, config: Config, measurement: Measurement, *, is_stated: bool) -> bool:
        if not self._exams.questions:
            return is_stated
        if reference := self.reference:
            return self._exams.of(measurement) is not reference.exam
        if measurement.exam and not measurement.exam.has_answers:
            return True
        return is_stated or (bool(lossy_settings(self.problem, config)) and not has_perplexity(measurement))

    def why_missing(self, measurement: Measurement) -> str:
        if not self._exams.questions:
            return "the study has no prompts to ask"
        exam = self._exams.of(measurement) or Exam(error="it was not asked")
        if not exam.has_answers:
            return exam.error if not exam.answers and exam.error else f"every prompt got {exam.answers[0].error}"
        return "no config without its lossy settings has answered the same prompts"


def _of_form(pairs: Sequence[AnswerPair]) -> Iterator[Objection]:
    forms = [
        (is_well_formed(pair.question, pair.expected), is_well_formed(pair.question, pair.found)) for pair in pairs
    ]
    expected = sum(bool(then) for then, _ in forms)
    found = sum(bool(now) for _, now in forms)
    if expected - found > max(1, _CALLS_LOST * expected):
        reason = f"{found} calls of tools or JSON replies parse and fit their schema, and {expected} of the reference's"
        yield Objection(1 - found / expected, reason)


def describe_exam(problem: Problem, trials: Sequence[Trial], trial: JudgedTrial) -> Iterator[str]:
    """What the trial's replies and the user's test showed, in words."""
    check = ReplyCheck(problem, trials)
    pairs, reference, questions = check.pairs(trial.measurement), check.reference, problem.record.questions
    if reference and pairs and trial.agreement is not None:
        figure = (
            f"agreement {trial.agreement:.1%} with"
            if trial.divergence is None
            else f"divergence {trial.divergence:.2g} from"
        )
        if knows_its_knobs(problem) and not reference.is_lossy:
            name = unquantized_name(problem)
        else:
            is_baseline = reference.number == problem.record.baseline_trial
            name = (
                "the baseline" if is_baseline else f"trial {reference.number}"
            ) + ", which is lossy" * reference.is_lossy
        refused = f" (the reference refused {len(questions) - len(pairs)} more)" * (len(pairs) < len(questions))
        yield f"{figure} {name}, on {len(pairs)} of {'your' if questions[0].is_users else 'our'} prompts{refused}"
    elif not reference and questions and problem.definition.limits.divergence is not None:
        yield "replies not compared, because no config without lossy settings answered the prompts"
    if trial.score is not None:
        yield f"score {trial.score:.4g}" + ("" if trial.score_drop is None else f" ({0 - trial.score_drop:+.1%})")
