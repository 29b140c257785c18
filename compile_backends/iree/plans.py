"""From a config to the plan of its module and the settings of its runtime."""

from typing import Any

from compile_backends.iree import gpu_knobs, speculation
from compile_backends.iree.cpu_knobs import has_panels, panel_fields, vector_plan
from compile_backends.iree.knobs import default_step_tokens, runtime_flags
from compile_backends.iree.model.architecture import Architecture
from compile_backends.iree.model.plan import MATRIX_SIDE, QUERY_TILE, ROW_TILE, ModulePlan
from compile_backends.iree.runtime.settings import IreeSettings, SchedulerSettings
from compile_backends.iree.targets import TARGETS
from compile_backends.iree.weights.layout import WeightLayout
from compile_backends.plugin import Config, Device, Subject
from search_spaces.arithmetic import ceil_div, round_up

_MATRIX_VECTOR_DEPTH = 512  # for other widths, IREE's matrix-vector kernels load single weights and spill registers


def layout_fields(config: Config, device: Device) -> dict[str, Any]:
    fields = {
        "dtype": config["dtype"],
        **panel_fields(config),
        "fused_projections": config["projections"] == "fused",
        "devices": config["tp_degree"],
    }
    if device.is_cpu:
        return fields
    return fields | {"dtype": gpu_knobs.stored_as(config["dtype"], device), "tile": ROW_TILE}


def module_plan(model: Architecture, subject: Subject, config: Config) -> ModulePlan:
    own_kernels = has_panels(config) and config["attention"] == "paged"
    return ModulePlan(
        weights=WeightLayout(model, **layout_fields(config, subject.device)),
        kv_dtype=gpu_knobs.stored_as(config["kv_dtype"], subject.device),
        attention=config["attention"],
        page_size=config["block_seq_stride"],
        # IREE's generated code is faster for a fixed batch size. Our kernels are not, so one module serves all sizes.
        decode_batch=None if own_kernels else decode_rows(subject.device, config, model.hidden),
        vectors=vector_plan(subject, config),
        shared_layer=config["layers"] == "shared",
        on_gpu=not subject.device.is_cpu,
    )


def decode_rows(device: Device, config: Config, hidden: int) -> int:
    """A GPU pads the batch for its matrix instructions, unless a matrix-vector product serves as well."""
    reads_well = config["dtype"] not in ("fp8", "mx6", "nf4") and hidden % _MATRIX_VECTOR_DEPTH == 0
    is_matrix_vector = config["batch_size"] == 1 and reads_well
    return round_up(config["batch_size"], 1 if device.is_cpu or is_matrix_vector else MATRIX_SIDE)


def runtime_settings(plan: ModulePlan, subject: Subject, config: Config) -> IreeSettings:
    return IreeSettings(
        driver=TARGETS[subject.device.family].driver,
        devices=plan.weights.devices,
        runtime_flags=runtime_flags(subject.device, config),
        allocator=config["allocator"],
        batch_size=config["batch_size"],
        decode_batch=plan.decode_batch and config["batch_size"],
        max_context=subject.workload.context,
        page_size=plan.page_size,
        prompt_multiple=plan.prompt_multiple,
        prefill_chunk=_full_batch_chunk(subject, config),
        prefill_logits=config["prefill_logits"],
        sampling=config["sampling"],
        vocabulary=plan.weights.model.vocabulary,
        rope_frequencies=list(plan.weights.model.rope_frequencies),
        query_tile=QUERY_TILE if plan.on_gpu else 0,
        context_bucket=config["context_bucket"] if plan.on_gpu else 0,
    )


def scheduler_settings(subject: Subject, config: Config) -> SchedulerSettings:
    """Keeps each step of the server within the memory that is predicted for a full batch."""
    longest_prompt = subject.workload.hardest.input_tokens
    full_call: int = config["batch_size"] * min(_full_batch_chunk(subject, config) or longest_prompt, longest_prompt)
    if subject.served:
        step = _served_step_tokens(subject, config)
    else:  # half of the trial's call leaves room for the sequences that decode in the same step
        step = min(default_step_tokens(subject.device), full_call // min(2, config["batch_size"]))
    stores_mask = config["attention"] == "plain" or (config["attention"] == "fused" and subject.device.is_cpu)
    pairs = full_call * longest_prompt if stores_mask else None
    return SchedulerSettings(step, pairs, config.get("prefix_caching", True), speculation.most_tokens(config))


def _served_step_tokens(subject: Subject, config: Config) -> int:
    """In a served study, `prefill_chunk` counts the prompt tokens of all the sequences in one step."""
    longest_prompt = subject.workload.hardest.input_tokens
    return int(min(config["prefill_chunk"] or longest_prompt, config["batch_size"] * longest_prompt))


def _full_batch_chunk(subject: Subject, config: Config) -> int:
    """In a served study, a full batch's call is as large as the server's largest step, so both need the same memory."""
    if not subject.served:
        return int(config["prefill_chunk"])
    return ceil_div(_served_step_tokens(subject, config), config["batch_size"]) + 1
