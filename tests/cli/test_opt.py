"""plumb-opt, and the flags about passes that it shares with plumb-compile."""

import re

import numpy as np
import pytest

from helpers import assert_close, assert_refusal, onnx_runtime, parse, random_floats

TWICE = """plumb_tensor.function "main" symbols [] {
  %0 = plumb_tensor.input "x" : tensor<4xf32>
  %1 = plumb_tensor.map "exp"(%0) : tensor<4xf32>
  %2 = plumb_tensor.map "exp"(%0) : tensor<4xf32>
  %3 = plumb_tensor.map "add"(%1, %2) : tensor<4xf32>
  plumb_tensor.yield(%3)
}
"""
WEIGHTS = random_floats(8, 4, 3)
CONVOLUTION = parse(
    "g (float[n, 4, 9] x) => (float[n, 8, 7] y) { c = Conv(x, w) y = Relu(c) }", {"w": WEIGHTS}
)
TOOLS = pytest.mark.parametrize(
    "command", [["opt", "--passes=cse"], ["compile", "--emit=tensor"]], ids=["opt", "compile"]
)


def test_the_output_goes_to_a_file_or_a_pipe(plumb):
    assert plumb.succeed("opt", "-", input=TWICE) == TWICE
    source = plumb.save_ir(TWICE)
    assert plumb.succeed("opt", source, "-o", "out.ir") == ""
    assert (plumb.folder / "out.ir").read_text() == TWICE
    assert_refusal(plumb.call("opt", source, "-o", source), "would overwrite the input")
    assert_refusal(plumb.call("opt"), "no FILE")


def test_a_model_is_imported_first(plumb):
    imported = plumb.emit(CONVOLUTION, "imported", "--with-weights")
    assert plumb.succeed("opt", plumb.save(CONVOLUTION)) == imported


def test_every_pass_is_listed_with_what_it_does(plumb):
    rows = [line.split(maxsplit=1) for line in plumb.succeed("opt", "--list-passes").splitlines()]
    summaries = dict(rows)
    assert len(summaries) == len(rows) and {"cse", "form-dispatches"} < set(summaries)


def test_passes_run_in_the_order_given_and_may_repeat(plumb):
    flags = "--passes=sink-views,cse", "--passes=sink-views", "--print-after=cse,sink-views"
    done = plumb.call("opt", plumb.save_ir(TWICE), *flags, "--verify-each")
    assert re.findall(r"After (\S+)", done.stderr) == ["sink-views", "cse", "sink-views"]


def test_each_stage_goes_on_from_the_text_of_the_one_before(plumb):
    passes = ["im2col", "pack-matmuls", "decompose-pack"]
    passes += ["form-dispatches", "plan-memory", "insert-barriers"]
    model = plumb.save(CONVOLUTION)
    text = plumb.succeed("opt", model)
    for name in passes:
        text = plumb.succeed("opt", plumb.save_ir(text), f"--passes={name}")
    assert text == plumb.succeed("opt", model, f"--passes={','.join(passes)}")


@pytest.mark.parametrize(
    ("passes", "words"),
    [
        ("cse,tile", "there is no pass 'tile'"),
        ("plan-memory", "must run after form-dispatches"),
        ("form-dispatches", "must run after im2col"),
        ("im2col,form-dispatches,cse", "'cse' must run before form-dispatches"),
        ("im2col,pack-matmuls,sink-views", "must run before matmuls are packed"),
        ("im2col,form-dispatches,plan-memory,hoist-halo-fills", "must run before plan-memory"),
    ],
)
def test_a_pass_out_of_place_is_refused(plumb, passes, words):
    assert_refusal(plumb.call("opt", plumb.save(CONVOLUTION), f"--passes={passes}"), words)


