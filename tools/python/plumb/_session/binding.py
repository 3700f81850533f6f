"""IOBinding: the tensors of a session's run, which it reads and writes where they lie."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from numpy.typing import DTypeLike

from .. import _cuda
from .._cuda import DeviceTensor
from .._errors import InputError
from .._tensors import Array
from .options import RunOptions
from .values import OrtValue, is_gpu, tensor_at

if TYPE_CHECKING:
    from .session import InferenceSession


@dataclass(slots=True)
class _Output:
    value: OrtValue | None
    # The device on which a run allocates it, or None if the caller gave the memory.
    device: tuple[str, int] | None = None

    def receive(self, name: str, result: Array) -> None:
        """As in ONNX Runtime, what one run has allocated is overwritten by the next."""
        if self.value and self.value._tensor.shape == result.shape:
            self.value.update_inplace(result)
        elif self.device:
            self.value = OrtValue.ortvalue_from_numpy(result, *self.device)
        elif self.value:
            raise InputError(
                f"result '{name}' has the shape {list(result.shape)},"
                f" but the tensor that is bound to it has {self.value.shape()}"
            )


class IOBinding:
    def __init__(self, session: "InferenceSession") -> None:
        self._session = session
        self._inputs: dict[str, object] = {}
        self._outputs: dict[str, _Output] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue._tensor

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: int | DTypeLike,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        self._inputs[name] = tensor_at(device_type, device_id, element_type, shape, buffer_ptr)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._outputs[name] = _Output(ortvalue)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: int | DTypeLike | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        if buffer_ptr is None:
            device = ("cuda", device_id) if is_gpu(device_type) else ("cpu", 0)
            self._outputs[name] = _Output(None, device)
        elif element_type is None or shape is None:
            raise InputError(f"the buffer for result '{name}' needs an element_type and a shape")
        else:
            tensor = tensor_at(device_type, device_id, element_type, shape, buffer_ptr)
            self._outputs[name] = _Output(OrtValue(tensor))

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()

    def synchronize_inputs(self) -> None:
        """A run waits for the GPU by itself."""

    def synchronize_outputs(self) -> None:
        """A run returns only when its results are complete."""

    def get_outputs(self) -> list[OrtValue]:
        """In the order in which they were bound."""
        values = [output.value for output in self._outputs.values() if output.value]
        if len(values) < len(self._outputs):
            raise InputError("the results do not exist yet; call run_with_iobinding first")
        return values

    def copy_outputs_to_cpu(self) -> list[Array]:
        return [value.numpy().copy() for value in self.get_outputs()]

    def _run(self, session: "InferenceSession", options: RunOptions | None) -> None:
        if not self._outputs:
            raise InputError("no result is bound; call bind_output")
        names = [*self._outputs]
        into = {name: each.value._tensor for name, each in self._outputs.items() if each.value}
        tensors = [*self._inputs.values(), *into.values()]
        for ordinal in {each.ordinal for each in tensors if isinstance(each, DeviceTensor)}:
            _cuda.synchronize(ordinal)
        try:
            results = session._run(names, self._inputs, options, into)
        except InputError:
            # The kernels cannot write over an input, into another device's memory, or a result
            # whose size comes from data. Those are copied. Any other fault recurs, and is raised.
            into, results = {}, session._run(names, self._inputs, options)
        for name, result in zip(names, results, strict=True):
            if name not in into:
                self._outputs[name].receive(name, result)
