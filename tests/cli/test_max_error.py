"""--max-error and its precision plans. Errors are measured against ONNX Runtime, on new inputs."""

import json
import platform
import re

import numpy as np
import pytest

from helpers import assert_refusal, onnx_runtime, parse, random_floats

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 machine")

# The choice depends on what a processor is fast at, so these tests name one. Any machine can
# measure for it, and can run the module's last variant.
ZEN = "--cpu=znver4,x86-64-v2"
WIDTH, ROWS = 128, 64


def weights(*names):
    return {name: random_floats(WIDTH, WIDTH, seed=i) / 11.3 for i, name in enumerate(names)}


def branches():
    """The result is the sum of three layers, of which `loud` has nearly all of it."""
    return parse(
        f"""g (float[n,{WIDTH}] x) => (float[n,{WIDTH}] y) {{
          loud = MatMul(x, a)  soft = MatMul(x, b)  faint = MatMul(x, c)
          one = Add(loud, soft)  y = Add(one, faint) }}""",
        {
            name: w * size
            for (name, w), size in zip(weights(*"abc").items(), [1, 0.1, 1e-4], strict=True)
        },
    )


def save_samples(plumb, make=None, count=8):
    folder = plumb.new_path("")
    folder.mkdir()
    for i in range(count):
        feed = make(i) if make else {"x": random_floats(ROWS, WIDTH, seed=i)}
        np.savez(folder / f"{i}.npz", **feed)
    return folder


def choose(plumb, model, budget, samples, *flags):
    """Returns the module, the precision of each layer, and the summary."""
    module, plan = plumb.new_path(".plumb"), plumb.new_path(".plan")
    source = model if isinstance(model, list) else [plumb.save(model)]
    flags = [f"--max-error={budget}", f"--samples={samples}", *(flags or [ZEN])]
    summary = plumb.succeed(
        "compile", *source, *flags, f"--save-precision-plan={plan}", "-o", module
    )
    pairs = [line.split(" ", 1) for line in plan.read_text().splitlines()[1:]]
    return module, {name: precision for precision, name in pairs}, summary


def error_of(plumb, module, model, inputs, *flags):
    [actual], [expected] = plumb.run(module, inputs, *flags), onnx_runtime(model, inputs)
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize(
    ("budget", "precisions"),
    [
        (1e-5, ["f32", "f32", "int8"]),
        (4e-5, ["f32", "int16", "int8"]),
        (3e-3, ["int16", "int8", "int8"]),
        (5e-2, ["int8", "int8", "int8"]),
    ],
)
def test_the_budget_goes_where_it_buys_the_most(plumb, budget, precisions):
    model = branches()
    module, chosen, _ = choose(plumb, model, budget, save_samples(plumb))
    if budget == 1e-5:
        precisions[1] = chosen["soft"]  # Its error in int16 is about the budget.
    assert chosen == dict(zip(["loud", "soft", "faint"], precisions, strict=True))
    for size in (1, 10, 1e4):
        x = random_floats(37, WIDTH, seed=100) * np.float32(size)
        assert budget / 20 < error_of(plumb, module, model, [x]) < budget


def test_the_summary_gives_the_error_of_the_samples_that_were_held_out(plumb):
    model, samples = branches(), save_samples(plumb)
    module, _, summary = choose(plumb, model, 4e-5, samples)
    held_out = [np.load(samples / f"{i}.npz")["x"] for i in (3, 7)]
    errors = [error_of(plumb, module, model, [x]) for x in held_out]
    mean, worst, same, rows = re.search(r"(\S+) +(\S+) +(\d+) of (\d+) +y\n", summary).groups()
    assert (float(mean), float(worst)) == pytest.approx((np.mean(errors), max(errors)), rel=0.06)
    assert int(same) == int(rows) == 2 * ROWS
    assert re.search(r"kept wide, in f32:\n  int16\S* would add \S+ +loud\n", summary)
    assert f"{module.stat().st_size / 1e6:.2f} MB" in summary


def test_a_choice_that_fails_on_a_held_out_sample_is_made_again(plumb):
    """Sample 3 nearly cancels in the one layer, so its relative error is a hundred times larger."""
    w = weights("w")["w"]
    w[1] = -w[0]
    model = parse(
        f"g (float[n,{WIDTH}] x) => (float[n,{WIDTH}] y) {{ y = MatMul(x, w) }}", {"w": w}
    )

    def sample(i):
        x = random_floats(ROWS, WIDTH, seed=i)
        x[:, :2] += 200 * (i == 3)
        return {"x": x}

    assert choose(plumb, model, 3e-2, save_samples(plumb))[1] == {"y": "int8"}
    module, chosen, _ = choose(plumb, model, 3e-2, save_samples(plumb, sample))
    assert chosen == {"y": "int16"}
    assert error_of(plumb, module, model, [sample(3)["x"]]) < 3e-2


