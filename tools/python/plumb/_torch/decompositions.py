"""Operators that torch.onnx translates wrongly or not at all, written with those that it can.

A decomposition that returns NotImplemented leaves that call to torch.onnx.
tests/models/torch_operators.py finds what belongs here.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from .._errors import CompileError
from . import fused
from .layout import Layout

aten, prims = torch.ops.aten, torch.ops.prims

# PyTorch's own decompositions of these are right.
MISTRANSLATED = {
    aten._native_batch_norm_legit_functional.default,  # It ignores `training`.
    aten._scaled_dot_product_flash_attention_for_cpu.default,
    aten.baddbmm.default,  # A `beta` of 0 must ignore NaNs.
    aten.logit.default,
}

_TABLE: dict[Any, Callable[..., Any]] = {
    aten._native_multi_head_attention.default: fused.multi_head_attention,
    aten._transformer_encoder_layer_fwd.default: fused.encoder_layer,
    prims.fmax.default: lambda x, y: torch.where(y.isnan() | (x > y), x, y),
    prims.fmin.default: lambda x, y: torch.where(y.isnan() | (x < y), x, y),
    prims.hypot.default: lambda x, y: (x.double() ** 2 + y.double() ** 2).sqrt().to(x.dtype),
    prims.signbit.default: lambda x: (x < 0) | (1 / x < 0),
}

AS_STRIDED_WITH_GAPS = (
    "as_strided cannot be compiled for a tensor with gaps in its memory, such as a slice;"
    " call contiguous() on it first"
)

Function = TypeVar("Function", bound=Callable[..., Any])


def table() -> dict[Any, Callable[..., Any]]:
    """The library transformers has an operator of its own for f32 experts, once it is imported."""
    fallback = getattr(torch.ops.transformers, "grouped_mm_fallback", None)
    return _TABLE | ({fallback.default: _grouped_matmul} if fallback else {})


def _decomposes(*operators: Any) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        _TABLE.update(dict.fromkeys(operators, function))
        return function

    return register


def _onnx(op: str, *inputs: Tensor, shape: Sequence[int] | None = None) -> Tensor:
    """An operator that Plumb has, from an opset that torch.onnx does not know."""
    like = inputs[0]
    return torch.onnx.ops.symbolic(f"::{op}", inputs, dtype=like.dtype, shape=shape or like.shape)


def _is_one(size: int) -> bool:
    return bool(statically_known_true(size == 1))


# ---- Moving elements ----


@_decomposes(aten.copy.default)
def _copy(x: Tensor, source: Tensor, non_blocking: bool = False) -> Any:
    """torch.onnx does not broadcast the source."""
    sizes = zip(x.shape, source.shape, strict=False)
    if x.dim() == source.dim() and all(statically_known_true(m == n) for m, n in sizes):
        return NotImplemented
    return aten.copy(x, source.expand(x.shape))


@_decomposes(aten.squeeze.dim)
def _squeeze(x: Tensor, dim: int) -> Any:
    """ONNX's Squeeze fails on an axis whose size is not 1."""
    return NotImplemented if x.dim() == 0 or x.shape[dim] == 1 else x.view(x.shape)


@_decomposes(aten.as_strided.default)
def _as_strided(x: Tensor, size: Any, stride: Any, storage_offset: int | None = None) -> Any:
    """The strides are about the memory of `x`, which torch.onnx takes to be contiguous."""
    if x.is_contiguous() and (storage_offset is None or not x.storage_offset()):
        return NotImplemented
    stored = Layout.of(x).stored(x)
    if not stored.is_contiguous():
        raise CompileError(AS_STRIDED_WITH_GAPS)
    offset = 0 if storage_offset is None else storage_offset - x.storage_offset()
    return stored.clone().as_strided(size, stride, offset)


@_decomposes(aten.index_put.default)
def _index_put(x: Tensor, indices: Sequence[Any], values: Tensor, accumulate: bool = False) -> Any:
    """For a write to a KV cache, torch.onnx would transpose all of it there and back."""
    *whole, index = indices
    is_along_one_axis = whole and all(each is None for each in whole) and index is not None
    if accumulate or not is_along_one_axis or index.dim() != 1 or index.dtype != torch.int64:
        return NotImplemented
    axis = len(whole)
    shape = (*x.shape[:axis], index.shape[0], *x.shape[axis + 1 :])
    places = index[(..., *[None] * (x.dim() - axis - 1))].expand(shape)
    return x.scatter(axis, places, values.expand(shape))


