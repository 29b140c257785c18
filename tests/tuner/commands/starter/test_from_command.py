"""`init --from-command`: the study's baseline must start vLLM as the command did."""

import json
import shlex
from pathlib import Path

import pytest
import yaml

from search_spaces.errors import InputError
from search_spaces.study_file.definition import parse_definition
from tuner.commands.starter.writer import write_starter
from tuner.search.launch import defined
from tuner.study.problem import Problem, make_planner

MODEL = Path(__file__).parents[4] / "examples" / "llama-3.1-8b.json"
TODAY = {"tensor-parallel-size": 2, "max-model-len": 8192, "enable-prefix-caching": False, "seed": 7}
KEY = "sesame-open"
YARN = {"rope_type": "yarn", "factor": 2.0, "original_max_position_embeddings": 131_072}
ARGUMENTS = "-tp 2 --max-model-len 8192 --no-enable-prefix-caching --seed 7"
SCRIPT = """#!/bin/bash
set -euo pipefail
LENGTH=8192  # tokens
VLLM_NOT_EXPORTED=1
VLLM_X=1; export VLLM_X
CACHE="--no-enable-prefix-caching --seed 7"
ARGS=(
  -tp "${TUNER_TEST_TP:-2}"  # the cards
)
ARGS+=(--max-model-len ${LENGTH})
cat <<END
It's starting
END
if [ -f x ]; then echo "a; b"; fi
vllm serve MODEL "${ARGS[@]}" \\
  # a comment
  $CACHE 2>&1 | tee log
"""
COMPOSE = f"""
x-common: &common {{image: "vllm/vllm-openai:latest", volumes: ["{MODEL.parent}:/models:ro", "cache:/root"]}}
services:
  proxy: {{image: nginx, command: nginx -g daemon}}
  llm:
    <<: *common
    environment: [VLLM_X=1, HF_TOKEN, "WANDB_KEY={KEY}"]
    healthcheck: {{test: [CMD, curl, localhost]}}
    command: >
      --model /models/{MODEL.name} -tp ${{TUNER_TEST_TP:-2}} --max-model-len 8192
      --no-enable-prefix-caching --seed 7 --api-key ${{API_KEY}}
"""
KUBERNETES = f"""
kind: ConfigMap
metadata: {{name: llm}}
data: {{today.yaml: "no-enable-prefix-caching: true", length: "8192"}}
---
kind: Deployment
spec:
  template:
    spec:
      initContainers: [{{image: vllm/vllm-openai, args: [other]}}]
      volumes: [{{name: a, configMap: {{name: llm}}}}, {{name: b, hostPath: {{path: {MODEL.parent}}}}}]
      containers:
      - image: registry.example/llm:3
        command: [/bin/sh, -c]
        args:
        - |
          exec vllm serve /models/{MODEL.name} --config /etc/llm/today.yaml \\
            -tp $(CARDS) --max-model-len "$LENGTH" --seed 7 --api-key $API_KEY
        env:
        - {{name: VLLM_X, value: "1"}}
        - {{name: CARDS, value: "2"}}
        - {{name: LENGTH, valueFrom: {{configMapKeyRef: {{name: llm, key: length}}}}}}
        - {{name: API_KEY, valueFrom: {{secretKeyRef: {{name: llm, key: key}}}}}}
        volumeMounts: [{{name: a, mountPath: /etc/llm}}, {{name: b, mountPath: /models}}]
        readinessProbe: {{exec: {{command: [vllm, serve, other]}}}}
"""


