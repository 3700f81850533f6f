"""Einsum, determinants, grouped matmuls and losses, against NumPy and the two ONNX runtimes."""

import numpy as np
import pytest
from onnx_cases import check_on_host, integers, model_of, random_inputs

from helpers import onnx_reference, random_floats


def test_einsum(plumb):
    lines = """
        a = Einsum<equation = "bij,jk->kbi">(x, m)  b = Einsum<equation = "...j, jB">(x, m)
        c = Einsum<equation = "ii">(s)  d = Einsum<equation = "ii,bij->ji">(s, x)
        e = Einsum<equation = "bij,jk,il->lb">(x, m, s)  f = Einsum<equation = "ij,kl->likj">(s, m)
        g = Einsum<equation = "...ij,...kj->...ik">(x, wide)  h = Einsum<equation = "bij,bij">(x, x)
        i = Einsum<equation = ",ij->j">(#2.0, m)  j = Einsum<equation = "bij,cdkj->ck">(x, wide)
    """
    inputs = random_inputs(x=(2, 3, 4), m=(4, 5), s=(3, 3), wide=(3, 1, 2, 4))
    more = [{"x": random_floats(n, 3, 4)} for n in (1, 0)]
    check_on_host(plumb, lines, inputs, *more, oracle=onnx_reference)


@pytest.mark.parametrize(
    "equation", ["ij->ik", "ij->ii", "ijk", "ij,jk", "i1", "ii", "...i...", "i.j"]
)
def test_bad_equations_are_refused(plumb, equation):
    model = model_of(f'y = Einsum<equation = "{equation}">(x)', random_inputs(x=(2, 3)))
    plumb.refuses_model(model, "Einsum")


def test_determinants_need_pivots_and_may_be_zero(plumb):
    special = [np.eye(3)[[1, 2, 0]], np.eye(3)[[1, 0, 2]], np.zeros((3, 3)), np.ones((3, 3))]
    inputs = [np.float32(special), random_floats(2, 6, 6), random_floats(3, 1, 1)]
    check_on_host(plumb, "y = Det(x)", *({"x": x} for x in inputs))


def test_grouped_matmul_with_an_unused_group(plumb):
    inputs = random_inputs(x=(3, 4), w=(3, 5, 4), bias=(3, 5))
    inputs["chosen"] = integers([2, 0], [0, 0], [2, 2])

    def expected(_, given):
        x, w, bias, chosen = given
        return [np.einsum("mk,msnk->msn", x, w[chosen]) + bias[chosen]]

    lines = "y = GroupedMatMul<transB = 1>(x, w, chosen, bias)"
    more = {"x": random_floats(1, 4), "chosen": integers([1, 2])}
    check_on_host(plumb, lines, inputs, more, opset=29, oracle=expected)


def test_losses(plumb):
    lines = """
        a, logs = SoftmaxCrossEntropyLoss<ignore_index = -100>(x, labels, w)
        b = SoftmaxCrossEntropyLoss<ignore_index = -100>(x, labels)
        c = NegativeLogLikelihoodLoss<ignore_index = -100, reduction = "none">(x, labels, w)
        d = NegativeLogLikelihoodLoss<ignore_index = -100, reduction = "sum">(x, labels)
    """
    inputs = random_inputs(x=(2, 4, 3), w=(4,)) | {"labels": integers([0, -100, 3], [2, 2, 1])}
    check_on_host(
        plumb, lines, inputs, {"x": random_floats(1, 4, 3), "labels": integers([1, 0, 3])}
    )
