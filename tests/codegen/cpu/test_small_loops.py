"""Loops that run inside one kernel, against XLA. Their trips span several launches."""

import json

import jax.numpy as jnp
import numpy as np
from jax import lax

from helpers import parse, random_floats
from jax_cases import assert_runs, batch, compile_text, export, sample

TRIPS = 2100


def swapping(a, b):
    return lax.fori_loop(0, TRIPS, lambda i, s: (s[1], (s[0] + s[1] * i) % 1009), (a, b))


def smoothing(x, reverse):
    def step(state, row):
        state = 0.75 * state + row - state.mean()
        return state, (state[::-1], jnp.abs(state).max())

    return lax.scan(step, x[0], x, reverse=reverse)


def counting(symbols):
    """Each trip reads and updates a table at a place that the trip before it chose."""

    def step(carry, symbol):
        table, place = carry
        place = (place + table[place] + symbol) % 7
        return (table.at[place].add(1), place), place

    return lax.scan(step, (jnp.zeros(7, "int32"), np.int32(0)), symbols)


CASES = {
    "swapping": (swapping, np.arange(5), np.arange(5) + 3),
    "forwards": (lambda x: smoothing(x, False), sample("float32", TRIPS, 19)),
    "backwards": (lambda x: smoothing(x, True), sample("float32", TRIPS, 3)),
    "counting": (counting, abs(sample("int32", TRIPS))),
}


def test_small_loops(plumb):
    function, arguments = batch(CASES)
    text = export(function, arguments)
    assert plumb.emit(text, "dispatch").count('launch "staged_loop') == len(CASES)
    assert_runs(plumb, compile_text(plumb, text), arguments, function(arguments), floor=10)


def test_any_number_of_trips(plumb):
    model = parse("""g (float[3] start, float[n,3] x) => (float[3] total, float[n,3] sums) {
        total, sums = Scan (start, x) <num_scan_inputs = 1,
            body = b (float[3] s, float[3] row) => (float[3] t, float[3] seen) {
                t = Add (s, row)  seen = Neg (t) }> }""")
    assert "staged_loop" in plumb.emit(model, "dispatch")
    module = plumb.compile(model, "--cpu=host")
    start = np.float32([1, 2, 3])
    for trips in (0, 1, 1024, 1025, 3000):
        x = np.rint(random_floats(trips, 3) * 9)
        total, sums = plumb.run(module, [start, x], results=2)
        assert total.tolist() == (start + x.sum(0)).tolist()
        assert sums.tolist() == (-start - x.cumsum(0)).tolist()
    flags = [f"--module={module}", *plumb.input_flags([start, x]), "--json"]
    assert json.loads(plumb.succeed("diagnose", plumb.save(model), *flags))["verdict"] == "match"
