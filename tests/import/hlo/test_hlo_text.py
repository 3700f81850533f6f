"""HLO that JAX does not write: rarer operations, older syntax, TensorFlow's forms, and faults."""

import shlex
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.extend.mlir import ir
from jax.interpreters import mlir
from mlir_text import function, spelled

from helpers import assert_refusal
from jax_cases import assert_runs, compile_text, export, run_with_xla, sample

X, V, INDICES = sample("float32", 2, 3), sample("float32", 3), np.array([[2, 0], [1, 1]], np.int32)


def generic(text):
    with mlir.make_ir_context():
        return ir.Module.parse(text).operation.get_asm(print_generic_op_form=True)


RARE = function(
    """
    %zero = stablehlo.constant dense<0.0> : <f32>
    %two = stablehlo.constant dense<2> : <i32>
    %s = stablehlo.abs %v : <3xf32>
    %t:3 = "stablehlo.batch_norm_training"(%x, %v, %s)
      {epsilon = 0.1 : f32, feature_index = 1 : i64}
      : (<2x3xf32>, <3xf32>, <3xf32>) -> (<2x3xf32>, <3xf32>, <3xf32>)
    %n = "stablehlo.batch_norm_inference"(%x, %s, %v, %v, %s)
      {epsilon = 0.1 : f32, feature_index = 1 : i64}
      : (<2x3xf32>, <3xf32>, <3xf32>, <3xf32>, <3xf32>) -> <2x3xf32>
    %g:3 = "stablehlo.batch_norm_grad"(%x, %v, %t#1, %t#2, %n)
      {epsilon = 0.1 : f32, feature_index = 1 : i64}
      : (<2x3xf32>, <3xf32>, <3xf32>, <3xf32>, <2x3xf32>) -> (<2x3xf32>, <3xf32>, <3xf32>)
    %map = "stablehlo.map"(%x, %n) ({
    ^bb0(%a: <f32>, %b: <f32>):
      %c = stablehlo.atan2 %a, %b : <f32>
      stablehlo.return %c : <f32>
    }) {dimensions = array<i64: 0, 1>} : (<2x3xf32>, <2x3xf32>) -> <2x3xf32>
    %sorted = "stablehlo.sort"(%x) ({
    ^bb0(%a: <f32>, %b: <f32>):
      %c = stablehlo.subtract %a, %b : <f32>
      %d = stablehlo.compare GT, %c, %zero : (<f32>, <f32>) -> <i1>
      stablehlo.return %d : <i1>
    }) : (<2x3xf32>) -> <2x3xf32>
    %select = "stablehlo.torch_index_select"(%x, %i) {batch_dims = 1 : i64, dim = 1 : i64}
      : (<2x3xf32>, <2x2xi32>) -> <2x2xf32>
    %einsum = stablehlo.einsum %x, %n, config = "ab,cb->ca" : (<2x3xf32>, <2x3xf32>) -> <2x2xf32>
    %dot = stablehlo.dot %x, %v, precision = [DEFAULT, HIGHEST] : (<2x3xf32>, <3xf32>) -> <2xf32>
    %cube = stablehlo.broadcast %x, sizes = [1] : (<2x3xf32>) -> <1x2x3xf32>
    %turned = stablehlo.broadcast_in_dim %x, dims = [2, 0] : (<2x3xf32>) -> <3x1x2xf32>
    %conv = stablehlo.convolution(%cube, %turned) dim_numbers = [b, 0, f]x[i, o, 0]->[f, b, 0],
      window = {stride = [1], pad = [[1, 0]], reverse = [true]}
      {batch_group_count = 1 : i64, feature_group_count = 1 : i64}
      : (<1x2x3xf32>, <3x1x2xf32>) -> <1x1x2xf32>
    %clamp = stablehlo.clamp %zero, %x, %n : (<f32>, <2x3xf32>, <2x3xf32>) -> <2x3xf32>
    %pair = stablehlo.tuple %x, %v : tuple<tensor<2x3xf32>, <3xf32>>
    %item = stablehlo.get_tuple_element %pair[1] : (tuple<tensor<2x3xf32>, <3xf32>>) -> <3xf32>
    %size = stablehlo.get_dimension_size %x, dim = 0 : (<2x3xf32>) -> <i32>
    %same = stablehlo.compare EQ, %size, %two, SIGNED : (<i32>, <i32>) -> <i1>
    %if = "stablehlo.if"(%same) ({ stablehlo.return %s : <3xf32> },
      { stablehlo.return %v : <3xf32> })
      : (<i1>) -> <3xf32>
    %scatter:2 = "stablehlo.scatter"(%v, %s, %i, %select, %einsum) ({
    ^bb0(%a: <f32>, %b: <f32>, %c: <f32>, %d: <f32>):
      %e = stablehlo.add %a, %d : <f32>
      %f = stablehlo.maximum %b, %c : <f32>
      stablehlo.return %e, %f : <f32>, <f32>
    }) {scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [0],
        scatter_dims_to_operand_dims = [0], index_vector_dim = 2>}
      : (<3xf32>, <3xf32>, <2x2xi32>, <2x2xf32>, <2x2xf32>) -> (<3xf32>, <3xf32>)
    %narrow = stablehlo.convert %x : (<2x3xf32>) -> <2x3xi4>
    %wide = stablehlo.convert %narrow : (<2x3xi4>) -> <2x3xi32>
    """,
    "%t#0: <2x3xf32>, %g#0: <2x3xf32>, %g#1: <3xf32>, %g#2: <3xf32>, %map: <2x3xf32>, "
    "%sorted: <2x3xf32>, %dot: <2xf32>, %conv: <1x1x2xf32>, %clamp: <2x3xf32>, %item: <3xf32>, "
    "%if: <3xf32>, %scatter#0: <3xf32>, %scatter#1: <3xf32>, %wide: <2x3xi32>",
)


