"""The files of a pytorch export."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path

from compile_backends.plugin import (
    SERVE_COMMAND,
    Capacity,
    Container,
    Deployment,
    ServedModel,
    Subject,
    package_versions,
)
from compile_backends.pytorch.runtime.settings import MODEL_FOLDER, TorchSettings
from compile_backends.pytorch.toolchain import BUILD
from search_spaces.model.files import CONFIG, WEIGHT_INDEX, weight_files

# The server's own pins must give way to what the interpreter's transformers needs.
_SHARED_WITH_SERVER = ("numpy", "tokenizers", "jinja2")
_IPEX_LLM_IMPORTS = ("py-cpuinfo", "protobuf", "sentencepiece", "tabulate")  # ipex-llm does not declare them


def served_model(
    subject: Subject, converted: Path | None, settings: TorchSettings, variables: Mapping[str, str | None]
) -> ServedModel:
    """`converted` is the folder of the converted weights. Without one, the checkpoint is served as it is."""
    assert subject.model is not None
    folder = converted or subject.model.folder()
    files = folder.iterdir() if converted else (*weight_files(folder), folder / CONFIG, folder / WEIGHT_INDEX)
    return ServedModel(
        subject.model,
        "compile_backends.pytorch.runtime.served",
        ["runtime/frameworks", "runtime/cards/gpus.py", "pytorch/runtime"],
        {f"{MODEL_FOLDER}/{file.name}": file for file in files if file.is_file()},
        Capacity(settings.batch_size, settings.max_context),
        {
            "runtime": asdict(settings),
            "longest_tuned_prompt": subject.workload.hardest.input_tokens,
            "variables": variables,
        },
        is_planned=subject.device.is_cpu,
    )


def write(subject: Subject, served: ServedModel, versions: Mapping[str, str], output: Path) -> Deployment:
    settings = TorchSettings(**served.settings["runtime"])
    is_stock = settings.loader == "bitsandbytes"
    unused = {BUILD, "ipex-llm" if is_stock else "bitsandbytes"}
    if settings.dtype == settings.compute_dtype:
        unused.add("bitsandbytes")
    more = package_versions(
        subject.python, [], [*_SHARED_WITH_SERVER, *(() if is_stock else _IPEX_LLM_IMPORTS)], advice=""
    )
    resources = {"cpu": settings.num_cores or 1} if subject.device.is_cpu else {}
    pinned = {name: version for name, version in {**versions, **more}.items() if name not in unused}
    container = Container(SERVE_COMMAND, resources=resources)
    deployment = served.export(output, pinned, container, _caveats(settings, versions.get(BUILD)))
    return replace(deployment, context=settings.longest_sequence)


def _caveats(settings: TorchSettings, build: str | None) -> list[str]:
    caveats = []
    if build:
        caveats.append(
            f"It was measured on PyTorch's {build} build, and requirements.txt alone gets the default one. "
            "Install that build first, as PyTorch's site describes; pip then keeps it."
        )
    if settings.device == "xpu":
        caveats.append("The Dockerfile's base image lacks Intel's GPU runtime: replace it with one that has it.")
    if settings.torch_compile:
        caveats.append("The first request waits for torch.compile, which needs a C++ compiler; the image has none.")
    return caveats