def test_the_budget_holds_on_the_samples_at_half_their_size(plumb):
    """The bias nearly cancels the result there, which doubles its relative error."""
    w, base = weights("w")["w"], random_floats(ROWS, WIDTH, seed=50)
    model = parse(
        f"""g (float[{ROWS},{WIDTH}] x) => (float[{ROWS},{WIDTH}] y) {{
          m = MatMul(x, w)  y = Sub(m, c) }}""",
        {"w": w, "c": np.float32(0.35) * base @ w},
    )
    samples = save_samples(plumb, lambda i: {"x": base + random_floats(ROWS, WIDTH, seed=i) / 50})
    loose, chosen, _ = choose(plumb, model, 4e-2, samples)
    assert chosen == {"m": "int8"} and error_of(plumb, loose, model, [base]) < 1.5e-2
    module, _, _ = choose(plumb, model, 2e-2, samples)
    assert error_of(plumb, module, model, [base / 2]) < 2e-2


def test_samples_go_to_the_function_that_has_their_shape(plumb):
    other = parse(
        f"g (float[n,{WIDTH},2] x) => (float[n,{WIDTH},{WIDTH}] y) {{ y = MatMul(x, w) }}",
        {"w": random_floats(2, WIDTH)},
    )
    sources = [f"a={plumb.save(other)}", f"b={plumb.save(branches())}"]
    _, chosen, _ = choose(plumb, sources, 5e-2, save_samples(plumb))
    assert (chosen["a:y"], chosen["b:loud"]) == ("f32", "int8")


def test_a_saved_plan_gives_the_same_module_and_the_module_records_it(plumb):
    source, samples, plan = plumb.save(branches()), save_samples(plumb), plumb.new_path(".plan")
    flags = ["--max-error=3e-3", f"--samples={samples}", ZEN]
    module = plumb.compile(source, *flags, f"--save-precision-plan={plan}")
    assert plumb.compile(source, *flags).read_bytes() == module.read_bytes()
    text = plan.read_text()
    assert text == "max-error 0.003\nint16 loud\nint8 soft\nint8 faint\n"
    described = json.loads(plumb.succeed("dump-module", module, "--json"))
    assert (described["precision"], described["precision_plan"]) == ("mixed", text)
    edited = "# A comment\n\n" + text.replace(" ", " \t").replace("\n", " \r\n")
    for saved in (text.encode(), edited.encode("utf-8-sig"), edited.encode("utf-16")):
        plan.write_bytes(saved)
        again = plumb.compile(source, f"--precision-plan={plan}", ZEN)
        assert again.read_bytes() == module.read_bytes()


def test_layers_that_share_weights_share_a_precision(plumb):
    model = parse(
        f"""g (float[n,{WIDTH}] x) => (float[n,{WIDTH}] y) {{
          loud = MatMul(x, w)  small = Mul(x, tiny)  bent = Sin(small)  faint = MatMul(bent, w)
          y = Add(loud, faint) }}""",
        weights("w") | {"tiny": np.float32(1e-4)},
    )
    assert choose(plumb, model, 1e-3, save_samples(plumb))[1] == {"loud": "int16", "faint": "int16"}


def test_a_layer_that_no_sample_reaches_stays_wide(plumb):
    """The rows that are kept come from data, so the probe must also respect the model's sizes."""
    model = parse(
        f"""g (float[n,{WIDTH}] x, bool which, bool[n] keep) => (float[m,{WIDTH}] y) {{
          first = MatMul(x, a)  kept = Compress<axis=0>(first, keep)
          y = If(which) <
            then_branch = t () => (float[m,{WIDTH}] taken) {{ taken = MatMul(kept, b) }},
            else_branch = e () => (float[m,{WIDTH}] other) {{ other = MatMul(kept, c) }}> }}""",
        weights(*"abc"),
    )

    def sample(i):
        keep = np.arange(ROWS) % (i + 2) > 0
        return {"x": random_floats(ROWS, WIDTH, seed=i), "which": np.array(True), "keep": keep}

    module, chosen, _ = choose(plumb, model, 1e-3, save_samples(plumb, sample))
    assert chosen == {"first": "int16", "taken": "int16", "other": "f32"}
    assert 1e-5 < error_of(plumb, module, model, list(sample(20).values())) < 1e-3


def test_long_attention_is_narrowed(plumb):
    model = parse("""g (float[2,n,64] x) => (float[2,n,64] y) {
        keys = Transpose<perm=[0,2,1]>(x)  scores = MatMul(x, keys)  weights = Softmax(scores)
        y = MatMul(weights, x) }""")
    samples = save_samples(plumb, lambda i: {"x": random_floats(2, 600, 64, seed=i) / 3}, count=4)
    module, chosen, _ = choose(plumb, model, 1e-3, samples)
    assert chosen["y"] == "int16"
    assert 1e-5 < error_of(plumb, module, model, [random_floats(2, 333, 64) / 3]) < 1e-3


def test_each_function_is_chosen_on_the_samples_that_name_its_inputs(plumb):
    def one_layer(name):
        text = f"g (float[n,{WIDTH}] {name}) => (float[n,{WIDTH}] y) {{ y = MatMul({name}, w) }}"
        return plumb.save(parse(text, weights("w")))

    models = [f"first={one_layer('u')}", f"second={one_layer('x')}"]
    chosen = choose(plumb, models, 1e-3, save_samples(plumb))[1]
    assert chosen == {"first:y": "f32", "second:y": "int16"}


