"""HLO that few exporters write, and HLO that is wrong in ways that MLIR does not notice."""

import numpy as np
import pytest
from mlir_text import function, spelled

from helpers import assert_close, random_floats

X, V, INDICES = random_floats(2, 3), random_floats(3), np.int32([[2, 0], [1, 1]])


def assert_gives(plumb, text, inputs, *expected):
    module = plumb.compile(text, "--cpu=host")
    assert_close(plumb.run(module, inputs, results=len(expected)), expected)


def test_set_dimension_size(plumb):
    body = """
    %y = stablehlo.set_dimension_size %x, %n, dim = 1 : (<2x3xf32>, <i32>) -> <2x?xf32>
    %size = stablehlo.get_dimension_size %y, dim = 1 : (<2x?xf32>) -> <i32>
    """
    text = function(body, "%y: <2x?xf32>, %size: <i32>", "%x: <2x3xf32>, %n: <i32>")
    for size in np.int32([0, 2, 3]):
        assert_gives(plumb, text, [X, size], X[:, :size], size)


def test_unary_einsum(plumb):
    body = """
    %sum = stablehlo.unary_einsum %x, config = "ab->b" : (<2x3xf32>) -> <3xf32>
    %turned = "mhlo.unary_einsum"(%x) {einsum_config = "ab->ba"} : (<2x3xf32>) -> <3x2xf32>
    %trace = stablehlo.unary_einsum %i, config = "aa->" : (<2x2xi32>) -> <i32>
    """
    text = function(body, "%sum: <3xf32>, %turned: <3x2xf32>, %trace: <i32>")
    assert_gives(plumb, text, [X, V, INDICES], X.sum(0), X.T, np.einsum("aa->", INDICES))


def test_tokens_order_nothing_and_pass_through_tuples_and_loops(plumb):
    body = """
    %first = stablehlo.create_token : !stablehlo.token
    %both = stablehlo.after_all %first, %first : !stablehlo.token
    %zero = stablehlo.constant dense<0> : <i32>
    %end:3 = stablehlo.while(%t = %both, %n = %zero, %w = %v) : !stablehlo.token, <i32>, <3xf32>
    cond {
      %two = stablehlo.constant dense<2> : <i32>
      %more = stablehlo.compare LT, %n, %two : (<i32>, <i32>) -> <i1>
      stablehlo.return %more : <i1>
    } do {
      %later = stablehlo.after_all %t : !stablehlo.token
      %one = stablehlo.constant dense<1> : <i32>
      %next = stablehlo.add %n, %one : <i32>
      %twice = stablehlo.add %w, %w : <3xf32>
      stablehlo.return %later, %next, %twice : !stablehlo.token, <i32>, <3xf32>
    }
    %pair = stablehlo.tuple %end#0, %end#2 : tuple<!stablehlo.token, <3xf32>>
    %item = stablehlo.get_tuple_element %pair[1] : (tuple<!stablehlo.token, <3xf32>>) -> <3xf32>
    %y = mhlo.add_dependency %item, %end#0 : (<3xf32>, !stablehlo.token) -> <3xf32>
    """
    text = function(body, "%end#0: !stablehlo.token, %y: <3xf32>", "%v: <3xf32>")
    assert_gives(plumb, text, [V], 4 * V)
    plumb.refuses_model(function("", "%v: <3xf32>", "%t: !stablehlo.token, %v: <3xf32>"), "'t'")


