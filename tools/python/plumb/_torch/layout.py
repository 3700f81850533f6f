"""Tensors as a module takes and gives them: real, with their axes in the order of their memory.

The graph undoes that inside the module. So a channels-last input is read in place, and a result
has the strides that eager PyTorch would give it, on which a later `view` may rely.
"""

from dataclasses import dataclass

import torch


def _example_value(size: int | torch.SymInt) -> int | None:
    """Comparing a symbol itself would make Dynamo specialise on the outcome."""
    value: int | None = size.node.hint if isinstance(size, torch.SymInt) else size
    return value


@dataclass(frozen=True)
class Layout:
    order: tuple[int, ...] | None  # The axes from the outermost in memory, unless that is theirs.
    is_complex: bool

    @staticmethod
    def of(example: torch.Tensor) -> "Layout":
        strides = [_example_value(stride) or 0 for stride in example.stride()]
        axes = [
            axis
            for axis, size in enumerate(example.shape)
            if _example_value(size) != 1 and strides[axis]
        ]
        moved = dict(zip(axes, sorted(axes, key=lambda axis: -strides[axis]), strict=True))
        order = tuple(moved.get(axis, axis) for axis in range(example.dim()))
        return Layout(None if list(order) == sorted(order) else order, example.is_complex())

    def stored(self, tensor: torch.Tensor) -> torch.Tensor:
        tensor = tensor.permute(self.order) if self.order else tensor
        return torch.view_as_real(tensor.resolve_conj()) if self.is_complex else tensor

    def dense(self, tensor: torch.Tensor) -> torch.Tensor:
        """As it is stored, and copied only if its memory has gaps or repeats."""
        tensor = self.stored(tensor)
        return (
            tensor.clone(memory_format=torch.contiguous_format)
            if tensor.is_neg() or not tensor.is_contiguous()
            else tensor
        )

    def logical(self, tensor: torch.Tensor) -> torch.Tensor:
        tensor = torch.view_as_complex(tensor) if self.is_complex else tensor
        if self.order:
            return tensor.permute([self.order.index(axis) for axis in range(len(self.order))])
        return tensor