@pytest.mark.parametrize("printed", [str, generic])
def test_rarer_operations_in_either_syntax(plumb, printed):
    inputs = [X, V, INDICES]
    assert_runs(plumb, compile_text(plumb, printed(RARE)), inputs, run_with_xla(RARE, inputs))


def test_what_only_chlo_has(plumb):
    body = """
    %scan:2 = chlo.scan(%x) inits (%v) dimension=0 attributes {is_reverse = true} {
    ^bb0(%row: <3xf32>, %total: <3xf32>):
      %next = stablehlo.add %row, %total : <3xf32>
      stablehlo.return %total, %next : <3xf32>, <3xf32>
    } : (<2x3xf32>, <3xf32>) -> (<2x3xf32>, <3xf32>)
    %big = "chlo.constant_like"(%i) {value = -2000000000 : i32} : (<2x2xi32>) -> <2x2xi32>
    %odd = stablehlo.add %big, %i : <2x2xi32>
    %high = chlo.mulhi %odd, %big : <2x2xi32>, <2x2xi32> -> <2x2xi32>
    %pair = chlo.constant dense<[0xFF800000, 2.0]> : <2xf32>
    %sum = chlo.broadcast_add %x, %pair {broadcast_dimensions = array<i64: 0>}
      : (<2x3xf32>, <2xf32>) -> <2x3xf32>
    %low = chlo.is_neg_inf %sum : <2x3xf32> -> <2x3xi1>
    """
    results = "%scan#0: <2x3xf32>, %scan#1: <3xf32>, %high: <2x2xi32>, %low: <2x3xi1>"
    total, rows = lax.scan(lambda total, row: (total + row, total), V, X, reverse=True)
    high = ((INDICES.astype(np.int64) - 2000000000) * -2000000000 >> 32).astype(np.int32)
    expected = [rows, total, high, jnp.isneginf(X + np.array([[-np.inf], [2]]))]
    assert_runs(plumb, compile_text(plumb, function(body, results)), [X, V, INDICES], expected)


def test_sizes_that_come_from_data(plumb):
    body = """
    %n = stablehlo.slice %i [0:1, 0:2] : (<2x2xi32>) -> <1x2xi32>
    %sizes = stablehlo.reshape %n : (<1x2xi32>) -> <2xi32>
    %ones = stablehlo.constant dense<1> : <2xi32>
    %zero = stablehlo.constant dense<0.0> : <f32>
    %pad = stablehlo.dynamic_pad %x, %zero, %sizes, %ones, %sizes
      : (<2x3xf32>, <f32>, <2xi32>, <2xi32>, <2xi32>) -> <?x?xf32>
    %end = stablehlo.add %sizes, %ones : <2xi32>
    %iota = stablehlo.dynamic_iota %end, dim = 0 : (<2xi32>) -> <?x?xf32>
    """
    expected = [
        lax.pad(X, np.float32(0), [(2, 1, 2), (0, 1, 0)]),
        lax.broadcasted_iota("f4", (3, 1), 0),
    ]
    module = compile_text(plumb, function(body, "%pad: <?x?xf32>, %iota: <?x?xf32>"))
    assert_runs(plumb, module, [X, V, INDICES], expected)


