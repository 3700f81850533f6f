"""TOSA as each of its versions writes it, and what is refused."""

import numpy as np
import pytest
from tosa_graphs import Graph, check, mlir_22, random_codes, reference, tosa_tool

from helpers import assert_close, random_floats

CONTROL = """
func.func @main(%c: tensor<i1>, %x: tensor<3xi32>, %n: tensor<i32>) -> (tensor<3xi32>, tensor<3xi32>) {
  %picked = tosa.cond_if %c (%a = %x) : tensor<i1> (tensor<3xi32>) -> tensor<3xi32> {
  ^bb0(%a: tensor<3xi32>):
    %sum = tosa.add %a, %a : (tensor<3xi32>, tensor<3xi32>) -> tensor<3xi32>
    tosa.yield %sum : tensor<3xi32>
  } else {
  ^bb0(%a: tensor<3xi32>):
    %reversed = tosa.reverse %a {axis = 0 : i32} : (tensor<3xi32>) -> tensor<3xi32>
    tosa.yield %reversed : tensor<3xi32>
  }
  %r:2 = tosa.while_loop (%i = %n, %y = %picked) : (tensor<i32>, tensor<3xi32>) -> (tensor<i32>, tensor<3xi32>) {
    %zero = "tosa.const"() <{values = dense<0> : tensor<i32>}> : () -> tensor<i32>
    %more = tosa.greater %i, %zero : (tensor<i32>, tensor<i32>) -> tensor<i1>
    tosa.yield %more : tensor<i1>
  } do {
  ^bb0(%i: tensor<i32>, %y: tensor<3xi32>):
    %one = "tosa.const"() <{values = dense<1> : tensor<i32>}> : () -> tensor<i32>
    %less = tosa.sub %i, %one : (tensor<i32>, tensor<i32>) -> tensor<i32>
    %twice = tosa.add %y, %y : (tensor<3xi32>, tensor<3xi32>) -> tensor<3xi32>
    tosa.yield %less, %twice : tensor<i32>, tensor<3xi32>
  }
  return %picked, %r#1 : tensor<3xi32>, tensor<3xi32>
}
"""  # noqa: E501


def spellings(plumb, text):
    """Generic and custom text of LLVM 22, its bytecode, and the text of LLVM 24."""
    generic = mlir_22(text, "--mlir-print-op-generic").decode()
    bytecode = plumb.new_path(".mlirbc")
    bytecode.write_bytes(mlir_22(text, "--emit-bytecode"))
    return generic, mlir_22(text).decode(), bytecode, tosa_tool("tosa-opt", text=generic).decode()


def test_every_spelling_of_attributes(plumb):
    g = Graph()
    x, zero = g.input(random_codes(np.int8, 1, 5, 5, 3)), g.one(-3, "i8")
    weights, bias = g.const(random_codes(np.int8, 4, 3, 3, 3)), g.one(100, "i32")
    window = {"pad": [1, 1, 0, 0], "stride": [2, 1], "dilation": [1, 2]}
    y = g.op("conv2d", x, weights, bias, zero, zero, to="i32", acc_type="i32", **window)
    y = g.rescale(y, [1 << 30, 1431655765, 2e9, 1.1e9], [39, 40, 41, 39], "i8", (0, 4))
    y = g.op(
        "transpose", g.op("clamp", y, min_val="-9 : i8", max_val="70 : i8"), perms=[0, 3, 1, 2]
    )
    g.give(g.op("resize", y, g.shape(2, 1, 2, 1), *[g.shape(0, 0)] * 2, to="i32", mode="BILINEAR"))
    reals = g.input(np.array([np.nan, 1, 3], np.float32))
    g.give(g.op("argmax", reals, to="i32", axis=0, nan_mode="IGNORE"))
    models = spellings(plumb, g.static_text(g.inputs))
    assert "= DOUBLE_ROUND" in models[1] and "rounding_mode<DOUBLE_ROUND>" in models[3]
    for model in models:
        check(plumb, g, model=model)
    assert plumb.emit(models[2], "imported") == plumb.emit(models[1], "imported")


