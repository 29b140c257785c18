"""Sizes a quantized checkpoint from its `quantization_config`: how each method stores a matrix, and which ones."""

import fnmatch
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from search_spaces.arithmetic import ceil_div
from search_spaces.errors import InputError
from search_spaces.shapes.fields import Fields
from search_spaces.shapes.shape import LAYER_MATRICES, ModelShape, Quantization, Role, ScaleGroup, WeightTensor

QuantizationConfig = Mapping[str, Any]
_WHOLE = 2**62  # a block that spans a whole row or column
_SKIP_LISTS = (
    *("modules_to_not_convert", "ignored_layers", "ignore"),
    *("exclude", "exclude_modules", "llm_int8_skip_modules"),
)

# A checkpoint puts one of these before the names of its language model's modules.
_PREFIXES = ("", "model.", "model.language_model.", "language_model.", "language_model.model.", "backbone.")
_ANY_PREFIX = re.compile(r"^((model|language_model|backbone|transformer|decoder|thinker)\.)+")


def quantization_method(config: Mapping[str, Any]) -> str | None:
    """The method that the checkpoint was quantized with, or None if its config names none."""
    settings = _settings(config)
    if not settings:
        return None
    method = str(settings.get("quant_method") or "").lower()
    if method.startswith("modelopt") or "quant_algo" in settings:
        return "modelopt"
    return method or ("bitsandbytes" if settings.keys() & {"load_in_4bit", "load_in_8bit"} else "an unnamed method")


def asks_for_fp8_cache(config: Mapping[str, Any]) -> bool:
    """Whether the checkpoint was calibrated for an fp8 KV cache, and says so."""
    settings = _settings(config)
    scheme = settings.get("kv_cache_scheme") or settings.get("kv_cache_quant_algo")
    return bool(scheme.get("num_bits") == 8 if isinstance(scheme, dict) else str(scheme).lower() == "fp8")


def quantized(shape: ModelShape, config: Mapping[str, Any]) -> ModelShape:
    """Gives each quantized matrix its stored size. Raises InputError if the config does not tell the sizes."""
    if not (method := quantization_method(config)):
        return shape
    try:
        recipe = read_recipe(method, _settings(config))
        schemes = [(tensor, recipe.scheme(tensor)) for tensor in shape.tensors]
        tensors = tuple(scheme.applied_to(tensor) if scheme else tensor for tensor, scheme in schemes)
        if any(scheme and not 0 < scheme.bits <= 16 for _, scheme in schemes):
            raise ValueError("the bits of a weight are not between 1 and 16")
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, re.error) as error:
        detail = f"{error} is missing or not known" if isinstance(error, KeyError) else error
        raise InputError(
            f"cannot size weights quantized with {method} from the quantization_config ({detail});"
            " give the model's folder or Hub id, so that its safetensors headers can be read"
        ) from error
    parameters: Counter[str] = Counter()
    for tensor, scheme in schemes:
        if scheme:
            parameters[scheme.dtype] += tensor.parameters
    if not parameters:  # only the activations or the cache are quantized
        return shape
    return replace(shape, tensors=tensors, quantization=Quantization(method, parameters.most_common(1)[0][0]))


def _settings(config: Mapping[str, Any]) -> QuantizationConfig:
    found = (part[name] for part in Fields(config).nesting() for name in ("quantization_config", "compression_config"))
    settings: QuantizationConfig = next((each for each in found if each and isinstance(each, dict)), {})
    nested = settings.get("quantization")  # ModelOpt's own layout
    return {**settings, **nested} if isinstance(nested, dict) else settings


class ModuleList:
    """An entry is a regular expression after "re:", a pattern with "*", or whole parts of a dotted name."""

    def __init__(self, entries: Iterable[str] | None) -> None:
        self._parts: set[str] = set()
        self._patterns: list[re.Pattern[str]] = []
        for entry in entries or ():
            if entry.startswith("re:"):
                self._patterns.append(re.compile(entry.removeprefix("re:")))
            elif "*" in entry:
                self._patterns.append(re.compile(f"{fnmatch.translate(entry)}|{fnmatch.translate(entry + '.*')}"))
            else:
                self._parts.add(_ANY_PREFIX.sub("", entry.removesuffix(".weight").strip(".")))

    def __contains__(self, name: str) -> bool:
        # Checkpoints stack a layer's experts or number them. The first one stands for all.
        return any(map(self._matches, {name, name.replace(".experts.", ".experts.0.")}))

    def _matches(self, name: str) -> bool:
        parts = name.split(".")
        runs = (".".join(parts[start:end]) for end in range(len(parts) + 1) for start in range(end))
        if self._parts and not self._parts.isdisjoint(runs):
            return True
        return any(pattern.match(prefix + name) for pattern in self._patterns for prefix in _PREFIXES)


