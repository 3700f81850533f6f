"""Globals that are stored to become state by themselves. The expected values are sums by hand."""

import numpy as np
import plumb
import pytest
from mlir_text import spelled

COUNTERS = {
    "ml_program": """
    ml_program.global private mutable @count(dense<10> : <i32>) : <i32>
    func.func @add(%x: <i32>) -> <i32> {
      %old = ml_program.global_load @count : <i32>
      %new = stablehlo.add %old, %x : <i32>
      ml_program.global_store @count = %new : <i32>
      return %old : <i32>
    }""",
    "util": """
    util.global private mutable @count = dense<10> : <i32>
    func.func @add(%x: <i32>) -> <i32> {
      %old = util.global.load @count : <i32>
      %new = stablehlo.add %old, %x : <i32>
      util.global.store %new, @count : <i32>
      return %old : <i32>
    }""",
    "saved model": """
    iree_input.global private mutable @count = dense<10> : <i32>
    func.func @add(%x: <i32>) -> <i32> {
      %at = iree_input.global.address @count : !iree_input.ptr<tensor<i32>>
      %old = iree_input.global.load.indirect %at : !iree_input.ptr<tensor<i32>> -> <i32>
      %new = mhlo.add %old, %x : <i32>
      iree_input.global.store.indirect %new, %at : <i32> -> !iree_input.ptr<tensor<i32>>
      return %old : <i32>
    }""",
    "tosa": """
    tosa.variable @count = dense<10> : <i32>
    func.func @add(%x: <i32>) -> <i32> {
      %old = tosa.variable_read @count : <i32>
      %new = tosa.add %old, %x : (<i32>, <i32>) -> <i32>
      tosa.variable_write @count, %new : <i32>
      return %old : <i32>
    }""",
}


def load(text, device="cpu", **options):
    module = plumb.compile(spelled(text).encode(), target=device, cpu="host", **options)
    return plumb.load(module, device=device)


@pytest.mark.parametrize("dialect", COUNTERS)
def test_a_counter(dialect):
    add = load(COUNTERS[dialect])
    first, second = add.state(), add.state()
    assert [add(x, state=first) for x in [1, 2, 3, 0]] == [10, 11, 13, 16]
    assert [add(5, state=second), second["count"], first["count"]] == [10, 15, 16]
    first.reset()
    assert add(0, state=first) == 10


@pytest.mark.parametrize("device", ["cpu", "cuda", "vulkan", "metal"])
def test_functions_share_a_global(device):
    text = """
    func.func @get() -> <i32> {
      %n = ml_program.global_load @count : <i32>
      return %n : <i32>
    }
    func.func @set(%x: <i32>) {
      ml_program.global_store @count = %x : <i32>
      return
    }"""
    add = load(COUNTERS["ml_program"] + text, device)
    get, put, state = add.select("get"), add.select("set"), add.state()
    assert get(state=state) == 10
    add(4, state=state)
    assert get(state=state) == 14
    put(-3, state=state)
    assert [add(1, state=state), get(state=state)] == [-3, -2]


BUMP = """
    util.global private mutable @n : <i32>
    func.func private @bump(%x: <i32>) {
      %old = util.global.load @n : <i32>
      %new = stablehlo.add %old, %x : <i32>
      util.global.store %new, @n : <i32>
      return
    }
    func.func @main(%x: <i32>) -> <i32> {
      %zero = stablehlo.constant dense<0> : <i32>
      %one = stablehlo.constant dense<1> : <i32>
      BODY
      %n = util.global.load @n : <i32>
      return %n : <i32>
    }"""
