"""jax.export's models and StableHLO's portable bytecode, beside JAX's own results."""

import collections

import jax
import jax.numpy as jnp
import plumb
import pytest

from helpers import assert_close, random_floats

WEIGHTS = random_floats(8, 4)


def layer(params, x, *, shift):
    logits = x @ WEIGHTS * params["scale"] + shift
    return {"logits": logits, "best": jnp.argmax(logits, 1)}


def export(batch, **options):
    def spec(shape):
        return jax.ShapeDtypeStruct(jax.export.symbolic_shape(shape), jnp.float32)

    arguments = {"scale": spec("4"), "idle": spec("2")}, spec(f"{batch}, 8")
    return jax.export.export(jax.jit(layer), **options)(*arguments, shift=spec(""))


def arguments(batch):
    params = {"scale": random_floats(4), "idle": random_floats(2)}
    return (params, random_floats(batch, 8)), {"shift": random_floats()}


def check(model, exported, batch):
    args, kwargs = arguments(batch)
    expected = jax.tree.leaves(exported.call(*args, **kwargs))
    assert_close(model(*jax.tree.leaves((args, kwargs))), expected)


@pytest.mark.parametrize(
    "form",
    [lambda e: e, lambda e: e.serialize(), lambda e: e.mlir_module_serialized],
    ids=["object", "serialised", "portable"],
)
def test_names_and_symbols_carry_over(form):
    exported = export("batch")
    model = plumb.load(plumb.compile(form(exported), cpu="host"))
    assert [x.name for x in model.inputs] == ["params['idle']", "params['scale']", "x", "shift"]
    assert [(y.name, y.shape) for y in model.results] == [
        ("result['best']", ("batch",)),
        ("result['logits']", ("batch", 4)),
    ]
    check(model, exported, 1)
    check(model, exported, 5)


@pytest.mark.parametrize("platforms", [["cpu"], ["cuda", "cpu"]])
def test_the_arguments_are_those_of_the_exported_call(platforms):
    exported = export(3, platforms=platforms)
    assert len(exported.module_kept_var_idx) < len(exported.in_avals)
    model = plumb.load(plumb.compile(exported, cpu="host"))
    assert [x.name for x in model.inputs[1:]] == ["params['scale']", "x", "shift"]
    check(model, exported, 3)


def test_a_key_that_is_unused_is_still_passed_as_its_data():
    key, x = jax.random.key(0), random_floats(3)
    exported = jax.export.export(jax.jit(lambda key, x: -x))(key, x)
    model = plumb.load(plumb.compile(exported, cpu="host"))
    assert_close([model(jax.random.key_data(key), x)], [exported.call(key, x)])


def test_of_several_platforms_the_cpu_is_taken():
    def f(x):
        return jax.lax.platform_dependent(x, cpu=jnp.sin, default=jnp.cos)

    x = random_floats(3)
    exported = jax.export.export(jax.jit(f), platforms=["tpu", "cpu"])(x)
    assert_close([plumb.load(plumb.compile(exported, cpu="host"))(x)], [exported.call(x)])


def test_an_export_can_be_diagnosed_and_be_one_of_several_models():
    exported, (args, kwargs) = export("batch"), arguments(2)
    expected = jax.tree.leaves(exported.call(*args, **kwargs))
    found = plumb.diagnose(exported, jax.tree.leaves((args, kwargs)), expected, cpu="host")
    assert found.verdict == "match"
    model = plumb.load(plumb.compile({"any": exported, "three": export(3)}, cpu="host"))
    check(model.select("any"), exported, 2)
    assert model.select("three").inputs[2].shape == (3, 8)


def test_a_refusal_names_the_function():
    with pytest.raises(plumb.CompileError, match=r"^<layer>: .*'length'"):
        plumb.compile(export("batch"), dim={"length": 1})


def test_a_class_that_only_the_caller_knows_is_explained():
    pair = collections.namedtuple("Pair", "a b")
    jax.export.register_namedtuple_serialization(pair, serialized_name="Pair")
    data = jax.export.export(jax.jit(lambda p: p.a * p.b))(pair(2.0, 3.0)).serialize()
    with pytest.raises(plumb.CompileError, match=r"the result of jax\.export\.deserialize"):
        plumb.compile(data)
    assert plumb.load(plumb.compile(jax.export.deserialize(data), cpu="host"))(2, 3) == 6


@pytest.mark.parametrize("form", [lambda e: e.serialize(), lambda e: e.mlir_module_serialized])
def test_a_truncated_file_is_refused(tmp_path, form):
    path, data = tmp_path / "cut.bin", form(export(3))
    path.write_bytes(data[: len(data) // 2])
    with pytest.raises(plumb.CompileError, match=f"^{path}: .*damaged"):
        plumb.compile(path)