def test_random_numbers_have_their_distributions(plumb):
    body = """
    %shape = stablehlo.constant dense<4000> : <1xi64>
    %normal = stablehlo.rng %a, %b, %shape, distribution = NORMAL
      : (<f32>, <f32>, <1xi64>) -> <4000xf32>
    %whole = "mhlo.rng_uniform"(%low, %high, %shape) : (<i8>, <i8>, <1xi64>) -> <4000xi8>
    """
    text = function(
        body,
        "%normal: <4000xf32>, %whole: <4000xi8>",
        "%a: <f32>, %b: <f32>, %low: <i8>, %high: <i8>",
    )
    inputs = [np.float32(5), np.float32(2), np.int8(-100), np.int8(100)]
    normal, whole = plumb.run(compile_text(plumb, text), inputs, results=2)
    assert (normal.mean(), normal.std()) == pytest.approx((5, 2), abs=0.15)
    assert set(whole) == set(range(-100, 100))


MHLO = function(
    """
    %zero = mhlo.constant dense<0> : tensor <f32>
    %one = "mhlo.constant"() {value = dense<1> : <i32>} : () -> <i32>
    %sum = mhlo.reduce(%x init: %zero) applies mhlo.add across dimensions = [1]
      : (<2x3xf32>, <f32>) -> <2xf32>
    %part = "mhlo.dynamic-slice"(%v, %one) {slice_sizes = dense<2> : <1xi64>}
      : (<3xf32>, <i32>) -> <2xf32>
    %a = "mhlo.compare"(%sum, %part) {comparison_direction = "LT"} : (<2xf32>, <2xf32>) -> <2xi1>
    %b = "mhlo.compare"(%sum, %part) {comparison_direction = #mhlo<"comparison_direction GE">}
      : (<2xf32>, <2xf32>) -> <2xi1>
    %c = mhlo.convert(%a) : (<2xi1>) -> <2xi8>
    %taken = "mhlo.gather"(%v, %i) {slice_sizes = dense<1> : <1xi64>, dimension_numbers = {
      collapsed_slice_dims = dense<0> : <1xi64>, index_vector_dim = 2 : i64,
      offset_dims = dense<> : <0xi64>, start_index_map = dense<0> : <1xi64>}}
      : (<3xf32>, <2x2xi32>) -> <2x2xf32>
    %w = mhlo.constant dense<"0x0000803F0000004000004040"> : <3x1xf32>
    %conv = "mhlo.convolution"(%x, %w) {batch_group_count = 1 : i64, feature_group_count = 1 : i64,
      dimension_numbers = #mhlo.conv<raw input_batch_dimension = 0, input_feature_dimension = 1,
        kernel_input_feature_dimension = 0, kernel_output_feature_dimension = 1,
        output_batch_dimension = 1, output_feature_dimension = 0>}
      : (<2x3xf32>, <3x1xf32>) -> <1x2xf32>
    %case = "mhlo.case"(%one, %v, %sum) ({
    ^bb0(%own: <3xf32>):
      "mhlo.return"(%part) : (<2xf32>) -> ()
    }, {
    ^bb0(%own: <2xf32>):
      mhlo.return %own : <2xf32>
    }) : (<i32>, <3xf32>, <2xf32>) -> <2xf32>
    %bits = mhlo.constant dense<"0x0501"> : <9xi1>
    %bytes = mhlo.constant dense<"0x010001"> : <3xi1>
    """,
    "%b: <2xi1>, %c: <2xi8>, %taken: <2x2xf32>, %conv: <1x2xf32>, %case: <2xf32>, %bits: <9xi1>, "
    "%bytes: <3xi1>",
    keyword="func",
)


def assert_is_mhlo(plumb, module):
    total, flags = jnp.sum(X, 1), np.array([1, 0, 1, 0, 0, 0, 0, 0, 1], bool)
    product = jnp.dot(X, np.arange(1, 4, dtype="f4"))[None]
    expected = [
        total >= V[1:],
        (total < V[1:]).astype("i1"),
        V[INDICES],
        product,
        total,
        flags,
        flags[:3],
    ]
    assert_runs(plumb, module, [X, V, INDICES], expected)