SHAPES = function(
    """
    %a = shape.shape_of %x : <?x3xf32> -> <2xindex>
    %b = shape.shape_of %z : <?x?xf32> -> <2xindex>
    %c0 = arith.constant 0 : index
    %c5 = arith.constant 5 : index
    %rows = shape.get_extent %a, %c0 : <2xindex>, index -> index
    %few = arith.cmpi slt, %rows, %c5 : index
    %same = shape.cstr_eq %a, %b : <2xindex>, <2xindex>
    %small = shape.cstr_require %few, "too many rows"
    %true = shape.const_witness true
    %all = shape.assuming_all %same, %small, %true
    %either = shape.any %a, %b : <2xindex>, <2xindex> -> <2xindex>
    %size = shape.const_size 1
    %one = builtin.unrealized_conversion_cast %size : !shape.size to index
    %less = arith.subi %rows, %c5 : index
    %product = arith.muli %less, %c5 : index
    %quotient = arith.divsi %product, %rows : index
    %remainder = arith.remsi %product, %rows : index
    %most = arith.maxsi %less, %one : index
    %least = arith.minsi %less, %one : index
    %and = arith.andi %rows, %c5 : index
    %or = arith.ori %rows, %c5 : index
    %numbers = tensor.from_elements %quotient, %remainder, %most, %least, %and, %or : <6xindex>
    %loose = stablehlo.constant dense<[3, -1]> : <2xi32>
    %cast = tensor.cast %z : <?x?xf32> to <?x3xf32>
    %first = "tf.Reshape"(%cast, %loose) : (<?x3xf32>, <2xi32>) -> <3x?xf32>
    %second = "chlo.dynamic_reshape"(%first, %either) : (<3x?xf32>, <2xindex>) -> <?x?xf32>
    """,
    "%numbers: <6xindex>, %first: <3x?xf32>, %second: <?x?xf32>",
    "%x: <?x3xf32>, %z: <?x?xf32>",
)


def test_arithmetic_and_constraints_on_shapes(plumb):
    assert_gives(plumb, SHAPES, [X, -X], np.int64([-7, -1, 1, -3, 0, 7]), -X.reshape(3, 2), -X)
    module, tall = plumb.compile(SHAPES, "--cpu=host"), random_floats(5, 3)
    plumb.refuses_inputs(module, [X, X[:1]], "'z'")
    plumb.refuses_inputs(module, [tall, tall], "x_0")


def test_the_smallest_elements_by_a_custom_call(plumb):
    body = """%y:2 = stablehlo.custom_call @mhlo.topk(%v)
      {mhlo.attributes = {k = 2, largest = false}} : (<3xf32>) -> (<2xf32>, <2xi32>)"""
    assert_gives(plumb, function(body, "%y#0: <2xf32>", "%v: <3xf32>"), [V], np.sort(V)[:2])


def test_a_reducer_that_is_an_argmax_only_of_zeros_and_ones(plumb):
    """It finds the first element that is not zero."""
    body = """
    %zero = stablehlo.constant dense<0> : <i32>
    %end = stablehlo.constant dense<99> : <i32>
    %at = stablehlo.iota dim = 0 : <4xi32>
    %y:2 = stablehlo.reduce(%n init: %zero), (%at init: %end) across dimensions = [0]
      : (<4xi32>, <4xi32>, <i32>, <i32>) -> (<i32>, <i32>)
    reducer(%a: <i32>, %b: <i32>) (%i: <i32>, %k: <i32>) {
      %p = stablehlo.convert %a : (<i32>) -> <i1>
      %q = stablehlo.convert %b : (<i32>) -> <i1>
      %tie = stablehlo.compare EQ, %p, %q : (<i1>, <i1>) -> <i1>
      %earlier = stablehlo.compare LT, %i, %k : (<i32>, <i32>) -> <i1>
      %keep = stablehlo.select %tie, %earlier, %p : <i1>, <i1>
      %value = stablehlo.select %keep, %a, %b : <i1>, <i32>
      %index = stablehlo.select %keep, %i, %k : <i1>, <i32>
      stablehlo.return %value, %index : <i32>, <i32>
    }"""
    text = function(body, "%y#0: <i32>, %y#1: <i32>", "%n: <4xi32>")
    assert_gives(plumb, text, [np.int32([0, 2, 9, 0])], np.int32(2), np.int32(1))


def test_a_loop_whose_count_would_wrap_does_not_run(plumb):
    body = """
    %one = stablehlo.constant dense<1> : <i64>
    %least = stablehlo.constant dense<-9223372036854775808> : <i64>
    %y = stablehlo.while(%n = %one) : <i64> cond {
      %more = stablehlo.compare LT, %n, %least : (<i64>, <i64>) -> <i1>
      stablehlo.return %more : <i1>
    } do {
      %next = stablehlo.add %n, %one : <i64>
      stablehlo.return %next : <i64>
    }"""
    assert_gives(plumb, function(body, "%y: <i64>", ""), [], np.int64(1))


