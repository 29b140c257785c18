"""Writes a tuning spec: a transform library that finds operations by their shapes, and says how to tile them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

_OPERATION, _PARAMETER, _VALUE = "!transform.any_op", "!transform.any_param", "!transform.any_value"
DYNAMIC = -1  # in the sizes of a loop


@dataclass(frozen=True)
class TilingRule:
    conditions: Sequence[str]  # statements about %op, which fail unless it is the operation to tile
    pipeline: str
    subgroups: int
    lowering: Mapping[str, object]
    options: str = ""  # of the pipeline
    attributes: Mapping[str, str] = field(default_factory=dict)  # more attributes for the operation


def is_contraction(element: str, rows: Sequence[int], outputs: int, depth: Sequence[int]) -> list[str]:
    types = f"lhs_type = {element}, rhs_type = {element}, output_type = f32"
    loops = {"batch": [], "rows": list(rows), "outputs": [outputs], "depth": list(depth)}
    return [
        f"%{', %'.join(loops)} = transform.iree.match.contraction %op, {types} : {_OPERATION} -> !transform.param<i64>",
        *(f"transform.iree.match.dims_equal %{name}, {sizes} : !transform.param<i64>" for name, sizes in loops.items()),
    ]


def is_attention(element: str, ranks: Sequence[int]) -> list[str]:
    """`ranks` are those of the queries, the keys and the mask."""
    conditions = [f'transform.match.operation_name %op ["iree_linalg_ext.online_attention"] : {_OPERATION}']
    for operand, rank, held in zip((0, 1, 4), ranks, (element, element, "i8"), strict=True):
        conditions += [
            f"%in{operand} = transform.get_operand %op[{operand}] : ({_OPERATION}) -> {_VALUE}",
            f"transform.iree.match.cast_compatible_type %in{operand} = tensor<{'?x' * rank}{held}> : {_VALUE}",
        ]
    return conditions


def lowering_config(fields: Mapping[str, object]) -> str:
    return f"#iree_gpu.lowering_config<{{{', '.join(f'{name} = {value}' for name, value in fields.items())}}}>"


def write_spec(rules: Sequence[TilingRule], subgroup_size: int) -> str:
    pairs = ", ".join(f"@match_{number} -> @apply_{number}" for number in range(len(rules)))
    entry = _sequence(
        f"@__kernel_config(%root: {_OPERATION} {{transform.consumed}}) -> {_OPERATION} "
        "attributes {iree_codegen.tuning_spec_entrypoint}",
        f"%tuned = transform.foreach_match in %root {pairs} : ({_OPERATION}) -> {_OPERATION}",
        f"transform.yield %tuned : {_OPERATION}",
    )
    body = "".join(_rule(number, rule, subgroup_size) for number, rule in enumerate(rules)) + entry
    marks = "transform.with_named_sequence, iree_codegen.tuning_spec_with_default_entrypoint"
    return f"module attributes {{{marks}}} {{\n{body}}}\n"


def _rule(number: int, rule: TilingRule, subgroup_size: int) -> str:
    threads = rule.subgroups * subgroup_size
    translation = (
        f"#iree_codegen.translation_info<pipeline = #iree_gpu.pipeline<{rule.pipeline}> "
        f"workgroup_size = [{threads}, 1, 1] subgroup_size = {subgroup_size}, {{{rule.options}}}>"
    )
    info = f"lowering_config = {lowering_config(rule.lowering)}, translation_info = {translation}"
    annotations = []
    for name, value in {"compilation_info": f"#iree_codegen.compilation_info<{info}>", **rule.attributes}.items():
        annotations.append(f"%{name} = transform.param.constant {value} -> {_PARAMETER}")
        annotations.append(f'transform.annotate %op "{name}" = %{name} : {_OPERATION}, {_PARAMETER}')
    argument = f"(%op: {_OPERATION} {{transform.readonly}})"
    found = f"transform.yield %op : {_OPERATION}"
    match = _sequence(f"@match_{number}{argument} -> {_OPERATION}", *rule.conditions, found)
    return match + _sequence(f"@apply_{number}{argument}", *annotations, "transform.yield")


def _sequence(signature: str, *statements: str) -> str:
    return f"  transform.named_sequence {signature} {{\n" + "".join(f"    {line}\n" for line in statements) + "  }\n"
