"""The gate on replies, and the user's own test."""

import json
import math
import statistics
import sys
from dataclasses import replace

import pytest

from compile_backends.harness import Report
from search_spaces.errors import InputError, TunerError
from search_spaces.exam import MODEL, URL, Answer, ExamRequest, Question
from storage.trials import Trial
from tests.stand_ins.talking_server import Model, talking
from tests.support.changing import Changing
from tests.support.cli import show, tuner_in_process
from tests.support.facts import measurement
from tests.support.one_trial import LocalStudy
from tests.support.search import InlineSite, Scripted
from tuner.measure.traffic.exam import examine
from tuner.measure.traffic.http import Endpoint
from tuner.search.ledger import Ledger
from tuner.study.quality.answers import is_well_formed, kl_divergence
from tuner.workers.tasks import Tasks

SERVER = {"name": "server", "serve": ["true", "{port}", "{x}"]}
STUDY = {"name": "changing", "backend": SERVER, "space": {"x": [1, 2, 3]}, "sampler": "grid"}
STUDY |= {"confirmation": {"rounds": 0}}
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": CITY}}]


@pytest.fixture(autouse=True)
def no_mark(monkeypatch):
    monkeypatch.setattr("tuner.measure.traffic.exam.mark_private", lambda: None)


@pytest.fixture
def compared(tmp_path):
    """Judges one model as a config of a study whose baseline is the other. Both are asked over HTTP."""

    def compare(model, reference=None, *, at_once=1, **study):
        problem = LocalStudy(
            tmp_path, **STUDY | {"workload": {"input_tokens": 1500, "output_tokens": 40}} | study
        ).problem
        ledger = Ledger(problem, [], lambda _: None)
        for number, each in enumerate([reference or Model(), model]):
            request = ExamRequest(problem.record.questions, at_once if number else 1, 60, asks_twice=not number)
            with talking(each) as port:
                exam = examine(Endpoint(port), request)
            ledger.add(Trial(number=number, config={"x": number + 1}))
            (trial,) = ledger.end(number, measurement(throughput=1, exam=exam))
        compare.questions = problem.record.questions
        return trial

    return compare


def true_divergence(model, prompts):
    """Over the whole vocabulary, and along all of the reference's replies."""
    each = []
    for prompt in prompts:
        context = prompt
        for word, expected in Model().generate(prompt, 32):
            found = model.logprobs(context)
            each.append(sum(math.exp(p) * (p - found[token]) for token, p in expected))
            context += word
    return statistics.fmean(each)


@pytest.mark.parametrize(("noise", "outcome"), [(0.08, "ok"), (0.6, "over_limit")])
def test_the_divergence_is_near_the_true_one(compared, noise, outcome):
    trial = compared(Model(noise))
    prompts = [json.loads(question.forms[0])["messages"][0]["content"] for question in compared.questions]
    assert trial.divergence == pytest.approx(true_divergence(Model(noise), prompts), rel=0.3)
    assert trial.outcome == outcome


def test_a_flat_distribution_is_far_from_a_sure_one_though_they_share_no_token():
    sure, flat = {"yes": math.log(0.99), "no": math.log(0.005)}, {f"t{n}": math.log(0.001) for n in range(10)}
    assert kl_divergence(sure, flat) > 5
    assert kl_divergence(sure, sure) == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("form", [{"only_streams": True}, {"takes_chats": False}, {"gives_logprobs": False}], ids=str)
def test_every_form_of_server_is_judged(compared, form):
    harmless, damaged = (compared(Model(noise, **form), Model(**form)) for noise in (0.05, 1.5))
    assert (harmless.outcome, damaged.outcome) == ("ok", "over_limit")
    assert (harmless.divergence is None, harmless.agreement > 0.95) == ("gives_logprobs" in form, True)


@pytest.mark.parametrize("gives_logprobs", [True, False])
def test_damage_to_long_prompts_alone_is_caught(compared, gives_logprobs):
    reference = Model(gives_logprobs=gives_logprobs)
    assert compared(replace(reference, ruined_past=500), reference).outcome == "over_limit"


def test_a_config_that_no_longer_takes_chats_fails(compared):
    assert (
        "16 of 16 prompts that the reference answered got a refusal as a chat"
        in compared(Model(takes_chats=False)).reason
    )


def test_wrong_tokens_under_load_are_caught_though_their_probabilities_are_right(compared):
    trial = compared(Model(ruined_at_once=8), at_once=32)
    assert (trial.outcome, trial.divergence) == ("over_limit", pytest.approx(0, abs=1e-6))
    assert trial.reason.startswith("agreement is")


