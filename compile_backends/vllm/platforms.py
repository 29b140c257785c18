"""What differs between the devices that vLLM runs on. Only the CPU has been run; the rest is from each source."""

from dataclasses import dataclass

from packaging.version import Version

Release = tuple[int, int]  # such as (0, 35); a patch release changes nothing that we plan with
OLDEST_RELEASE = (0, 15)
NEWEST_RELEASE = (0, 36)


@dataclass(frozen=True)
class VllmPlatform:
    image_pattern: str  # `{version}` stands for vLLM's version
    floats: tuple[str, ...]  # the formats of activations; the first replaces a checkpoint's that is not among them
    weight_formats: tuple[str, ...]  # what an unquantized checkpoint can be turned into as it loads
    cache_formats: dict[str, str]  # the quantized formats of the KV cache, each with vLLM's name for it
    newest_release: Release = NEWEST_RELEASE  # a plugin trails vLLM itself
    plugin: str | None = None  # the distribution that adds this platform to vLLM
    has_prompt_logprobs: bool = True  # without them, quality cannot be scored
    attention_backends: tuple[str, ...] = ()  # those worth trying besides the one that vLLM picks
    block_size: int | None = None  # the default, where the platform replaces vLLM's
    own_visible_devices: str | None = None  # the variable that a plugin lists its devices in, if not the vendor's usual

    def image(self, version: str) -> str:
        """The vendor's container image, for a version of vLLM such as 0.35.0."""
        return self.image_pattern.format(version=version)


_ALL_FLOATS, _FP8_CACHE = ("bf16", "fp16", "fp32"), {"fp8": "fp8"}

PLATFORMS = {  # keyed by the device's family
    "cpu": VllmPlatform("vllm/vllm-openai-cpu:v{version}", _ALL_FLOATS, (), _FP8_CACHE, block_size=128),
    "nvidia": VllmPlatform(
        "vllm/vllm-openai:v{version}",
        _ALL_FLOATS,
        ("fp8",),
        _FP8_CACHE,
        attention_backends=("FLASH_ATTN", "FLASHINFER", "TRITON_ATTN"),
    ),
    "amd": VllmPlatform(
        "vllm/vllm-openai-rocm:v{version}",
        _ALL_FLOATS,
        ("fp8",),
        _FP8_CACHE,
        attention_backends=("ROCM_ATTN", "TRITON_ATTN", "ROCM_AITER_FA", "ROCM_AITER_UNIFIED_ATTN"),
        block_size=16,
    ),
    "arc": VllmPlatform(
        "vllm/vllm-openai-xpu:v{version}",
        _ALL_FLOATS,
        ("fp8",),
        _FP8_CACHE,
        attention_backends=("FLASH_ATTN", "TRITON_ATTN"),
        block_size=64,
    ),
    "gaudi": VllmPlatform(
        "vault.habana.ai/gaudi-docker/1.24.1/ubuntu24.04/habanalabs/vllm-{version}-ptupstream-2.11.0:latest",
        ("bf16",),
        ("fp8",),
        {"fp8": "fp8_inc"},
        newest_release=(0, 26),
        plugin="vllm-gaudi",
        block_size=128,
    ),
    "neuron": VllmPlatform(
        "public.ecr.aws/neuron/pytorch-inference-vllm-neuronx:0.24.0.1.1.0-neuronx-py313-sdk2.32.0-ubuntu24.04",
        ("bf16",),
        (),
        _FP8_CACHE,
        newest_release=(0, 24),
        plugin="vllm-neuron",
        has_prompt_logprobs=False,
        block_size=32,
        own_visible_devices="NEURON_VISIBLE_DEVICES",
    ),
    "qaic": VllmPlatform(
        "ghcr.io/quic/cloud_ai_inference_vllm:1.21.4.0",
        ("fp16",),
        ("mx6",),
        {"int8": "mxint8"},
        newest_release=(0, 23),
        plugin="vllm-qaic",
        has_prompt_logprobs=False,
    ),
}


def parse_release(version: str) -> Release:
    """Reads a version such as 0.35.0, v0.19 or 0.32.0+cpu. Raises ValueError for one that we cannot plan for."""
    try:
        major, minor, *patch = Version(version.partition("-")[0]).release  # an image's tag may end in -cu130
    except ValueError:
        raise ValueError(f"{version!r} is not a release of vLLM; give one such as 0.35.0") from None
    if (release := (major, minor)) < OLDEST_RELEASE:
        advice = "" if patch else "; write all three numbers, because YAML reads 0.20 as 0.2"
        raise ValueError(f"vLLM {version} is older than {'.'.join(map(str, OLDEST_RELEASE))}, the oldest known{advice}")
    return release
