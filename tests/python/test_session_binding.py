"""IOBinding and OrtValue: the same program gives the same with Plumb and with ONNX Runtime."""

import queue

import numpy as np
import onnxruntime
import plumb
import pytest

from helpers import assert_close, parse, random_floats

MODEL = parse("""g (float[n, 3] x, float k) => (float[n, 3] y, float[3, n] t) {
  y = Mul(x, k)  t = Transpose(x) }""").SerializeToString()
FINDER = parse("g (float[n] x) => (int64[1, m] y) { y = NonZero(x) }").SerializeToString()
K = np.array(3, np.float32)
needs_cuda = pytest.mark.skipif("cuda://0" not in plumb.devices(), reason="no CUDA")


def alike(program):
    assert_close(program(plumb), program(onnxruntime))


def bound(library, model=MODEL, providers=None):
    session = library.InferenceSession(model, providers=providers)
    return session, session.io_binding()


def test_values_share_their_arrays_and_describe_themselves():
    def facts(library):
        array = np.arange(6, dtype=np.int32).reshape(2, 3)
        value = library.OrtValue.ortvalue_from_numpy(array)
        value.update_inplace(array[::-1].copy())
        empty = library.OrtValue.ortvalue_from_shape_and_type([4], 10)
        return (
            [
                (
                    v.shape(),
                    v.data_type(),
                    v.element_type(),
                    v.device_name(),
                    v.tensor_size_in_bytes(),
                )
                for v in (value, empty, library.OrtValue.from_dlpack(array))
            ],
            array.tolist(),
            np.from_dlpack(value).tolist(),
            value.data_ptr() == array.ctypes.data,
        )

    assert facts(plumb) == facts(onnxruntime)


def test_results_come_in_the_order_of_binding_and_are_reused():
    def program(library):
        session, binding = bound(library)
        binding.bind_cpu_input("x", random_floats(2, 3))
        binding.bind_ortvalue_input("k", library.OrtValue.ortvalue_from_numpy(K))
        binding.bind_output("t")
        binding.bind_output("y", "cpu")
        session.run_with_iobinding(binding)
        first, kept = binding.copy_outputs_to_cpu(), binding.get_outputs()
        binding.bind_cpu_input("x", random_floats(2, 3, seed=1))
        session.run_with_iobinding(binding)
        return first + [value.numpy() for value in kept]

    alike(program)


@pytest.mark.parametrize("rows", [0, 4])
def test_memory_is_bound_by_its_address(rows):
    def program(library):
        session, binding = bound(library)
        x, y = random_floats(5, 3), np.zeros((5, 3), np.float32)
        binding.bind_input("x", "cpu", 0, np.float32, (rows, 3), x.ctypes.data)
        binding.bind_input("k", "cpu", 0, 1, [], K.ctypes.data)
        binding.bind_output("y", "cpu", 0, np.float32, (rows, 3), y.ctypes.data)
        x += 1  # The run must read it as it is then.
        session.run_with_iobinding(binding)
        return [y]

    alike(program)


def test_a_result_may_overwrite_an_input():
    session, binding = bound(plumb)
    x = random_floats(3, 3)
    value = plumb.OrtValue.ortvalue_from_numpy(x.copy())
    binding.bind_ortvalue_input("x", value)
    binding.bind_cpu_input("k", K)
    binding.bind_ortvalue_output("t", value)
    session.run_with_iobinding(binding)
    assert_close([value.numpy()], [x.T])


def test_a_size_may_come_from_data():
    session, binding = bound(plumb, FINDER)
    binding.bind_output("y")
    for x in np.float32([0, 1, 2]), np.float32([1, 0, 0]):
        binding.bind_cpu_input("x", x)
        session.run_with_iobinding(binding)
        assert_close(binding.copy_outputs_to_cpu(), [np.array(x.nonzero())])
    binding.bind_ortvalue_output("y", plumb.OrtValue.ortvalue_from_shape_and_type([1, 2], np.int64))
    with pytest.raises(plumb.InputError, match=r"shape \[1, 1\], but .* has \[1, 2\]"):
        session.run_with_iobinding(binding)


def test_wrong_bindings_are_refused():
    session, binding = bound(plumb)
    with pytest.raises(plumb.InputError, match="no result is bound"):
        session.run_with_iobinding(binding)
    with pytest.raises(plumb.InputError, match="no tensors on 'dml'"):
        binding.bind_output("y", "dml")
    binding.bind_ortvalue_output("y", plumb.OrtValue.ortvalue_from_shape_and_type([1, 3], np.int32))
    with pytest.raises(plumb.InputError, match="input 'x' is missing"):
        session.run_with_iobinding(binding)
    binding.bind_cpu_input("x", random_floats(1, 3))
    binding.bind_cpu_input("k", K)
    with pytest.raises(plumb.InputError, match=r"int32\[1, 3\] cannot take float32\[1, 3\]"):
        session.run_with_iobinding(binding)


def test_other_ways_to_run():
    def program(library):
        options = library.SessionOptions()
        options.intra_op_num_threads = 2
        session, answers = library.InferenceSession(MODEL, options), queue.Queue()
        feed = {"x": random_floats(2, 3), "k": K}
        values = {name: library.OrtValue.ortvalue_from_numpy(x) for name, x in feed.items()}
        session.run_async(["t"], feed, lambda *answer: answers.put(answer), "mine")
        results, user_data, error = answers.get()
        assert (user_data, error) == ("mine", "")
        results += [value.numpy() for value in session.run_with_ort_values(["y"], values)]
        return results + session.run(None, values) + session.run(None, {**feed, "k": K[None]})

    alike(program)


@needs_cuda
@pytest.mark.parametrize("provider", ["CUDAExecutionProvider", "CPUExecutionProvider"])
def test_tensors_on_a_gpu(provider):
    session, binding = bound(plumb, providers=[provider])
    x = random_floats(4, 3)
    given = plumb.OrtValue.ortvalue_from_numpy(x, "cuda", 0)
    y = plumb.OrtValue.ortvalue_from_shape_and_type([4, 3], np.float32, "cuda")
    binding.bind_input("x", "cuda", 0, np.float32, given.shape(), given.data_ptr())
    binding.bind_cpu_input("k", K)
    binding.bind_ortvalue_output("y", y)
    binding.bind_output("t", "cuda")
    for factor in 1, -2:
        given.update_inplace(factor * x)
        session.run_with_iobinding(binding)
        assert [value.device_name() for value in binding.get_outputs()] == ["cuda"] * 2
        assert_close([y.numpy(), binding.copy_outputs_to_cpu()[1]], [3 * factor * x, factor * x.T])
    assert_close(session.run(["t"], {"x": given, "k": K}), [-2 * x.T])


def test_the_address_of_a_value_is_that_of_dense_elements():
    def program(library):
        session, binding = bound(library)
        value = library.OrtValue.ortvalue_from_numpy(random_floats(3, 4).T)
        binding.bind_input("x", "cpu", 0, np.float32, value.shape(), value.data_ptr())
        binding.bind_cpu_input("k", K)
        binding.bind_output("y")
        session.run_with_iobinding(binding)
        return binding.copy_outputs_to_cpu()

    alike(program)