@_decomposes(aten.repeat_interleave.Tensor)
def _repeat_interleave(repeats: Tensor, output_size: int | None = None) -> Any:
    if output_size is None:
        return NotImplemented
    return _searchsorted(repeats.cumsum(0), torch.arange(output_size), right=True).to(repeats.dtype)


@_decomposes(aten.diagonal_scatter.default)
def _diagonal_scatter(x: Tensor, source: Tensor, *which: int) -> Tensor:
    places = torch.arange(x.numel()).view(x.shape).diagonal(*which)
    return x.flatten().scatter(0, places.flatten(), source.flatten()).view(x.shape)


@_decomposes(aten.masked_select.default)
def _masked_select(x: Tensor, mask: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    return x.flatten()[mask.flatten().nonzero()[:, 0]]


# ---- Arithmetic ----


@_decomposes(aten.log1p.default)
def _log1p(x: Tensor) -> Any:
    """log(1 + x), as torch.onnx writes it, loses the digits of a small x."""
    return _onnx("Log1p", x) if x.is_floating_point() else NotImplemented


@_decomposes(aten.expm1.default)
def _expm1(x: Tensor) -> Any:
    return _onnx("Expm1", x) if x.is_floating_point() else NotImplemented


@_decomposes(aten.div.Tensor_mode, aten.div.Scalar_mode)
def _divide(x: Any, y: Any, rounding_mode: str | None = None) -> Any:
    """torch.onnx divides integers in f32."""
    if rounding_mode is None or torch.result_type(x, y).is_floating_point:
        return NotImplemented
    x = x if torch.is_tensor(x) else torch.scalar_tensor(x, dtype=torch.result_type(x, y))
    return torch.floor_divide(x if rounding_mode == "floor" else x - torch.fmod(x, y), y)


@_decomposes(aten.ceil.default, aten.floor.default, aten.round.default, aten.trunc.default)
def _round(x: Tensor) -> Any:
    return NotImplemented if x.is_floating_point() else x.clone()


@_decomposes(aten.multinomial.default)
def _multinomial(weights: Tensor, count: int, replacement: bool = False, **_: Any) -> Any:
    """ONNX draws with replacement. Without, the winners of a race of exponentials are drawn."""
    if replacement or count == 1:
        return NotImplemented
    return (weights / -torch.rand_like(weights).log()).topk(count).indices


@_decomposes(aten.constant_pad_nd.default)
def _pad(x: Tensor, pad: Sequence[int], value: Any = 0) -> Any:
    """An FFT pads or trims complex numbers."""
    if not x.is_complex() or value != 0:
        return NotImplemented
    return torch.view_as_complex(F.pad(torch.view_as_real(x), [0, 0, *pad]))


@_decomposes(aten.addbmm.default)
def _addbmm(x: Tensor, left: Tensor, right: Tensor, beta: Any = 1, alpha: Any = 1) -> Any:
    """A `beta` of 0 must ignore NaNs."""
    return NotImplemented if beta else (left @ right).sum(0) * alpha


@_decomposes(aten.cumprod.default)
def _cumprod(x: Tensor, dim: int, dtype: torch.dtype | None = None) -> Tensor:
    x = x.to(dtype or (x.dtype if x.is_floating_point() else torch.int64))
    return _onnx("CumProd", x, torch.full((), dim)) if x.dim() else x.clone()


@_decomposes(aten._cdist_forward.default)
def _cdist(x: Tensor, y: Tensor, p: float, compute_mode: int | None = None) -> Tensor:
    return torch.linalg.vector_norm(x.unsqueeze(-2) - y.unsqueeze(-3), p, dim=-1)


@_decomposes(aten._grouped_mm.default)
def _grouped_matmul(
    x: Tensor, weights: Tensor, offs: Tensor | None = None, bias: Any = None, out_dtype: Any = None
) -> Any:
    """Each run of rows, up to its entry in `offs`, is multiplied by its own matrix."""
    if offs is None or (x.dim(), weights.dim()) != (2, 3) or bias is not None or out_dtype:
        return NotImplemented
    rows = torch.arange(x.shape[0])[:, None]
    groups = (rows >= offs[:-1]).sum(1, keepdim=True)
    y = _onnx("GroupedMatMul", x, weights, groups, shape=(x.shape[0], 1, weights.shape[2]))
    return torch.where(rows < offs[-1], y[:, 0], 0)


# ---- Reducing and ordering ----


def _reduce_all_axes(op: Any, x: Tensor, dim: Any = (), keepdim: bool = False) -> Any:
    """torch.onnx needs the axes to be given."""
    if dim:
        return NotImplemented
    return op(x, list(range(x.dim())), keepdim) if x.dim() else x.clone()


_TABLE |= {
    op: functools.partial(_reduce_all_axes, op) for op in (aten.amax.default, aten.amin.default)
}


@_decomposes(aten.aminmax.default)
def _aminmax(x: Tensor, dim: int | None = None, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    axes = [] if dim is None else [dim]
    return x.amin(axes, keepdim), x.amax(axes, keepdim)


def _order_booleans(op: Any, x: Tensor, *more: Any) -> Any:
    """ONNX orders only numbers."""
    if x.dtype != torch.bool:
        return NotImplemented
    values, indices = op(x.to(torch.uint8), *more)
    return values.bool(), indices


_TABLE |= {
    op: functools.partial(_order_booleans, op)
    for op in (aten.max.dim, aten.min.dim, aten.sort.default)
}


@_decomposes(aten.sort.stable)
def _stable_sort(x: Tensor, stable: bool, dim: int = -1, descending: bool = False) -> Any:
    """The plain sort becomes TopK, which is stable."""
    return aten.sort.default(x, dim, descending)


@_decomposes(aten.kthvalue.default)
def _kthvalue(x: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> tuple[Tensor, ...]:
    chosen = (each.narrow(dim, k - 1, 1) for each in x.sort(dim))
    return tuple(each if keepdim else each.squeeze(dim) for each in chosen)


@_decomposes(aten.median.dim)
def _median(x: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, ...]:
    """NaNs sort last, and any of them is the median."""
    middle, last = (_kthvalue(x, k, dim, keepdim) for k in ((x.shape[dim] + 1) // 2, x.shape[dim]))
    return tuple(torch.where(last[0].isnan(), *pair) for pair in zip(last, middle, strict=True))


@_decomposes(aten.median.default)
def _median_of_all(x: Tensor) -> Tensor:
    return _median(x.flatten(), 0)[0]


@_decomposes(aten.searchsorted.Tensor)
def _searchsorted(
    edges: Tensor,
    x: Tensor,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """Counting the smaller edges needs no order, and so no sorter."""
    edges, x = edges if edges.dim() == 1 else edges.unsqueeze(-2), x.unsqueeze(-1)
    is_after = edges > x if right or side == "right" else edges >= x
    return (~is_after).sum(-1).to(torch.int32 if out_int32 else torch.int64)


# ---- Layers ----


@_decomposes(aten.scaled_dot_product_attention.default)
def _attention(
    q: Tensor, k: Tensor, v: Tensor, attn_mask: Any = None, *more: Any, **named: Any
) -> Any:
    """ONNX's Attention has one axis for the batch and one for the heads, and broadcasts neither."""
    is_grouped = named.get("enable_gqa", False)
    if is_grouped and q.shape[-3] == k.shape[-3]:  # torch.onnx refuses groups of one head.
        named["enable_gqa"] = False
        return F.scaled_dot_product_attention(q, k, v, attn_mask, *more, **named)
    leading = [x.shape[: -3 if is_grouped else -2] for x in (q, k, v)]
    ones = [[_is_one(size) for size in shape] for shape in leading]
    is_plain = all(x.dim() == 4 for x in (q, k, v)) and ones[0] == ones[1] == ones[2]
    # It pads a mask that is shorter than the keys, where PyTorch broadcasts one.
    is_whole = attn_mask is None or (
        attn_mask.dim() > 1 and _is_one(attn_mask.shape[-1]) == _is_one(k.shape[-2])
    )
    if is_plain and is_whole:
        return NotImplemented
    batch = torch.broadcast_shapes(*leading)
    q, k, v = (
        x.expand(*batch, *x.shape[len(shape) :])
        for x, shape in zip((q, k, v), leading, strict=True)
    )

    def with_four_axes(x: Tensor) -> Tensor:
        return x[None, None].flatten(0, -4)

    if attn_mask is not None:
        attn_mask = with_four_axes(attn_mask.expand(*q.shape[:-1], k.shape[-2]))
    y = F.scaled_dot_product_attention(*map(with_four_axes, (q, k, v)), attn_mask, *more, **named)
    return y.reshape(*q.shape[:-1], v.shape[-1])


def _average_pool(
    op: Any,
    x: Tensor,
    kernel_size: Any,
    stride: Any = (),
    padding: Any = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Any:
    """torch.onnx ignores `divisor_override`. With the padding made explicit, windows are whole."""
    if divisor_override is None:
        return NotImplemented
    rank = 2 if op is aten.avg_pool2d.default else 3
    kernel, steps, pads = (
        list(s) * (rank // len(s)) for s in (kernel_size, stride or kernel_size, padding)
    )
    counts = op(x, kernel, steps, pads, ceil_mode).shape[-rank:]
    for axis in range(-rank, 0):
        end = (counts[axis] - 1) * steps[axis] + kernel[axis] - pads[axis] - x.shape[axis]
        x = F.pad(x, [0, 0] * (-1 - axis) + [pads[axis], end])
    return op(x, kernel, steps) * (math.prod(kernel) / divisor_override)


_TABLE |= {
    op: functools.partial(_average_pool, op)
    for op in (aten.avg_pool2d.default, aten.avg_pool3d.default)
}


def _adaptive_windows(x: Tensor, axis: int, count: int) -> list[tuple[int, Tensor]]:
    size = x.shape[axis]
    bounds = [(i * size // count, ((i + 1) * size + count - 1) // count) for i in range(count)]
    return [(start, x.narrow(axis, start, end - start)) for start, end in bounds]


@_decomposes(aten._adaptive_avg_pool3d.default)
def _adaptive_average_pool(x: Tensor, output_size: Sequence[int]) -> Tensor:
    for axis, count in enumerate(output_size, -len(output_size)):
        x = torch.stack(
            [window.mean(axis) for _, window in _adaptive_windows(x, axis, count)], axis
        )
    return x


@_decomposes(aten.adaptive_max_pool2d.default, aten.adaptive_max_pool3d.default)
def _adaptive_max_pool(x: Tensor, output_size: Sequence[int]) -> tuple[Tensor, Tensor]:
    """The last axis goes first, so that of equal values the first in memory is chosen."""
    plane = x.shape[-len(output_size) :]
    index = torch.arange(math.prod(plane)).view(plane).expand(x.shape)
    for axis, count in reversed(list(enumerate(output_size, -len(output_size)))):
        windows = _adaptive_windows(x, axis, count)
        chosen = torch.stack([start + window.argmax(axis) for start, window in windows], axis)
        x = torch.stack([window.amax(axis) for _, window in windows], axis)
        index = index.gather(axis, chosen)
    return x, index


@_decomposes(aten.grid_sampler.default, aten.grid_sampler_2d.default)
def _grid_sample(x: Tensor, grid: Tensor, mode: int, padding: int, align_corners: bool) -> Any:
    """Near a border, ONNX moves a cubic's centre into the image, and PyTorch only its taps."""
    bicubic, zeros = 2, 0
    if mode != bicubic or padding == zeros:
        return NotImplemented
    return torch._decomp.decompositions.grid_sampler_2d(x, grid, mode, padding, align_corners)


@_decomposes(aten.lstm.input)
def _lstm(x: Tensor, state: Sequence[Tensor], *more: Any) -> Any:
    """ONNX's LSTM has no projection."""
    if state[0].shape[-1] == state[1].shape[-1]:
        return NotImplemented
    return torch._decomp.decompositions.lstm_impl(x, state, *more)


@_decomposes(aten.instance_norm.default)
def _instance_norm(
    x: Tensor, weight: Any, bias: Any, mean: Any, variance: Any, use_input_stats: bool, *more: Any
) -> Any:
    """torch.onnx does not update the running statistics."""
    if mean is None or not use_input_stats:
        return NotImplemented
    raise CompileError("an instance norm updates its running statistics; call the model's eval()")


@_decomposes(aten.embedding_bag.padding_idx, aten.embedding_bag.default)
def _embedding_bag(
    weight: Tensor,
    ids: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> tuple[Tensor, ...]:
    """Ids that belong to no bag go to a spare one. The other results serve only the gradient."""
    bags = offsets.shape[0] - include_last_offset
    starts = torch.zeros(ids.shape[0] + 1, dtype=torch.int64)
    starts = starts.scatter_add(0, offsets.long(), torch.ones_like(offsets, dtype=torch.int64))
    bag = starts.cumsum(0)[:-1] - 1
    if padding_idx is not None:
        bag = torch.where(ids == padding_idx % weight.shape[0], bags, bag)
    rows = F.embedding(ids, weight)
    if per_sample_weights is not None:
        rows = rows * per_sample_weights[:, None]
    counts = rows.new_zeros(bags + 1).scatter_add(0, bag, rows.new_ones(ids.shape))[:, None]
    reduction = ("sum", "mean", "amax")[mode]
    y = rows.new_full((bags + 1, rows.shape[1]), -math.inf if reduction == "amax" else 0)
    y = y.scatter_reduce(0, bag[:, None].expand(rows.shape), rows, reduction.replace("mean", "sum"))
    y = torch.where(counts > 0, y / counts if reduction == "mean" else y, 0)
    return y[:bags], bag, bag, bag
