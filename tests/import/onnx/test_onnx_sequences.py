"""Sequences and optionals inside a graph, against ONNX Runtime."""

import numpy as np
import pytest
from onnx_cases import check_on_host, model_of, random_inputs

from helpers import random_floats

APPEND = """Loop({trips}, "", {initial}, x) <body = g (int64 i, bool go, seq(float) s, float[] t)
    => (bool on, seq(float) longer, float[] next, int64 counted) {{
    on = Identity(go)  next = Add(t, x)  counted = Identity(i)
    longer = SequenceInsert(s, {item}) }}>"""


def test_lists(plumb):
    lines = """
        _parts = SplitToSequence<axis = 1>(x, #2)  _more = SequenceInsert(_parts, x, #-1)
        _fewer = SequenceErase(_more, #0)  _same = Identity(_fewer)
        a = ConcatFromSequence<axis = -1>(_same)  b = SequenceLength(_more)
        c = SequenceAt(_more, #-1)
        _columns = SplitToSequence<axis = 1, keepdims = 0>(x)  d = SequenceAt(_columns, index)
        _sized = SplitToSequence<axis = 1>(x, #[1, 4])
        _mapped = SequenceMap(_sized, x) <body = g (float[] p, float[] q) => (float[] r) {
            r = Concat<axis = 1>(p, q) }>
        e = ConcatFromSequence<axis = 1>(_mapped)
        _pair = SequenceConstruct(x, x)  f = ConcatFromSequence<axis = -1, new_axis = 1>(_pair)
        _rows = SplitToSequence(x)  g = SequenceLength(_rows)  h = SequenceAt(_rows, index)
        i = ConcatFromSequence<axis = 1>(_rows)
    """
    inputs = {"x": random_floats(3, 5), "index": np.array(2)}
    check_on_host(plumb, lines, inputs, {"x": random_floats(1, 5), "index": np.array(-1)})


def test_loops_that_build_sequences(plumb):
    lines = f"""
        _empty = SequenceEmpty()  _one = SequenceConstruct(x)
        _known, a, b = {APPEND.format(trips="#3", initial="_empty", item="next, #0")}
        _grown, c, d = {APPEND.format(trips="trips", initial="_one", item="next")}
        e = ConcatFromSequence<axis = 0>(_known)
        f = ConcatFromSequence<axis = 1, new_axis = 1>(_grown)
    """
    check_on_host(
        plumb, lines, {"x": random_floats(2, 3), "trips": np.array(4)}, {"trips": np.array(1)}
    )


def test_optionals(plumb):
    lines = """
        _some = Optional(x)  _none = Optional<type = float[2]>()
        a = OptionalHasElement(_some)  b = OptionalHasElement(_none)  c = OptionalGetElement(_some)
    """
    check_on_host(plumb, lines, random_inputs(x=(2,)))


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ("y = Identity(_s)", "only tensors"),
        ("y = Relu(_s)", "must be a tensor"),
        ("y = SequenceLength(x)", "must be a sequence"),
        ("y = SequenceAt(_s, #1)", "out of range"),
        ("_t = SequenceErase(_s, n)  y = SequenceLength(_t)", "compile time"),
        ("_t = SequenceErase(_s)  y = ConcatFromSequence<axis = 0>(_t)", "empty"),
        ("_t, y, z = " + APPEND.format(trips="n", initial="_s", item="t, #0"), "append"),
    ],
)
def test_refusals(plumb, lines, words):
    inputs = {"x": random_floats(2), "n": np.array(0)}
    plumb.refuses_model(model_of("_s = SequenceConstruct(x) " + lines, inputs), words)
