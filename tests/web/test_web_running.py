"""Calls of a model from JavaScript: tensors, names, functions, state and memory."""

import ml_dtypes
import numpy as np
import pytest
from state_models import CACHES, DECODER, decoder_oracle, step

from helpers import parse, random_floats
from web_helpers import WASM, run_script

ADD = "g (float[n, m] a, float[n, m] b) => (float[n, m] sum) { sum = Add(a, b) }"
RANDOM = "g () => (float[64] y) { y = RandomUniform <shape = [64]> () }"
# ONNX's name for each type, Plumb's, and the array that holds it.
TYPES = [
    ("bool", "i1", "Uint8Array"),
    *((f"int{n}", f"i{n}", f"Int{n}Array") for n in (8, 16, 32)),
    *((f"uint{n}", f"ui{n}", f"Uint{n}Array") for n in (8, 16, 32)),
    ("int64", "i64", "BigInt64Array"),
    ("uint64", "ui64", "BigUint64Array"),
    ("float16", "f16", "Float32Array"),
    ("bfloat16", "bf16", "Float32Array"),
    ("float", "f32", "Float32Array"),
    ("double", "f64", "Float64Array"),
]


@pytest.fixture
def check(plumb, compiled):
    """check(GRAPH, SCRIPT) runs the script with the graph loaded as `model`."""

    def run(graph, script, **values):
        script = f"const model = await load(module); {script}"
        return run_script(plumb, script, module=compiled(graph, WASM), **values)

    return run


@pytest.fixture
def check_types(check):
    """The script has `pass(TYPE, INPUT)`, which gives the data that came through that type."""
    inputs = ", ".join(f"{onnx}[n_{name}] {name}" for onnx, name, _ in TYPES)
    results = ", ".join(f"{onnx}[n_{name}] out_{name}" for onnx, name, _ in TYPES)
    body = " ".join(f"out_{name} = Identity({name})" for _, name, _ in TYPES)
    prefix = """const empty = Object.fromEntries(model.inputs.map(({ name }) => [name, []]));
                const pass = (type, input) =>
                  model.run({ ...empty, [type]: input })[`out_${type}`].data;"""
    graph = f"g ({inputs}) => ({results}) {{ {body} }}"
    return lambda script, **values: check(graph, prefix + script, **values)


def test_dynamic_shapes_while_the_memory_grows(check):
    script = """
        assert.deepEqual(model.inputs[1], { name: "b", type: "f32", shape: ["n", "m"] });
        const sums = [[2, 3], [0, 5], [1000, 1000], [1, 1], [1500, 2000], [2, 3]].map((shape) => {
          const data = Float32Array.from({ length: shape[0] * shape[1] }, (_, i) => i);
          return [shape, model.run({ b: { data, shape }, a: { data, shape } }).sum];
        });
        for (const [shape, sum] of sums) {
          assert.deepEqual([sum.shape, sum.data.length], [shape, shape[0] * shape[1]]);
          assert.ok(sum.data.every((value, i) => value === 2 * i));
        }"""
    check(ADD, script)


def test_a_size_that_comes_from_data_and_a_scalar(check):
    graph = (
        "g (float[n] x, float limit) => (int64[1, k] y) { is = Greater(x, limit) y = NonZero(is) }"
    )
    y = check(graph, "return model.call([[3, 0, 5, 1], 2]);")
    assert y == [{"type": "i64", "shape": [1, 2], "data": [0, 2]}]


def test_each_type_has_its_array(check_types):
    script = """for (const [, type, name] of types) {
          const data = globalThis[name].from([1, 0, 1], name.startsWith("Big") ? BigInt : Number);
          assert.deepEqual(pass(type, data), data);
          assert.deepEqual(pass(type, [1, 0, 1]), data);
        }"""
    check_types(script, types=TYPES)


