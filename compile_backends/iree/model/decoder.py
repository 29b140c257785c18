"""The module of a decoder: the functions that `runtime.model` calls."""

from compile_backends.iree.kernels.cpu.paged_attention import PagedAttention
from compile_backends.iree.kernels.cpu.panel_linear import PanelLinear
from compile_backends.iree.kernels.gathered_attention import GatheredAttention
from compile_backends.iree.kernels.gpu.attention import GpuAttention
from compile_backends.iree.kernels.gpu.linear import GpuLinear
from compile_backends.iree.kernels.gpu.step import decode_inputs, next_table, prefill_inputs, whole_tiles
from compile_backends.iree.kernels.operands import Attention, Linear, Matrix
from compile_backends.iree.kernels.tensor_linear import TensorLinear, argmax, embed, take_rows
from compile_backends.iree.mlir.module import Module, Tensors
from compile_backends.iree.mlir.tensors import Tensor, TensorType, distinct_zeros, side_by_side, tabulate
from compile_backends.iree.mlir.values import F32, I32, TYPES, Value, minimum
from compile_backends.iree.model.layer import Layer
from compile_backends.iree.model.plan import ModulePlan
from compile_backends.iree.weights.layout import Array, layer_key, outer_key


def write_module(plan: ModulePlan) -> str:
    decoder, model = _Decoder(plan), plan.weights.model
    hidden, rows = TensorType((None, model.hidden), TYPES[plan.operand]), TensorType((None,), I32)
    logits = TensorType((None, model.vocabulary), TYPES[plan.operand])
    module = decoder.module
    module.export("allocate", decoder.allocate, slots=None)
    if plan.on_gpu:
        table = TensorType((None, None), I32)
        module.export("prefill", lambda table: decoder.prefill(**prefill_inputs(plan, table)), table=table)
        module.export(
            "decode", lambda **given: decoder.decode(**decode_inputs(plan, **given)), table=table, buckets=None
        )
        module.export("next_table", next_table, table=table, tokens=rows)
        module.export("logits", lambda hidden: decoder.logits(_in_whole_tiles(hidden)), hidden=hidden)
    else:
        module.export("prefill", decoder.prefill, **_step_types(plan, batch=None, length=None))
        module.export("decode", decoder.decode, **_step_types(plan, batch=plan.decode_batch, length=1))
        module.export("logits", decoder.logits, hidden=hidden)
    module.export("take_hidden", take_rows, x=hidden, rows=rows)
    module.export("take_logits", take_rows, x=logits, rows=rows)
    module.export("argmax", argmax, logits=logits)
    return str(module)


def _in_whole_tiles(x: Tensor) -> Tensor:
    return tabulate((whole_tiles(x.shape[0]), x.width), lambda row, column: x[minimum(row, x.shape[0] - 1), column])


def _step_types(plan: ModulePlan, batch: int | None, length: int | None) -> dict[str, TensorType]:
    tokens = batch and length and batch * length
    return {
        "tokens": TensorType((tokens,), I32),
        "slots": TensorType((tokens,), I32),  # where in the cache each token goes
        "rotation": TensorType((tokens, plan.weights.model.head_size), F32),  # cosines, then sines
        "positions": TensorType((batch, length), I32),
        "pages": TensorType((batch, None), I32),
    }


def _operations(plan: ModulePlan, module: Module) -> tuple[Linear, Attention]:
    epsilon = plan.weights.model.norm_epsilon
    if plan.on_gpu:
        return GpuLinear(TYPES[plan.operand], epsilon, plan.weights.devices), GpuAttention(plan)
    linear = PanelLinear(module, plan.vectors, epsilon) if plan.vectors else TensorLinear(TYPES[plan.operand], epsilon)
    return linear, PagedAttention(module, plan) if plan.attention == "paged" else GatheredAttention(plan)