@dataclass(frozen=True)
class Scheme:
    dtype: str
    bits: int
    scale_bytes: float  # the scale and zero point of one block
    block_rows: int = 1
    block_columns: int = _WHOLE
    column_bytes: int = 0  # GPTQ records the group of each column

    def size_bytes(self, rows: int, columns: int) -> float:
        blocks = ceil_div(rows, self.block_rows) * ceil_div(columns, self.block_columns)
        return rows * columns * self.bits / 8 + blocks * self.scale_bytes + columns * self.column_bytes

    def applied_to(self, tensor: WeightTensor) -> WeightTensor:
        group = ScaleGroup(self.dtype, self.block_columns) if self.block_columns < tensor.columns else None
        return replace(tensor, stored_bytes=self.size_bytes(tensor.rows, tensor.columns), scale_group=group)


@dataclass(frozen=True)
class Recipe:
    """The first rule that names a matrix decides its scheme. Otherwise `usual` applies, if the role is in `roles`."""

    usual: Scheme | None
    roles: frozenset[Role] = LAYER_MATRICES
    rules: list[tuple[ModuleList, Scheme | None]] = field(default_factory=list)

    def scheme(self, tensor: WeightTensor) -> Scheme | None:
        if tensor.role == Role.SMALL:
            return None
        usual = self.usual if tensor.role in self.roles else None
        return next((scheme for modules, scheme in self.rules if tensor.name in modules), usual)


def read_recipe(method: str, settings: QuantizationConfig) -> Recipe:
    """Raises KeyError for a method or a format that is not known."""
    recipe = _METHODS[method](settings)
    skipped = ModuleList(entry for name in _SKIP_LISTS for entry in settings.get(name) or ())
    return Recipe(recipe.usual, recipe.roles, [(skipped, None), *recipe.rules])


_FP8_BY_TENSOR, _FP8_BY_ROW, _INT8_BY_ROW = Scheme("fp8", 8, 4, _WHOLE), Scheme("fp8", 8, 4), Scheme("int8", 8, 4)
_MXFP4, _MXFP8, _NVFP4 = Scheme("mxfp4", 4, 1, 1, 32), Scheme("mxfp8", 8, 1, 1, 32), Scheme("nvfp4", 4, 1, 1, 16)
_WITH_HEAD = LAYER_MATRICES | {Role.HEAD}


def _grouped(bits: int, group: int | None, *, zero_point: bool = True, column_bytes: int = 0) -> Scheme:
    """Integers with a 16-bit scale for each group of a row. A group size of -1 means the whole row."""
    columns = group if group and group > 0 else _WHOLE
    return Scheme(f"int{bits}", bits, 2 + zero_point * bits / 8, 1, columns, column_bytes)


def _fp8(settings: QuantizationConfig) -> Recipe:
    block = settings.get("weight_block_size")
    rules = _by_scheme({"experts": _MXFP4} if settings.get("expert_dtype") == "fp4" else {})
    return Recipe(Scheme("fp8", 8, 4, block[0], block[1]) if block else _FP8_BY_TENSOR, rules=rules)


def _awq(settings: QuantizationConfig) -> Recipe:
    bits, group = settings.get("bits", settings.get("w_bit", 4)), settings.get("q_group_size", 128)
    return Recipe(_grouped(bits, settings.get("group_size", group)))


def _gptq(settings: QuantizationConfig) -> Recipe:
    """Also AutoRound, which packs alike and lists its exceptions in `extra_config`."""

    def scheme(changes: QuantizationConfig) -> Scheme | None:
        given = {"group_size": 128, **settings, **changes}
        return _grouped(given["bits"], given["group_size"], column_bytes=4) if given["bits"] < 16 else None

    rules = [
        (ModuleList(["re:" + pattern.removeprefix("+:").removeprefix("-:")]), None if pattern[0] == "-" else scheme(to))
        for pattern, to in (settings.get("dynamic") or {}).items()
    ]
    rules += _by_scheme({name: scheme(changes) for name, changes in (settings.get("extra_config") or {}).items()})
    if only := settings.get("modules_in_block_to_quantize"):
        return Recipe(None, rules=[*rules, (ModuleList(name for names in only for name in names), scheme({}))])
    return Recipe(scheme({}), _WITH_HEAD if settings.get("lm_head") else LAYER_MATRICES, rules)


def _bitsandbytes(settings: QuantizationConfig) -> Recipe:
    if not settings.get("load_in_4bit", settings.get("_load_in_4bit")):
        return Recipe(_INT8_BY_ROW)
    # Double quantization stores each scale in a byte, with an fp32 scale for every 256 of them.
    scale_bytes = 1 + 4 / 256 if settings.get("bnb_4bit_use_double_quant") else 4
    return Recipe(Scheme(settings.get("bnb_4bit_quant_type", "fp4"), 4, scale_bytes, 1, 64))


