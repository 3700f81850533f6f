"""plumb.load, and calling what it returns."""

import functools
import gc
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import plumb
import pytest
from numpy.testing import assert_array_equal

from helpers import parse, random_floats

SUBTRACT = "g (float[n, 3] a, float[n, 3] b) => (float[n, 3] y) { y = Sub(a, b) }"
TWO_FUNCTIONS = b"""
func.func @main(%x: tensor<2xcomplex<f32>>) -> tensor<2xcomplex<f32>> {
  %y = stablehlo.multiply %x, %x : tensor<2xcomplex<f32>>
  return %y : tensor<2xcomplex<f32>>
}
func.func @negate(%x: tensor<2xcomplex<f64>>) -> tensor<2xcomplex<f64>> {
  %y = stablehlo.negate %x : tensor<2xcomplex<f64>>
  return %y : tensor<2xcomplex<f64>>
}
"""
A, B = random_floats(4, 3), random_floats(4, 3, seed=1)


@functools.cache
def module(graph, **options):
    return plumb.compile(parse(graph), cpu="host", **options)


def load(graph, **options):
    return plumb.load(module(graph, **options))


def identity(element, shape="[n]", **options):
    return load(f"g ({element}{shape} x) => ({element}{shape} y) {{ y = Identity(x) }}", **options)


def same(actual, expected):
    assert_array_equal(actual, expected, strict=True)


def test_inputs_go_by_position_or_name():
    model = load(SUBTRACT)
    for y in model(A, B), model(A, b=B), model(b=B, a=A), model.run({"b": B, "a": A})["y"]:
        same(y, A - B)


def test_several_results_are_a_tuple():
    model = load(
        "g (float[4, 3] self) => (float[4, 3] y, float z) {"
        " y = Neg(self) z = ReduceMax<keepdims = 0>(self) }"
    )
    y, z = model(self=A)
    same(y, -A)
    same(z, np.asarray(A.max()))


def test_a_model_may_have_no_inputs():
    same(load("g () => (int64[2] y) { y = Constant<value_ints = [4, 5]>() }")(), np.array([4, 5]))


def test_the_signature_is_described():
    model = plumb.load(module(SUBTRACT), threads=3, device="cpu")
    assert [(t.name, t.dtype, t.shape) for t in model.inputs + model.results] == [
        (name, np.float32, ("n", 3)) for name in "aby"
    ]
    assert (model.threads, model.device) == (3, "cpu")
    assert "a: float32[n, 3]" in repr(model)
    assert "cpu" in plumb.devices()


def test_results_own_their_memory_and_outlive_the_model():
    model = load(SUBTRACT)
    first = model(A, B)
    second = model(first, B)
    del model
    gc.collect()
    assert first.flags.owndata and first.flags.writeable
    same(first, A - B)
    same(second, A - B - B)


def test_shapes_may_change_from_call_to_call_and_fail_in_between():
    model = load(SUBTRACT)
    for rows in 2, 4, 0, 4, 1:
        same(model(A[:rows], B[:rows]), (A - B)[:rows])
        for _ in range(2):
            with pytest.raises(plumb.InputError, match="so n is 3, but input 'a' has made it 2"):
                model(A[:2], B[:3])


def test_a_size_may_come_from_data():
    model = load("g (int32[n] x) => (int64[1, k] y, int32[n] z) { y = NonZero(x) z = Neg(x) }")
    inputs = np.array([[1, 0, 2], [0, 0, 0], [3, 4, 5]], np.int32)
    for x, (y, z) in zip(inputs, [model(x) for x in inputs], strict=True):
        same(y, np.array(x.nonzero()))
        same(z, -x)