def test_every_spelling_of_control_flow(plumb):
    models, x = spellings(plumb, CONTROL), np.array([1, -2, 5], np.int32)
    input_sets = [[np.array(c), x, np.array(n, np.int32)] for c, n in [(True, 3), (False, 0)]]
    expected = [reference(plumb, models[0], inputs, 2) for inputs in input_sets]
    # Until 2025 a branch had no operands, and its condition no type.
    older = CONTROL.replace(
        "(%a = %x) : tensor<i1> (tensor<3xi32>) -> tensor<3xi32>", "-> (tensor<3xi32>)"
    )
    older = older.replace("^bb0(%a: tensor<3xi32>):", "").replace("%a", "%x")
    for model in (*models, older):
        module = plumb.compile(model, "--cpu=host")
        for inputs, results in zip(input_sets, expected, strict=True):
            assert_close(plumb.run(module, inputs, results=2), results)


def function(g, body):
    """A function with the graph's arguments. `body` names its results %r0, %r1 and so on."""
    lines = [line for line in body.replace("\n        ", " ").splitlines() if "%r" in line]
    types = ", ".join(line.rsplit("->", 1)[1] for line in lines)
    arguments = ", ".join(f"{x.name}: {x.type}" for x in g.arguments)
    results = ", ".join(f"%r{i}" for i in range(len(lines)))
    return f"func @main({arguments}) -> ({types}) {{ {body} return {results} : {types} }}"


@pytest.mark.parametrize(
    "zero_points",
    [
        "quantization_info = {input_zp = 5 : i32, weight_zp = -2 : i32, output_zp = 7 : i32}",
        "quantization_info = #tosa.conv_quant<input_zp = 5, weight_zp = -2, output_zp = 7>",
        "input_zp = 5 : i32, weight_zp = -2 : i32, output_zp = 7 : i32",
    ],
)
def test_quantisation_in_attributes(plumb, zero_points):
    g = Graph()
    x, w = g.input(random_codes(np.int8, 6, 1, 1, 4)), g.input(random_codes(np.int8, 2, 1, 1, 4))
    bias, zx, zw, zy = g.input(np.array([50, -9], np.int32)), *(g.one(z, "i8") for z in (5, -2, 7))
    window = {"pad": [0] * 4, "stride": [1, 1]}
    sums = g.op("conv2d", x, w, bias, zx, zw, to="i32", acc_type="i32", dilation=[1, 1], **window)
    g.give(g.rescale(sums, [1500000000, 1200000000], [38, 39], "i8", (0, -1)))
    g.give(g.op("reshape", sums, g.shape(6, 2)), g.op("negate", x, zx, zy))
    g.give(g.op("pad", x, g.shape(0, 0, 1, 0, 0, 0, 0, 2), zx))
    g.give(g.op("avg_pool2d", x, zx, zy, kernel=[1, 1], acc_type="i32", **window))
    old = """
    %sums = "tosa.conv2d"(%arg0, %arg1, %arg2) {pad = [0, 0, 0, 0], stride = [1, 1],
        dilation = [1, 1], ZP} : (tensor<6x1x1x4xi8>, tensor<2x1x1x4xi8>, tensor<2xi32>)
        -> tensor<6x1x1x2xi32>
    %r0 = "tosa.rescale"(%sums) {double_round = true, input_zp = 0 : i32, output_zp = -1 : i32,
        multiplier = [1500000000 : i32, 1200000000 : i32], shift = array<i8: 38, 39>,
        per_channel = true, scale32 = true} : (tensor<6x1x1x2xi32>) -> tensor<6x1x1x2xi8>
    %x = tosa.reshape %arg0 {new_shape = array<i64: -1, 4>} : (tensor<6x1x1x4xi8>) -> tensor<6x4xi8>
    %w = "tosa.reshape"(%arg1) {new_shape = [2, 4]} : (tensor<2x1x1x4xi8>) -> tensor<2x4xi8>
    %r1 = "tosa.fully_connected"(%x, %w, %arg2) {ZP}
        : (tensor<6x4xi8>, tensor<2x4xi8>, tensor<2xi32>) -> tensor<6x2xi32>
    %r2 = tosa.negate %arg0 {ZP} : (tensor<6x1x1x4xi8>) -> tensor<6x1x1x4xi8>
    %pads = "tosa.const"() {value = dense<[[0, 0], [1, 0], [0, 0], [0, 2]]> : tensor<4x2xi32>}
        : () -> tensor<4x2xi32>
    %r3 = "tosa.pad"(%arg0, %pads) {ZP} : (tensor<6x1x1x4xi8>, tensor<4x2xi32>)
        -> tensor<6x2x1x6xi8>
    %r4 = "tosa.avg_pool2d"(%arg0) {kernel = [1, 1], pad = [0, 0, 0, 0], stride = [1, 1], ZP}
        : (tensor<6x1x1x4xi8>) -> tensor<6x1x1x4xi8>
    """
    check(plumb, g, model=function(g, old.replace("ZP", zero_points)))