def test_mhlo_as_it_was_written_until_2022(plumb):
    assert_is_mhlo(plumb, compile_text(plumb, MHLO))


def test_a_byte_order_mark_line_ends_and_comments_on_standard_input(plumb):
    text = "\ufeff// mhlo.add {\r\n" + MHLO.replace("\n", ' // tosa.add "(\r\n')
    plumb.succeed("compile", "-", "--cpu=host", "-o", "piped.plumb", input=text, encoding="utf-8")
    assert_is_mhlo(plumb, plumb.folder / "piped.plumb")


def test_a_saved_model_as_iree_imported_it(plumb):
    """x is multiplied by w in even steps, and has its rows' sums added in odd ones."""
    text = spelled("""
    "iree_input.global"() {initial_value = dense<[2.0, 3.0, 4.0]> : <3xf32>, is_mutable,
      sym_name = "w", sym_visibility = "private", type = <3xf32>} : () -> ()
    util.global private mutable @"the one" {noinline} = dense<1> : <i32>
    func.func @predict(%a: !iree_input.buffer_view, %b: !iree_input.buffer_view)
      -> !iree_input.buffer_view {
      %x = iree_input.cast.buffer_view_to_tensor %a : !iree_input.buffer_view -> <?x3xf32>
      %n = "iree_input.cast.buffer_view_to_tensor"(%b) : (!iree_input.buffer_view) -> <i32>
      %address = iree_input.global.address @w : !iree_input.ptr<tensor<3xf32>>
      %one = util.global.load @"the one" : <i32>
      %zero = arith.constant dense<0> : <i32>
      cf.br ^test(%zero, %x : <i32>, <?x3xf32>)
    ^test(%step: <i32>, %y: <?x3xf32>):
      %more = chlo.broadcast_compare %step, %n
        {comparison_direction = #mhlo<comparison_direction LT>}
        : (<i32>, <i32>) -> <i1>
      %go = tensor.extract %more[] : <i1>
      "cf.cond_br"(%go, %y)[^body, ^end] {operand_segment_sizes = dense<[1, 0, 1]> : vector<3xi32>}
        : (i1, <?x3xf32>) -> ()
    ^body:
      %bit = mhlo.and %step, %one : <i32>
      %truth = mhlo.convert(%bit) : (<i32>) -> <i1>
      %odd = tensor.extract %truth[] : <i1>
      cf.cond_br %odd, ^add, ^scale
    ^add:
      %nothing = mhlo.constant dense<0.0> : <f32>
      %sum = mhlo.reduce(%y init: %nothing) applies mhlo.add across dimensions = [1]
        : (<?x3xf32>, <f32>) -> <?xf32>
      %column = tensor.expand_shape %sum [[0, 1]] : <?xf32> into <?x1xf32>
      %added = chlo.broadcast_add %y, %column : (<?x3xf32>, <?x1xf32>) -> <?x3xf32>
      cf.br ^next(%added : <?x3xf32>)
    ^scale:
      %w = iree_input.global.load.indirect %address : !iree_input.ptr<tensor<3xf32>> -> <3xf32>
      %scaled = chlo.broadcast_multiply %y, %w : (<?x3xf32>, <3xf32>) -> <?x3xf32>
      cf.br ^next(%scaled : <?x3xf32>)
    ^next(%z: <?x3xf32>):
      %later = mhlo.add %step, %one : <i32>
      cf.br ^test(%later, %z : <i32>, <?x3xf32>)
    ^end(%last: <?x3xf32>):
      %flat = "tensor.collapse_shape"(%last) {reassociation = [[0, 1]]} : (<?x3xf32>) -> <?xf32>
      %result = iree_input.cast.tensor_to_buffer_view %flat : <?xf32> -> !iree_input.buffer_view
      return %result : !iree_input.buffer_view
    }""")
    module, w = compile_text(plumb, text), jnp.array([2, 3, 4], "f4")
    assert_runs(plumb, module, [X, np.int32(0)], X.ravel())
    assert_runs(
        plumb, module, [X, np.int32(3)], ((X * w + (X * w).sum(1, keepdims=True)) * w).ravel()
    )


