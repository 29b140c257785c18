"""How Gaudi's Synapse and optimum-habana fail. `synStatus 26` can mean any failure, so it is no signature."""

from compile_backends.plugin import Blame, Depth, Outcome, Signature, any_of, log_figures

_ON_A_CARD = (
    "lower batch_size or the context, set prefill_logits to last, use dtype fp8, or raise tp_degree; "
    "HPU graphs hold memory too"
)
WITHOUT_THE_FORK = (
    "lazy mode and HPU graphs need Intel's fork of PyTorch: install that, or set `execution: torch_compile` in both "
    "the baseline and the space"
)

SIGNATURES = (
    Signature(
        Outcome.DEVICE_OOM,
        r"PT_DEVMEM Allocation failed|[Ww]orkspace Allocation of size|\[Out of device memory\]",
        _ON_A_CARD,
        figures=log_figures.sizes(r"size *:* *SIZE"),
    ),
    Signature(Outcome.DEVICE_OOM, r"ValidateSyncInputTensors tensor_data is empty", _ON_A_CARD, Depth.SYMPTOM),
    Signature(
        Outcome.DEVICE_BUSY,
        r"Device acquire failed|Device already acquired",
        "no card was free: see with `hl-smi` who holds it, and that this container can see it",
    ),
    Signature(
        Outcome.UNSUPPORTED,
        r"synNodeCreateWithId failed for node: \w*gemm",
        "the card refuses this matrix product. Gaudi2D cannot multiply in FP32, and CodeGen and GPT-Neo always cast "
        "their attention to FP32: keep it in bf16, or use gaudi2 or gaudi3 as the device",
    ),
    Signature(Outcome.UNSUPPORTED, r"synNodeCreateWithId failed for node|is not (?:yet )?supported on HPU"),
    Signature(
        Outcome.UNSUPPORTED,
        any_of(
            r"reuse_cache only supported by|please set (?:bucket_|use_cache)|is not compatible with PT_HPU_LAZY_MODE",
            r"is not supported for runtime scale patching",
        ),
        "these settings do not go together: change the one that the message names",
    ),
    Signature(Outcome.UNSUPPORTED, r"Stock PyTorch version \S+ is not supported in Lazy mode", WITHOUT_THE_FORK),
    Signature(
        Outcome.ENVIRONMENT,
        r"Invalid HABANA_VISIBLE_MODULES|[Hh]abana(?:labs)? driver (?:is )?not loaded",
        "check with `hl-smi` that the driver is loaded, and that HABANA_VISIBLE_MODULES names cards that exist",
        blame=Blame.DEVICE,
    ),
    Signature(
        Outcome.COMPILE_ERROR,
        r"Failed to load tpc kernel|Graph optimization failed pass",
        "the graph compiler has no kernel for a node: try another dtype or attention, or another Synapse release",
        Depth.SYMPTOM,
    ),
    Signature(Outcome.COMPILE_ERROR, r"Graph compile failed|Can not compile graph", depth=Depth.SYMPTOM),
)
