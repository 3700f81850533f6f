"""Tensor files, written and read back by NumPy and ONNX themselves."""

import io
import zipfile

import ml_dtypes
import numpy as np
import onnx
import pytest

from helpers import assert_refusal, load, random_floats

TYPES = {
    "bool": np.bool_,
    "int8": np.int8,
    "uint16": np.uint16,
    "int32": np.int32,
    "int64": np.int64,
    "uint64": np.uint64,
    "float16": np.float16,
    "bfloat16": ml_dtypes.bfloat16,
    "float": np.float32,
    "double": np.float64,
}
PAIR = "g (float[n] a, float[n] b) => (float[n] s, float[n] d) { s = Add(a, b) d = Sub(a, b) }"
A, B = random_floats(100, seed=1), random_floats(100, seed=2)


def identity(element):
    return f"g ({element}[a, b, c] x) => ({element}[a, b, c] y) {{ y = Identity(x) }}"


def sample(element):
    values = np.arange(-5, 19).reshape(2, 3, 4)
    return (values % 3 == 0) if element == "bool" else values.astype(TYPES[element])


def read_back(plumb, compiled, element, given, output="y.npy"):
    module = compiled(identity(element))
    plumb.succeed("run-module", f"--module={module}", f"--input={given}", f"--output=@{output}")
    return plumb.folder / output


