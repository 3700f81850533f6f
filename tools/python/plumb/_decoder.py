"""A language model with its KV cache: token ids in, the next token's logits out."""

import threading

import numpy as np

from . import _exports
from ._errors import Error
from ._model import Model
from ._tensors import Array, TensorInfo

# Longer chunks of a prompt are no faster, and the temporaries grow with them.
CHUNK = 256

_KNOWN_INPUTS = ("input_ids", "attention_mask", "position_ids", "cache_position")


class Decoder:
    """Serves any number of sequences in turn. The cache holds the latest, and another one reuses
    what the two have in common, as the next turn of a chat does with all the earlier ones."""

    def __init__(self, model: Model, context: int) -> None:
        names = [tensor.name for tensor in model.inputs]
        for name in names:
            if name not in _KNOWN_INPUTS:
                raise Error(
                    f"the model's input '{name}' is none of {', '.join(_KNOWN_INPUTS)}; if it is a"
                    f" KV cache, compile the model with --state='{_exports.STATE_RULE}'"
                )
        if "input_ids" not in names or not model.results:
            raise Error("a language model takes input_ids and gives logits, and this one does not")
        results = [tensor.name for tensor in model.results]
        self._logits = results.index(_exports.LOGITS) if _exports.LOGITS in results else 0
        self._model = model
        # A model with no cache reads the whole sequence for each token.
        self._state = model.state(capacity=context) if model.uses_state else None
        self._ones, self._positions = np.ones(context, np.int64), np.arange(context, dtype=np.int64)
        self._lock = threading.Lock()
        self._sequence: list[int] = []  # The cache holds its first `_cached` tokens.
        self._cached = 0

    def next_logits(self, sequence: list[int]) -> Array:
        """Between calls with one list, the caller may only append to it."""
        with self._lock:
            if self._state is None:
                return self._run(sequence, 0, len(sequence))
            # If the work is interrupted, the cache's contents count as unknown.
            cached, self._cached = self._cached, 0
            if sequence is not self._sequence or not 0 < cached < len(sequence):
                cached = self._rewind(sequence, cached)
            for start in range(cached, len(sequence), CHUNK):
                logits = self._run(sequence, start, min(start + CHUNK, len(sequence)))
            self._sequence, self._cached = sequence, len(sequence)
            return logits

    def _rewind(self, sequence: list[int], cached: int) -> int:
        """Cuts the cache to a prefix of the sequence, short of its last token. Gives the length."""
        assert self._state is not None
        limit = min(cached, len(sequence) - 1)
        common = next((i for i in range(limit) if sequence[i] != self._sequence[i]), limit)
        if 0 < common < cached:
            try:
                self._state.truncate(common)
            except Error:  # A recurrent state cannot be rewound.
                common = 0
        if not common:
            self._state.reset()
        return common

    def _run(self, sequence: list[int], start: int, end: int) -> Array:
        inputs = [self._input(tensor, sequence, start, end) for tensor in self._model.inputs]
        results = self._model(*inputs, state=self._state)
        logits: Array = results[self._logits] if isinstance(results, tuple) else results
        return logits.reshape(-1, logits.shape[-1])[-1]  # type: ignore[no-any-return]

    def _input(self, tensor: TensorInfo, sequence: list[int], start: int, end: int) -> Array:
        if tensor.name == "input_ids":
            row = np.array(sequence[start:end], np.int64)
        else:
            row = (
                self._ones[:end] if tensor.name == "attention_mask" else self._positions[start:end]
            )
        row = row.astype(tensor.dtype, copy=False)
        return row[None] if len(tensor.shape) > 1 else row