def test_check_fails_where_a_pass_changes_a_result(plumb):
    """Folding rounds 1e8 + 1 to f32, which loses the 1 that the reference keeps in f64."""
    source = plumb.save_ir("""plumb_tensor.function "main" symbols [] {
      %large = plumb_tensor.constant value dense<1e8> : tensor<f32>
      %one = plumb_tensor.constant value dense<1> : tensor<f32>
      %sum = plumb_tensor.map "add"(%large, %one) : tensor<f32>
      %y = plumb_tensor.map "sub"(%sum, %large) : tensor<f32>
      plumb_tensor.yield(%y)
    }""")
    plumb.succeed("opt", source, "--passes=cse", "--check")
    done = plumb.call("opt", source, "--passes=fold-constants", "--check")
    assert done.returncode == 1
    assert "element 0 of result 0 of 'main' from 1 to 0" in done.stderr
    assert "dense<0>" in done.stdout


@pytest.mark.parametrize("passes", ["im2col,pack-matmuls", "im2col,form-dispatches"])
def test_check_refuses_what_the_reference_cannot_interpret(plumb, passes):
    done = plumb.call("opt", plumb.save(CONVOLUTION), f"--passes={passes}", "--check")
    assert_refusal(done, "--check cannot interpret")
    assert done.stdout == ""


@TOOLS
def test_print_after_logs_the_ir_and_leaves_the_output_alone(plumb, command):
    source = plumb.save_ir(TWICE)
    done = plumb.call(*command, source, "--print-after=cse")
    assert done.stdout == plumb.succeed(*command, source)
    first = done.stderr.split("// ----- After cse -----\n")[1]
    assert first.count('"exp"') == 1
    plumb.succeed("opt", "-", input=first)


@TOOLS
def test_a_disabled_pass_does_not_run(plumb, command):
    source = plumb.save_ir(TWICE)
    assert plumb.succeed(*command, source).count('"exp"') == 1
    assert plumb.succeed(*command, source, "--disable-pass=cse").count('"exp"') == 2


@TOOLS
@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--disable-pass=plan-memory", "'plan-memory' cannot be disabled"),
        ("--disable-pass=cse,tile", "there is no pass 'tile'"),
        ("--print-after=tile", "there is no pass 'tile'"),
    ],
)
def test_a_flag_that_names_the_wrong_pass_is_refused(plumb, command, flag, words):
    assert_refusal(plumb.call(*command, plumb.save_ir(TWICE), flag), words)


@TOOLS
def test_time_passes_has_one_row_for_each_pass_that_ran(plumb, command):
    done = plumb.call(*command, plumb.save_ir(TWICE), "--time-passes")
    header, *rows = (line.split(maxsplit=2) for line in done.stderr.splitlines())
    assert header == ["ms", "share", "pass"]
    names = [name for _, _, name in rows]
    assert names.count("cse") == 1 and "plan-memory" not in names and names[-1] == "(total)"


@pytest.mark.parametrize("stage", ["imported", "tensor"])
def test_ir_compiles_only_with_its_weights(plumb, stage):
    elided = plumb.save_ir(plumb.emit(CONVOLUTION, stage))
    assert plumb.succeed("opt", elided) == elided.read_text()
    plumb.refuses_model(elided, "lacks its weights", "--with-weights")
    assert_refusal(plumb.call("opt", elided, "--passes=cse"), "needs the weights")

    whole = plumb.save_ir(plumb.emit(CONVOLUTION, stage, "--with-weights"))
    inputs = [random_floats(2, 4, 9)]
    actual = plumb.run(plumb.compile(whole, "--cpu=host"), inputs)
    assert_close(actual, onnx_runtime(CONVOLUTION, inputs))


def test_with_weights_applies_to_print_after(plumb):
    command = "compile", plumb.save(CONVOLUTION), "--emit=tensor", "--print-after=cse"
    data = np.ascontiguousarray(WEIGHTS).tobytes().hex().upper()
    assert data not in plumb.call(*command).stderr
    assert data in plumb.call(*command, "--with-weights").stderr