def test_an_input_is_converted_only_if_nothing_is_lost(check_types):
    check_types("""
        assert.deepEqual([...pass("i64", [-(2n ** 63n), 2 ** 53 - 1, true])],
          [-(2n ** 63n), 2n ** 53n - 1n, 1n]);
        assert.deepEqual([...pass("i64", Int32Array.of(-7))], [-7n]);
        assert.deepEqual([...pass("ui64", [2n ** 64n - 1n])], [2n ** 64n - 1n]);
        assert.deepEqual([...pass("i8", BigInt64Array.of(-128n))], [-128]);
        assert.deepEqual([...pass("i8", Buffer.from([9, 127]).subarray(1))], [127]);
        assert.deepEqual([...pass("i32", [-0])], [0]);
        assert.deepEqual([...pass("ui8", Uint8ClampedArray.of(255))], [255]);
        assert.deepEqual([...pass("f64", Float32Array.of(0.5))], [0.5]);
        assert.deepEqual([...pass("f32", [-Infinity, NaN, 0.1])],
          [-Infinity, NaN, Math.fround(0.1)]);
        const foreign = (await import("node:vm")).runInNewContext("Float32Array.of(3)");
        assert.deepEqual([...pass("f32", foreign)], [3]);
        const lossy = [
          ["i64", [2 ** 53]], ["i64", [2n ** 63n]], ["i64", [0.5]], ["i64", ["1"]],
          ["i64", BigUint64Array.of(2n ** 63n)], ["ui64", [-1]],
          ["i32", [2 ** 31]], ["i32", Float32Array.of(1)], ["i32", [NaN]],
          ["i8", Uint8Array.of(128)], ["ui8", [-1]], ["ui8", Int8Array.of(-1)],
          ["i1", Uint8Array.of(2)], ["f32", Float64Array.of(1)], ["f32", Int32Array.of(1)],
          ["f32", [1e39]], ["f32", [[1]]], ["f32", [null]],
          ["f16", Uint16Array.of(1)], ["f16", [65520]],
        ];
        for (const [type, input] of lossy)
          await refuses(() => pass(type, input), "TYPE_MISMATCH", `input '${type}'`);""")


