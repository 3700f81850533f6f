"""Tokens a second of a chat model on Plumb, llama.cpp and ONNX Runtime.

FOLDER is what tests/models/chat_model.py wrote. Each engine runs in its own process, in
alternating rounds, and a figure is the best round's median. A ratio is Plumb's speed over the
faster peer's. Plumb's logits after each context must agree with ONNX Runtime's, as far as int8
activations allow. The last line sets the bytes that decoding reads against the memory's bandwidth.

It needs the packages plumb, onnx, onnxruntime and llama-cpp-python. The last must be built from
source on this machine, as pip does by default: conda-forge's llama.cpp has no AVX code, and is ten
times slower.
"""

import argparse
import functools
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

PROMPT, STEPS = 512, 32
MIN_CORRELATION = 0.99
SCALE_BITS = 16  # For each block, as in GGUF.

Tokens = NDArray[np.int64]
Step = Callable[[Tokens], Any]  # Appends tokens to a sequence, and may give the last logits.
Start = Callable[[], Step]  # Begins a sequence.


def model_path(options: argparse.Namespace) -> Path:
    return Path(options.folder, options.weights, "model.onnx")


def configuration(options: argparse.Namespace) -> Any:
    return json.loads(model_path(options).with_name("genai_config.json").read_text())["model"]


def feed(ids: Tokens, total: int) -> dict[str, Any]:
    return {"input_ids": ids[None], "attention_mask": np.ones((1, total), np.int64)}


def open_plumb(options: argparse.Namespace, capacity: int) -> Start:
    import plumb

    module = plumb.compile(
        model_path(options),
        cpu="host",
        state="past_key_values.*=present.*",
        state_type="f16",
        last_position="logits",
    )
    model = plumb.load(module, threads=options.threads)

    def start() -> Step:
        state = model.state(capacity=capacity)
        return lambda ids: model.run(feed(ids, state.length + len(ids)), state=state)["logits"]

    return start


def open_llama(options: argparse.Namespace, capacity: int, flash: bool) -> Start:
    from llama_cpp import Llama

    model = Llama(
        str(options.folder / f"{options.weights}.gguf"),
        n_ctx=capacity,
        n_threads=options.threads,
        n_threads_batch=options.threads,
        flash_attn=flash,
        verbose=False,
    )

    def start() -> Step:
        model.reset()
        return lambda ids: model.eval(ids.tolist())

    return start


def open_ort(options: argparse.Namespace, capacity: int) -> Start:
    """Each present is bound to its past, so the cache is updated in place, as onnxruntime-genai
    has it."""
    import onnxruntime as ort

    settings = ort.SessionOptions()
    settings.intra_op_num_threads = options.threads
    session = ort.InferenceSession(model_path(options), settings)
    decoder = configuration(options)["decoder"]
    shape = (1, decoder["num_key_value_heads"], capacity, decoder["head_size"])
    pasts = [argument.name for argument in session.get_inputs() if "past" in argument.name]

    def start() -> Step:
        binding, length = session.io_binding(), 0
        binding.bind_output("logits")
        caches = {name: ort.OrtValue.ortvalue_from_numpy(np.zeros(shape, "f4")) for name in pasts}
        for name, cache in caches.items():
            binding.bind_ortvalue_input(name, cache)
            binding.bind_ortvalue_output(name.replace("past_key_values", "present"), cache)

        def step(ids: Tokens) -> Any:
            nonlocal length
            length += len(ids)
            for name, value in feed(ids, length).items():
                binding.bind_cpu_input(name, value)
            binding.bind_output("logits")
            session.run_with_iobinding(binding)
            # Naming the caches here keeps them alive, which the binding does not.
            return binding.get_outputs()[0].numpy() if caches and len(ids) == 1 else None

        return step

    return start


ENGINES: dict[str, Callable[[argparse.Namespace, int], Start]] = {
    "plumb": open_plumb,
    "llama.cpp": functools.partial(open_llama, flash=False),
    "llama.cpp-flash": functools.partial(open_llama, flash=True),
    "ort": open_ort,
}


def seconds(step: Callable[[Any], Any], argument: Any) -> float:
    begin = time.perf_counter()
    step(argument)
    return time.perf_counter() - begin