def test_shapes_as_tensorflow_computes_them(plumb):
    body = """
    %w = ml_program.global_load @w : <3xf32>
    %a = shape.shape_of %x : <?x3xf32> -> <2xindex>
    %b = shape.const_shape [3] : <1xindex>
    %fits = shape.cstr_broadcastable %a, %b : <2xindex>, <1xindex>
    %sum = shape.assuming %fits -> (<?x3xf32>) {
      %both = shape.broadcast %a, %b : <2xindex>, <1xindex> -> <2xindex>
      %wide = stablehlo.dynamic_broadcast_in_dim %w, %both, dims = [1]
        : (<3xf32>, <2xindex>) -> <?x3xf32>
      %y = stablehlo.add %x, %wide : <?x3xf32>
      shape.assuming_yield %y : <?x3xf32>
    }
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %head, %tail = "shape.split_at"(%a, %c1) : (<2xindex>, index) -> (!shape.shape, !shape.shape)
    %swapped = shape.concat %tail, %head
    %extents = shape.to_extent_tensor %swapped : !shape.shape -> <2xindex>
    %first = stablehlo.dynamic_reshape %sum, %extents : (<?x3xf32>, <2xindex>) -> <3x?xf32>
    %rows = tensor.dim %x, %c0 : <?x3xf32>
    %many = arith.cmpi ugt, %rows, %c1 : index
    %twice = arith.addi %rows, %rows : index
    %chosen = arith.select %many, %twice, %c0 : index
    %number = arith.index_cast %chosen : index to i32
    %second = tensor.from_elements %number : <1xi32>
    %count = shape.num_elements %a : <2xindex> -> index
    %loose = mhlo.constant dense<[1, -1]> : <2xi32>
    %suits = mhlo.cstr_reshapable %count, %loose : index, <2xi32>
    %third = mhlo.compute_reshape_shape %count, %loose : index, <2xi32> -> <2xi32>
    """
    text = function(body, "%first: <3x?xf32>, %second: <1xi32>, %third: <2xi32>", "%x: <?x3xf32>")
    text += spelled("ml_program.global public @w(dense<[2.0, 3.0, 4.0]> : <3xf32>) : <3xf32>")
    expected = [(X + jnp.array([2, 3, 4], "f4")).reshape(3, 2), np.int32([4]), np.int32([1, 6])]
    assert_runs(plumb, compile_text(plumb, text), [X], expected)


def test_public_functions_are_entry_points_and_tuples_are_flattened(plumb):
    text = spelled("""
    func.func @first(%t: tuple<tensor<3xf32>, tuple<tensor<3xf32>>>)
      -> tuple<tensor<3xf32>, tuple<tensor<3xf32>>> {
      return %t : tuple<tensor<3xf32>, tuple<tensor<3xf32>>>
    }
    func.func @"the second"(%v: <3xf32>) -> <3xf32> {
      %y = stablehlo.composite "my.op" %v {decomposition = @inner} : (<3xf32>) -> <3xf32>
      return %y : <3xf32>
    }
    func.func private @inner(%v: <3xf32>) -> <3xf32> {
      %y = stablehlo.negate %v : <3xf32>
      return %y : <3xf32>
    }""")
    module = compile_text(plumb, text)
    np.testing.assert_array_equal(
        plumb.run(module, [V, X[0]], "--function=first", results=2), [V, X[0]]
    )
    np.testing.assert_array_equal(plumb.run(module, [V], "--function=the second"), [-V])


def test_a_weight_that_is_written_twice_is_stored_once(plumb):
    w = sample("float32", 256, 256, scale=0.1)
    constant = f'stablehlo.constant dense<"0x{w.tobytes().hex()}"> : <256x256xf32>'
    layer = "(<1x256xf32>, <256x256xf32>) -> <1x256xf32>"
    lines = [f"%u = {constant}", f"%h = stablehlo.dot %x, %u : {layer}"]
    lines += [f"%w = {constant}", f"%y = stablehlo.dot %h, %w : {layer}"]
    body = "\n".join(lines)
    module, x = compile_text(plumb, function(body, "%y: <1x256xf32>", "%x: <1x256xf32>")), w[:1]
    assert module.stat().st_size < 1.5 * w.nbytes
    assert_runs(plumb, module, [x], jnp.dot(x, w) @ w)


def test_a_layer_norm_as_tensorflow_writes_it_is_one_dispatch(plumb):
    def layer_norm(x, scale):
        x = x.reshape(1, 4, 32)
        mean = x.mean(-1, keepdims=True)
        factor = lax.rsqrt(jnp.square(x - mean).mean(-1, keepdims=True) + 1e-5) * scale
        return x * factor + (scale - mean * factor)

    text = export(jax.jit(layer_norm), sample("float32", 4, 32), sample("float32", 32))
    assert plumb.emit(text, "dispatch").count("plumb_dispatch.launch") == 1


