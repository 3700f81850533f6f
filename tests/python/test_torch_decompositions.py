"""The operators that torch.onnx translates wrongly or not at all, beside eager PyTorch."""

import plumb
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close


def moving(x):
    columns = x.T * 2
    return [
        torch.empty_like(x).copy_(x[0]),
        x.squeeze(0) + 1,
        x.diagonal_scatter(x[0, :5], -1),
        x.view(2, 6, 4).index_copy(1, torch.tensor([4, 1]), x[:2].view(2, 2, 4)),
        torch.ops.aten.index_put(x, [None, torch.tensor([-1, 2])], x[0, 0]),
        columns.as_strided((2, 3), (1, 2)) + 1,
        (x * 2)[1:].as_strided((2, 3), (1, 2), 9) + 1,
        x.masked_select(x[0] > 0),
        x.repeat_interleave((x[:, 0] > 99) + torch.tensor([1, 0, 2, 1, 0, 3]), 0, output_size=7),
    ]


def arithmetic(x):
    large = (x * 1e12).long()
    return [
        (x * 1e-9).log1p() * 1e9,
        (x * 1e-9).expm1() * 1e9,
        *(large.div(7, rounding_mode=mode) % 10 for mode in ("floor", "trunc")),
        1.0 - (x > 0).long(),
        torch.div(7, (x > 0) + 2, rounding_mode="trunc").floor(),
        x.cumprod(1),
        torch.cdist(x, x[:3] * 2),
        torch.hypot(x, x[0]),
        torch.fmax(x, x.log()),
        torch.fmin(x, x.log()),
        x.copysign(-x.relu()),
        x.sigmoid().logit(0.6),
        torch.baddbmm(x[:, :6].log(), x[None], x.T[None], beta=0),
        torch.addbmm(x[:, :6].log(), x[None], x.T[None], beta=0),
        torch.view_as_real(torch.fft.fft2(x, (8, 4))),
    ]


def ordering(x):
    whole = x.round()
    return [
        x.amax(),
        *(x > 0).max(1),
        (x > 0).argsort(stable=True),
        *x.aminmax(dim=0),
        *whole.sort(stable=True, descending=True),
        *x.kthvalue(3),
        *x.median(0),
        x.median(),
        *(torch.searchsorted(whole[0].sort().values, whole, right=r) for r in (False, True)),
    ]


def layers(x):
    image, ids = x.view(2, 1, 4, 6), torch.tensor([1, 4, 4, 0, 2])
    return [
        F.avg_pool2d(image, 3, 2, 1, ceil_mode=True, divisor_override=2),
        *F.adaptive_max_pool2d(image, (3, 4), return_indices=True),
        F.adaptive_avg_pool3d(x.view(1, 2, 4, 6), (1, 3, 4)),
        F.grid_sample(image, x.view(2, 3, 4, 2), "bicubic", "border", align_corners=False),
        *(F.embedding_bag(ids, x, torch.tensor([0, 2, 2]), mode=m) for m in ("sum", "mean", "max")),
    ]


def attention(x):
    heads, sees = x.view(2, 2, 3, 4), x[:3, :3] > 0.5
    return [
        F.scaled_dot_product_attention(x, x, x),
        F.scaled_dot_product_attention(heads, heads, heads, enable_gqa=True),
        F.scaled_dot_product_attention(heads[0], heads[1], heads[1], is_causal=True),
        F.scaled_dot_product_attention(heads, heads[:1], heads[:1]),
        F.scaled_dot_product_attention(heads, heads, heads, sees & (torch.arange(3)[:, None] > 0)),
        F.scaled_dot_product_attention(heads, heads, heads, x[:3, :1]),
    ]


def experts(x):
    weights = torch.stack([x.T @ x * scale for scale in (0.1, -0.2, 0.3)])
    ends = torch.tensor([2, 2, 6], dtype=torch.int32)
    return torch._grouped_mm(x.bfloat16(), weights.bfloat16(), ends)


@pytest.mark.parametrize("family", [moving, arithmetic, ordering, layers, attention, experts])
def test_results(family):
    torch.manual_seed(0)
    x = torch.randn(6, 8)
    tolerance = {"rtol": 0.02, "atol": 0.02} if family is experts else {"rtol": 1e-4, "atol": 1e-5}
    assert_close(torch.compile(family, backend="plumb", fullgraph=True)(x), family(x), **tolerance)


def test_an_lstm_with_a_projection():
    model, x = torch.nn.LSTM(6, 5, proj_size=3).requires_grad_(False), torch.randn(2, 1, 6)
    assert_close(torch.compile(model, backend="plumb", fullgraph=True)(x), model(x))


def test_draws_without_replacement_differ():
    draw = torch.compile(lambda weights: weights.multinomial(20), backend="plumb")
    assert sorted(draw(torch.arange(21.0)).tolist()) == list(range(1, 21))


def test_strides_into_a_tensor_with_gaps_are_refused():
    with pytest.raises(plumb.CompileError, match="call contiguous"):
        torch.compile(lambda x: x.as_strided((2, 2), (4, 1)) + 1, backend="plumb")(
            torch.eye(4)[:, :2]
        )
