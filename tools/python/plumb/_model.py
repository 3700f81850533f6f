"""Loading a module, and calling it."""

import operator
import os
from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike

from . import _native
from ._errors import Error, InputError
from ._state import State
from ._tensors import Array, TensorInfo, convert, describe

Bytes = bytes | bytearray | memoryview
FilePath = str | os.PathLike[str]
Parameters = FilePath | Sequence[FilePath] | Mapping[str, FilePath] | None
Results = Array | Sequence[Array | None] | Mapping[str, Array]

_MODULE_MARK = b"PLMB"  # After four bytes.


class Model:
    """One function of a module, from `load`. Any number of threads may call it at once."""

    inputs: tuple[TensorInfo, ...]
    results: tuple[TensorInfo, ...]

    def __init__(self, native: _native.Function) -> None:
        facts = native.describe()
        self.function = facts["function"]
        self.functions = facts["functions"]
        self.inputs = tuple(describe(*tensor) for tensor in facts["inputs"])
        self.results = tuple(describe(*tensor) for tensor in facts["results"])
        self.conditions = facts["conditions"]
        self.uses_state = facts["uses_state"]
        self.metadata = dict(facts["metadata"])
        self.device = facts["device"]
        self.variant = facts["variant"]
        self.threads = facts["threads"]
        self._native = native
        self._input_names = tuple(tensor.name for tensor in self.inputs)
        self._input_types = tuple(tensor.dtype for tensor in self.inputs)
        self._result_types = tuple(tensor.dtype for tensor in self.results)

    def __call__(self, /, *inputs: ArrayLike, **named: Any) -> Any:
        """Takes inputs by position or name. Returns the only result, or a tuple of them all.

        `state=` and `out=` are as for `run`, unless they give an input of that name.
        """
        state = out = None
        if named or len(inputs) != len(self._input_names):
            if "state" not in self._input_names or isinstance(named.get("state"), State):
                state = named.pop("state", None)
            if "out" not in self._input_names:
                out = named.pop("out", None)
            inputs = self._bind(inputs, named)
        results = self._run(inputs, state, out)
        return results[0] if len(results) == 1 else results

    def run(
        self,
        inputs: Mapping[str, ArrayLike],
        *,
        state: State | None = None,
        out: Results | None = None,
    ) -> dict[str, Array]:
        """Takes inputs by name, and returns the results by name.

        A model that keeps state reads and updates `state`. `out` has arrays to write results to:
        the only one, one for each, or some by name.
        """
        results = self._run(self._bind((), inputs), state, out)
        return {tensor.name: array for tensor, array in zip(self.results, results, strict=True)}

    def select(self, function: str) -> "Model":
        """Another function of the same open module, which shares its weights and threads."""
        return Model(self._native.select(function))

    def __repr__(self) -> str:
        inputs, results = (", ".join(map(str, side)) for side in (self.inputs, self.results))
        return f"<plumb.Model {self.function}({inputs}) -> ({results}) on {self.device}>"

    def state(self, capacity: int | None = None) -> State:
        """A new state, whose caches can hold `capacity` positions: by default 4,096."""
        if capacity is not None and operator.index(capacity) < 1:
            raise ValueError(f"a state's capacity must be at least 1, not {capacity}")
        variables = tuple(describe(*tensor) for tensor in self._native.describe()["variables"])
        if not variables:
            raise Error("the model keeps no state; compile it with state='INPUT=RESULT'")
        return State(self._native.state(operator.index(capacity or 0)), variables)

    def _run(
        self, inputs: tuple[ArrayLike, ...], state: State | None = None, out: Results | None = None
    ) -> tuple[Array, ...]:
        kept = self._state_for(state) if state is not None or self.uses_state else None
        into = None if out is None else self._bind_results(out)
        results = self._native.run(inputs, self._input_types, self._result_types, kept, into)
        if results is None:
            arrays = tuple(map(convert, inputs, self.inputs))
            results = self._native.run(arrays, self._input_types, self._result_types, kept, into)
            assert results is not None
        return results

    def _state_for(self, state: object) -> _native.State:
        if isinstance(state, State):
            return state._native
        if not self.uses_state:
            raise InputError("there is no input 'state', and the model keeps none")
        raise InputError(
            f"function '{self.function}' keeps state between calls; make one with"
            " state = model.state(), and give state=state to each call"
        )

    def _bind_results(self, out: Results) -> tuple[object, ...]:
        names = [tensor.name for tensor in self.results]
        if isinstance(out, Mapping):
            if unknown := [name for name in out if name not in names]:
                raise InputError(f"out= names '{unknown[0]}', but the results are {names}")
            return tuple(out.get(name) for name in names)
        arrays = tuple(out) if isinstance(out, list | tuple) else (out,)
        if len(arrays) != len(names):
            raise InputError(f"out= has {len(arrays)} arrays, but the results are {names}")
        return arrays

    def _bind(
        self, positional: tuple[ArrayLike, ...], named: Mapping[str, ArrayLike]
    ) -> tuple[ArrayLike, ...]:
        if len(positional) + len(named) == len(self._input_names):
            try:
                return positional + tuple([named[n] for n in self._input_names[len(positional) :]])
            except KeyError:
                pass
        inputs = ", ".join(map(str, self.inputs)) or "nothing"
        raise InputError(f"{self._fault(len(positional), named)}; the model takes {inputs}")

    def _fault(self, positional: int, named: Mapping[str, ArrayLike]) -> str:
        for name in named:
            if name not in self._input_names:
                return f"there is no input '{name}'"
            if name in self._input_names[:positional]:
                return f"input '{name}' is given twice"
        for name in self._input_names[positional:]:
            if name not in named:
                return f"input '{name}' is missing"
        return f"the number of inputs given is {positional}"


def _parameter_files(parameters: Parameters) -> tuple[bytes, ...]:
    if isinstance(parameters, Mapping):
        return tuple(os.fsencode(f"{scope}={os.fspath(f)}") for scope, f in parameters.items())
    files = [parameters] if isinstance(parameters, str | os.PathLike) else parameters or ()
    return tuple(map(os.fsencode, files))


def load(
    module: Bytes | FilePath,
    *,
    device: str | None = None,
    threads: int | None = None,
    function: str | None = None,
    variant: str | None = None,
    mmap: bool = False,
    seed: int | None = None,
    parameters: Parameters = None,
) -> Model:
    """Opens a module, from its bytes or its path. A module holds native code, and must be trusted.

    `device` is "cpu", "auto" or one of `devices()`; by default the CPU, if the module has it.
    `threads` defaults to the performance cores, and `function` to the module's first.
    With `mmap` a file is mapped and its weights are not verified. It must then stay as it is.
    With a `seed`, random operators draw the same sequence, call after call, in every process.
    `parameters` is the file of a module's external weights, or several, or a dict of them by scope.
    """
    if seed is not None:
        seed = operator.index(seed)
        if not 0 <= seed < 2**64:
            raise ValueError(f"seed must be from 0 to 2**64 - 1, not {seed}")
    if not isinstance(module, Bytes):
        module = os.fsdecode(module)
        open(module, "rb").close()  # A file that cannot be read raises Python's own OSError.
    files = _parameter_files(parameters)
    return Model(
        _native.Function(module, mmap, device, variant, threads or 0, function, seed, files)
    )


def is_module(source: Bytes | FilePath) -> bool:
    if isinstance(source, Bytes):
        return bytes(source[4:8]) == _MODULE_MARK
    with open(os.fspath(source), "rb") as file:
        return is_module(file.read(8))