SQUARE = function(
    "%y = stablehlo.multiply %z, %z : <2xcomplex<f32>>",
    "%y: <2xcomplex<f32>>",
    "%z: <2xcomplex<f32>>",
)


def test_complex_tensors_on_the_command_line(plumb):
    run = ["run-module", f"--module={compile_text(plumb, SQUARE)}", "--input=2xcf32=1-2i 3"]
    assert "2xcf32=-3-4i 9+0i" in plumb.succeed(*run)
    np.save(plumb.folder / "big.npy", np.array([-3 - 4j, 9], ">c8"))
    plumb.succeed(*run, "--expected_output=@big.npy")
    done = plumb.call(*run, "--expected_output=2xcf32=-3-4j 8+1j")
    assert done.returncode == 1
    assert "index 1 (9+0i)" in done.stdout and "1 of 2 elements" in done.stdout


def test_a_diagnosis_takes_complex_tensors(plumb):
    diagnose = ["diagnose", plumb.save(SQUARE), "--input=2xcf32=1-2i 3"]
    assert "match" in plumb.succeed(*diagnose, "--expected_output=2xcf32=-3-4i 9")
    assert "unexplained" in plumb.call(*diagnose, "--expected_output=2xcf32=-3-4i 9+5i").stdout


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (
            '%y = "stablehlo.all_reduce"(%v) : (<3xf32>) -> <3xf32>',
            ["unsupported", "stablehlo.all_reduce"],
        ),
        ('%y = "mhlo.infeed"() : () -> <3xf32>', ["unsupported", "mhlo.infeed"]),
        ("%y = stablehlo.custom_call @mine(%v) : (<3xf32>) -> <3xf32>", ["unsupported", "@mine"]),
        (
            "%y = func.call @collective(%v) : (<3xf32>) -> <3xf32>",
            ["unsupported", "stablehlo.all_gather"],
        ),
        ("%y = stablehlo.constant dense_resource<__elided__> : <3xf32>", ["large_elements_limit"]),
        ('%y = mhlo.constant opaque<"_", "0xDEADBEEF"> : <3xf32>', ["--mlir-elide"]),
        ('%y = mhlo.constant dense<"0x000000"> : <3xf32>', ["line 2:6", "3 bytes", "12"]),
        ('%y = mhlo.constant dense<"0x0000XX00"> : <3xf32>', ["line 2:26", "hexadecimal"]),
        ("%y = stablehlo.slice %v [0;3] : (<3xf32>) -> <3xf32>", ["line 2:27", "expected ':'"]),
        ("%y = stablehlo.negate %w : <3xf32>", ["line 2:6", "undeclared"]),
        (
            '%y = stablehlo.reverse %v, dims = [1] : <3xf32> loc("flip")',
            ["line 2:6", "'flip'", "axis 1"],
        ),
        ("%y = stablehlo.slice %v [1:4] : (<3xf32>) -> <3xf32>", ["line 2:6", "'%y'", "at most 3"]),
        (
            "%n = stablehlo.constant dense<7> : <3xi4> %m = stablehlo.add %n, %n : <3xi4> "
            "%y = stablehlo.convert %m : (<3xi4>) -> <3xf32>",
            ["stablehlo.add on i4"],
        ),
    ],
)
def test_refusals_name_their_cause(plumb, line, words):
    callee = function(
        '%y = "stablehlo.all_gather"(%v) : (<3xf32>) -> <3xf32>', "%y: <3xf32>", "%v: <3xf32>"
    )
    text = function(line, "%y: <3xf32>") + callee.replace("@main", "private @collective")
    plumb.refuses_model(text, *words)


def test_the_line_that_is_offered_for_bytecode_gives_text(plumb):
    bytecode = plumb.new_path(".mlirbc")
    bytecode.write_bytes(jax.export.export(jax.jit(jnp.exp))(V).mlir_module_serialized)
    done = plumb.call("compile", bytecode, "-o", "never.plumb")
    assert_refusal(done, "bytecode", "python -c")
    command = done.stderr.partition("python")[2].replace("MODEL", shlex.quote(str(bytecode)))
    subprocess.run(shlex.quote(sys.executable) + command, shell=True, cwd=plumb.folder, check=True)
    assert_runs(plumb, compile_text(plumb, plumb.folder / "model.mlir"), [V], jnp.exp(V))
