"""Tensors of other libraries, through DLPack. NumPy and JAX are the producers."""

import ctypes
import gc
import weakref

import jax.numpy as jnp
import numpy as np
import plumb
import pytest
from plumb import _foreign

from helpers import parse, random_floats


class Foreign:
    """A tensor that offers nothing but DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class Unversioned(Foreign):
    def __init__(self, array):
        self.__dlpack__ = lambda stream=None: array.__dlpack__()


def negation(element, **options):
    graph = f"g ({element}[n, 3] x) => ({element}[n, 3] y) {{ y = Neg(x) }}"
    return plumb.load(plumb.compile(parse(graph), cpu="host", **options))


@pytest.fixture(scope="module")
def negate():
    return negation("float")


@pytest.mark.parametrize("wrap", [Foreign, Unversioned, jnp.asarray])
def test_inputs_of_any_layout(negate, wrap):
    x = random_floats(6, 6)
    for view in x[:, :3].copy(), x[1::2, ::-2], x.T[:, 2:5], x[:0, :3], x[:, :3].astype("f2"):
        np.testing.assert_array_equal(negate(wrap(view)), -view)
    with pytest.raises(plumb.InputError, match="is int32, but the model takes float32"):
        negate(wrap(np.ones((1, 3), np.int32)))


def test_nothing_is_copied_and_nothing_leaks():
    x = random_floats(2, 3)
    seen, alive = _foreign.from_dlpack(Foreign(x)), weakref.ref(x)
    assert np.shares_memory(seen, x)
    del x
    assert alive() is not None
    del seen
    gc.collect()
    assert alive() is None


def test_bf16():
    x = jnp.asarray(random_floats(2, 3), jnp.bfloat16)
    np.testing.assert_array_equal(negation("bfloat16")(Foreign(x)), -np.asarray(x))


def test_results_are_written_in_place(negate):
    x, y = random_floats(2, 3), np.zeros((2, 3), np.float32)
    out = Foreign(y)
    assert negate(x, out=out) is out
    np.testing.assert_array_equal(y, -x)
    y.flags.writeable = False
    with pytest.raises(plumb.InputError, match="must be a writable"):
        negate(x, out=Foreign(y))
    with pytest.raises(plumb.InputError, match="must be a writable"):
        negate(x, out=jnp.zeros((2, 3)))


def test_what_a_library_will_not_share_it_may_still_copy(negate):
    class Unwilling:
        def __dlpack__(self, **options):
            raise TypeError("it has nulls")

        def __array__(self, dtype=None, copy=None):
            return np.ones((1, 3), np.float32)

    assert negate(Unwilling()).tolist() == [[-1, -1, -1]]


def test_what_cannot_be_shared_is_refused_with_the_cause(negate):
    with pytest.raises(plumb.InputError, match=r"input 'x' is not an array .*: DLPack only"):
        negate(Foreign(np.ones((1, 3), ">f4")))
    with pytest.raises(plumb.InputError, match="no type for its elements of 8 bits"):
        negate(Foreign(jnp.ones((1, 3), jnp.float8_e4m3fn)))


class OnGpu:
    """Has NumPy describe the tensor, and then points that description at a GPU's memory."""

    def __init__(self, value):
        self.value = value

    def __dlpack__(self, **options):
        capsule = np.empty(self.value.shape(), np.float32).__dlpack__(**options)
        pointer_of = ctypes.pythonapi["PyCapsule_GetPointer"]
        pointer_of.restype, pointer_of.argtypes = (
            ctypes.c_void_p,
            [ctypes.py_object, ctypes.c_char_p],
        )
        address = pointer_of(capsule, b"dltensor_versioned") + 32  # Past the version and the owner.
        ctypes.c_uint64.from_address(address).value = self.value.data_ptr()
        ctypes.c_int32.from_address(address + 8).value = 2  # kDLCUDA.
        return capsule


@pytest.mark.skipif("cuda://0" not in plumb.devices(), reason="no CUDA, real or simulated")
def test_tensors_stay_on_a_gpu(negate, monkeypatch):
    x = random_floats(5, 3)
    given, out = (plumb.OrtValue.ortvalue_from_numpy(each, "cuda") for each in (x, 0 * x))
    with monkeypatch.context() as patch:
        patch.delattr(plumb._cuda.DeviceTensor, "download")
        negation("float", target="cuda")(OnGpu(given), out=OnGpu(out))
    np.testing.assert_array_equal(out.numpy(), -x)
    np.testing.assert_array_equal(negate(OnGpu(given)), -x)
    with pytest.raises(plumb.InputError, match="is on cuda://0, and the model on cpu"):
        negate(x, out=OnGpu(out))
