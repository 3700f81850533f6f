"""`load`: its sources, its progress and its refusals."""

import gzip
import json

import numpy as np
import pytest

from helpers import parse, random_floats
from web_helpers import PACKAGE, WASM, run_script, serving

TABLE = random_floats(1000, 600)
ROWS = "g (int64[n] i) => (float[n, 600] y) { y = Gather(table, i) }"
NEGATE = "g (float[n] x) => (float[n] y) { y = Neg(x) }"


@pytest.fixture
def module(plumb):
    """It is larger than one chunk of any source."""
    return plumb.compile(parse(ROWS, {"table": TABLE}), WASM).rename(plumb.folder / "m.plumb")


@pytest.fixture
def server(plumb):
    with serving(plumb.folder) as started:
        yield started


def test_every_source_gives_the_model_and_exact_progress(plumb, module, server):
    script = """
        const bytes = fs.readFileSync(path);
        const padded = new Uint8Array([1, 2, 3, ...bytes, 4]);
        async function* trickle() {
          for (let i = 0; i < 300; i++) yield bytes.subarray(i, i + 1);
          yield bytes.subarray(300);
        }
        const sources = [
          "m.plumb", path, uri, new URL(uri), url, new URL(url), `${url}?gzip`, `${url}?unsized`,
          fetch(url), await fetch(url), new Response(trickle()), new Blob([bytes]), bytes,
          new Uint8Array(bytes).buffer, padded.subarray(3, -1),
          new DataView(padded.buffer, 3, bytes.length),
        ];
        const rows = [];
        for (const source of sources) {
          const seen = [];
          const model = await load(source, { onProgress: (progress) => seen.push(progress) });
          assert.deepEqual(seen.at(-1), { loaded: bytes.length, total: bytes.length });
          assert.ok(seen.every(({ total }) => total === bytes.length));
          assert.ok(seen.length > 1 || typeof source !== "string");
          rows.push(model.run({ i: [0, 999] }).y.data);
        }
        return rows;"""
    rows = run_script(plumb, script, path=module, uri=module.as_uri(), url=f"{server.url}/m.plumb")
    assert rows == [TABLE[[0, 999]].ravel().tolist()] * 16


def test_a_download_that_fails(plumb, module, server):
    script = """
        await refuses(() => load(`${url}/no.plumb?key=secret`), "IO_ERROR", "no.plumb: ", "404");
        await refuses(() => load(`${url}/m.plumb?cut`), "IO_ERROR", "cannot read");
        await refuses(() => load("no.plumb"), "IO_ERROR", "cannot read no.plumb", "no such file");
        await refuses(() => load("m.plumb", { runtime: `${url}/no.wasm` }), "IO_ERROR", "no.wasm");
        await refuses(() => load("m.plumb", { runtime: "m.plumb" }), "UNSUPPORTED", "m.plumb");
        for (const source of [undefined, 7, {}])
          await refuses(() => load(source), "INVALID_ARGUMENT");
        await load("m.plumb", { runtime: fs.readFileSync(runtime) });"""
    run_script(plumb, script, url=server.url, runtime=PACKAGE / "plumb-runtime.wasm")


def test_a_signal_ends_a_download_that_has_stalled(plumb, module, server):
    server.held = {"m.plumb"}
    script = """
        for (const source of [url, fetch(url)]) {
          const controller = new AbortController();
          const onProgress = ({ loaded, total }) => {
            if (2 * loaded >= total - 1) setTimeout(() => controller.abort(new RangeError()));
          };
          await assert.rejects(load(source, { onProgress, signal: controller.signal }), RangeError);
        }
        const signal = AbortSignal.abort();
        await assert.rejects(load("m.plumb", { signal }), { name: "AbortError" });"""
    run_script(plumb, script, url=f"{server.url}/m.plumb")


def test_what_is_no_whole_module_is_refused(plumb, module):
    data = module.read_bytes()

    def flipped(at):
        return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]

    files = {
        "is empty": b"",
        "ends in its header": data[:20],
        f"is truncated: it has {len(data) - 1} bytes, and should have {len(data)}": data[:-1],
        f"is too long: it has {2 * len(data)} bytes": 2 * data,
        "checksum of its header": flipped(35),
        "checksum of its contents": flipped(300),
        "checksum of its weights": flipped(len(data) - 1000),
        "a gzip archive": gzip.compress(data),
        "a web page": b"<!doctype html>" + 1000 * b" ",
        "an ONNX model": parse(NEGATE).SerializeToString(),
    }
    for i, content in enumerate(files.values()):
        (plumb.folder / f"é{i}").write_bytes(content)
    script = """for (const [i, cause] of causes.entries())
                  await refuses(() => load(`é${i}`), "INVALID_MODEL", `é${i} `, cause);"""
    run_script(plumb, script, causes=list(files))


