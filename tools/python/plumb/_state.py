"""What a model keeps from one call to the next."""

import operator
from collections.abc import Iterator

from numpy.typing import ArrayLike

from . import _native
from ._tensors import Array, TensorInfo, convert


class State:
    """The variables of a model, such as a KV cache, from `Model.state`.

    Any number of states may share a model, but one thread at a time may use each. A call that fails
    leaves its state as it was. `state[name]` copies a variable out, or assigns to it.
    """

    def __init__(self, native: _native.State, variables: tuple[TensorInfo, ...]) -> None:
        self.variables = variables
        self._native = native

    @property
    def length(self) -> int:
        """The number of positions in its caches."""
        return self._native.length()

    @property
    def capacity(self) -> int:
        return self._native.capacity()

    def truncate(self, length: int) -> None:
        """Forgets all but the first `length` positions of each cache."""
        if operator.index(length) < 0:
            raise ValueError(f"a state cannot be truncated to {length}")
        self._native.truncate(operator.index(length))

    def reset(self) -> None:
        """Makes it as it was when it was created."""
        self._native.reset()

    def copy(self) -> "State":
        return State(self._native.copy(), self.variables)

    __copy__ = copy

    def __deepcopy__(self, memo: object) -> "State":
        return self.copy()

    def __iter__(self) -> Iterator[str]:
        return (variable.name for variable in self.variables)

    def __getitem__(self, name: str) -> Array:
        index = self._index_of(name)
        return self._native.get(index, self.variables[index].dtype)

    def __setitem__(self, name: str, value: ArrayLike) -> None:
        index = self._index_of(name)
        self._native.set(index, convert(value, self.variables[index]))

    def __repr__(self) -> str:
        count = len(self.variables)
        return f"<plumb.State of {count} variables, length {self.length} of {self.capacity}>"

    def _index_of(self, name: str) -> int:
        for index, variable in enumerate(self.variables):
            if variable.name == name:
                return index
        raise KeyError(name)
