"""The compile cache, through sessions. The expected values are NumPy's."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import plumb
import pytest
from plumb import _cache, _digest, _tools

from helpers import parse, random_floats

X = random_floats(2, 300)


def product(seed, columns=8):
    w = random_floats(300, columns, seed=seed)
    return parse(
        f"g (float[n, 300] x) => (float[n, {columns}] y) {{ y = MatMul(x, w) }}", {"w": w}
    ), w


def check(source, w, options=None):
    [y] = plumb.InferenceSession(source, options).run(None, {"x": X})
    np.testing.assert_allclose(y, X @ w, atol=1e-3)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PLUMB_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / f"cache/plumb-modules-{os.geteuid()}"


@pytest.fixture
def compilations(monkeypatch):
    """Gains an entry each time that the compiler runs."""
    calls, run = [], _tools.run
    monkeypatch.setattr(_tools, "run", lambda *a, **k: calls.append(a) or run(*a, **k))
    return calls


def test_the_key_is_the_content_wherever_it_lies(tmp_path, compilations):
    model, w = product(0)
    onnx.save(model, tmp_path / "a.onnx")
    onnx.save(model, tmp_path / "b.onnx")
    for source in tmp_path / "a.onnx", str(tmp_path / "b.onnx"), model.SerializeToString(), model:
        check(source, w)
    assert len(compilations) == 1

    before = os.stat(tmp_path / "a.onnx")
    other, w = product(1)
    onnx.save(other, tmp_path / "a.onnx")
    os.utime(tmp_path / "a.onnx", ns=(before.st_atime_ns, before.st_mtime_ns))
    check(tmp_path / "a.onnx", w)


def save_with_external_weights(folder, seed):
    model, w = product(seed)
    folder.mkdir(exist_ok=True)
    (folder / "the\nweights").unlink(missing_ok=True)
    onnx.save(model, folder / "model.onnx", save_as_external_data=True, location="the\nweights")
    return folder / "model.onnx", w


def test_external_weights_are_a_part_of_the_key(tmp_path, compilations):
    first, second = (save_with_external_weights(tmp_path / f"{seed}", seed) for seed in (0, 1))
    assert first[0].read_bytes() == second[0].read_bytes()
    for path, w in first, second, first, second:
        check(path, w)
    assert len(compilations) == 2
    check(*save_with_external_weights(tmp_path / "0", 2))
    (tmp_path / "0/the\nweights").unlink()
    with pytest.raises(plumb.CompileError, match="cannot read the model's external weights"):
        plumb.InferenceSession(first[0])


def test_weights_that_change_during_a_compilation_are_not_stored(tmp_path, monkeypatch):
    path, w = save_with_external_weights(tmp_path, 0)
    run, new = _tools.run, product(1)[1]

    def run_and_change(*arguments):
        done = run(*arguments)
        (tmp_path / "the\nweights").write_bytes(new.tobytes())
        return done

    with monkeypatch.context() as patch:
        patch.setattr(_tools, "run", run_and_change)
        check(path, w)
    check(path, new)


def test_options_the_processor_and_the_version_are_parts_of_the_key(compilations, monkeypatch):
    model, w = product(0)
    options = plumb.SessionOptions()
    options.intra_op_num_threads = 1  # This is no matter for the compiler.
    check(model, w)
    check(model, w, options)
    assert len(compilations) == 1
    options.add_free_dimension_override_by_name("n", 2)
    assert plumb.InferenceSession(model, options).get_inputs()[0].shape == [2, 300]
    assert " avx" in _cache._processor() or "Features" in _cache._processor()
    monkeypatch.setattr(_cache, "_installation", _cache._installation.__wrapped__)
    monkeypatch.setattr(_cache, "_processor", lambda: "another")
    check(model, w)
    monkeypatch.setattr(plumb._native, "version", "99")
    check(model, w)
    assert len(compilations) == 4


DAMAGES = {
    "emptied": lambda data: b"",
    "truncated": lambda data: data[: len(data) // 2],
    "one bit": lambda data: data[:-2] + bytes([data[-2] ^ 1]) + data[-1:],
    "junk": lambda data: b"junk\0" * 99,
}


@pytest.mark.parametrize("suffix", ["plumb", "weights"])
@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_entry_is_compiled_again(tmp_path, cache, compilations, damage, suffix):
    path, w = save_with_external_weights(tmp_path, 0)
    open_already = plumb.InferenceSession(path)
    [entry] = cache.glob(f"*.{suffix}")
    entry.write_bytes(DAMAGES[damage](entry.read_bytes()))
    check(path, w)
    check(path, w)
    assert len(compilations) == 2
    np.testing.assert_allclose(open_already.run(None, {"x": X})[0], X @ w, atol=1e-3)


def test_the_least_recently_used_are_evicted(cache, compilations, monkeypatch):
    monkeypatch.setenv("PLUMB_CACHE_MB", "1")
    models = [product(seed, columns=320) for seed in range(3)]  # Two fit, and three do not.
    for index in 0, 1, 0, 2, 0, 2:
        check(*models[index])
        assert sum(file.stat().st_size for file in cache.iterdir()) <= 10**6
    assert len(compilations) == 3
    check(*models[1])
    assert len(compilations) == 4
    kept = {*cache.glob("*.plumb")}
    check(*product(0, columns=1000))  # It would not fit alone.
    assert {*cache.glob("*.plumb")} == kept


def test_the_cache_can_be_switched_off(cache, monkeypatch):
    monkeypatch.setenv("PLUMB_CACHE_MB", "0")
    check(*product(0))
    assert not cache.parent.exists()
    monkeypatch.setenv("PLUMB_CACHE_MB", "2GB")
    with pytest.raises(plumb.Error, match="PLUMB_CACHE_MB must be a whole number"):
        check(*product(0))


def test_the_cache_is_private(cache, compilations):
    mask = os.umask(0)
    try:
        check(*product(0))
    finally:
        os.umask(mask)
    assert not any(path.stat().st_mode & 0o077 for path in [cache.parent, cache, *cache.iterdir()])
    cache.chmod(0o777)
    with pytest.warns(UserWarning, match="other users can write to it"):
        check(*product(0))
    assert len(compilations) == 2


def test_a_session_needs_no_cache(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("PLUMB_CACHE_DIR", str(tmp_path / "file/cache"))
    with pytest.warns(UserWarning, match="cannot use the cache"):
        check(*product(0))


def test_processes_that_start_together_compile_once(tmp_path, cache):
    onnx.save(product(0)[0], tmp_path / "model.onnx")
    program = """