def test_no_damage_to_a_module_goes_unnoticed(plumb):
    script = """
        const bytes = fs.readFileSync(module);
        for (let at = 0; at < bytes.length; at += at < 70 ? 1 : 97) {
          await refuses(() => load(bytes.subarray(0, at)), "INVALID_MODEL");
          await refuses(() => load(bytes.with(at, ~bytes[at])), "INVALID_MODEL");
        }"""
    run_script(plumb, script, module=plumb.compile(parse(NEGATE), WASM))


def test_a_module_that_is_not_for_the_web_says_how_to_compile_it(plumb):
    model = parse(ROWS, {"table": TABLE})
    script = """
        await refuses(() => load(native), "UNSUPPORTED", "--triple=wasm32");
        await refuses(() => load(external), "UNSUPPORTED", "with --parameters");"""
    named = """func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
      %w = flow.tensor.constant #flow.parameter.named<"w"> : tensor<2xf32>
      %y = stablehlo.add %x, %w : tensor<2xf32>
      return %y : tensor<2xf32>
    }"""
    external = plumb.compile(named, WASM)
    run_script(plumb, script, native=plumb.compile(model), external=external)


def test_the_variant_is_the_best_that_the_engine_has(plumb):
    graph = "g (float[n, 64] x) => (float[n, 64] y) { y = MatMul(x, w) }"
    x, w = random_floats(5, 64), random_floats(64, 64)
    module = plumb.compile(parse(graph, {"w": w}), WASM)
    best, plain = json.loads(plumb.succeed("dump-module", "--json", module))["variants"]
    assert "relaxed-simd" in best["features"]
    script = """
        const validate = WebAssembly.validate;
        // An older engine is stood in for by refusing the prefix of an instruction.
        const lack = (...code) => {
          WebAssembly.validate = (bytes) =>
            validate(bytes) && !Buffer.from(bytes).includes(Buffer.from(code));
        };
        const models = [await load(module), await load(module, { variant: plain })];
        lack(0xfd, 0x81, 0x02);
        models.push(await load(module));
        await refuses(() => load(module, { variant: best }), "UNSUPPORTED", "needs relaxed-simd");
        await refuses(() => load(module, { variant: "other" }), "NOT_FOUND", best, plain);
        lack(0xfd);
        await refuses(() => load(module), "UNSUPPORTED", "needs simd128");
        return models.map((model) => [model.variant, model.run({ x }).y.data]);"""
    ran = run_script(
        plumb, script, module=module, x=x.ravel(), best=best["name"], plain=plain["name"]
    )
    assert [name for name, _ in ran] == [best["name"], plain["name"], plain["name"]]
    for _, y in ran:
        np.testing.assert_allclose(y, (x @ w).ravel(), atol=1e-4)


def test_the_weights_are_held_once_and_closing_frees_them(plumb):
    module = plumb.compile(parse(ROWS, {"table": random_floats(5000, 600)}), WASM)
    script = """
        const memories = [];
        const instantiate = WebAssembly.instantiate;
        WebAssembly.instantiate = async (...given) => {
          const made = await instantiate(...given);
          if (made.exports) memories.push(new WeakRef(made.exports.memory));
          return made;
        };
        const [closed, open] = [await load(module), await load(module)];
        for (const model of [closed, open]) model.run({ i: [1] });
        closed.close();
        closed.close();
        await refuses(() => closed.run({ i: [1] }), "INVALID_ARGUMENT", "the model is closed");
        await new Promise((resolve) => setTimeout(resolve));
        gc();
        open.run({ i: [1] });
        return [closed.function, ...memories.map((memory) => memory.deref()?.buffer.byteLength)];"""
    _, freed, held = run_script(plumb, script, ["--expose-gc"], module=module)
    assert freed is None
    assert 0 < held - module.stat().st_size < 1.5 * 2**20  # Most of that is the stack.


def test_it_runs_in_a_worker_of_nodes(plumb):
    (plumb.folder / "worker.mjs").write_text(f"""
        import {{ parentPort, workerData }} from "node:worker_threads";
        import {{ load }} from "{PACKAGE.as_uri()}/plumb.js";
        const {{ y }} = (await load(workerData)).run({{ x: [1, -2] }});
        parentPort.postMessage(y, [y.data.buffer]);""")
    script = """
        const { Worker } = await import("node:worker_threads");
        const worker = new Worker("./worker.mjs", { workerData: module });
        return new Promise((resolve) => worker.on("message", resolve));"""
    y = run_script(plumb, script, module=plumb.compile(parse(NEGATE), WASM))
    assert y == {"type": "f32", "shape": [2], "data": [-1, 2]}