def test_a_function_with_state_starts_each_sample_afresh(plumb):
    model = parse(
        f"""g (float[{ROWS},{WIDTH}] h, float[{ROWS},{WIDTH}] x)
        => (float[{ROWS},{WIDTH}] y, float[{ROWS},{WIDTH}] next) {{
          next = Add(h, x)  y = MatMul(next, w) }}""",
        weights("w"),
    )
    assert choose(plumb, model, 1e-3, save_samples(plumb), ZEN, "--state=h=next")[1] == {
        "y": "int16"
    }


@pytest.mark.parametrize(("size", "precision"), [(1, "f16"), (2000, "bf16")])
def test_cuda_takes_f16_unless_larger_inputs_would_overflow_it(plumb, size, precision):
    model = branches()
    samples = save_samples(plumb, lambda i: {"x": random_floats(ROWS, WIDTH, seed=i) * size})
    module, chosen, _ = choose(plumb, model, 1e-2, samples, "--target=cuda")
    assert chosen["loud"] == precision
    assert 1e-4 < error_of(plumb, module, model, [random_floats(5, WIDTH) * size * 10]) < 1e-2


def test_a_target_with_no_narrow_precision_keeps_f32(plumb):
    _, chosen, summary = choose(plumb, branches(), 1e-2, save_samples(plumb), "--target=vulkan")
    assert set(chosen.values()) == {"f32"}
    assert "no narrower precision is faster" in summary


def test_unnamed_arrays_are_taken_in_order(plumb):
    samples = save_samples(plumb, lambda i: {"arr_0": random_floats(ROWS, WIDTH, seed=i)})
    (samples / "._0.npz").write_bytes(b"Not an archive")
    assert choose(plumb, branches(), 5e-2, samples)[1]["loud"] == "int8"


@pytest.mark.parametrize(
    ("make", "count", "words"),
    [
        (None, 0, ["holds no .npz"]),
        (None, 3, ["at least 4 different samples", "has 3"]),
        (lambda i: {"x": random_floats(2, WIDTH, seed=i % 2)}, 8, ["different samples", "has 2"]),
        (lambda i: {"z": random_floats(2, WIDTH, seed=i)}, 4, ["0.npz holds 'z'", "takes 'x'"]),
        (lambda i: {"x": random_floats(2, WIDTH + (i == 2), seed=i)}, 4, ["2.npz does not fit"]),
        (lambda i: {"x": np.full((2, WIDTH), float(i))}, 4, ["0.npz does not fit", "f64"]),
        (lambda i: {"x": np.full((2, WIDTH), i or np.nan, "f4")}, 4, ["0.npz gives a NaN"]),
    ],
)
def test_samples_that_are_refused(plumb, make, count, words):
    flags = ["--max-error=1e-3", f"--samples={save_samples(plumb, make, count)}"]
    plumb.refuses_model(branches(), *words, flags=flags)


def test_flags_that_are_refused(plumb):
    source, samples = plumb.save(branches()), f"--samples={save_samples(plumb)}"
    plan = plumb.new_path(".plan")
    plan.write_text("int8 loud\n")
    for flags, words in [
        (["--max-error=1e-3"], "needs --samples"),
        ([samples], "without a --max-error"),
        (["--max-error=5", samples], "between 0 and 1"),
        (["--max-error=1e-3", "--samples=absent"], "cannot be read as a folder"),
        (["--max-error=1e-3", samples, "--precision=bf16"], "combined with --precision"),
        (["--max-error=1e-3", samples, "--weights=int8"], "leave out --weights"),
        (["--max-error=1e-3", samples, f"--precision-plan={plan}"], "keep one flag"),
        (["--save-precision-plan=p"], "without --max-error"),
        (["--max-error=1e-3", samples, f"--save-precision-plan={source}"], "overwrite the model"),
    ]:
        plumb.refuses_model(source, words, flags=flags)


def test_a_model_with_only_integer_results_is_refused(plumb):
    text = f"g (float[n,{WIDTH}] x) => (int64[n,1] y) {{ s = MatMul(x, w) y = ArgMax<axis=1>(s) }}"
    flags = ["--max-error=1e-3", f"--samples={save_samples(plumb)}"]
    plumb.refuses_model(parse(text, weights("w")), "measures float results", flags=flags)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("int8 loud\nint4 soft", ["line 2", "'int4 soft'"]),
        ("int8", ["line 1", "a layer's name"]),
        ("int8 other", ["line 1", "'other'", "choose again"]),
        ("int8 loud\nint16 loud", ["line 2", "again"]),
        ("max-error much", ["line 1", "a number between"]),
    ],
)
def test_plans_that_are_refused(plumb, text, words):
    plan = plumb.new_path(".plan")
    plan.write_text(text)
    done = plumb.call("compile", plumb.save(branches()), f"--precision-plan={plan}", "-o", "m")
    assert_refusal(done, *words)
