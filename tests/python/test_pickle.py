"""A pickled model is whole, and needs none of the files that it was loaded from."""

import multiprocessing
import pickle

import numpy as np
import plumb
import pytest

from helpers import assert_close, parse, random_floats

W, X = random_floats(40, 8), random_floats(6, 1, 40)
PRODUCT = parse("g (float[n, 40] x) => (float[n, 8] y) { y = MatMul(x, w) }", {"w": W})
NEGATION = parse("g (float[n, 40] x) => (float[n, 40] y) { y = Neg(x) }")


def copied(model):
    return pickle.loads(pickle.dumps(model))


@pytest.mark.parametrize("method", ["spawn", "fork"])
def test_a_pool_maps_a_model_over_a_data_set(method):
    model = plumb.load(plumb.compile(PRODUCT, cpu="host"))
    with multiprocessing.get_context(method).Pool(2) as pool:
        assert_close(pool.map(model, X), [*(X @ W)])


@pytest.mark.parametrize("mmap", [False, True])
def test_the_function_and_the_options_carry_over(tmp_path, mmap):
    plumb.compile({"a": NEGATION, "b": PRODUCT}, output=tmp_path / "module")
    model = plumb.load(tmp_path / "module", threads=3, mmap=mmap).select("b")
    (tmp_path / "module").unlink()
    copy = copied(copied(model))
    assert (copy.function, copy.threads, copy.variant) == ("b", 3, model.variant)
    assert_close([copy(X[0]), copy.select("a")(X[0])], [X[0] @ W, -X[0]])


def test_parameters_are_carried(tmp_path):
    weights = tmp_path / "w.safetensors"
    module = plumb.compile(PRODUCT, cpu="host", external_weights=weights)
    model = plumb.load(module, parameters=weights)
    stored = pickle.dumps(model)
    weights.write_bytes(weights.read_bytes()[:-4] + bytes(5))
    assert_close([copied(pickle.loads(stored))(X[0])], [X[0] @ W])
    with pytest.raises(plumb.Error, match=r"w.safetensors has changed or gone"):
        pickle.dumps(model)


def test_a_seeded_model_goes_on_with_its_draws():
    noise = parse("g (float[1, 40] x) => (float[1, 40] y) { y = RandomNormalLike(x) }")
    model = plumb.load(plumb.compile(noise, cpu="host"), seed=1)
    first = model(X[0])
    second = copied(model)(X[0])
    assert np.array_equal(second, model(X[0])) and not np.array_equal(second, first)


@pytest.mark.skipif("cuda://0" not in plumb.devices(), reason="no CUDA, real or simulated")
def test_a_model_on_a_gpu(tmp_path):
    module = bytearray(plumb.compile(PRODUCT, target="cuda"))
    (tmp_path / "module").write_bytes(module)
    session = plumb.InferenceSession(PRODUCT, providers=["CUDAExecutionProvider"])
    models = [plumb.load(module), plumb.load(tmp_path / "module"), session.model]
    module[:] = bytes(len(module))
    for copy in map(copied, models):
        assert copy.device == "cuda://0"
        assert_close([copy(X[0])], [X[0] @ W])
