"""State through the C interface, and in standalone objects."""

import numpy as np
import pytest
from state_models import CACHES, DECODER, LSTM, Oracle, decoder_oracle, step

from helpers import assert_close, random_floats
from programs import HOST, emit, joined, split


@pytest.mark.parametrize(
    ("target", "checks"),
    [
        ("cpu", ["threads", "steps", "cancel", "failures"]),
        ("cuda", ["threads", "steps", "cancel"]),
        ("vulkan", ["steps", "cancel"]),
        ("metal", ["steps"]),
    ],
)
def test_promises(plumb, target, checks):
    module = plumb.compile(DECODER, f"--target={target}", "--cpu=host", f"--state={CACHES}")
    assert plumb.succeed("state-promises", module, *checks) == ""


def run_standalone(plumb, model, flags, body, data):
    path = emit(plumb, model, "standalone", "--cpu=host", *flags)
    source = plumb.new_path(".c")
    source.write_text(f"""
        #include <stdio.h>
        #include "{path.with_suffix(".h")}"
        #define READ(x, count) if (fread(x, sizeof *x, count, stdin) != (size_t)(count)) return 9
        static char arena[MODEL_ARENA_SIZE];
        static model_state state;
        int main(void) {{ {body} }}""")
    done = HOST.call(plumb, HOST.link(plumb, "-std=c99", source, path), input=data)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_standalone_cache(plumb):
    """Six steps fill it, and a seventh is refused. Then it goes back, and takes the last again."""
    body = """
        int64_t id[1];
        float mask[MODEL_INPUT_1_COUNT], y[MODEL_RESULT_0_COUNT];
        for (int i = 0; i < 7; i++) {
          if (i == 6 && model_run(arena, &state, 7, id, mask, y) != -2) return 1;
          if (i == 6) state.lengths[0] = state.lengths[1] = state.lengths[0] - 1;
          int64_t total = state.lengths[0] + 1;
          READ(id, 1);
          READ(mask, total);
          if (model_run(arena, &state, total, id, mask, y)) return 2;
          fwrite(y, sizeof y, 1, stdout);
        }"""
    steps, oracle = [step(length, 1) for length in range(6)], decoder_oracle()
    expected = [oracle(*inputs) for inputs in steps]
    flags = [f"--state={CACHES}", "--dim=b=1", "--dim=s=1", "--state-capacity=6"]
    data = joined([x for inputs in [*steps, steps[-1]] for x in inputs])
    printed = run_standalone(plumb, DECODER, flags, body, data)
    assert_close(split(printed, [*expected, expected[-1]]), [*expected, expected[-1]])


def test_a_standalone_lstm(plumb):
    body = """
        float x[MODEL_INPUT_0_COUNT], y[MODEL_RESULT_0_COUNT];
        for (int i = 0; i < 3; i++) {
          READ(x, MODEL_INPUT_0_COUNT);
          if (model_run(arena, &state, x, y)) return 1;
          fwrite(y, sizeof y, 1, stdout);
        }"""
    frames, zeros = [random_floats(2, 1, 3, seed=i) for i in range(3)], np.zeros((1, 1, 4), "f4")
    oracle = Oracle(LSTM, zeros, zeros)
    expected = [oracle(x) for x in frames]
    flags = ["--state=*=*_next", "--dim=b=1", "--dim=t=2"]
    assert_close(
        split(run_standalone(plumb, LSTM, flags, body, joined(frames)), expected), expected
    )


def test_a_standalone_global_starts_from_its_initial_value(plumb):
    model = """
    ml_program.global private mutable @n(dense<40> : tensor<i32>) : tensor<i32>
    func.func @main(%x: tensor<i32>) -> tensor<i32> {
      %n = ml_program.global_load @n : tensor<i32>
      %sum = stablehlo.add %n, %x : tensor<i32>
      ml_program.global_store @n = %sum : tensor<i32>
      return %sum : tensor<i32>
    }"""
    body = """
        for (int32_t x = 1, y; x < 4; x++) {
          if (model_run(arena, &state, &x, &y)) return 1;
          printf("%d ", (int)y);
        }"""
    assert run_standalone(plumb, model, [], body, b"") == b"41 43 46 "