def assert_same(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.tobytes() == expected.tobytes()


def assert_adds_and_subtracts(plumb, compiled, *inputs):
    flags = [f"--input={text}" for text in inputs]
    outputs = ["--output=@s.npy", "--output=@d.npy"]
    plumb.succeed("run-module", f"--module={compiled(PAIR)}", *flags, *outputs)
    assert_same(load(plumb.folder / "s.npy"), A + B)
    assert_same(load(plumb.folder / "d.npy"), A - B)


@pytest.mark.parametrize("element", TYPES)
def test_npy_of_every_type(plumb, compiled, element):
    np.save(plumb.folder / "x.npy", sample(element))
    assert_same(load(read_back(plumb, compiled, element, "@x.npy")), sample(element))


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("byte_order", "<>")
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("element", ["uint16", "double"])
def test_npy_of_every_layout(plumb, compiled, element, order, byte_order, version):
    x = sample(element)
    with open(plumb.folder / "x.npy", "wb") as file:
        np.lib.format.write_array(file, x.astype(x.dtype.newbyteorder(byte_order), order), version)
    assert_same(load(read_back(plumb, compiled, element, "@x.npy")), x)


def test_complex_npy_of_another_layout(plumb):
    x = (sample("float") + 1j * sample("float")[::-1]).astype(np.complex64)
    same = "tensor<2x3x4xcomplex<f32>>"
    module = plumb.compile(f"func.func @main(%x: {same}) -> {same} {{ return %x : {same} }}")
    assert_same(plumb.run(module, [x.astype(">c8", order="F")])[0], x)


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("element", TYPES)
def test_onnx_tensor_of_every_type(plumb, compiled, element, raw):
    x = sample(element)
    code = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
    tensor = onnx.helper.make_tensor("any", code, x.shape, x.tobytes() if raw else x.ravel(), raw)
    onnx.save_tensor(tensor, plumb.folder / "x.pb")
    written = onnx.load_tensor(read_back(plumb, compiled, element, "@x.pb", "y.pb"))
    assert_same(onnx.numpy_helper.to_array(written), x)


def test_raw_file_and_signedness(plumb, compiled):
    x = sample("uint16")
    x.tofile(plumb.folder / "x.bin")
    assert read_back(plumb, compiled, "uint16", "2x3x4xi16=@x.bin", "y").read_bytes() == x.tobytes()


def in_every_format(plumb, x):
    """Ways to give `x` that all state its signedness."""
    np.save(plumb.folder / "x.npy", x)
    np.savez(plumb.folder / "x.npz", x)
    onnx.save_tensor(onnx.numpy_helper.from_array(x), plumb.folder / "x.pb")
    x.tofile(plumb.folder / "x.bin")
    bits = 8 * x.itemsize
    stated = f"1x1x2x{'ui' if x.dtype.kind == 'u' else 'si'}{bits}"
    files = ["@x.npy", "@x.npz", "@x.pb", f"1x1x2xi{bits}=@x.npy", f"{stated}=@x.bin"]
    return [*files, f"{stated}={' '.join(map(str, x.ravel()))}"]


@pytest.mark.parametrize(
    ("element", "dtype", "value"),
    [
        ("int8", np.uint8, 200),
        ("uint16", np.int16, -3),
        ("int32", np.uint32, 2**31),
        ("uint64", np.int64, -(2**63)),
    ],
)
def test_other_signedness_passes_only_if_no_value_changes(plumb, compiled, element, dtype, value):
    module = f"--module={compiled(identity(element))}"
    for given in in_every_format(plumb, np.array([[[1, 127]]], dtype)):
        plumb.succeed("run-module", module, f"--input={given}", f"--expected_output={given}")
    x = np.array([[[1, value]]], dtype)
    same_bits = plumb.input_flags([x.view(element)])
    for given in in_every_format(plumb, x):
        done = plumb.call("run-module", module, f"--input={given}")
        assert_refusal(done, f"element 1 is {value}, which does not fit")
        done = plumb.call("run-module", module, *same_bits, f"--expected_output={given}")
        assert done.returncode == 1 and f"does not match the expected ({value})" in done.stdout


@pytest.mark.parametrize(
    ("element", "is_signless"),
    [("i8", True), ("si8", False), ("!quant.uniform<i8:f32, 0.5>", False)],
)
def test_signless_integers_of_mlir_take_either_signedness(plumb, element, is_signless):
    same = f"tensor<2x{element}>"
    model = plumb.save(f"func.func @main(%x: {same}) -> {same} {{ return %x : {same} }}")
    module = f"--module={plumb.compile(model, '--cpu=host')}"
    np.save(plumb.folder / "x.npy", np.uint8([200, 255]))
    for tool in ["run-module"], ["diagnose", model]:
        done = plumb.call(*tool, module, "--input=@x.npy", "--expected_output=2xsi8=-56 -1")
        assert done.returncode == (0 if is_signless else 2)
        done = plumb.call(*tool, module, "--input=2xsi8=-56 -1", "--expected_output=@x.npy")
        assert done.returncode == (0 if is_signless else 1)


@pytest.mark.parametrize("x", [np.int64([[[1, 2**31]]]), np.uint32([[[1, 2**31]]])])
def test_demoted_input_refuses_what_does_not_fit(plumb, compiled, x):
    module = compiled(identity("int64"), "--demote-i64")
    for given in in_every_format(plumb, x):
        done = plumb.call("run-module", f"--module={module}", f"--input={given}")
        assert_refusal(done, f"{2**31}, which does not fit")


def test_suffixes_may_have_any_case(plumb, compiled):
    x = sample("float")
    np.savez(plumb.folder / "x.npz", x=x)
    (plumb.folder / "x.npz").rename(plumb.folder / "x.NPZ")
    assert_same(load(read_back(plumb, compiled, "float", "2x3x4xf32=@x.NPZ", "y.NPY")), x)
    written = read_back(plumb, compiled, "float", "2x3x4xf32=@y.NPY", "y.Pb")
    assert_same(onnx.numpy_helper.to_array(onnx.TensorProto.FromString(written.read_bytes())), x)
    assert_same(load(read_back(plumb, compiled, "float", "@y.Pb", "z.npy")), x)
    flags = [f"--module={compiled(identity('float'))}", "--input=@z.npy", "--output=@y.NPZ"]
    assert_refusal(plumb.call("run-module", *flags), "saved as .npy")


def test_any_nonzero_byte_is_true(plumb, compiled):
    (plumb.folder / "x.bin").write_bytes(b"\0\1\xff")
    assert read_back(plumb, compiled, "bool", "1x1x3xi1=@x.bin", "y").read_bytes() == b"\0\1\1"


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_binds_by_name_or_in_order(plumb, compiled, save):
    save(plumb.folder / "named.npz", b=B, a=A)
    save(plumb.folder / "listed.npz", A, B)
    assert_adds_and_subtracts(plumb, compiled, "@named.npz")
    assert_adds_and_subtracts(plumb, compiled, "@listed.npz")
    assert_adds_and_subtracts(plumb, compiled, "a=@named.npz", "b=@named.npz")
    assert_adds_and_subtracts(plumb, compiled, "a=100xf32=@named.npz", "b=100xf32=@named.npz")


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_in_zip64_form(plumb, compiled, monkeypatch, save):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 10)
    save(plumb.folder / "x.npz", a=A, b=B.astype(">f4"))
    assert b"PK\6\6" in (plumb.folder / "x.npz").read_bytes()
    assert_adds_and_subtracts(plumb, compiled, "@x.npz")