import numpy, plumb, plumb._tools as tools
run = tools.run
tools.run = lambda *arguments: print("compiled") or run(*arguments)
print(plumb.InferenceSession("model.onnx").run(None, {"x": numpy.ones((1, 300), "f")})[0].sum())
"""
    command = [sys.executable, "-c", program]
    children = [subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) for _ in range(4)]
    lines = [line for child in children for line in child.communicate()[0].split()]
    assert lines.count(b"compiled") == 1
    sums = [float(line) for line in lines if line != b"compiled"]
    assert sums == pytest.approx([product(0)[1].sum()] * 4, abs=1e-2)
    assert sorted(path.suffix for path in cache.iterdir() if path.suffix != ".lock") == [
        ".plumb",
        ".weights",
    ]


def test_every_byte_and_boundary_counts_in_a_digest(tmp_path):
    data = bytearray(np.random.default_rng(0).bytes(9 << 20))
    Path(tmp_path / "data").write_bytes(data)
    with open(tmp_path / "data", "rb") as file:
        digests = {_digest.digest([file]), _digest.digest([data])}
    assert len(digests) == 1
    for place in 0, (4 << 20) - 1, 4 << 20, len(data) - 1:
        data[place] ^= 1
        digests.add(_digest.digest([data]))
    digests |= {_digest.digest(parts) for parts in (["ab", ""], ["a", "b"], ["", "ab"], ["ab"])}
    assert len(digests) == 9