def _compressed_tensors(settings: QuantizationConfig) -> Recipe:
    if (sparse := (settings.get("sparsity_config") or {}).get("format", "dense")) != "dense":
        raise KeyError(sparse)
    usual, rules = None, []
    for group in settings["config_groups"].values():
        scheme = _compressed_scheme(group.get("weights"), group.get("format") or settings.get("format"))
        targets = ["re:.*embed_tokens" if target == "Embedding" else target for target in group["targets"]]
        usual = scheme if "Linear" in targets else usual
        rules.append((ModuleList(targets), scheme))
    return Recipe(usual, _WITH_HEAD, rules)


def _compressed_scheme(weights: QuantizationConfig | None, layout: str | None) -> Scheme | None:
    if not weights or layout == "dense":
        return None
    bits, group = weights["num_bits"], weights.get("group_size")
    if weights.get("type", "int") == "int":
        return _grouped(bits, group, zero_point=not weights.get("symmetric", True))
    if bits == 4:
        return _MXFP4 if group == _MXFP4.block_columns else _NVFP4
    if block := weights.get("block_structure"):
        return Scheme("fp8", 8, 2, block[0], block[1])
    if group == _MXFP8.block_columns:
        return _MXFP8
    return Scheme("fp8", 8, 2, _WHOLE if weights.get("strategy") == "tensor" else 1, group or _WHOLE)


_MODELOPT = {
    **dict.fromkeys(("NVFP4", "NVFP4_AWQ", "W4A16_NVFP4", "W4A8_NVFP4_FP8"), _NVFP4),
    **dict.fromkeys(("MXFP4", "W4A8_MXFP4_FP8", "W4A16_MXFP4"), _MXFP4),
    **dict.fromkeys(("W4A16_AWQ", "W4A8_AWQ"), Scheme("int4", 4, 4, 1, 128)),
    **dict.fromkeys(("W8A16", "W8A8_SQ_PER_CHANNEL"), _INT8_BY_ROW),
    "FP8": _FP8_BY_TENSOR,
    "FP8_PER_CHANNEL_PER_TOKEN": _FP8_BY_ROW,
    "FP8_PB_WO": Scheme("fp8", 8, 4, 128, 128),
    "MXFP8": _MXFP8,
}


def _modelopt(settings: QuantizationConfig) -> Recipe:
    if layers := settings.get("quantized_layers"):
        return Recipe(None, rules=_by_scheme({name: _MODELOPT[its["quant_algo"]] for name, its in layers.items()}))
    if algorithm := settings.get("quant_algo"):
        return Recipe(_MODELOPT[algorithm])
    return _compressed_tensors(settings) if "config_groups" in settings else Recipe(None)


def _quark(settings: QuantizationConfig) -> Recipe:
    def scheme(entry: QuantizationConfig) -> Scheme | None:
        if not (weight := entry.get("weight")):
            return None
        if weight["dtype"] in ("int4", "uint4"):
            return _grouped(4, weight.get("group_size"))
        return {"fp8_e4m3": _FP8_BY_ROW, "fp8_e5m2": _FP8_BY_ROW, "int8": _INT8_BY_ROW, "fp4": _MXFP4}[weight["dtype"]]

    rules = _by_scheme({name: scheme(entry) for name, entry in (settings.get("layer_quant_config") or {}).items()})
    return Recipe(scheme(settings["global_quant_config"]), _WITH_HEAD, rules)


def _by_scheme(schemes: Mapping[str, Scheme | None]) -> list[tuple[ModuleList, Scheme | None]]:
    """One rule for each scheme, because a config may name tens of thousands of modules."""
    names = defaultdict(list)
    for name, scheme in schemes.items():
        names[scheme].append(name)
    return [(ModuleList(modules), scheme) for scheme, modules in names.items()]


_METHODS: dict[str, Callable[[QuantizationConfig], Recipe]] = {
    "auto-round": _gptq,
    "awq": _awq,
    "bitsandbytes": _bitsandbytes,
    "compressed-tensors": _compressed_tensors,
    "fbgemm_fp8": lambda _: Recipe(_FP8_BY_ROW),
    "fp8": _fp8,
    "gptq": _gptq,
    "modelopt": _modelopt,
    "mxfp4": lambda _: Recipe(_MXFP4, frozenset({Role.EXPERT})),
    "mxfp8": lambda _: Recipe(_MXFP8),
    "nvfp4": lambda _: Recipe(_NVFP4),
    "quark": _quark,
}
