"""Writes a gaudi export. vLLM serves the checkpoint, and `run.py bench` repeats the measurement."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

from compile_backends.gaudi.runtime.settings import MODEL_FOLDER, RuntimeSettings
from compile_backends.plugin import (
    EVERY_ADDRESS,
    LOOPBACK,
    PORT,
    VLLM_GUARD,
    Container,
    Deployment,
    copy_code,
    shell,
    write_run_script,
)

_IMAGE = "vault.habana.ai/gaudi-docker/1.24.1/ubuntu24.04/habanalabs/vllm-0.26.0-ptupstream-2.11.0:latest"
_QUANTIZATION_FILE = "vllm-fp8.json"
# vLLM names its layers differently, so it cannot use the recorded ranges. Dynamic scaling needs none.
_DYNAMIC_FP8 = {
    "mode": "QUANTIZE",
    "observer": "maxabs",
    "dynamic_quantization": True,
    "scale_method": "act_maxabs_pcs_pow2_weight_maxabs_pts_pow2_hw",
    "scale_format": "CONST",
    "blocklist": {"types": ["KVCache", "VLLMKVCache", "Matmul", "B2BMatmul"]},
    "dump_stats_path": "",
}
_USAGE = f"""```sh
sh serve.sh            # where vllm-gaudi is installed; further arguments go to `vllm serve`
python run.py bench    # where optimum-habana is installed, as it was for the study
```

`serve.sh` answers OpenAI's clients at `http://127.0.0.1:{PORT}/v1`. `bench` repeats the trial's measurement with the
same code. The two need different releases of transformers, and so environments of their own."""
_ANOTHER_ENGINE = (
    "Throughput, latencies and peak memory were measured on optimum-habana, and vLLM is another engine: none of them "
    "carries over. vLLM is given dtype, tp_degree, batch_size and the context; the other knobs and the study's "
    "variables have no counterpart there."
)
_ANOTHER_FP8 = (
    "The perplexity does not carry over either: the trial used recorded FP8 scales, while vLLM finds its scales as it "
    "runs and keeps its KV cache in bf16. To use recorded scales, calibrate with vllm-gaudi's own script, and name its "
    "file in QUANT_CONFIG."
)


def write(name: str, settings: RuntimeSettings, variables: Mapping[str, str | None], output: Path) -> Deployment:
    copy_code(output, "runtime/frameworks", "gaudi/runtime", "runtime/launch.py", "runtime/serving/integrity.py")
    write_run_script(output, "compile_backends.gaudi.runtime.worker")
    command = [
        *("vllm", "serve", MODEL_FOLDER, f"--served-model-name={name}", f"--port={PORT}", "--block-size=128"),
        f"--dtype={'float32' if settings.dtype == 'fp32' else 'bfloat16'}",
        f"--max-model-len={settings.max_context}",
        f"--max-num-seqs={settings.batch_size}",
        f"--tensor-parallel-size={settings.tp_degree}",
    ]
    environment, caveats = {}, [_ANOTHER_ENGINE]
    if settings.dtype == "fp8":
        (output / _QUANTIZATION_FILE).write_text(json.dumps(_DYNAMIC_FP8, indent=2) + "\n")
        command.append("--quantization=inc")
        environment["QUANT_CONFIG"] = _QUANTIZATION_FILE
        caveats.append(_ANOTHER_FP8)
    defaults = [f'export {variable}="${{{variable}:-{value}}}"' for variable, value in environment.items()]
    serve = shell.join([*VLLM_GUARD.install(output, LOOPBACK), *command, f"--host={LOOPBACK}"])
    shell.write_script(output / "serve.sh", ['cd "$(dirname "$0")" || exit', *defaults, f'exec {serve} "$@"'])
    container = Container(
        [*VLLM_GUARD.install(output, EVERY_ADDRESS), *command, f"--host={EVERY_ADDRESS}"],
        _IMAGE,
        variables=environment,
        api_key_variable=VLLM_GUARD.key_variable,
        checks_key=True,
    )
    recorded = {"runtime": asdict(settings), "variables": variables}
    return Deployment([], _USAGE, recorded, container, caveats, settings.max_context)
