"""How each quantization method stores a matrix, and which matrices it applies to, from a `quantization_config`."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from search_spaces.common.arithmetic import ceil_div
from search_spaces.shapes.module_names import ModuleList
from search_spaces.shapes.shape import LAYER_MATRICES, Role, ScaleGroup, Tensor

Settings = Mapping[str, Any]
_WHOLE = 2**62  # a block that spans a whole row or column
_SKIP_LISTS = (
    *("modules_to_not_convert", "ignored_layers", "ignore"),
    *("exclude", "exclude_modules", "llm_int8_skip_modules"),
)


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

    def applied_to(self, tensor: Tensor) -> Tensor:
        group = ScaleGroup(self.dtype, self.block_columns) if self.block_columns < tensor.columns else None
        return replace(tensor, stored_bytes=self.size_bytes(tensor.rows, tensor.columns), scale_group=group)


@dataclass(frozen=True)
class Recipe:
    """The first rule that names a matrix decides its scheme. Otherwise `usual` applies, if the role is in `roles`."""

    usual: Scheme | None
    roles: frozenset[Role] = LAYER_MATRICES
    rules: list[tuple[ModuleList, Scheme | None]] = field(default_factory=list)

    def scheme(self, tensor: Tensor) -> Scheme | None:
        if tensor.role == Role.SMALL:
            return None
        usual = self.usual if tensor.role in self.roles else None
        return next((scheme for modules, scheme in self.rules if tensor.name in modules), usual)


def read_recipe(method: str, settings: Settings) -> Recipe:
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


def _fp8(settings: Settings) -> Recipe:
    block = settings.get("weight_block_size")
    rules = _by_scheme({"experts": _MXFP4} if settings.get("expert_dtype") == "fp4" else {})
    return Recipe(Scheme("fp8", 8, 4, block[0], block[1]) if block else _FP8_BY_TENSOR, rules=rules)


def _awq(settings: Settings) -> Recipe:
    bits, group = settings.get("bits", settings.get("w_bit", 4)), settings.get("q_group_size", 128)
    return Recipe(_grouped(bits, settings.get("group_size", group)))


def _gptq(settings: Settings) -> Recipe:
    """Also AutoRound, which packs alike and lists its exceptions in `extra_config`."""

    def scheme(changes: Settings) -> Scheme | None:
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


def _bitsandbytes(settings: Settings) -> Recipe:
    if not settings.get("load_in_4bit", settings.get("_load_in_4bit")):
        return Recipe(_INT8_BY_ROW)
    # Double quantization stores each scale in a byte, with an fp32 scale for every 256 of them.
    scale_bytes = 1 + 4 / 256 if settings.get("bnb_4bit_use_double_quant") else 4
    return Recipe(Scheme(settings.get("bnb_4bit_quant_type", "fp4"), 4, scale_bytes, 1, 64))


def _compressed_tensors(settings: Settings) -> Recipe:
    if (sparse := (settings.get("sparsity_config") or {}).get("format", "dense")) != "dense":
        raise KeyError(sparse)
    usual, rules = None, []
    for group in settings["config_groups"].values():
        scheme = _compressed_scheme(group.get("weights"), group.get("format") or settings.get("format"))
        targets = ["re:.*embed_tokens" if target == "Embedding" else target for target in group["targets"]]
        usual = scheme if "Linear" in targets else usual
        rules.append((ModuleList(targets), scheme))
    return Recipe(usual, _WITH_HEAD, rules)


def _compressed_scheme(weights: Settings | None, layout: str | None) -> Scheme | None:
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


def _modelopt(settings: Settings) -> Recipe:
    if layers := settings.get("quantized_layers"):
        return Recipe(None, rules=_by_scheme({name: _MODELOPT[its["quant_algo"]] for name, its in layers.items()}))
    if algorithm := settings.get("quant_algo"):
        return Recipe(_MODELOPT[algorithm])
    return _compressed_tensors(settings) if "config_groups" in settings else Recipe(None)


def _quark(settings: Settings) -> Recipe:
    def scheme(entry: Settings) -> Scheme | None:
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


_METHODS: dict[str, Callable[[Settings], Recipe]] = {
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