class _Decoder:
    def __init__(self, plan: ModulePlan) -> None:
        self.plan, self.layout, self.module = plan, plan.weights, Module(queued=plan.on_gpu)
        self.devices = range(plan.weights.devices)
        self.linear, self.attention = _operations(plan, self.module)

    def prefill(self, tokens: Tensor, **step: Tensor) -> Tensor:
        return self._hidden_states("prefill", tokens, step)

    def decode(self, tokens: Tensor, **step: Tensor) -> Tensor:
        return self.logits(self._hidden_states("decode", tokens, step))

    def logits(self, hidden: Tensor) -> Tensor:
        def shard(device: int) -> Tensor:
            head = Matrix.among(self._outer_weights(device), self.layout.head)
            return self.linear.project(hidden.moved(0, device), head).to(TYPES[self.plan.operand]).moved(device, 0)

        return side_by_side([shard(device) for device in self.devices], self.layout.model.vocabulary)

    def _embed(self, tokens: Tensor) -> Tensor:
        def shard(device: int) -> Tensor:
            table = Matrix.among(self._outer_weights(device), self.layout.embedding)
            return embed(tokens.moved(0, device), table, device * table.layout.outputs).moved(device, 0)

        first, *others = map(shard, self.devices)
        return sum(others, first)

    def allocate(self, slots: Value) -> None:
        for layer in range(self.layout.model.layers):
            for device in self.devices:
                for name, plane in self.plan.cache_planes.items():
                    zeros = distinct_zeros(slots, plane.shape, TYPES[plane.element])
                    self.module.store(layer_key(layer, device, name), zeros, device)

    def _hidden_states(self, phase: str, tokens: Tensor, step: Tensors) -> Tensor:
        steps = [{name: t.moved(0, device) for name, t in step.items()} for device in self.devices]
        x = self._embed(tokens)
        for layer, window in enumerate(self.layout.model.windows):
            shards = [steps[device] | self._layer_tensors(layer, device) for device in self.devices]
            x = (
                self._shared_layer(phase, x, window, shards)
                if self.plan.shared_layer
                else self._layer(x, window, shards)
            )
            for device, held in enumerate(shards):
                for name in self.plan.cache_planes:
                    self.module.store(layer_key(layer, device, name), held[name], device)
        return self.linear.norm(x, self._outer_weights(0)["final_norm"])

    def _layer(self, x: Tensor, window: int | None, shards: list[Tensors]) -> Tensor:
        return Layer(self.layout, self.linear, self.attention, window, shards)(x)

    def _shared_layer(self, phase: str, x: Tensor, window: int | None, shards: list[Tensors]) -> Tensor:
        planes = [(device, name) for device in self.devices for name in self.plan.cache_planes]

        def body(given: Tensors) -> Tensors:
            inner = [{name: given[f"{device}.{name}"] for name in held} for device, held in enumerate(shards)]
            result = self._layer(given["x"], window, inner)
            return {"x": result} | {f"{device}.{name}": inner[device][name] for device, name in planes}

        flat = {f"{device}.{name}": tensor for device, held in enumerate(shards) for name, tensor in held.items()}
        results = self.module.call(f"{phase}_layer_{window or 'full'}", body, {"x": x} | flat)
        for device, name in planes:
            shards[device][name] = results[f"{device}.{name}"]
        return results["x"]

    def _outer_weights(self, device: int) -> Tensors:
        arrays = self.layout.outer_arrays(device)
        return {name: self.module.parameter(outer_key(device, name), _type_of(arrays[name]), device) for name in arrays}

    def _layer_tensors(self, layer: int, device: int) -> Tensors:
        weights = {
            name: self.module.parameter(layer_key(layer, device, name), _type_of(array), device)
            for name, array in self.layout.layer_arrays(device).items()
        }
        return weights | {
            name: self.module.load(layer_key(layer, device, name), TensorType((None, *p.shape), TYPES[p.element]))
            for name, p in self.plan.cache_planes.items()
        }


def _type_of(array: Array) -> TensorType:
    return TensorType(array.shape, TYPES[array.element])