@pytest.mark.parametrize(
    ("damage", "is_caught"),
    [
        ({}, False),
        ({"arguments": None}, True),
        ({"arguments": '{"city": "Oslo"'}, True),
        ({"arguments": '{"city": 7}'}, True),
        ({"streamed_arguments": '{"city": "Oslo"}}'}, True),
    ],
)
def test_calls_of_tools_must_parse_and_fit_their_schema(compared, tmp_path, damage, is_caught):
    requests = [{"messages": [{"role": "user", "content": f"Weather {n}?"}], "tools": TOOLS} for n in range(6)]
    (tmp_path / "calls.jsonl").write_text("".join(f"{json.dumps(request)}\n" for request in requests))
    trial = compared(Model(**damage), quality={"prompts": "calls.jsonl"})
    assert ("parse and fit their schema, and 6 of the reference's" in (trial.reason or "")) == is_caught
    assert (trial.outcome == "ok") != is_caught


def test_a_reply_whose_last_call_was_cut_off_counts_by_the_others():
    question = Question((json.dumps({"messages": [], "tools": TOOLS}),), 1, 1)
    whole, cut = ("weather", '{"city": "Oslo"}'), ("weather", '{"ci')
    replies = [(whole, cut), (cut, whole), (cut,)]
    assert [is_well_formed(question, Answer(calls=calls)) for calls in replies] == [True, False, False]


@pytest.mark.parametrize(
    ("script", "score", "error"),
    [
        ("import sys; print(sys.argv[1:]); print('{\"score\": 0.5}'); print('{\\n \"score\": 8.7e-1\\n}')", 0.87, None),
        ("print('{\"score\": 1}'); raise KeyError('no task')", None, "exited with code 1"),
        ("print('accuracy 0.9')", None, 'printed no {"score": NUMBER}'),
        ("print('{\"score\": NaN}')", None, 'printed no {"score": NUMBER}'),
        pytest.param("import time; time.sleep(60)", None, "was stopped after 0.1 s (`timeouts.quality`)", id="hangs"),
    ],
)
def test_the_users_test_gives_a_score_or_an_error(tmp_path, script, score, error):
    command = (sys.executable, "-S", "-c", script, f"{URL}/v1", MODEL)
    request = ExamRequest((), 1, 1, False, command, str(tmp_path), 0.1 if "sleep" in script else 60)
    with talking(Model()) as port:
        exam = examine(Endpoint(port), request)
    assert (exam.score, exam.error) == (score, error and f"quality.command {error}")


def served(config, request):
    return Report(10.0 * config["x"], 1 << 20, 0.1, 0.01, capacity=config["x"], attainment=1.0)


def wrong_if(is_wrong):
    return lambda config, question, exam: Answer(content="Zebulon" if is_wrong(config, exam) else "It is so.")


def test_the_fastest_config_that_answers_rightly_wins_and_an_update_can_lift_the_limit():
    study = Changing(served, answer=wrong_if(lambda config, _: config["x"] == 3))
    result = study.start(STUDY)
    assert (result.best.config, result.trials[2].outcome) == ({"x": 2}, "over_limit")
    assert "agreement 100.0% with the baseline, on 16 of our prompts" in tuner_in_process("show", "changing").stdout
    assert "This trial 'Zebulon'" in tuner_in_process("show", "changing", "--replies", 2).stdout
    assert "Zebulon" not in json.dumps(show("changing"))
    assert (study.update(limits={"divergence": None}).best.config, study.measured) == ({"x": 3}, [])


def test_trials_that_were_never_asked_are_measured_again_when_the_limit_returns():
    study = Changing(served, answer=wrong_if(lambda config, _: config["x"] == 3))
    assert (study.start(STUDY, limits={"divergence": None}).best.config, study.examined) == ({"x": 3}, [])
    assert study.update(limits={}).best.config == {"x": 2}


def test_a_baseline_that_answers_nothing_does_not_win():
    result = Scripted(served, answer=lambda *_: Answer(error="HTTP status 500")).drive(**STUDY)
    assert (result.best, result.trials[0].reason) == (
        None,
        "divergence could not be checked: every prompt got HTTP status 500",
    )


def test_a_winner_that_answers_wrongly_under_load_gives_way():
    scripted = Scripted(served, answer=wrong_if(lambda config, exam: config["x"] == 3 and exam.at_once > 16))
    result = scripted.drive(**STUDY | {"confirmation": {"rounds": 3}})
    assert (result.trials[2].outcome, result.best.config) == ("ok", {"x": 2})
    assert result.standings[2].reason.startswith("under load, agreement is 0.0%")