def test_other_attributes_of_2022(plumb):
    g = Graph()
    x, row = g.input(random_codes(np.int32, 2, 3, bits=12)), g.input(np.array([7, -3, 9], np.int32))
    codes, wide = g.input(random_codes(np.int8, 9)), g.op("reshape", row, g.shape(1, 3))
    g.give(g.op("mul", x, wide, g.one(3, "i8")), g.op("intdiv", x, wide))
    g.give(*(g.op("clamp", codes, min_val=f"{low} : i8", max_val="127 : i8") for low in (-5, 0)))
    g.give(g.op("slice", x, g.shape(1, 1), g.shape(1, 2)), g.op("tile", x, g.shape(2, 1)))
    g.give(g.op("transpose", x, perms=[1, 0]))
    old = """
    %r0 = "tosa.mul"(%arg0, %arg1) {shift = 3 : i32} : (tensor<2x3xi32>, tensor<3xi32>)
        -> tensor<2x3xi32>
    %r1 = "tosa.div"(%arg0, %arg1) : (tensor<2x3xi32>, tensor<3xi32>) -> tensor<2x3xi32>
    %r2 = "tosa.clamp"(%arg2) {min_int = -5, max_int = 2147483647, min_fp = 0.0 : f32,
        max_fp = 0.0 : f32} : (tensor<9xi8>) -> tensor<9xi8>
    %r3 = "tosa.reluN"(%arg2) {max_int = 300, max_fp = 0.0 : f32} : (tensor<9xi8>) -> tensor<9xi8>
    %r4 = "tosa.slice"(%arg0) {start = [1, 1], size = [1, -1]} : (tensor<2x3xi32>)
        -> tensor<1x2xi32>
    %r5 = "tosa.tile"(%arg0) {multiples = [2, 1]} : (tensor<2x3xi32>) -> tensor<4x3xi32>
    %perms = arith.constant dense<[1, 0]> : tensor<2xi64>
    %r6 = "tosa.transpose"(%arg0, %perms) : (tensor<2x3xi32>, tensor<2xi64>) -> tensor<3x2xi32>
    """
    check(plumb, g, model=function(g, old))


def test_older_resizes_and_transposed_convolutions(plumb):
    g = Graph()
    x, codes = g.input(random_floats(1, 3, 3, 2)), g.input(random_codes(np.int8, 1, 3, 3, 2))
    weights, bias, zero = (
        g.input(random_floats(1, 4, 4, 2)),
        g.input(random_floats(1)),
        g.one(0, "f32"),
    )
    places = g.shape(4, 2, 4, 2), g.shape(-1, -1), g.shape(1, 1)
    g.give(g.op("resize", x, *places, mode="BILINEAR"))
    g.give(g.op("resize", codes, *places, to="i32", mode="BILINEAR"))
    g.give(g.op("resize", codes, *places, mode="NEAREST_NEIGHBOR"))
    cropped = {"out_pad": [-1] * 4, "stride": [2, 2], "acc_type": "f32"}
    g.give(*(g.op("transpose_conv2d", x, weights, bias, zero, zero, **cropped) for _ in range(3)))
    old = """
    %r0 = "tosa.resize"(%arg0) {mode = "BILINEAR", output_size = [6, 6], shift = 0 : i32,
        stride = [0, 0], offset = [0, 0], stride_fp = [0.5 : f32, 0.5 : f32],
        offset_fp = [-0.25 : f32, -0.25 : f32]} : (tensor<1x3x3x2xf32>) -> tensor<1x6x6x2xf32>
    %r1 = "tosa.resize"(%arg1) {mode = "BILINEAR", output_size = [6, 6], shift = 2 : i32,
        stride = [2, 2], offset = [-1, -1]} : (tensor<1x3x3x2xi8>) -> tensor<1x6x6x2xi32>
    %r2 = tosa.resize %arg1 {mode = "NEAREST_NEIGHBOR", scale = array<i64: 4, 2, 4, 2>,
        offset = array<i64: -1, -1>, border = array<i64: 1, 1>} : (tensor<1x3x3x2xi8>)
        -> tensor<1x6x6x2xi8>
    """
    for i, pads in enumerate([[1, 1], [1] * 4, [-1] * 4]):
        old += f"""%r{3 + i} = "tosa.transpose_conv2d"(%arg0, %arg2, %arg3) {{out_pad = {pads},
        out_shape = [1, 6, 6, 1], stride = [2, 2]}}
        : (tensor<1x3x3x2xf32>, tensor<1x4x4x2xf32>, tensor<1xf32>) -> tensor<1x6x6x1xf32>\n"""
    check(plumb, g, model=function(g, old))