def measure_engine(options: argparse.Namespace) -> tuple[dict[str, float], list[Any]]:
    """Tokens a second for each kind of work, and the logits after each context."""
    longest = max(PROMPT, *options.contexts)
    start = ENGINES[options.engine](options, longest + len(options.contexts) * (STEPS + 1))
    ids = np.random.default_rng(0).integers(20, configuration(options)["vocab_size"], longest)
    prompts = [seconds(start(), ids[:PROMPT]) for _ in range(options.prompts)]
    speeds = {f"prompt {PROMPT}": PROMPT / statistics.median(prompts)} if prompts else {}
    step, length, logits = start(), 0, []
    for context in sorted(options.contexts):
        for at in range(length, context, PROMPT):
            step(ids[at : min(context, at + PROMPT)])
        steps = [seconds(step, ids[i : i + 1]) for i in range(STEPS)]
        speeds[f"decode at {context}"] = 1 / statistics.median(steps)
        logits.append(np.ravel(step(ids[:1])).tolist())
        length = max(length, context) + STEPS + 1
    return speeds, logits


def measure_bandwidth() -> float:
    """In bytes a second, by BLAS's f32 GEMV on a matrix that no cache holds."""
    matrix, vector = np.ones((8192, 16384), "f4"), np.ones(16384, "f4")
    return matrix.nbytes / statistics.median(seconds(matrix.dot, vector) for _ in range(9))


def bytes_of_weights(options: argparse.Namespace) -> float:
    """The least that a step can read: the matmuls' values and their scales."""
    total = 0.0
    for node in onnx.load(model_path(options), load_external_data=False).graph.node:
        if node.op_type == "MatMulNBits":
            size = {attribute.name: attribute.i for attribute in node.attribute}
            total += size["K"] * size["N"] * (size["bits"] + SCALE_BITS / size["block_size"]) / 8
    return total


def in_own_process(options: argparse.Namespace, engine: str) -> Any:
    blas_threads = options.threads if engine == "memory" else 1
    done = subprocess.run(
        [sys.executable, *sys.argv, f"--engine={engine}"],
        env=os.environ | {"OPENBLAS_NUM_THREADS": str(blas_threads)},
        capture_output=True,
        text=True,
    )
    if done.returncode:
        sys.exit(f"{engine} failed with status {done.returncode}:\n{done.stderr}")
    return json.loads(done.stdout)


def compare(options: argparse.Namespace) -> int:
    best: dict[str, dict[str, float]] = {}
    logits, bandwidth = {}, 0.0
    for _ in range(options.rounds):
        bandwidth = max(bandwidth, in_own_process(options, "memory"))
        for engine in [name for name in ENGINES if name != "plumb" or not options.peers_only]:
            speeds, logits[engine] = in_own_process(options, engine)
            for work, speed in speeds.items():
                row = best.setdefault(work, {})
                row[engine] = max(speed, row.get(engine, 0))
    for work, row in best.items():
        print(f"{work:16}" + "".join(f"  {engine} {speed:6.0f}" for engine, speed in row.items()))
    if options.peers_only:
        return 0

    pairs = zip(logits["plumb"], logits["ort"], strict=True)
    agreement = min(np.corrcoef(ours, theirs)[0, 1] for ours, theirs in pairs)
    if not agreement > MIN_CORRELATION:
        sys.exit(f"Plumb's logits have a correlation of only {agreement:.3f} with ONNX Runtime's")
    shortest = f"decode at {min(options.contexts)}"
    rate = best[shortest]["plumb"] * bytes_of_weights(options)
    ratios = {work: row.pop("plumb") / max(row.values()) for work, row in best.items()}
    print(", ".join(f"{work} {ratio:.2f}x" for work, ratio in ratios.items()))
    print(
        f"{shortest} reads weights at {rate / 1e9:.1f} GB/s, "
        f"{rate / bandwidth:.0%} of the memory's {bandwidth / 1e9:.1f} GB/s"
    )
    return int(min(ratios.values()) < options.at_least)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--weights", choices=["int4", "int8"], default="int4")
    parser.add_argument(
        "--contexts",
        type=lambda text: [int(n) for n in text.split(",")],
        default=[16, 512, 2048, 4096],
        help="the lengths at which to time decoding, with commas",
    )
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--prompts", type=int, default=3, help="how many to time in each round")
    parser.add_argument("--at-least", type=float, default=1, help="fail if a ratio is lower")
    parser.add_argument("--peers-only", action="store_true")
    parser.add_argument("--engine", choices=[*ENGINES, "memory"], help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.engine:
        return compare(options)
    print(json.dumps(measure_engine(options) if options.engine in ENGINES else measure_bandwidth()))
    return 0


if __name__ == "__main__":
    sys.exit(main())
