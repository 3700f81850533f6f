"""Reading torch-ONNX text."""

import numpy as np
import pytest

T = "!torch.vtensor<[2],f32>"
X = np.float32([1, -2])
OPSET = "attributes {torch.onnx_meta.opset_version = 21 : si64}"


def function(body, name="@main", arguments=f"%x: {T}"):
    return f"func.func {name}({arguments}) -> {T} {OPSET} {{\n{body}\n  return %y : {T}\n}}\n"


def node(result, op, *operands, attributes=""):
    types = ", ".join("!torch.none" if name == "%none" else T for name in operands)
    call = f'"onnx.{op}"({", ".join(operands)}) {attributes}'
    return f"  {result} = torch.operator {call} : ({types}) -> {T}\n"


def adding(value, blobs=""):
    constant = node("%w", "Constant", attributes=f"{{torch.onnx.value = {value} : tensor<2xf32>}}")
    resources = f"{{-# dialect_resources: {{ builtin: {{ {blobs} }} }} #-}}" if blobs else ""
    return function(constant + node("%y", "Add", "%x", "%w")) + resources


def result_of(plumb, text, *inputs):
    return plumb.run(plumb.compile(text), inputs or [X])[0].tolist()


@pytest.mark.parametrize(
    ("text", "added"),
    [
        (adding("dense<3.0>"), [3, 3]),
        (adding("dense<[3.0, 4.0]>"), [3, 4]),
        (adding('dense<"0x0000803F00000040">'), [1, 2]),
        (adding("dense_resource<w>", 'w: "0x040000000000803F00000040"'), [1, 2]),
    ],
)
def test_constants_in_every_spelling(plumb, text, added):
    assert result_of(plumb, text) == (X + added).tolist()


def test_boolean_constants(plumb):
    mask = "!torch.vtensor<[2],i1>"
    value = "{torch.onnx.value = dense<[false, true]> : tensor<2xi1>}"
    body = f"""%m = torch.operator "onnx.Constant"() {value} : () -> {mask}
        {node("%n", "Neg", "%x")}
        %y = torch.operator "onnx.Where"(%m, %x, %n) : ({mask}, {T}, {T}) -> {T}"""
    assert result_of(plumb, function(body)) == [-1, -2]


def test_missing_and_short_resources(plumb):
    plumb.refuses_model(adding("dense_resource<w>"), "line 2", "lacks", "'w'")
    plumb.refuses_model(adding("dense_resource<w>", 'w: "0x040000000000803F"'), "'w'", "4 bytes")


def test_byte_order_mark_comments_and_carriage_returns(plumb):
    attributes = "{ // a } in a comment\n torch.onnx.alpha = 0.5 : f32}"
    body = "%none = torch.constant.none // torch.operator (\n"
    body += node("%t", "LeakyRelu", "%x", attributes=attributes)
    text = "\ufeff// (\n" + function(body + node("%y", "Clip", "%t", "%none", "%none"))
    assert result_of(plumb, text.replace("\n", "\r\n")) == [1, -1]


def test_errors_keep_their_line_and_name(plumb):
    spread = node("%t", "Elu", "%x", attributes="{\n\ntorch.onnx.alpha = 1.0 : f32}")
    bad_axis = node("%y", "Softmax", "%t", attributes="{torch.onnx.axis = 5 : si64}")
    plumb.refuses_model(function(spread + bad_axis), "line 5:8", "'%y' (Softmax)", "axis 5")
    plumb.refuses_model(function(spread + node("%y", "Neg", "%nothing")), "line 5", "undeclared")
    plumb.refuses_model(function(node("%y", "Nonesuch", "%x")), "Nonesuch (1 node, '%y')")


def test_truncated_or_deeply_nested_text(plumb):
    text = function(node("%y", "Neg", "%x"))
    plumb.refuses_model(text[:-30], "truncated")
    deep = "{a = " + "[" * 20000 + "]" * 20000 + "}"
    plumb.refuses_model(function(node("%y", "Neg", "%x", attributes=deep)), "limit of 512")


def test_regions_are_else_and_then(plumb):
    def branch(op):
        return f"{{\n{node('%r', op, '%x')} torch.operator_terminator %r : {T}\n}}"

    flag = "!torch.vtensor<[],i1>"
    body = f'%y = torch.operator "onnx.If"(%c) : ({flag}) -> {T} {branch("Neg")}, {branch("Abs")}'
    module = plumb.compile(function(body, arguments=f"%x: {T}, %c: {flag}"))
    results = [plumb.run(module, [X, np.array(c)])[0].tolist() for c in (True, False)]
    assert results == [[1, 2], [-1, 2]]


def test_private_functions_are_called_and_public_ones_exported(plumb):
    text = function(f"%y = call @hidden(%x) : ({T}) -> {T}")
    text += function(node("%y", "Neg", "%x"), "private @hidden")
    text += function(node("%y", "Abs", "%x"), '@"other one"')
    module = plumb.compile(text)
    results = [plumb.run(module, [X], f"--function={f}")[0].tolist() for f in ("main", "other one")]
    assert results == [[-1, 2], [1, 2]]


def test_a_call_inside_a_loop(plumb):
    count, flag = "!torch.vtensor<[],si64>", "!torch.vtensor<[],i1>"
    body = f"""%y = torch.operator "onnx.Loop"(%n, %c, %x) : ({count}, {flag}, {T}) -> {T} {{
    ^bb0(%i: {count}, %more: {flag}, %a: {T}):
      %b = func.call @twice(%a) : ({T}) -> {T}
      torch.operator_terminator %more, %b : {flag}, {T}
    }}"""
    text = function(body, arguments=f"%x: {T}, %n: {count}, %c: {flag}")
    text += function(node("%y", "Add", "%x", "%x"), "private @twice")
    assert result_of(plumb, text, X, np.int64(3), np.array(True)) == [8, -16]


def test_a_node_with_an_empty_name_is_not_an_omitted_input(plumb):
    one = "!torch.vtensor<[],f32>"
    body = f"""%low = torch.operator "onnx.Neg"(%m) : ({one}) -> {one} loc("")
    %y = torch.operator "onnx.Clip"(%x, %low) : ({T}, {one}) -> {T}"""
    text = function(body, arguments=f'%x: {T} loc(""), %m: {one} loc("%")')
    assert result_of(plumb, text, X, np.float32(1)) == [1, -1]


def test_generic_form(plumb):
    body = f'%y = "torch.operator"(%x) <{{name = "onnx.Neg"}}> : ({T}) -> {T}'
    assert result_of(plumb, function(body)) == [-1, 2]
