"""plumb-compile NAME=MODEL ...: several models as the functions of one module."""

import json

import numpy as np
import pytest

from helpers import assert_close, assert_refusal, parse, random_floats

W = random_floats(256, 512)
NEGATE = """func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
  %y = stablehlo.negate %x : tensor<?xf32>
  return %y : tensor<?xf32>
}"""
TWO_FUNCTIONS = """func.func @abs(%x: tensor<3xf32>) -> tensor<3xf32> {
  %y = tosa.abs %x : (tensor<3xf32>) -> tensor<3xf32>
  return %y : tensor<3xf32>
}
func.func @floor(%x: tensor<3xf32>) -> tensor<3xf32> {
  %y = tosa.floor %x : (tensor<3xf32>) -> tensor<3xf32>
  return %y : tensor<3xf32>
}"""


def matmul():
    return parse("g (float[n, 256] x) => (float[n, 512] y) { y = MatMul(x, w) }", {"w": W})


def gemm():
    text = "g (float[n, 256] x) => (float[n, 512] y) { h = Gemm<transB = 1>(x, t) y = Relu(h) }"
    return parse(text, {"t": W.T.copy()})


def operands(plumb, **models):
    return [f"{name}={plumb.save(model)}" for name, model in models.items()]


def compile_all(plumb, *flags, **models):
    module = plumb.new_path(".plumb")
    plumb.succeed("compile", *operands(plumb, **models), *flags, "-o", module)
    return module


def described(plumb, module):
    return json.loads(plumb.succeed("dump-module", module, "--json"))


def test_formats_mix(plumb):
    ir = plumb.succeed("compile", plumb.save(NEGATE), "--emit=imported", "--with-weights")
    module = compile_all(plumb, a=matmul(), b=NEGATE, c=TWO_FUNCTIONS, d=ir, e=TWO_FUNCTIONS)
    names = [function["name"] for function in described(plumb, module)["functions"]]
    assert names == ["a", "b", "c.abs", "c.floor", "d", "e.abs", "e.floor"]
    x, v = random_floats(5, 256), random_floats(3)
    assert_close(plumb.run(module, [x], "--function=a"), [x @ W], atol=1e-4)
    for name, expected in {"b": -v, "c.abs": abs(v), "d": -v, "e.floor": np.floor(v)}.items():
        assert_close(plumb.run(module, [v], f"--function={name}"), [expected])


@pytest.mark.parametrize("target", ["cpu", "cuda", "vulkan", "metal"])
def test_a_weight_and_its_transpose_are_stored_once(plumb, target):
    module = compile_all(plumb, f"--target={target}", "--dim=n=5", a=matmul(), b=gemm())
    assert module.stat().st_size < 1.5 * W.nbytes
    if target == "cpu":
        x = random_floats(5, 256)
        assert_close(plumb.run(module, [x], "--function=b"), [np.maximum(x @ W, 0)], atol=1e-4)


@pytest.mark.parametrize("target", ["cpu", "vulkan"])
def test_an_embedding_is_tied_to_the_matmul_of_another_model(plumb, target):
    text = "g (int64[5] ids) => (float[5, 256] y) { y = Gather(table, ids) }"
    embed = parse(text, {"table": W.T.copy()})
    module = compile_all(plumb, f"--target={target}", "--dim=n=5", embed=embed, head=matmul())
    assert module.stat().st_size < 1.5 * W.nbytes
    if target == "cpu":
        ids = np.array([0, 511, 17, -1, 16])
        assert_close(plumb.run(module, [ids], "--function=embed"), [W.T[ids]], rtol=0, atol=0)


def test_a_size_goes_to_the_models_that_have_it(plumb):
    def first_sizes(*flags):
        text = plumb.succeed(
            "compile", *operands(plumb, a=matmul(), b=gemm(), c=NEGATE), "--emit=imported", *flags
        )
        inputs = [line for line in text.splitlines() if "plumb_tensor.input" in line]
        return [line.split("tensor<")[-1].removesuffix("xf32>").split("x256")[0] for line in inputs]

    assert first_sizes("--dim=n=7") == ["7", "7", "{x_0}"]
    assert first_sizes("--dim=b:n=7", "--input-shape=c:x=4") == ["{n}", "7", "4"]
    assert first_sizes("--typical-dim=a:n=7") == ["{n}", "{n}", "{x_0}"]


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--dim=m=1", ["no model has the dynamic dimension 'm'", "'n', 'x_0'"]),
        ("--dim=b:n=1", ["no model has the dynamic dimension 'b:n'"]),
        ("--input-shape=z=1", ["no model has the input 'z'"]),
        ("--typical-dim=b:n=1", ["no dynamic dimension 'b:n'"]),
    ],
)
def test_a_size_that_no_model_has_is_refused(plumb, flag, words):
    assert_refusal(plumb.call("compile", *operands(plumb, a=matmul(), b=NEGATE), flag), *words)


def test_faults_in_the_list_are_refused(plumb):
    good, two, bad = plumb.save(NEGATE), plumb.save(TWO_FUNCTIONS), plumb.save("func.func @")
    assert_refusal(plumb.call("compile", f"a={good}", good), "has no name", "NAME=MODEL")
    assert_refusal(plumb.call("compile", f"a={good}", f"a={two}"), "two models are called 'a'")
    assert_refusal(plumb.call("compile", f"a.abs={good}", f"a={two}"), "two functions", "'a.abs'")
    assert_refusal(plumb.call("compile", f"a={good}", f"b={bad}"), f"b={bad}: ")
    assert_refusal(plumb.call("compile", "a=-", "b=-", input=NEGATE), "standard input")
    assert_refusal(plumb.call("compile", f"a={good}", f"b={two}", "-o", two), "overwrite")


def test_a_standalone_object_has_every_function(plumb):
    models = operands(plumb, net=matmul(), two=TWO_FUNCTIONS)
    plumb.succeed("compile", *models, "--dim=n=2", "--emit=standalone", "-o", "all.o")
    header = (plumb.folder / "all.h").read_text()
    assert all(f"int {name}_run(" in header for name in ("all", "all_1", "all_2"))


def test_a_file_may_have_an_equals_sign_in_its_name(plumb):
    (plumb.folder / "lr=0.1.mlir").write_text(NEGATE)
    assert '"main"' in plumb.succeed("compile", "lr=0.1.mlir", "--emit=imported")
    assert '"f"' in plumb.succeed("compile", "f=lr=0.1.mlir", "--emit=imported")


def test_each_model_can_be_diagnosed(plumb):
    module = compile_all(plumb, a=matmul(), b=gemm(), c=TWO_FUNCTIONS)

    def diagnose(model, function, x):
        flags = f"--module={module}", f"--function={function}", f"--input={x}"
        return plumb.call("diagnose", plumb.save(model), *flags)

    assert diagnose(gemm(), "b", "2x256xf32=1").returncode == 0
    assert diagnose(TWO_FUNCTIONS, "c.floor", "3xf32=-1.5").returncode == 0
    changed = parse("g (float[n, 256] x) => (float[n, 512] y) { y = MatMul(x, w) }", {"w": W + 1})
    assert "stale-module" in diagnose(changed, "a", "2x256xf32=1").stdout