@pytest.mark.parametrize(("name", "dtype"), [("f16", np.float16), ("bf16", ml_dtypes.bfloat16)])
def test_halves_are_rounded_as_numpy_does(check_types, name, dtype):
    exact = np.arange(1 << 15, dtype=np.uint16).view(dtype)
    with np.errstate(invalid="ignore"):
        exact = exact[np.isfinite(exact)].astype(np.float32)
    ties = exact[:-1] + np.diff(exact) / 2
    x = np.concatenate([exact, -ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    script = """assert.deepEqual([...pass(name, [NaN, -Infinity, -0])], [NaN, -Infinity, -0]);
                return pass(name, Float32Array.from(x));"""
    np.testing.assert_array_equal(
        np.float32(check_types(script, name=name, x=x)), x.astype(dtype).astype(np.float32)
    )


def test_complex_numbers_are_pairs_and_signless_integers_are_bits(plumb):
    text = """func.func @main(%z: tensor<2xcomplex<f32>>, %i: tensor<1xi8>)
        -> (tensor<2xcomplex<f32>>, tensor<1xi8>) {
      %square = stablehlo.multiply %z, %z : tensor<2xcomplex<f32>>
      return %square, %i : tensor<2xcomplex<f32>>, tensor<1xi8>
    }"""
    script = "return (await load(module)).call([[1, 2, 0, 1], Uint8Array.of(255)]);"
    assert run_script(plumb, script, module=plumb.compile(text, WASM)) == [
        {"type": "cf32", "shape": [2], "data": [-3, 4, -1, 0]},
        {"type": "i8", "shape": [1], "data": [-1]},
    ]


def test_a_wrong_call_is_refused_and_leaves_the_model_usable(check):
    script = """
        const a = { data: [1, 2], shape: [1, 2] };
        const withShape = (shape) => () => model.run({ a, b: { data: [1, 2], shape } });
        await refuses(() => model.run({ a }), "INVALID_ARGUMENT", "'b' is missing", "{n}x{m}xf32");
        await refuses(() => model.run({ a, b: a, c: a }), "INVALID_ARGUMENT", "no input 'c'");
        await refuses(() => model.run(), "INVALID_ARGUMENT", "'a' is missing");
        await refuses(() => model.call([a]), "INVALID_ARGUMENT", "a list of 2");
        for (const b of [null, {}, new ArrayBuffer(8)])
          await refuses(() => model.run({ a, b }), "INVALID_ARGUMENT", "input 'b'");
        await refuses(() => model.run({ a, b: [1, 2] }), "SHAPE_MISMATCH", "do not tell its shape");
        await refuses(withShape([2, 1]), "SHAPE_MISMATCH", "n is 2, but input 'a' has made it 1");
        await refuses(withShape([1, -2]), "SHAPE_MISMATCH", "1x-2xf32");
        await refuses(withShape([1, 2 ** 32 + 2]), "SHAPE_MISMATCH", "1x4294967298xf32");
        for (const shape of [undefined, [1, 2.5], "12", [2], Array(40).fill(1)])
          await refuses(withShape(shape), "SHAPE_MISMATCH", "input 'b'");
        const short = { ...a, data: [1] };
        await refuses(() => model.run({ a, b: short }), "SIZE_MISMATCH", "8 bytes, but it has 4");
        await refuses(() => model.state(), "INVALID_ARGUMENT", "--state");
        return model.run({ a, b: a }).sum.data;"""
    assert check(ADD, script) == [2, 4]


def test_any_name_is_only_text(plumb):
    names = ["__proto__", "constructor", "\ufeffé 漢%s"]
    inputs = ", ".join(f'float "in {name}", float "{name}"' for name in names[1:])
    model = parse(
        f'g ({inputs}) => (float "__proto__") {{ "__proto__" = Sub("{names[1]}", "{names[2]}") }}'
    )
    model.metadata_props.add(key="__proto__", value="<é>")
    script = """
        const model = await load(module);
        const inputs = Object.fromEntries(model.inputs.map(({ name }, i) => [name, i]));
        const results = model.run(inputs);
        delete inputs.constructor;
        await refuses(() => model.run(inputs), "INVALID_ARGUMENT", "'constructor' is missing");
        return [model.inputs[3].name, Object.entries(results), [...model.metadata]];"""
    assert run_script(plumb, script, module=plumb.compile(model, WASM)) == [
        names[2],
        [["__proto__", {"type": "f32", "shape": [], "data": [-2]}]],
        [["__proto__", "<é>"]],
    ]


def test_several_functions(plumb):
    text = "".join(
        f"""func.func @{name}(%x: tensor<2xf32>) -> tensor<2xf32> {{
          %y = stablehlo.{name} %x : tensor<2xf32>
          return %y : tensor<2xf32>
        }}"""
        for name in ("negate", "abs")
    )
    script = """
        const abs = await load(module, { function: "abs" });
        const negate = abs.select("negate");
        assert.deepEqual([abs.function, negate.function], ["abs", "negate"]);
        assert.deepEqual(abs.functions, ["negate", "abs"]);
        await refuses(() => abs.select("other"), "NOT_FOUND", "'other'; it has 'negate', 'abs'");
        const results = [abs, negate].map((model) => model.call([[1, -2]])[0].data);
        negate.close();
        await refuses(() => abs.call([[1, -2]]), "INVALID_ARGUMENT", "closed");
        return results;"""
    assert run_script(plumb, script, module=plumb.compile(text, WASM)) == [[1, 2], [-1, 2]]


def test_random_operators_differ_between_runs_unless_seeded(check):
    script = """
        const draw = (model) => [0, 1].map(() => model.run({}).y.data.join());
        const seeds = [0, 0n, 2n ** 64n - 1n];
        const seeded = await Promise.all(seeds.map((seed) => load(module, { seed })));
        const [zero, again, last] = seeded.map(draw);
        assert.deepEqual(zero, again);
        const unseeded = [model, await load(module)].flatMap(draw);
        assert.equal(new Set([...zero, ...last, ...unseeded]).size, 8);
        for (const seed of [-1, 0.5, 2n ** 64n, "1"])
          await refuses(() => load(module, { seed }), "INVALID_ARGUMENT", "seed");"""
    check(RANDOM, script)


def test_a_run_that_traps_closes_the_model(check):
    script = """
        crypto.getRandomValues = () => { throw new WebAssembly.RuntimeError("unreachable"); };
        await refuses(() => model.run({}), "INTERNAL", "unreachable");
        await refuses(() => model.run({}), "INVALID_ARGUMENT", "closed");"""
    check(RANDOM, script)


def test_state(plumb):
    steps = [step(0, 3), step(3, 1), step(4, 2)]
    oracle = decoder_oracle()
    expected = [oracle(*inputs).ravel() for inputs in steps]
    script = """
        const model = await load(module);
        const run = (i, state) =>
          model.run({ ids: steps[i][0], mask: steps[i][1] }, { state }).y.data;
        const state = model.state(6);
        const first = run(0, state);
        const [copy, restored] = [state.copy(), model.state()];
        for (const { name } of state.variables) restored.set(name, state.get(name));
        const seconds = [run(1, state), run(1, copy), run(1, restored)];
        const third = run(2, state);
        assert.deepEqual([state.length, copy.length], [6, 4]);
        assert.deepEqual([state.capacity, restored.capacity], [6, 4096]);
        const keys = state.get("past.key").data;
        const mask = { data: new Float32Array(7), shape: [1, 7] };
        await refuses(() => model.run({ ids: steps[1][0], mask }, { state }), "STATE_FULL");
        state.truncate(3);
        seconds.push(run(1, state));
        state.reset();
        assert.deepEqual(state.get("past.key").data, new Float32Array());
        assert.deepEqual(run(0, state), first);

        await refuses(() => run(0), "INVALID_ARGUMENT", "model.state()");
        const foreign = (await load(module)).state();
        await refuses(() => run(0, foreign), "INVALID_ARGUMENT", "this model's");
        await refuses(() => state.get("other"), "NOT_FOUND", "'other'");
        for (const count of [-1, 1.5, 2 ** 32]) {
          await refuses(() => state.truncate(count), "INVALID_ARGUMENT");
          await refuses(() => model.state(count), "INVALID_ARGUMENT");
        }
        state.close();
        state.close();
        await refuses(() => run(0, state), "INVALID_ARGUMENT", "the state is closed");
        assert.deepEqual(run(2, copy), third);
        model.close();
        await refuses(() => copy.length, "INVALID_ARGUMENT", "the model is closed");
        copy.close();
        return [first, seconds, third, keys];"""
    given = [[{"data": x.ravel(), "shape": x.shape} for x in inputs] for inputs in steps]
    module = plumb.compile(DECODER, WASM, f"--state={CACHES}")
    first, seconds, third, keys = run_script(plumb, script, module=module, steps=given)
    actual = np.concatenate([first, *seconds, third, keys])
    wanted = np.concatenate([expected[0], *[expected[1]] * 4, expected[2], oracle.state[0].ravel()])
    np.testing.assert_allclose(actual, wanted, atol=1e-5)


def test_addresses_above_2_gb_and_the_end_of_memory(plumb):
    """A cache takes its whole capacity at once, but the system provides only the pages in use."""
    ids, mask = step(0, 3)
    script = """
        const model = await load(module);
        const run = (state, batch = 1) => {
          const repeat = (data) => ({ data: Array(batch).fill(data).flat(), shape: [batch, 3] });
          return model.run({ ids: repeat(ids), mask: repeat(mask) }, { state }).y.data.slice(-48);
        };
        const gigabyte = 2 ** 30 / 128;
        const states = [1, 1, 1, 0.9].map((share) => model.state(Math.floor(share * gigabyte)));
        const results = states.map((state) => run(state));
        results.push(run(model.state(3), 5000));
        const last = model.state(Math.floor(1.9 * gigabyte));
        await refuses(() => run(last), "OUT_OF_MEMORY");
        await refuses(() => run(model.state(2 ** 32 - 1)), "OUT_OF_MEMORY");
        // There is room again only if the freed blocks have been merged.
        for (const i of [1, 0, 2]) states[i].close();
        assert.deepEqual(states[3].get("past.key").shape, [1, 2, 3, 8]);
        return [...results, run(last)];"""
    module = plumb.compile(DECODER, WASM, f"--state={CACHES}")
    results = run_script(plumb, script, module=module, ids=ids[0], mask=mask[0])
    np.testing.assert_allclose(results, [decoder_oracle()(ids, mask).ravel()] * 6, atol=1e-5)


def test_states_of_many_sizes_never_overlap(plumb):
    script = """
        const model = await load(module);
        const live = new Map();
        for (let i = 1, chance = 1; i <= 2000; i++) {
          chance = (chance * 48271) % 0x7fffffff;
          const length = 1 + (chance % 401);
          const value = { data: new Float32Array(16 * length).fill(i), shape: [1, 2, length, 8] };
          const state = model.state(length);
          state.set("past.key", value);
          const [old, held] = live.get(chance % 37) ?? [];
          if (old) assert.deepEqual(old.get("past.key").data, held);
          old?.close();
          live.set(chance % 37, [state, value.data]);
        }"""
    run_script(plumb, script, module=plumb.compile(DECODER, WASM, f"--state={CACHES}"))


def test_a_failed_check_gives_the_message_that_the_tools_do(plumb):
    model = parse(
        "g (float[n] x) => (float[m, 4] y) { y = Reshape(x, to) }", {"to": np.array([-1, 4])}
    )
    flags = plumb.input_flags([random_floats(6)])
    said = plumb.call("run-module", f"--module={plumb.compile(model)}", *flags).stderr
    script = """try { (await load(module)).run({ x: new Float32Array(6) }); }
                catch ({ name, status, message }) { return [name, status, message]; }"""
    *kind, message = run_script(plumb, script, module=plumb.compile(model, WASM))
    assert kind == ["PlumbError", "CHECK_FAILED"]
    assert said.endswith(f".plumb: {message}\n")
