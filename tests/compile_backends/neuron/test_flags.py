import shlex
from dataclasses import replace
from types import SimpleNamespace

import pytest

from compile_backends.neuron.planner import CC_FLAGS, NeuronPlanner, compiler_options
from compile_backends.neuron.runtime import flags
from search_spaces.errors import FieldError
from search_spaces.model.source import ModelSource
from search_spaces.study_file.space_parser import parse_config, parse_space
from tests.support.estimates import planner

LIBRARY = "--auto-cast=none --model-type transformer --enable-x --tensorizer-options='--a --b=2 ' -O2 --target trn1"


def merged(config):
    return flags.as_text(flags.parse(shlex.split(LIBRARY)) | compiler_options(config))


def test_without_flags_the_librarys_text_is_unchanged():
    assert merged({"NEURON_CC_FLAGS": None, "batch_size": 2}) == LIBRARY


@pytest.mark.parametrize(
    ("config", "old", "new"),
    [
        *(({"NEURON_CC_FLAGS": text}, "-O2", "-O3") for text in ("-O3", "-O 3", "--optlevel 3", "-O1 --optlevel=3")),
        *(({name: value}, "-O2", "-O3") for name, value in (("-O3", True), ("-O", 3), ("--optlevel", 3))),
        ({"NEURON_CC_FLAGS": "-O1", "-O3": True, "--enable-y": False}, "-O2", "-O3"),
        ({"NEURON_CC_FLAGS": "--model-type=generic"}, "--model-type transformer", "--model-type=generic"),
        ({"NEURON_CC_FLAGS": "--disable-x"}, "--enable-x", "--disable-x"),
        ({"NEURON_CC_FLAGS": "--tensorizer-options '--c --d'"}, "='--a --b=2 '", " '--c --d'"),
        ({"NEURON_CC_FLAGS": "--cache_dir /x --retry_failed_compilation --new"}, "trn1", "trn1 --new"),
    ],
)
def test_the_users_options_replace_the_librarys(config, old, new):
    assert merged(config) == LIBRARY.replace(old, new)


@pytest.mark.parametrize(("logged", "lost"), [([], True), (["-O3", "-O3 -O1"], True), (["--x -O3 --y=1"], False)])
def test_a_flag_counts_as_received_only_where_every_logged_line_ends_up_with_it(logged, lost):
    assert bool(flags.not_received({"-O": ["-O3"]}, logged)) == lost


@pytest.mark.parametrize("section", [None, "env", "flags"])
def test_the_variable_is_taken_wherever_it_stands(section):
    given = {"NEURON_CC_FLAGS": "-O1"}
    given, knobs = {section: given} if section else given, planner("llama-2-7b", "inf2").knobs()
    assert parse_space(knobs, given).dimensions == {"NEURON_CC_FLAGS": ("-O1",)}
    assert parse_config(parse_space(knobs, {}), given, "baseline")["NEURON_CC_FLAGS"] == "-O1"


@pytest.mark.parametrize(
    ("model", "choice", "reason"),
    [
        ("llama-2-7b", {"NEURON_CC_FLAGS": "-O4"}, "none of -O1"),
        ("llama-2-7b", {"NEURON_CC_FLAGS": "O1"}, "'O1' is not an option"),
        ("llama-2-7b", {"NEURON_CC_FLAGS": "--x='a"}, "No closing quotation"),
        ("llama-2-7b", {"NEURON_CC_FLAGS": "--target=trn2"}, "set by the study's device"),
        ("llama-2-7b", {"--logical-nc-config": 2}, "set by the study's device"),
        ("llama-2-7b", {"NEURON_RT_VISIBLE_CORES": "0,1"}, "set by tp_degree"),
        ("llama-2-7b", {"--auto-cast-type": "fp8_e4m3"}, "needs sampling on the host"),
        ("qwen2.5-7b", {"projections": "fused"}, "not load its weights"),
        ("mixtral-8x7b", {"projections": "fused"}, "not load its weights"),
    ],
)
def test_what_cannot_work_is_refused_before_a_compile(model, choice, reason):
    backend = planner(model, "inf2")
    (found,) = backend.why_illegal(parse_space(backend.knobs(), {}).complete(choice))
    assert reason in found


def test_a_llama_inside_another_model_is_refused():
    llama = planner("llama-2-7b", "inf2")
    llava = ModelSource("llava", {"model_type": "llava", "text_config": llama.model.config})
    (reason,) = type(llama)(replace(llama.subject, model=llava)).why_model_is_unsupported()
    assert "model_type 'llava' is not one of" in reason


@pytest.mark.parametrize(
    ("space", "baseline", "conflicts"),
    [
        ({"num_cores": [2, 8]}, {"tp_degree": 2}, False),
        ({"num_cores": 2, "tp_degree": 2}, {"num_cores": 2, "tp_degree": 2}, False),
        ({"num_cores": [2, 8], "tp_degree": [2, 8]}, {}, True),
        ({}, {"num_cores": 2, "tp_degree": 8}, True),
    ],
)
def test_num_cores_against_tp_degree_is_an_error(space, baseline, conflicts):
    backend = planner("llama-2-7b", "inf2.48xlarge")
    space = parse_space(backend.knobs(), space)
    try:
        error = backend.check_study(space, parse_config(space, baseline, "baseline"))
    except FieldError as raised:
        error = raised
    assert ("older name of tp_degree" in str(error)) == conflicts


@pytest.mark.parametrize(("stored", "lossy"), [("float16", []), ("bfloat16", ["dtype"]), ("float32", ["dtype"])])
def test_fp16_needs_a_score_where_the_checkpoint_has_a_wider_range(stored, lossy):
    model = SimpleNamespace(config={"dtype": stored})
    planner = NeuronPlanner(SimpleNamespace(model=model))
    assert planner.lossy_settings({"dtype": "fp16"}) == lossy
    assert planner.lossy_settings({"dtype": "bf16", CC_FLAGS: "--auto-cast-type fp8_e4m3"}) == [CC_FLAGS]