POSITIVE = "stablehlo.compare GT, {}, %zero : (<i32>, <i32>) -> <i1>"
# The branches add x if it is positive. The loops count down from x, and add each number they test.
FLOWS = {
    "if": (
        f"""%p = {POSITIVE.format("%x")}
        "stablehlo.if"(%p) ({{
          func.call @bump(%x) : (<i32>) -> ()
          "stablehlo.return"() : () -> ()
        }}, {{ "stablehlo.return"() : () -> () }}) : (<i1>) -> ()""",
        [3, 3, 7],
    ),
    "cond_br": (
        f"""%p = {POSITIVE.format("%x")}
        %go = tensor.extract %p[] : <i1>
        cf.cond_br %go, ^add, ^end
        ^add:
        func.call @bump(%x) : (<i32>) -> ()
        cf.br ^end
        ^end:""",
        [3, 3, 7],
    ),
    "while": (
        f"""%last = stablehlo.while(%i = %x) : <i32> cond {{
          func.call @bump(%i) : (<i32>) -> ()
          %p = {POSITIVE.format("%i")}
          stablehlo.return %p : <i1>
        }} do {{
          %next = stablehlo.subtract %i, %one : <i32>
          stablehlo.return %next : <i32>
        }}""",
        [6, 4, 14],
    ),
    "blocks": (
        f"""cf.br ^test(%x : <i32>)
        ^test(%i: <i32>):
        func.call @bump(%i) : (<i32>) -> ()
        %p = {POSITIVE.format("%i")}
        %go = tensor.extract %p[] : <i1>
        cf.cond_br %go, ^body, ^end
        ^body:
        %next = stablehlo.subtract %i, %one : <i32>
        cf.br ^test(%next : <i32>)
        ^end:""",
        [6, 4, 14],
    ),
}


@pytest.mark.parametrize("flow", FLOWS)
def test_stores_in_branches_and_loops(flow):
    body, expected = FLOWS[flow]
    model = load(BUMP.replace("BODY", body))
    state = model.state()
    assert [model(x, state=state) for x in [3, -2, 4]] == expected


def test_a_global_that_only_grows_is_a_cache():
    model = load("""
    util.global private mutable @seen = dense<> : <0xf32>
    func.func @main(%x: <2xf32>) -> <?xf32> {
      %old = util.global.load @seen : <?xf32>
      %new = stablehlo.concatenate %old, %x, dim = 0 : (<?xf32>, <2xf32>) -> <?xf32>
      util.global.store %new, @seen : <?xf32>
      return %new : <?xf32>
    }""")
    state = model.state(capacity=4)
    assert [list(model([i, -i], state=state)) for i in [1, 2]] == [[1, -1], [1, -1, 2, -2]]
    with pytest.raises(plumb.StateFullError):
        model([3, -3], state=state)


def test_an_initial_value_is_stored_in_the_states_type():
    text = COUNTERS["util"].replace("i32", "f32").replace("<10>", "<0.1>")
    state = load(text, state_type="f16").state()
    assert state["count"] == np.float16(0.1)


def test_a_store_in_a_reduction_is_refused():
    body = """%r = "stablehlo.reduce"(%x, %zero) ({
        ^bb0(%a: <i32>, %b: <i32>):
          func.call @bump(%a) : (<i32>) -> ()
          stablehlo.return %b : <i32>
        }) {dimensions = array<i64>} : (<i32>, <i32>) -> <i32>"""
    with pytest.raises(plumb.CompileError, match="its body cannot store to a global"):
        load(BUMP.replace("BODY", body))


def test_models_that_start_a_global_differently_are_refused():
    texts = [COUNTERS["util"].replace("dense<10>", f"dense<{n}>") for n in (10, 500)]
    models = {name: spelled(text).encode() for name, text in zip("ab", texts, strict=True)}
    with pytest.raises(plumb.CompileError, match="'count', but give it different initial values"):
        plumb.compile(models, cpu="host")


def test_a_global_of_a_dynamic_size_starts_with_its_initial_value():
    model = load("""
    util.global private mutable @k = dense<[1.0, 2.0]> : <2xf32>
    func.func @add(%x: <1xf32>) -> <?xf32> {
      %old = util.global.load @k : <?xf32>
      %new = stablehlo.concatenate %old, %x, dim = 0 : (<?xf32>, <1xf32>) -> <?xf32>
      util.global.store %new, @k : <?xf32>
      return %new : <?xf32>
    }""")
    state = model.state()
    assert state["k"].tolist() == [1, 2]
    assert model(np.float32([7]), state=state).tolist() == [1, 2, 7]
    assert model(np.float32([8]), state=state).tolist() == [1, 2, 7, 8]