@pytest.fixture
def started(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def start(command, device="h100"):
        command = command.replace("MODEL", shlex.quote(str(MODEL)))
        files, notes = write_starter({"device": device}, tmp_path / "study.yaml", command=command)
        assert KEY not in "".join([*notes, *(file.read_text() for file in files)])
        return Problem.of(defined(files[0], {}, storage=None, ray_address=None, screening=True)), notes

    return start


@pytest.mark.parametrize(
    "command",
    [
        f"VLLM_X=1 HF_TOKEN={KEY} vllm serve MODEL -tp 2 --max-model-len 8192 --no-enable-prefix-caching --seed 7",
        f"export VLLM_X=1; nohup vllm serve MODEL \\\r\n  --tensor_parallel_size=2 --max-model-len=8K \\\n"
        f"  --no-enable-prefix-caching --api-key {KEY} other --port $PORT --seed 7 > log 2>&1 &",
        "# today\nenv VLLM_X=1 CUDA_VISIBLE_DEVICES=0,1 python3 -u -m vllm.entrypoints.openai.api_server --model MODEL"
        f" --seed 7 --host 0.0.0.0 --max-model-len 8192 --no-enable-prefix-caching --api-key={KEY} -tp 2 | tee log",
        f"sudo docker run -it --rm --gpus all --ipc=host -p 8000:8000 -e VLLM_X=1 --env HF_TOKEN=$HF_TOKEN"
        f" -v {MODEL.parent}:/models:ro vllm/vllm-openai:v0.32.0 --no-enable-prefix-caching /models/{MODEL.name}"
        " -tp=2 --max-model-len 8192 --seed 7",
        "VLLM_X=1 vllm serve --config today.yaml --seed 7",
        "VLLM_X=1 uv run vllm serve --tensor_parallel 2 MODEL --max-model=8192 --disable-prefix-caching --see 7",
        SCRIPT,
        f"podman run -itd -eVLLM_X=1 -p8000:8000 --mount type=bind,src={MODEL.parent},dst=/m --entrypoint bash vllm:1"
        f" -lc 'pip install x && exec vllm serve /m/{MODEL.name} \"$@\"' -- {ARGUMENTS}",
        COMPOSE,
        KUBERNETES,
        f"env: [{{name: VLLM_X, value: '1'}}]\nargs: {['MODEL', *ARGUMENTS.split()]}",
        f"(venv) ada@lab:~/llm$ VLLM_X=1 srun -N 1 --gres=gpu:2 vllm serve MODEL {ARGUMENTS}",
        f"docker run -e VLLM_X=1 `\r\n -v {MODEL.parent}:/m `\r\n vllm/vllm-openai `\r\n /m/{MODEL.name} {ARGUMENTS}",
    ],
    ids="plain script module docker file short variables podman compose pod fragment prompt powershell".split(),  # noqa: SIM905
)
def test_each_way_to_write_a_command_gives_the_same_baseline(started, tmp_path, command):
    (tmp_path / "today.yaml").write_text(yaml.safe_dump({"model": str(MODEL), **TODAY, "seed": 1, "api-key": KEY}))
    problem, _ = started(command)
    backend, baseline = problem.backend, problem.record.baseline
    assert (backend.engine_options(baseline), backend.engine_variables(baseline)) == (TODAY, {"VLLM_X": "1"})
    assert (problem.device.count, backend.why_illegal(baseline)) == (2, [])
    assert (
        problem.space.complete(problem.space.choice_like(baseline)).items()
        >= {name: baseline[name] for name in ("--seed", "VLLM_X", "max_model_len", "tp_degree")}.items()
    )


@pytest.mark.parametrize(
    ("arguments", "options"),
    [
        ("", {}),
        ("--max-model-len auto --disable-log-requests", {}),
        ("--max-model-len 32k --max-num-batched-tokens 2K", {"max-model-len": 32000, "max-num-batched-tokens": 2048}),
        ("--block-size 64 --max-num-seqs 1024", {"block-size": 64, "max-num-seqs": 1024}),
        ("--dtype half -q fp8", {"dtype": "float16", "quantization": "fp8_per_tensor"}),
        ("--no-enable-chunked-prefill", {"enable-chunked-prefill": False}),
        ("--performance-mode throughput", {"performance-mode": "throughput"}),
        ("-ac.backend FLASHINFER -ac.a 1", {"attention-backend": "FLASHINFER", "attention-config": {"a": 1}}),
        ("""-cc '{"mode": 1}' -cc.ops+ a,b -cc.ops+=c""", {"compilation-config": {"ops": ["a", "b", "c"]}}),
        ("-cc.cudagraph_capture_sizes [1,8]", {"compilation-config": {"cudagraph_capture_sizes": [1, 8]}}),
        ("""--kv-transfer-config '{"n": 2m, "a": "1k"}'""", {"kv-transfer-config": {"n": 2_000_000, "a": "1k"}}),
        ("--tokenizer org/name --chat-template '{{ $a }}'", {"tokenizer": "org/name", "chat-template": "{{ $a }}"}),
        (
            f"--hf-overrides.rope_scaling '{json.dumps(YARN)}' --max-model-len 256K",
            {"hf-overrides": {"rope_scaling": YARN}, "max-model-len": 262_144},
        ),
        ("--dtype auto --kv-cache-dtype auto --max-num-seqs 48 -O1", {"max-num-seqs": 48, "optimization-level": 1}),
        ("--dtype half -q awq", {"dtype": "float16", "quantization": "awq"}),
        ("--kv-cache-dtype fp8_e5m2", {"kv-cache-dtype": "fp8_e5m2"}),
        ("--gpu-memory-utilization 0.80 --enforce-eager", {"gpu-memory-utilization": 0.8, "enforce-eager": True}),
        ("--served-model-name 3.10 b", {"served-model-name": ["3.10", "b"]}),
        (
            """-sc '{"method": "ngram"}' -cc.mode=3""",
            {"speculative-config": {"method": "ngram"}, "compilation-config": {"mode": 3}},
        ),
    ],
)
def test_options_reach_vllm_as_they_were(started, arguments, options):
    problem, notes = started(f"vllm serve MODEL {arguments}")
    assert (problem.backend.engine_options(problem.record.baseline), notes) == (options, [])
    space, baseline = problem.space, problem.record.baseline
    choice = space.choice_like(baseline)
    assert space.complete(choice) == baseline
    changed = (space.complete({**choice, name: values[-1]}) for name, values in space.dimensions.items())
    assert not any("same thing" in str(problem.backend.why_illegal(config)) for config in changed)


def test_a_command_without_a_length_has_the_models_own_even_where_that_does_not_fit(started):
    problem, (note,) = started("vllm serve MODEL", "rtx-3090")
    assert problem.record.baseline["max_model_len"] == json.loads(MODEL.read_text())["max_position_embeddings"]
    assert "not to fit" in note


@pytest.mark.parametrize(
    ("arguments", "plain"),
    [
        ("--dtype half -q fp8 --kv-cache-dtype fp8", {"dtype": "fp16", "kv_dtype": "fp16"}),
        ("-q mxfp4 --kv-cache-dtype fp8_e5m2", {"--quantization": None, "--kv-cache-dtype": None, "kv_dtype": "bf16"}),
    ],
)
def test_a_quantized_baseline_has_an_unquantized_config_to_be_scored_against(started, arguments, plain):
    problem, _ = started(f"vllm serve MODEL {arguments}")
    assert all(value in problem.space.dimensions[name] for name, value in plain.items())
    assert problem.backend.why_illegal(problem.space.complete(problem.record.baseline | plain)) == []


def test_experts_that_data_parallel_groups_share_stay_so(started, tmp_path):
    experts = {"model_type": "mixtral", "num_local_experts": 8, "num_experts_per_tok": 2}
    (tmp_path / "moe.json").write_text(json.dumps(json.loads(MODEL.read_text()) | experts))
    problem, _ = started("vllm serve ./moe.json -dp 4 -ep", "h200")
    baseline = problem.record.baseline
    assert problem.backend.engine_options(baseline) == {"data-parallel-size": 4, "enable-expert-parallel": True}
    assert (problem.device.count, problem.replicas(baseline)) == (4, 1)


def test_keys_logging_and_what_a_trial_sets_itself_are_left_out_by_name(started):
    names = ["AZURE_STORAGE_KEY", "OTEL_EXPORTER_OTLP_HEADERS", "HARMLESS", "VLLM_ODD_NAME", "VLLM_LOGGING_LEVEL"]
    variables = " ".join(f"{name}={KEY}" for name in names)
    options = ["--enable-log-requests", "--uvicorn-log-level debug", "--device-ids 2,3", "--swap-space 4"]
    options.append("--rope-theta 5")
    extra = json.dumps({"store": {"api_key": KEY, "size": 1}})
    problem, notes = started(
        f"{variables} NCCL_P2P_DISABLE=1 docker run -e {' -e '.join(names)} -e NCCL_P2P_DISABLE -v /:/host"
        f" vllm/vllm-openai:v0.8.5 /host{MODEL} {' '.join(options)} --additional-config '{extra}'"
    )
    backend, baseline = problem.backend, problem.record.baseline
    assert backend.engine_options(baseline) == {
        "additional-config": {"store": {"size": 1}},
        "hf-overrides": {"rope_theta": 5},
    }
    assert backend.engine_variables(baseline) == {"NCCL_P2P_DISABLE": "1"}
    told = [*names, *(option.split()[0] for option in options), "store.api_key", "vLLM 0.8"]
    assert [name for name in told if name not in " ".join(notes)] == []


@pytest.mark.parametrize("name", ["compose.yaml", "vllm.yaml"])
def test_a_file_is_read_as_people_save_it(started, tmp_path, name):
    text = COMPOSE if name == "compose.yaml" else yaml.safe_dump({"model": str(MODEL), **TODAY})
    (tmp_path / name).write_text(text, encoding="utf-8-sig", newline="\r\n")
    problem, _ = started(name)
    assert problem.backend.engine_options(problem.record.baseline) == TODAY


@pytest.mark.parametrize(
    ("command", "serve", "first", "count"),
    [
        (
            f"SGLANG_A=1 python3 -m sglang.launch_server --model a/b --tp=4 --port 1 --api-key {KEY} --log-requests"
            " --max-running-requests 48 --template '{x}'",
            "python3 -m sglang.launch_server --model a/b --tp 4 --max-running-requests 48 --template {x}",
            {"SGLANG_A": "1"},
            4,
        ),
    ],
)
def test_another_engines_command_gives_a_server_study(tmp_path, command, serve, first, count):
    (file, _), _ = write_starter({"device": "h100"}, tmp_path / "study.yaml", command=command)
    definition = parse_definition(yaml.safe_load(file.read_text()))
    backend = make_planner(definition, tmp_path, None)
    started = backend.server(backend.baseline_defaults(), {}, 9, tmp_path)
    assert list(started.arguments) == [*serve.split(), "--host", "127.0.0.1", "--port", "9"]
    assert (dict(started.variables).items() >= first.items(), backend.subject.device.count) == (True, count)


def test_the_commands_interpreter_and_replicas_are_kept(started):
    problem, (note,) = started("/opt/env/bin/vllm serve MODEL -dp 2 -tp 2")
    assert (problem.backend.subject.python, problem.device.count) == ("/opt/env/bin/python", 4)
    assert "--data-parallel-size" in note


@pytest.mark.parametrize(
    ("command", "refusal"),
    [
        ("", "no backend knows this command"),
        ("ollama serve", "no backend knows this command"),
        ("vllm serve MODEL --max-num 3", "short for several options"),
        ("vllm serve MODEL --max-modl-len 3", "--max-modl-len cannot be kept.*did you mean 'max-model-len'"),
        ("vllm serve MODEL --max-num-seqs many", "--max-num-seqs cannot be kept"),
        ("vllm serve MODEL --enforce-eager=true", "is a switch"),
        ("vllm serve MODEL --nnodes 2 --headless", "--headless cannot be kept; --nnodes cannot be kept"),
        ("vllm serve MODEL --block-size 8 --max-model-len 1M", "cannot run on h100"),
        ("vllm serve MODEL $EXTRA", r"\$EXTRA is a variable"),
        ("N=1; if true; then N=2; fi; vllm serve MODEL -tp $N", "tensor-parallel-size has a variable"),
        ("vllm serve MODEL & vllm serve MODEL -tp 2", "starts 2 servers"),
        ("docker run -v cache:/models vllm/vllm-openai /models/a", "name it with --model"),
        (f"args: [{{{{ .Values.a }}}}, {KEY}", "not valid YAML, at line 1"),
        ("a: &a [*a, *a]", "too many values"),
        ("vllm serve --seed 1", "names no model"),
        ("vllm serve $NAME", "the model has a variable of your shell"),
        (f"vllm serve MODEL --api-key '{KEY}", "no closing quotation"),
        ("vllm serve MODEL -zz 2", "-zz is not a short option"),
        ("vllm serve --config absent.yaml", "absent.yaml"),
    ],
)
def test_a_command_that_cannot_be_read_is_refused(started, command, refusal):
    with pytest.raises(InputError, match=refusal) as raised:
        started(command)
    assert KEY not in str(raised.value)