def test_a_case_of_many_branches_takes_the_last_for_any_other_index(plumb):
    branch = "{{ %c = stablehlo.constant dense<{}> : <i32> stablehlo.return %c : <i32> }}"
    regions = ", ".join(branch.format(10 * k) for k in range(200))
    body = f'%y = "stablehlo.case"(%k) ({regions}) : (<i32>) -> <i32>'
    module = plumb.compile(function(body, "%y: <i32>", "%k: <i32>"), "--cpu=host")
    indices = [0, 1, 99, 100, 198, 199, 200, -1, -(2**31)]
    results = [plumb.run(module, [np.int32(k)])[0] for k in indices]
    assert results == [10 * (k if 0 <= k < 200 else 199) for k in indices]


def test_an_integer_literal_whose_type_is_an_alias(plumb):
    body = "%c = stablehlo.constant dense<1> : !t %y = stablehlo.convert %c : (!t) -> <3xf32>"
    text = spelled("!t = <3xi32>\n") + function(body, "%y: <3xf32>", "")
    assert_gives(plumb, text, [], np.ones(3, np.float32))


def constant(value, kind):
    return f"%c = mhlo.constant dense<{value}> : {kind} %y = mhlo.convert %c : ({kind}) -> <3xf32>"


ZERO = "%zero = stablehlo.constant dense<0.0> : <f32>"
SUM = "({ ^bb0(%a: <f32>, %b: <f32>): %c = mhlo.add %a, %b : <f32> mhlo.return %c : <f32> })"
WRONG = {
    "cf.switch": """%k = arith.constant 1 : i32 %y = stablehlo.abs %v : <3xf32>
        cf.switch %k : i32, [default: ^a, 1: ^b] ^a: return %v : <3xf32> ^b:""",
    "must end with": """%y = stablehlo.abs %v : <3xf32> stablehlo.return %v : <3xf32>""",
    "ui1": constant("[1, 0, 1]", "<3xui1>"),
    "complex<i4>": constant("(1, 2)", "<3xcomplex<i4>>"),
    "tuple of 0": """%t = "stablehlo.tuple"(%v) : (<3xf32>) -> tuple<>
        %y = stablehlo.get_tuple_element %t[0] : (tuple<>) -> <3xf32>""",
    "assertion": """%c = "mhlo.constant"()
        {value = dense<false> : <i1>, comparison_direction = "EQ"} : () -> <i1>
        stablehlo.custom_call @shape_assertion(%c) : (<i1>) -> ()
        %y = stablehlo.abs %v : <3xf32>""",
    "mhlo.infeed": """%y = stablehlo.composite "my.op" %v {decomposition = "by a string"}
        : (<3xf32>) -> <3xf32>""",
    "unary_einsum on i4": """%c = mhlo.constant dense<7> : <2x3xi4>
        %sum = mhlo.unary_einsum %c, config = "ab->b" : (<2x3xi4>) -> <3xi4>
        %y = mhlo.convert %sum : (<3xi4>) -> <3xf32>""",
    "dilated window": f"""{ZERO} %y = "stablehlo.reduce_window"(%v, %zero) {SUM}
        {{window_dimensions = [{2**34 + 1}], window_dilations = [{2**30}]}}
        : (<3xf32>, <f32>) -> <3xf32>""",
    "2^48": f"""{ZERO} %far = stablehlo.constant dense<{2**63 - 1}> : <1xi64>
        %one = stablehlo.constant dense<1> : <1xi64>
        %y = stablehlo.dynamic_pad %v, %zero, %far, %far, %one
          : (<3xf32>, <f32>, <1xi64>, <1xi64>, <1xi64>) -> <3xf32>""",
}


@pytest.mark.parametrize("words", WRONG)
def test_what_is_wrong_is_refused(plumb, words):
    callee = function('%y = "mhlo.infeed"() : () -> <3xf32>', "%y: <3xf32>", "%v: <3xf32>")
    callee = callee.replace("@main", 'private @"by a string"')
    plumb.refuses_model(function(WRONG[words], "%y: <3xf32>") + callee, words)