def test_quantised_types_are_their_storage(plumb):
    model = """
    !pixels = tensor<4x!quant.uniform<u8:f32, 0.5:128>>
    !codes = tensor<4x!quant.uniform<i8<-127:127>:f32:0, {0.5, 0.25, 1.0, 2.0}>>
    func.func @main(%x: !pixels {iree.identifier = "image"}) -> (!codes, !pixels) {
      %0 = "tosa.rescale"(%x) {double_round = false, input_zp = 128 : i32, output_zp = 0 : i32,
        multiplier = [1073741824 : i32], shift = [30 : i32], per_channel = false, scale32 = true}
        : (!pixels) -> !codes
      %1 = "tosa.const"() {value = dense<[-1, 3, -128, 0]> : tensor<4xi8>} : () -> !pixels
      %2 = "tosa.maximum"(%x, %1) : (!pixels, !pixels) -> !pixels
      return %0, %2 : !codes, !pixels
    }"""
    results = plumb.run(plumb.compile(model), [np.array([0, 1, 127, 255], np.uint8)], results=2)
    assert_close(results, [np.int8([-128, -127, -1, 127]), np.uint8([255, 3, 128, 255])])


VARIABLES = """
tosa.variable @scale = dense<[2.0, 3.0]> : tensor<2xf32>
tosa.variable @scratch : tensor<2xf32>
func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  tosa.variable_write @scratch, %x : tensor<2xf32>
  %0 = tosa.variable_read @scale : tensor<2xf32>
  %1 = tosa.variable_read @scratch : tensor<2xf32>
  %2 = tosa.add %0, %1 : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>
  // MORE
  return %2 : tensor<2xf32>
}
"""


def test_variables_that_hold_no_state(plumb):
    for model in spellings(plumb, VARIABLES)[:3]:
        results = plumb.run(plumb.compile(model, "--cpu=host"), [np.float32([10, 20])])
        assert_close(results, [np.float32([12, 23])])


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (
            '%3 = tosa.custom %2 operator_name("NMS") : (tensor<2xf32>) -> tensor<2xf32>\n'
            "%4 = tosa.spin %2 : (tensor<2xf32>) -> tensor<2xf32>",
            ['tosa.custom "NMS"', "tosa.spin"],
        ),
        ("%3 = tosa.cast %2 : (tensor<2xf32>) -> tensor<2xf8E5M2>", ["line 9:8", "f8E5M2"]),
        ("%3 = tosa.abs %2 : (tensor<2xf32>) -> tensor<3xf32>", ["'%3' (tosa.abs)", "2", "3"]),
        ("%3 = tosa.reverse %2 axis(1) : (tensor<2xf32>) -> tensor<2xf32>", ["axis 1"]),
        ("%3 = tosa.reverse %2 axis 1 : (tensor<2xf32>) -> tensor<2xf32>", ["line 9", "'('"]),
        (
            '%3 = "tosa.const"() {values = dense<["a", "b"]>'
            " : tensor<2x!quant.uniform<i8:f32, 1.0>>} : () -> tensor<2xi8>",
            ["hexadecimal"],
        ),
        ("%3 = tosa.pad %2 : (tensor<2xf32>) -> tensor<2xf32>", ["at least 2 operands"]),
        ("%3 = tosa.tile %2 : (tensor<2xf32>) -> tensor<2xf32>", ["'multiples' is missing"]),
        (
            "%3 = tosa.slice %2 {start = [1], size = [2]} : (tensor<2xf32>) -> tensor<2xf32>",
            ["size of the slice is 2, but must be at most 1"],
        ),
        (
            "%3 = tosa.transpose %2 perms([1]) : (tensor<2xf32>) -> tensor<2xf32>",
            ["tosa.transpose"],
        ),
    ],
)
def test_refusals(plumb, line, words):
    plumb.refuses_model(VARIABLES.replace("// MORE", line), *words)