def test_neither_inputs_nor_results_are_copied():
    model, x = load(SUBTRACT), np.ones((100_000, 3), np.float32)
    x.flags.writeable = False
    tracemalloc.start()
    model(x, x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert x.nbytes <= peak < 1.1 * x.nbytes


def test_calls_leave_no_references_behind():
    model = load(SUBTRACT)
    before = sys.getrefcount(A), sys.getrefcount(A.dtype)
    for _ in range(100):
        model(A, B[::-1])
        with pytest.raises(plumb.InputError):
            model(A, B[:1])
    gc.collect()
    assert (sys.getrefcount(A), sys.getrefcount(A.dtype)) == before


@pytest.mark.parametrize(
    "a",
    [
        np.asfortranarray(A),
        A[::-1],
        np.broadcast_to(A[0], A.shape),
        A.astype(">f4"),
        A.astype(np.float16),
        np.frombuffer(b"\0" + A.tobytes(), np.float32, offset=1).reshape(A.shape),
        A.tolist(),
        [[1, 2, 3]] * 4,
        memoryview(A),
    ],
)
def test_any_layout_and_any_narrower_float_is_taken(a):
    same(load(SUBTRACT)(a, B), np.asarray(a, np.float32) - B)


def test_scalars_are_taken():
    model = identity("float", "")
    for x in 2, 2.0, np.float32(2), np.array(2, np.float32):
        same(model(x), np.array(2, np.float32))


def test_integers_are_taken_if_their_values_fit():
    model = identity("uint8")
    same(model(np.array([0, 255])), np.array([0, 255], np.uint8))
    same(model([]), np.array([], np.uint8))
    same(identity("bool")([1, 0]), np.array([True, False]))
    for x, words in ([256], "holds 256"), (np.int8([-1]), "holds -1"), ([1.0], "is float64"):
        with pytest.raises(plumb.InputError, match=words):
            model(x)


def test_values_that_would_change_are_refused():
    for model, x in [
        (identity("int8"), np.uint8([200, 255])),
        (identity("int64", demote_i64=True), np.int64([2**31])),
        (identity("float"), [1e39]),
        (identity("float16"), [1, 70000]),
    ]:
        with pytest.raises(plumb.InputError, match="does not fit"):
            model(x)
    same(identity("float16")([np.inf, 65504]), np.float16([np.inf, 65504]))


def test_a_demoted_input_takes_i64():
    same(identity("int64", demote_i64=True)(np.array([7])), np.int32([7]))


@pytest.mark.parametrize(
    ("inputs", "named", "words"),
    [
        ([A.astype(float), B], {}, "input 'a' is float64, but the model takes float32"),
        ([A.astype(np.uint8), B], {}, "input 'a' is uint8"),
        ([A, None], {}, "input 'b' is object"),
        ([A, "text"], {}, "input 'b' is <U4"),
        ([A, [[1], [2, 3]]], {}, "input 'b' is not an array"),
        ([A.T, B], {}, "input 'a' is 3x4xf32, but the model takes {n}x3xf32"),
        ([np.ones((1,) * 20, np.float32), B], {}, "the shape differs"),
        ([A], {}, "input 'b' is missing; the model takes a: float32"),
        ([A, B, B], {}, "given is 3"),
        ([A], {"a": B}, "input 'a' is given twice"),
        ([A], {"c": B}, "there is no input 'c'"),
    ],
)
def test_unsuitable_inputs_are_refused(inputs, named, words):
    with pytest.raises(plumb.InputError, match=words):
        load(SUBTRACT)(*inputs, **named)


def test_bf16_is_that_of_ml_dtypes(monkeypatch):
    graph = "g (bfloat16[4, 3] x) => (bfloat16[4, 3] y) { y = Neg(x) }"
    x = A.astype(ml_dtypes.bfloat16)
    for given in x, np.asfortranarray(x), x.view("V2"), x.astype(float).tolist():
        same(load(graph)(given), -x)
    with pytest.raises(plumb.InputError, match="is float32, but the model takes bfloat16"):
        load(graph)(A)
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    with pytest.raises(plumb.Error, match="pip install ml_dtypes"):
        load(graph)


def test_functions_are_chosen_by_name_and_may_be_complex():
    both, x = plumb.compile(TWO_FUNCTIONS, cpu="host"), np.array([1 + 2j, 3 - 1j], np.complex64)
    assert plumb.load(both).functions == ("main", "negate")
    same(plumb.load(both)(x), x * x)
    same(plumb.load(both, function="negate")(x), -x.astype(np.complex128))
    with pytest.raises(plumb.Error, match="no function 'other'; it has 'main', 'negate'"):
        plumb.load(both, function="other")


def test_threads_share_a_model_each_with_its_own_shapes():
    model = plumb.load(module(SUBTRACT), threads=2)

    def work(seed):
        for rows in [seed * 500 + 1, seed] * 20:
            a = random_floats(rows, 3, seed=seed)
            same(model(a, a[::-1]), a - a[::-1])

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


def test_the_gil_is_released_during_a_run():
    model, x = plumb.load(module(SUBTRACT), threads=1), np.ones((300_000, 3), np.float32)
    calling, seen_calling, stop = False, False, False

    def call():
        nonlocal calling
        for _ in range(2000):
            if stop:
                return
            calling = True
            model(x, x)
            calling = False

    # With no switch by time, this thread runs again only if the other gives up the GIL.
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        thread = threading.Thread(target=call)
        thread.start()
        seen_calling, stop = calling, True
        thread.join()
    finally:
        sys.setswitchinterval(interval)
    assert seen_calling


def test_a_loaded_model_is_apart_from_its_file_and_bytes(tmp_path):
    path, data = tmp_path / "m.plumb", bytearray(module(SUBTRACT))
    path.write_bytes(data)
    same(plumb.load(path, mmap=True)(A, B), A - B)
    models = plumb.load(path), plumb.load(str(path)), plumb.load(data)
    path.write_bytes(b"")
    data.clear()
    for model in models:
        same(model(A, B), A - B)


def test_weights_are_verified_unless_the_file_is_mapped(tmp_path):
    path = tmp_path / "m.plumb"
    data = module("g (float[3] x) => (float[3] y) <float[3] w = {1, 5, 9}> { y = Add(x, w) }")
    path.write_bytes(data[:-1] + b"!")  # The padding of the last weight.
    for source in path, path.read_bytes():
        with pytest.raises(plumb.Error, match="checksum of its weights"):
            plumb.load(source)
    assert plumb.load(path, mmap=True)(np.float32([1, 1, 1])).tolist() == [2, 6, 10]


def test_a_bad_module_or_choice_is_named(tmp_path):
    path = tmp_path / "m.plumb"
    with pytest.raises(FileNotFoundError):
        plumb.load(path)
    for content in b"", module(SUBTRACT)[:-1], parse(SUBTRACT).SerializeToString():
        path.write_bytes(content)
        with pytest.raises(plumb.Error, match=r"m\.plumb"):
            plumb.load(path)
        with pytest.raises(plumb.Error):
            plumb.load(content)
    with pytest.raises(plumb.Error, match="cuda"):
        plumb.load(module(SUBTRACT), device="cuda")
    with pytest.raises(ValueError, match="threads cannot be -1"):
        plumb.load(module(SUBTRACT), threads=-1)


DRAW = """g () => (int32[1, 1] y) { c = Constant<value = float[1, 4] {0, 0, 0, 0}>()
    y = Multinomial(c) }"""


def test_each_call_draws_afresh():
    model = load(DRAW)
    counts = np.bincount([model().item() for _ in range(4000)], minlength=4)
    assert abs(counts - 1000).max() < 165  # Six standard deviations.


def test_a_seed_makes_the_sequence_of_calls_repeatable():
    def sequence(**options):
        model = plumb.load(module(DRAW), **options)
        return [model().item() for _ in range(40)]

    assert sequence(seed=0, threads=1) == sequence(seed=0, threads=3) != sequence(seed=1)
    assert len(set(sequence(seed=0))) == 4
    with pytest.raises(ValueError, match="seed"):
        plumb.load(module(DRAW), seed=-1)


def test_a_node_with_a_seed_has_one_sequence_for_all_threads():
    graph = "g () => (float[20000] y) { y = RandomUniform<shape = [20000], seed = 1.0>() }"
    alone, shared = load(graph), load(graph)
    expected = {alone().tobytes() for _ in range(50)}
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: shared().tobytes(), range(50))) == expected
    assert len(expected) == 50


def test_a_model_stays_usable_after_invalid_data():
    model = load("g (float[n, 3] a, int64[1] i) => (float[1, 3] y) { y = Gather(a, i) }")
    for index in (1, 2):
        same(model(A, [index]), A[[index]])
        with pytest.raises(plumb.InputError, match="an index is 4, but must be from -4 to 3"):
            model(A, [4])
