"""Sequences and optionals inside a graph, against ONNX Runtime."""

import numpy as np
import pytest
from onnx import TensorProto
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


def loop_over_rows(initial, body, trips="_n", kind="float"):
    """A loop whose body makes the sequence `next` of `s`. `row` is a row of x."""
    return f"""_empty = SequenceEmpty<dtype = {TensorProto.DataType.Value(kind.upper())}>()
        _shape = Shape(x)  _n = Gather(_shape, #0)
        _q = Loop({trips}, "", {initial}) <body = g (int64 i, bool go, seq({kind}[]) s)
            => (bool on, seq({kind}[]) next) {{ on = Identity(go)  row = Gather(x, i)  {body} }}>
        length = SequenceLength(_q)  last = SequenceAt(_q, #-1)
    """


def append_if_positive(item):
    return f"""first = Gather(row, #0)  wanted = Greater(first, #0.0)
        next = If(wanted) <
            then_branch = a () => (seq(float[]) p) {{ item = {item}  p = SequenceInsert(s, item) }},
            else_branch = b () => (seq(float[]) r) {{ r = Identity(s) }}>"""


HITS = "positive = Greater(row, #0.0)"
ROWS = [
    {"x": np.float32([[1, -2, 3], [-4, -5, -6], [7, 8, 9], [-1, 2, -3], [5, -6, -7]])},
    {"x": np.float32([[-1, 2, 3], [-4, 5, 6], [7, -8, 9]])},
]


@pytest.mark.parametrize("trips", ["_n", "#3"])
def test_loop_appends_on_some_trips(plumb, trips):
    lines = loop_over_rows("_empty", append_if_positive("Neg(row)"), trips)
    check_on_host(plumb, lines + "y = ConcatFromSequence<axis = 1, new_axis = 1>(_q)", *ROWS)


@pytest.mark.parametrize(
    "body",
    [
        "item = Compress(row, positive)  next = SequenceInsert(s, item)",
        "item = Compress(row, positive)  next = SequenceInsert(s, item, #0)",
        append_if_positive("Compress(row, positive)"),
    ],
    ids=["appended", "prepended", "sometimes"],
)
def test_loop_collects_items_of_unequal_length(plumb, body):
    lines = loop_over_rows("_empty", f"{HITS} {body}")
    check_on_host(plumb, lines + "y = ConcatFromSequence<axis = 0>(_q)", *ROWS)


def test_loop_collects_integer_matrices(plumb):
    body = f"{HITS}  both = Concat<axis = 0>(row, row)  grid = Reshape(both, #[2, 3])"
    body += "kept = Relu(grid)  item = NonZero(kept)  next = SequenceInsert(s, item)"
    lines = loop_over_rows("_empty", body, kind="int64") + "y = ConcatFromSequence<axis = -1>(_q)"
    check_on_host(plumb, lines, *ROWS)


def test_loop_reads_and_erases_items(plumb):
    grows = "top = SequenceAt(s, #-1)  item = Concat<axis = 0>(top, row)"
    grows += "next = SequenceInsert(s, item)"
    slides = "top = SequenceAt(s, #0)  item = Add(top, row)  rest = SequenceErase(s, #0)"
    slides += "next = SequenceInsert(rest, item)"
    start = "_r = Gather(x, #0)  _two = SequenceConstruct(_r, _r)"
    for body in (grows, slides):
        lines = start + loop_over_rows("_two", body) + "y = ConcatFromSequence<axis = 0>(_q)"
        check_on_host(plumb, lines, *ROWS)


def test_sequences_out_of_a_branch(plumb):
    lines = """
        _s, _t = If(c) <
            then_branch = a () => (seq(float[]) p, seq(float[]) q) {
                p = SplitToSequence<axis = 1>(x, #[1, 4])  q = SequenceConstruct(x) },
            else_branch = b () => (seq(float[]) r, seq(float[]) u) {
                r = SplitToSequence<axis = 1>(x, #2)  n = Neg(x)  u = SequenceConstruct(n) }>
        length = SequenceLength(_s)  item = SequenceAt(_s, index)  other = SequenceAt(_t, #0)
        _fewer = SequenceErase(_s, index)  _more = SequenceInsert(_fewer, x, index)
        y = ConcatFromSequence<axis = 1>(_more)
    """
    first = {"x": random_floats(2, 5), "c": np.array(True), "index": np.array(1)}
    others = [{"c": np.array(False), "index": np.array(index)} for index in (0, -1, 2)]
    check_on_host(plumb, lines, first, *others)


def test_dynamic_number_of_unequal_parts(plumb):
    lines = """
        _s = SplitToSequence<axis = 1>(x, #4)  last = SequenceAt(_s, #-1)
        first = SequenceAt(_s, #0)
        length = SequenceLength(_s)  whole = ConcatFromSequence<axis = 1>(_s)
        _t = SplitToSequence<axis = 1>(x, sizes)  part = SequenceAt(_t, #-1)
        _u = SequenceErase(_t, #0)  _v = SequenceInsert(_u, x)
        rest = ConcatFromSequence<axis = 1>(_v)
    """
    runs = [
        {"x": random_floats(2, sum(sizes)), "sizes": np.array(sizes)}
        for sizes in ([3, 0, 7], [6, 2], [3])
    ]
    check_on_host(plumb, lines, *runs)


def test_item_whose_size_is_read_back_is_stored_beside_earlier_ones(plumb):
    lines = """
        _s = SplitToSequence(x, #2)  _last = SequenceAt(_s, #-1)  _new = Neg(_last)  y = Exp(_new)
        _t = SequenceInsert(_s, _new)  z = ConcatFromSequence<axis = 0>(_t)
    """
    check_on_host(plumb, lines, random_inputs(x=(5,)), random_inputs(x=(4,)))


def test_map_over_a_dynamic_number_of_items(plumb):
    lines = """
        _rows = SplitToSequence<keepdims = 0>(x)  _chunks = SplitToSequence(x, #2)
        _a, _b = SequenceMap(_rows, bias) <body = g (float[3] r, float[3] k)
            => (float[3] s, float[] t) {
            s = Add(r, k)  positive = Greater(s, #0.0)  t = Compress(s, positive) }>
        _c = SequenceMap(_chunks) <body = h (float[] p) => (float[] q) { q = Softmax<axis = 0>(p) }>
        _d = SequenceMap(_rows) <body = m (float[3] u) => (float[3] v) { v = Mul(u, bias) }>
        a = ConcatFromSequence<axis = 0>(_a)  b = ConcatFromSequence<axis = 0>(_b)
        c = ConcatFromSequence<axis = 0>(_c)  d = ConcatFromSequence<axis = 0>(_d)
    """
    check_on_host(plumb, lines, ROWS[0] | {"bias": random_floats(3)}, ROWS[1])


def test_unequal_items_cannot_be_stacked(plumb):
    lines = "_s = SplitToSequence(x, #4)  y = ConcatFromSequence<axis = 0, new_axis = 1>(_s)"
    x = random_floats(8)
    module = plumb.check(model_of(lines, {"x": x}, shapes={"x": ["n"]}), [x])
    plumb.refuses_inputs(module, [random_floats(7)], "size of an item")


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
        ("_t = SequenceInsert(_s, #1.0)  y = SequenceAt(_t, n)", "one rank"),
        ("_t = SequenceErase(_s)  y = ConcatFromSequence<axis = 0>(_t)", "empty"),
    ],
)
def test_refusals(plumb, lines, words):
    inputs = {"x": random_floats(2), "n": np.array(0)}
    plumb.refuses_model(model_of("_s = SequenceConstruct(x) " + lines, inputs), words)
