"""Noticing that a tensor has changed since a module took it as a constant."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import torch.utils.weak
from torch.optim.optimizer import register_optimizer_step_post_hook

from . import memory

_WORD = np.dtype(np.uint16)
_PLACES = 4  # In each tensor, from its first element to its last. Each costs a cache miss per call.

_address = torch.Tensor.data_ptr
_version = operator.attrgetter("_version")


# The parameters that some module has taken as constants.
_watched = torch.utils.weak.WeakIdKeyDictionary()


def _data_of(parameter: torch.Tensor) -> torch.Tensor:
    """`p.data[5] = 0` is a common way to edit a weight, and PyTorch does not count it as a write
    to `p`. What `detach` gives is the same but for that, so a watched parameter gives it instead.
    """
    if not torch.compiler.is_compiling() and parameter in _watched:
        return parameter.detach()
    return torch.Tensor.data.__get__(parameter)


def _count_step(optimizer: torch.optim.Optimizer, *_: object) -> None:
    """A fused optimiser does not count its writes."""
    parameters = (each for group in optimizer.param_groups for each in group["params"])
    stepped = [each for each in parameters if each.grad is not None and each in _watched]
    torch.autograd.graph.increment_version(stepped)


register_optimizer_step_post_hook(_count_step)
torch.nn.Parameter.data = property(_data_of, torch.Tensor.data.__set__)


def picker(positions: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    """operator.itemgetter, which is quick, for any number of positions."""
    if len(positions) > 1:
        return operator.itemgetter(*positions)
    return lambda items: [items[i] for i in positions]


class Snapshot:
    """The state of those of a call's arguments that are at `positions`.

    PyTorch counts the writes to a tensor, but not those through NumPy or a buffer's `.data`, nor
    any to an inference tensor. Those mostly change every element, so a few are read again for each
    call.
    """

    def __init__(self, args: Sequence[Any], positions: Sequence[int]) -> None:
        self.positions = positions
        self._pick = picker(positions)
        self._counted = [i for i in positions if not args[i].is_inference()]
        self._pick_counted = picker(self._counted)
        tensors = self._pick(args)
        _watched.update((tensor, None) for tensor in tensors)
        # While the storage lives, no other tensor can be given its address.
        self._storages = [tensor.untyped_storage() for tensor in tensors]
        self._addresses = list(map(_address, tensors))
        self._versions = list(map(_version, self._pick_counted(args)))
        sampled = [_sampled_words(tensor) for tensor in tensors]
        self._owners = np.repeat(np.array(positions, int), [len(words) for words in sampled])
        words = np.array([word for words in sampled for word in words], np.intp)
        first, last = (int(words.min()), int(words.max())) if words.size else (0, -1)
        self._memory = memory.array_at(first * _WORD.itemsize, (last - first + 1,), _WORD)
        self._words = words - first
        self._sample = self._memory.take(self._words).tobytes()

    def matches(self, args: Sequence[Any]) -> bool:
        # The addresses come first: only if they match is the sampled memory sure to be there.
        return (
            list(map(_address, self._pick(args))) == self._addresses
            and list(map(_version, self._pick_counted(args))) == self._versions
            and self._memory.take(self._words).tobytes() == self._sample
        )

    def changed(self, args: Sequence[Any]) -> set[int]:
        """The positions at which `args` do not match."""
        addresses = zip(self.positions, self._addresses, strict=True)
        found = {i for i, address in addresses if _address(args[i]) != address}
        versions = zip(self._counted, self._versions, strict=True)
        found |= {i for i, version in versions if i not in found and _version(args[i]) != version}
        there = ~np.isin(self._owners, list(found))
        differs = self._memory.take(self._words[there]) != np.frombuffer(self._sample, _WORD)[there]
        return found | set(self._owners[there][differs].tolist())


def _sampled_words(tensor: torch.Tensor) -> list[int]:
    """A place is four words, so that it has all the bits of an element."""
    extent = memory.extent(tensor)
    words = range(-(-extent.start // _WORD.itemsize), extent.stop // _WORD.itemsize)
    last = max(len(words) - 4, 0)
    starts = {last * place // (_PLACES - 1) for place in range(_PLACES)}
    return [word for start in starts for word in words[start : start + 4]]
