"""Loads a compiled module's function and its inputs onto the devices."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import iree.runtime as rt
import numpy as np
from numpy.typing import NDArray

from compile_backends.harness import resident_peak_bytes
from compile_backends.iree.runtime.devices import GpuPeak, open_devices
from compile_backends.iree_module.runtime.call import ELEMENTS, CallSettings, InputTensor, read_input


class MismatchError(Exception):
    """The module does not have this function, or it takes other inputs or parameters."""


class LoadedFunction:
    def __init__(self, job: CallSettings) -> None:
        self._inputs: list[rt.HalBufferView | int | float] = []
        rt.flags.parse_flags(*job.runtime_flags)
        devices, instance = open_devices(job.driver, job.devices, job.allocator), rt.VmInstance()
        self._gpu_peak = None if job.driver == "local-task" else GpuPeak(job.driver, job.devices)
        self._device, module = devices[0], rt.VmModule.mmap(instance, job.module)
        self._function = _find_function(module, job.function)
        self._is_asynchronous = self._function.reflection.get("iree.abi.model") == "coarse-fences"
        parameters = rt.create_io_parameters_module(instance, *_providers(job.parameters))
        try:
            self._context = rt.VmContext(
                instance, [parameters, rt.create_hal_module(instance, devices=devices), module]
            )
        except (IndexError, RuntimeError) as error:
            if "NOT_FOUND" not in str(error) or "parameter" not in str(error):
                raise
            raise MismatchError(f"check `parameters`: {_gist(error)}") from error
        try:
            self._inputs = [self._to_device(read_input(text, seed)) for seed, text in enumerate(job.inputs)]
        except (OSError, ValueError) as error:
            if "RESOURCE_EXHAUSTED" in str(error):
                raise
            raise MismatchError(f"cannot read the inputs: {error}") from error

    def __del__(self) -> None:
        self._inputs.clear()  # IREE crashes if a buffer outlives its caching allocator

    def call(self) -> rt.VmVariantList:
        """Calls the function, and returns once the device has finished."""
        arguments, results = rt.VmVariantList(len(self._inputs) + 2), rt.VmVariantList(1)
        for value in self._inputs:
            if isinstance(value, rt.HalBufferView):
                arguments.push_ref(value.ref)
            elif isinstance(value, int):
                arguments.push_int(value)
            else:
                arguments.push_float(value)
        finished = rt.HalFence.create_at(self._device.create_semaphore(0), 1) if self._is_asynchronous else None
        if finished:
            arguments.push_ref(rt.HalFence(0).ref)
            arguments.push_ref(finished.ref)
        self._context.invoke(self._function, arguments, results)
        if finished:
            finished.wait()
        return results

    def outputs(self) -> list[NDArray[Any]]:
        """Calls the function once, and copies its outputs to the host."""
        try:
            results = self.call()
        except ValueError as error:
            if "INVALID_ARGUMENT" not in str(error):
                raise
            declared = self._function.reflection.get("iree.abi.declaration", self._function.name)
            raise MismatchError(f"{_gist(error)}. It is {declared}") from error
        return [self._result(results, number) for number in range(len(results))]

    def tensor_inputs(self) -> Iterator[NDArray[Any]]:
        """The inputs as they are now, which a call may have changed in place."""
        return (self._to_host(value) for value in self._inputs if isinstance(value, rt.HalBufferView))

    def peak_bytes(self) -> int | None:
        """The peak memory of the whole process on a CPU, or of the fullest GPU."""
        return self._gpu_peak.bytes if self._gpu_peak else resident_peak_bytes()

    def _to_device(self, value: InputTensor | int | float) -> rt.HalBufferView | int | float:
        if not isinstance(value, InputTensor):
            return value
        buffer = self._device.allocator.allocate_buffer_copy(
            memory_type=rt.MemoryType.DEVICE_LOCAL,
            allowed_usage=rt.BufferUsage.DEFAULT,
            device=self._device,
            buffer=np.ascontiguousarray(value.array).reshape(-1).view(np.uint8),  # as bytes: IREE knows few numpy types
        )
        assert isinstance(buffer, rt.HalBuffer)
        return rt.HalBufferView(buffer, list(value.array.shape), rt.HalElementType[ELEMENTS[value.element][1]])

    def _result(self, results: rt.VmVariantList, number: int) -> NDArray[Any]:
        result = results.get_variant(number)
        if isinstance(result, int | float):
            return np.array(result)
        return self._to_host(results.get_as_object(number, rt.HalBufferView))

    def _to_host(self, view: rt.HalBufferView) -> NDArray[Any]:
        as_bytes = rt.HalBufferView(view.get_buffer(), [view.byte_length], rt.HalElementType.UINT_8)
        raw: NDArray[Any] = rt.DeviceArray(self._device, as_bytes).to_host()
        types = [dtype for dtype, name in ELEMENTS.values() if rt.HalElementType[name] == view.element_type]
        return raw.view(types[0]).reshape(view.shape) if types else raw


def _find_function(module: rt.VmModule, wanted: str | None) -> rt.VmFunction:
    names = [name for name in module.function_names if not name.startswith("__") and not name.endswith("$async")]
    if function := module.lookup_function(wanted or (names[0] if len(names) == 1 else "main")):
        return function
    problem = f"there is no function {wanted!r}" if wanted else "`function` is needed"
    raise MismatchError(f"{problem}; it has {', '.join(names) or 'none'}")


def _providers(parameters: list[tuple[str, str]]) -> list[rt.ParameterProvider]:
    indexes: dict[str, rt.ParameterIndex] = defaultdict(rt.ParameterIndex)
    for scope, file in parameters:
        for name in [scope] if scope else ["", "model"]:  # exporters use either name for their only scope
            indexes[name].load(file)
    return [index.create_provider(scope=scope) for scope, index in indexes.items()]


def _gist(error: Exception) -> str:
    """The message of an IREE status, without its source location, code and trace."""
    return str(error).splitlines()[0].split("; while ")[0].split("; ", 1)[-1]
