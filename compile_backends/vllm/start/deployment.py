"""The export: vLLM's config file, its environment, and scripts that serve it and measure it without tuner."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from compile_backends.plugin import LOOPBACK, PORT, Config, Container, Deployment, Site, shell
from compile_backends.vllm.start.launch import API_KEY_VARIABLE, CONFIG_FILE, MAIN_MODULE, Launch
from compile_backends.vllm.target import Target, devices_of, offloaded_cache_bytes
from search_spaces.units import GIB

MODEL_FOLDER, _VARIABLES_FILE = "model", "vllm.env"
_PROCESS_BYTES = 4 * GIB  # of host memory, for the server and for each device's worker; assumed, not measured
_BENCH_BATCHES, _FEWEST_REQUESTS = 4, 32
VLLM = (shell.expansion("${PYTHON:-python3}"), "-m", MAIN_MODULE)
SET_UP = f"""set -e
_bin=
case "${{PYTHON:-}}" in */*)  # as if its environment were active: vLLM looks for programs such as ninja on the PATH
    _bin=$(cd "$(dirname "$PYTHON")" && pwd)
    PYTHON="$_bin/$(basename "$PYTHON")"
esac
cd "$(dirname "$0")"
. ./{_VARIABLES_FILE}
[ -z "$_bin" ] || export PATH="$_bin:$PATH\""""
_SEND_THE_KEY = f'[ -z "${{{API_KEY_VARIABLE}:-}}" ] || export OPENAI_API_KEY="${API_KEY_VARIABLE}"'
_USAGE = f"""`{CONFIG_FILE}` is the file for `vllm serve --config`, and `{_VARIABLES_FILE}` is its environment.
Install the release in `requirements.txt` for this device, as
[vLLM's manual](https://docs.vllm.ai/en/latest/getting_started/installation/) says, or use the container below.

```sh
PYTHON=/path/to/python ./serve.sh
curl http://{LOOPBACK}:{PORT}/v1/completions -H 'Content-Type: application/json' -d '{{"prompt": "Once upon a time"}}'
PYTHON=/path/to/python ./bench.sh
```

`serve.sh` listens on {LOOPBACK}:{PORT}, or on `BIND_ADDRESS` and `PORT`. `bench.sh` measures that running server with
`vllm bench serve`, on random prompts of the workload's mean lengths, all sent at once; `--request-rate` paces them.
Both pass their arguments on to vLLM.
With `{API_KEY_VARIABLE}` set, every route but `/health` and `/metrics` needs that key."""


def complete(guarded: Deployment, launch: Launch, target: Target, config: Config, output: Path) -> Deployment:
    """Adds vLLM's own files to an export that has its `serve.sh`."""
    model, platform = target.subject.model, target.platform
    assert model, "vLLM needs a model"
    assert guarded.container, "every engine's export has one"
    place = {"model": model.location, "revision": model.revision} if model.revision else {"model": MODEL_FOLDER}
    launch.write_config(output, place)
    environment = "".join(f"{line}\n" for line in shell.exports(launch.variables))
    (output / _VARIABLES_FILE).write_text(environment, encoding="utf-8")
    bench = [*VLLM, *_bench_arguments(launch, target, config, place["model"]), "--port", Site.port]
    purpose = "# Measures the server that serve.sh has started."
    shell.write_script(output / "bench.sh", [purpose, SET_UP, _SEND_THE_KEY, shell.execution(bench)])
    version = launch.version.partition("+")[0]
    host_bytes = _PROCESS_BYTES * (1 + devices_of(config)) + model.weight_bytes + offloaded_cache_bytes(config)
    container = replace(
        guarded.container,
        image=platform.image(version),
        host_memory_bytes=None if target.device.is_cpu else host_bytes,
        needs_shared_memory=True,
        hub_token_variable="HF_TOKEN" if model.revision or launch.uses_hub else None,
        reserved_prefix="vllm",
    )
    requirements = [f"vllm=={launch.version}", *([f"{platform.plugin}=="] if platform.plugin else [])]
    settings = {"vllm": {"options": {**place, **launch.options}, "variables": launch.variables}}
    caveats = list(_caveats(launch, container))
    if target.checkpoint:
        caveats.append(f"It loads the checkpoint `{target.checkpoint}`, and serves it under the model's name.")
    return Deployment(requirements, _USAGE, settings, container, caveats, config["max_model_len"])


def _bench_arguments(launch: Launch, target: Target, config: Config, model: str) -> list[str]:
    requests, names = target.subject.workload.requests, launch.options["served-model-name"]
    total = sum(request.weight for request in requests)
    options = {
        "host": LOOPBACK,
        "model": model,
        "served-model-name": names[0] if isinstance(names, list) else names,
        "dataset-name": "random",
        "random-input-len": round(sum(each.input_tokens * each.weight for each in requests) / total),
        "random-output-len": round(sum(each.output_tokens * each.weight for each in requests) / total),
        "num-prompts": max(_FEWEST_REQUESTS, _BENCH_BATCHES * config["batch_size"]),
    }
    return ["bench", "serve", "--ignore-eos", *(f"--{name}={value}" for name, value in options.items())]


def _caveats(launch: Launch, container: Container) -> Iterator[str]:
    yield (
        f"The study measured vLLM {launch.version} as it was installed there, and not the image `{container.image}`. "
        "Run `bench.sh` in the container before you rely on the figures."
    )
    yield "vLLM's compile cache is not included, so the first start compiles again. `VLLM_CACHE_ROOT` can keep it."
    for name, value in {**launch.options, **launch.variables}.items():
        if isinstance(value, str) and value.startswith("/"):
            yield f"`{name}` names a path on the machine that was measured. Copy it, or change the setting."
