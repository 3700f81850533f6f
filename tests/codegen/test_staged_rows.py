"""Launches that work on the same rows become one kernel, whose results are ONNX Runtime's."""

import re

import numpy as np
import pytest

from helpers import parse, random_floats

TARGETS = ["--cpu=host", "--target=cuda", "--target=vulkan", "--target=metal"]


def check(plumb, model, target, *input_sets, launches=1, atol=1e-5):
    program = plumb.emit(model, "dispatch", target).split("plumb_dispatch.program")[1]
    kernels = re.findall(r'launch "(\w+)_\d+"', program)
    assert "staged_rows" in kernels
    assert len(kernels) == launches
    plumb.check(model, *input_sets, flags=[target], atol=atol)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("type", "size"), [("float", 1100), ("float16", 67)])
def test_a_sum_and_its_norm(plumb, target, type, size):
    dtype = np.float32 if type == "float" else np.float16
    graph = f"""g ({type}[b,n,{size}] x, {type}[b,n,{size}] skip) => (y, sum) {{
        sum = Add (x, skip)
        y = LayerNormalization (sum, gain) }}"""
    model = parse(graph, {"gain": random_floats(size, dtype=dtype)})
    input_sets = [
        [random_floats(*rows, size, seed=i, dtype=dtype) for i in range(2)]
        for rows in [(2, 3), (1, 1), (2, 0)]
    ]
    check(plumb, model, target, *input_sets, atol=1e-5 if type == "float" else 1e-2)


# The rotary embedding as Hugging Face's models write it, on queries and keys from one projection.
ROTARY = """g (float[n,3,40] qk, float[n,1,40] cos, float[n,1,40] sin) => (q, k) {{ {} }}"""
ROTATE = """
    {x}0 = Slice (qk, {first}, {end}, one)
    {x}1, {x}2 = Split <axis = 2, num_outputs = 2> ({x}0)
    {x}3 = Neg ({x}2)
    {x}4 = Concat <axis = 2> ({x}3, {x}1)
    {x}5 = Mul ({x}0, cos)
    {x}6 = Mul ({x}4, sin)
    {x} = Add ({x}5, {x}6)"""


@pytest.mark.parametrize("target", TARGETS)
def test_rotary_embedding(plumb, target):
    lines = ROTATE.format(x="q", first="zero", end="two")
    lines += ROTATE.format(x="k", first="two", end="three")
    model = parse(ROTARY.format(lines), {"zero": [0], "one": [1], "two": [2], "three": [3]})
    inputs = [random_floats(7, 3, 40), random_floats(7, 1, 40), random_floats(7, 1, 40, seed=1)]
    check(plumb, model, target, inputs)


@pytest.mark.parametrize("target", TARGETS)
def test_positions_a_table_and_a_reduction_across_a_row(plumb, target):
    graph = """g (int64[6,5] ids, float[6,5,1100] x) => (y, z) {
        rows = Gather (table, ids)
        counted = Range (zero, six, one)
        shaped = Reshape (counted, column)
        positions = Cast <to = 1> (shaped)
        scaled = Mul (x, positions)
        y = Add (rows, scaled)
        z = ReduceSum (y, second) }"""
    constants = {"zero": 0, "one": 1, "six": 6, "column": [6, 1, 1], "second": [1]}
    model = parse(graph, constants | {"table": random_floats(9, 1100)})
    inputs = [np.arange(30).reshape(6, 5) % 9, random_floats(6, 5, 1100)]
    program = plumb.emit(model, "dispatch", target)
    assert re.search(r'"staged_rows"[^}]*gather[^}]*reduce "add"', program)
    plumb.check(model, inputs, flags=[target])
