"""Loading a module, and calling it."""

import contextlib
import itertools
import operator
import os
import tempfile
from collections.abc import Mapping, Sequence
from typing import IO, Any

import numpy as np

from . import _native
from ._cuda import DeviceTensor
from ._errors import Error, InputError
from ._foreign import REFUSALS, from_dlpack
from ._origin import HeldFile, KeptFile, Origin, content_of
from ._state import State
from ._tensors import Array, TensorInfo, describe, prepare
from ._tools import path_of

Bytes = bytes | bytearray | memoryview
FilePath = str | os.PathLike[str]
Parameters = FilePath | Sequence[FilePath] | Mapping[str, FilePath] | None
Results = object  # One tensor, a sequence with a tensor or None for each result, or a mapping.

_MODULE_MARK = b"PLMB"  # After four bytes.


class Model:
    """One function of a module, from `load`. Any number of threads may call it at once."""

    inputs: tuple[TensorInfo, ...]
    results: tuple[TensorInfo, ...]

    def __init__(self, native: _native.Function, origin: Origin) -> None:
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
        self._origin = origin
        self._input_names = tuple(tensor.name for tensor in self.inputs)
        self._input_types = tuple(tensor.dtype for tensor in self.inputs)
        self._result_types = tuple(tensor.dtype for tensor in self.results)

    def __call__(self, /, *inputs: object, **named: Any) -> Any:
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
        inputs: Mapping[str, object],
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
        return Model(self._native.select(function), self._origin)

    def __reduce__(self) -> tuple[object, ...]:
        """The pickle holds the module and its parameters, and so needs no file."""
        origin = self._origin
        parameters = [(scope, content_of(file)) for scope, file in origin.parameters]
        options = {**origin.options, "function": self.function}
        return _unpickle, (self._module(), parameters, options, self._native.runs)

    def _module(self) -> bytes:
        kept = self._origin.module
        return content_of(kept) if kept else self._native.copy_module()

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
        self,
        inputs: tuple[object, ...],
        state: State | None = None,
        out: Results | None = None,
        cancellation: _native.Cancellation | None = None,
    ) -> tuple[Any, ...]:
        kept = self._state_for(state) if state is not None or self.uses_state else None
        given = into = None if out is None else self._bind_results(out)
        if given and not all(each is None or type(each) is np.ndarray for each in given):
            into = tuple(map(self._place, given, self.results))
        run, takes, gives = self._native.run, self._input_types, self._result_types
        results = run(inputs, takes, gives, kept, into, cancellation)
        if results is None:
            tensors = tuple(map(prepare, inputs, self.inputs, itertools.repeat(self.device)))
            results = run(tensors, takes, gives, kept, into, cancellation)
            assert results is not None
        if given is None or given is into:
            return results
        return tuple(new if own is None else own for own, new in zip(given, results, strict=True))

    def _place(self, out: object, result: TensorInfo) -> object:
        """Another library's tensor as the extension takes it, which refuses all that is not one."""
        subject = f"out= for result '{result.name}'"
        try:
            if not isinstance(out, np.ndarray) and hasattr(out, "__dlpack__"):
                out = from_dlpack(out)
        except REFUSALS as error:
            raise InputError(f"{subject} cannot be written in place: {error}") from None
        if isinstance(out, DeviceTensor) and out.is_read_only:
            raise InputError(f"{subject} must be writable")
        if isinstance(out, DeviceTensor) and self.device != f"cuda://{out.ordinal}":
            raise InputError(
                f"{subject} is on cuda://{out.ordinal}, and the model on {self.device}"
            )
        return out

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
        self, positional: tuple[object, ...], named: Mapping[str, object]
    ) -> tuple[object, ...]:
        if len(positional) + len(named) == len(self._input_names):
            try:
                return positional + tuple([named[n] for n in self._input_names[len(positional) :]])
            except KeyError:
                pass
        inputs = ", ".join(map(str, self.inputs)) or "nothing"
        raise InputError(f"{self._fault(len(positional), named)}; the model takes {inputs}")

    def _fault(self, positional: int, named: Mapping[str, object]) -> str:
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
    threads: "int | _native.Pool | None" = None,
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
    origin = Origin(files, device=device, threads=threads, variant=variant, seed=seed)
    kept = KeptFile(module) if isinstance(module, str) else module
    native = _native.Function(module, mmap, device, variant, threads or 0, function, seed, files)
    model = Model(native, origin)
    if model.device != "cpu":
        origin.module = kept if isinstance(kept, KeptFile) else bytes(kept)
    return model


def load_own_file(file: IO[bytes], **options: Any) -> Model:
    """Opens a module in a file that only Plumb writes, and that the caller may then close."""
    model = load(path_of(file), **options)
    if model._origin.module:
        model._origin.module = HeldFile(file)
    return model


def _unpickle(
    module: bytes, parameters: list[tuple[bytes, bytes]], options: dict[str, Any], runs: int
) -> Model:
    with contextlib.ExitStack() as stack:
        files = [(scope, stack.enter_context(tempfile.TemporaryFile())) for scope, _ in parameters]
        for (_, file), (_, content) in zip(files, parameters, strict=True):
            file.write(content)
        paths = [os.fsdecode(scope) + path_of(file) for scope, file in files]
        model = load(module, parameters=paths, **options)
        model._origin.parameters = [(scope, HeldFile(file)) for scope, file in files]
    model._native.runs = runs  # A seeded model goes on with its sequence of draws.
    return model


def is_module(source: Bytes | FilePath) -> bool:
    if isinstance(source, Bytes):
        return bytes(source[4:8]) == _MODULE_MARK
    with open(os.fspath(source), "rb") as file:
        return is_module(file.read(8))