def test_npz_with_a_foreign_name_is_refused(plumb, compiled):
    np.savez(plumb.folder / "x.npz", a=A, c=B)
    done = plumb.call("run-module", f"--module={compiled(PAIR)}", "--input=@x.npz")
    assert_refusal(done, "x.npz", "'c'")


def test_several_tensors_in_one_file(plumb, compiled):
    with open(plumb.folder / "x.npy", "wb") as file:
        np.save(file, A)
        np.save(file, B)
    np.concatenate([A, B]).tofile(plumb.folder / "x.bin")
    assert_adds_and_subtracts(plumb, compiled, "@x.npy", "+x.npy")
    assert_adds_and_subtracts(plumb, compiled, "*x.npy")
    assert_adds_and_subtracts(plumb, compiled, "100xf32=@x.bin", "100xf32=+x.bin")


def test_outputs_append(plumb, compiled):
    for first in "@+":
        outputs = [f"--output={first}y.bin", "--output=+y.bin"]
        plumb.succeed(
            "run-module", f"--module={compiled(PAIR)}", *plumb.input_flags([A, B]), *outputs
        )
    assert (plumb.folder / "y.bin").read_bytes() == np.concatenate([A + B, A - B] * 2).tobytes()


def typed_field(code, value):
    return onnx.TensorProto(data_type=code, int32_data=[value]).SerializeToString()


def saved(save, array):
    file = io.BytesIO()
    save(file, array)
    return file.getvalue()


@pytest.mark.parametrize(
    ("given", "content", "words"),
    [
        ("2x3x4xf32=@x.bin", bytes(95), ["95 bytes", "96"]),
        ("2x3x4xf32=@x.bin", bytes(192), ["192 bytes", "96"]),
        ("@x.bin", bytes(96), ["shape and type"]),
        ("@x.npy", b"", ["empty"]),
        ("@x.npy", saved(np.save, sample("float"))[:-4], ["92 bytes", "96"]),
        ("@x.npy", saved(np.save, np.array(["text"])), ["<U4"]),
        ("@x.npy", saved(np.save, np.zeros((1,) * 13)), ["dimensions"]),
        ("2x3x4xf32=@x.npy", saved(np.save, sample("double")), ["2x3x4xf64", "2x3x4xf32"]),
        ("@x.npz", saved(np.savez, sample("float"))[:-30], ["truncated"]),
        ("@x.npz", saved(np.savez, sample("float")).replace(b"\x80\xbf", b"\x80?"), ["checksum"]),
        ("@x.pb", b"not protobuf", []),
        ("@x.pb", typed_field(onnx.TensorProto.INT8, 200), ["200", "i8"]),
        ("@x.pb", typed_field(onnx.TensorProto.UINT16, -1), ["-1", "ui16"]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_file_is_named(plumb, compiled, given, content, words):
    name = given.split("@")[1]
    (plumb.folder / name).write_bytes(content)
    done = plumb.call("run-module", f"--module={compiled(identity('float'))}", f"--input={given}")
    assert_refusal(done, name, *words)


@pytest.mark.parametrize("name", ["x.npy", "x.npz", "x.pb"])
def test_damage_never_crashes(plumb, compiled, name):
    x, random = sample("float"), np.random.default_rng(0)
    whole = {
        "x.npy": saved(np.save, x),
        "x.npz": saved(np.savez_compressed, x),
        "x.pb": onnx.helper.make_tensor("x", 1, x.shape, x.ravel()).SerializeToString(),
    }[name]
    for _ in range(60):
        content = bytearray(whole)
        for place in random.integers(len(whole), size=3):
            content[place] = random.choice([0, 255, random.integers(256)])
        (plumb.folder / name).write_bytes(content)
        done = plumb.call(
            "run-module", f"--module={compiled(identity('float'))}", f"--input=@{name}"
        )
        assert done.returncode in (0, 2) and "internal error" not in done.stderr