def test_configs_with_the_same_weights_and_kernels_are_asked_once(tiny_llama):
    scripted = Scripted(lambda config, _: Report(throughput=10.0 + config["num_cores"]))
    space = {"dtype": ["fp16", "int8"], "num_cores": [1, 2]}
    result = scripted.drive(model=str(tiny_llama), space=space, workload={"input_tokens": 64, "output_tokens": 32})
    assert [trial.agreement for trial in result.trials] == [1] * len(result.trials)
    assert len(scripted.examined) == len({trial.build.artifacts["module"] for trial in result.trials}) < 4


def test_a_baseline_that_is_over_the_memory_limit_is_still_the_reference(tiny_llama):
    scripted = Scripted(lambda config, _: Report(throughput=10.0), answer=wrong_if(lambda c, _: c["dtype"] == "nf4"))
    study = {"model": str(tiny_llama), "workload": {"input_tokens": 64, "output_tokens": 32}, "sampler": "grid"}
    study |= {"baseline": {"batch_size": 4096}, "space": {"dtype": ["int8", "nf4"]}, "limits": {"memory": "300MiB"}}
    result = scripted.drive(**study)
    assert {trial.config["dtype"]: trial.outcome for trial in result.trials} == {
        "fp16": "screened",
        "int8": "ok",
        "nf4": "over_limit",
    }


def test_the_users_score_is_a_gate_and_a_test_that_fails_is_no_pass():
    quality = {"command": ["eval", "{url}", "--x={x}"]}
    scripted = Scripted(served, score=lambda config: {1: 0.8, 2: 0.795, 3: 0.7}.get(config["x"]))
    result = scripted.drive(**STUDY | {"space": {"x": [1, 2, 3, 4]}}, quality=quality)
    assert (result.best.config, result.best.score) == ({"x": 2}, 0.795)
    assert [trial.reason for trial in result.trials[2:]] == [
        "score_drop is 12.5%, and the limit is 1.0%",
        "score_drop could not be checked: quality.command exited with code 1",
    ]
    assert scripted.examined[1][1].command == ("eval", URL, "--x=2")


def test_a_test_that_fails_on_the_baseline_stops_the_study():
    with pytest.raises(TunerError, match=r"quality\.command exited with code 1"):
        Scripted(served).drive(**STUDY, quality={"command": ["eval"]})


@pytest.mark.parametrize(
    ("answers_today", "score_today", "code"), [(True, 0.8, 0), (False, 0.8, 1), (True, 0.7, 1), (True, None, 1)]
)
def test_check_runs_the_same_gates(monkeypatch, answers_today, score_today, code):
    Scripted(served, score=lambda _: 0.8).drive(**STUDY, quality={"command": ["eval"]})
    today = Scripted(served, answer=wrong_if(lambda *_: not answers_today), score=lambda _: score_today)
    monkeypatch.setattr("tuner.search.check.run.LocalSite", InlineSite)
    monkeypatch.setattr(Tasks, "run", lambda _, config, folders, request: today._run(config, request))
    tuner_in_process("check", "changing", expect=code)
    assert len(today.examined) == (1 if score_today else 2)  # a failure may be chance


def test_quality_off_lifts_every_check_and_the_result_says_so():
    scripted = Scripted(served)
    result = scripted.drive(**STUDY | {"space": {"x": [1, 2], "--type": ["F16", "Q2_K"]}}, quality=False)
    assert ({trial.outcome for trial in result.trials}, scripted.examined) == ({"ok"}, [])
    assert "`quality: off`" in result.as_json()["warnings"][0]


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        ({"quality": "off", "limits": {"divergence": 0.1}}, "cannot be checked with `quality: off`"),
        ({"limits": {"score_drop": "2%"}}, "limits the score of `quality.command`"),
        ({"quality": {"command": ["eval", "{ulr}"]}}, "did you mean 'url'"),
        ({"quality": {"command": "eval"}}, "expected a list of arguments"),
        ({"quality": {"prompts": "absent.jsonl"}}, "quality.prompts"),
        ({"quality": {"command": ["eval"]}, "backend": {"name": "command", "run": ["true", "{x}"]}}, "has none"),
    ],
)
def test_a_gate_that_cannot_work_is_refused(tmp_path, content, problem):
    with pytest.raises(InputError, match=problem):
        LocalStudy(tmp_path, **STUDY | content)
