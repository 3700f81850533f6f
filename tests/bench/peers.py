"""The other runtimes, in strict f32 and each in a process of its own.

Run as `peers.py NAME THREADS CASE`, it opens the case's model, runs it, and prints the milliseconds
that this took. Then it answers each number of seconds on standard input with the least time of the
runs in that long, and the most bytes that it has held beyond Python, its modules and the inputs.
"""

import importlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

Run = Callable[[], object]


def numbered(case: Path, stem: str) -> list[Path]:
    return [case / f"{stem}_{i}.npy" for i in range(len(list(case.glob(f"{stem}_*.npy"))))]


def onnx_runtime(library: Any, case: Path, inputs: list[np.ndarray], threads: int) -> Run:
    library.disable_telemetry_events()
    options = library.SessionOptions()
    options.intra_op_num_threads = threads
    options.inter_op_num_threads = 1
    session = library.InferenceSession(case / "model.onnx", options, ["CPUExecutionProvider"])
    feed = {place.name: array for place, array in zip(session.get_inputs(), inputs, strict=True)}
    return lambda: session.run(None, feed)


def openvino(
    library: Any, case: Path, inputs: list[np.ndarray], threads: int, is_strict: bool = True
) -> Run:
    # Left to itself it computes in bf16 where the processor can, and takes one thread a core.
    settings = {"PERFORMANCE_HINT": "LATENCY", "NUM_STREAMS": 1, "INFERENCE_NUM_THREADS": threads}
    if is_strict:
        settings |= {"INFERENCE_PRECISION_HINT": "f32", "EXECUTION_MODE_HINT": "ACCURACY"}
    core, model = library.Core(), case / "model.onnx"
    compiled = core.compile_model(model, "CPU", settings)
    if compiled.get_property("INFERENCE_NUM_THREADS") != threads:
        compiled = core.compile_model(model, "CPU", settings | {"ENABLE_HYPER_THREADING": True})
    request = compiled.create_infer_request()
    return lambda: request.infer(inputs, share_inputs=True, share_outputs=True)


def litert(library: Any, case: Path, inputs: list[np.ndarray], threads: int) -> Run:
    """With XNNPACK, which is its default."""
    interpreter = library.Interpreter(str(case / "model.tflite"), num_threads=threads)
    interpreter.allocate_tensors()
    for place, array in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(place["index"], array)
    return lambda: interpreter.invoke()


# The module that each needs, the file that it reads, and how it opens that.
PEERS: dict[str, tuple[str, str, Callable[..., Run]]] = {
    "ONNX Runtime": ("onnxruntime", "model.onnx", onnx_runtime),
    "OpenVINO": ("openvino", "model.onnx", openvino),
    "LiteRT": ("ai_edge_litert.interpreter", "model.tflite", litert),
}
DEFAULT_OPENVINO = "OpenVINO's default"  # It is no f32 peer.
NARROW_PEERS = {DEFAULT_OPENVINO: ("openvino", "model.onnx", partial(openvino, is_strict=False))}


def least_ms(run: Run, seconds: float) -> float:
    times: list[float] = []
    end = time.perf_counter() + seconds
    while len(times) < 2 or time.perf_counter() < end:  # The first finds the caches cold.
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return min(times) * 1e3


def memory_bytes(field: str) -> int:
    """0 where the system does not tell."""
    status = Path("/proc/self/status")
    lines = status.read_text().splitlines() if status.exists() else []
    return sum(int(line.split()[1]) * 1024 for line in lines if line.startswith(field))


def serve(name: str, threads: str, case: str) -> None:
    # OpenVINO's model converter is not needed, and importing it reports usage over the network.
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
    module, _, load = (PEERS | NARROW_PEERS)[name]
    library = importlib.import_module(module)
    inputs = [np.load(path) for path in numbered(Path(case), "input")]
    idle_bytes, start = memory_bytes("VmRSS"), time.perf_counter()
    run = load(library, Path(case), inputs, int(threads))
    run()
    print((time.perf_counter() - start) * 1e3, flush=True)
    for line in sys.stdin:
        print(least_ms(run, float(line)), memory_bytes("VmHWM") - idle_bytes, flush=True)


class Peer:
    """A peer's process. Idle threads spin, so it is stopped whenever it is not being timed."""

    def __init__(self, name: str, case: Path, threads: int, settings: Mapping[str, str]) -> None:
        # In a group of its own, the system ends a stopped process whose parent has died.
        self.process = subprocess.Popen(
            [sys.executable, __file__, name, str(threads), case],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            process_group=0,
            env={**os.environ, **settings},
        )
        self.name = name
        self.first_ms = self.await_answer()[0]

    def await_answer(self) -> list[float]:
        assert self.process.stdout
        answer = self.process.stdout.readline()
        if not answer:
            raise RuntimeError(f"{self.name} cannot run the model")
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)
        return [float(word) for word in answer.split()]

    def time(self, seconds: float) -> tuple[float, int]:
        """The least milliseconds, and the peak bytes."""
        assert self.process.stdin
        self.process.send_signal(signal.SIGCONT)
        self.process.stdin.write(f"{seconds}\n".encode())
        ms, peak_bytes = self.await_answer()
        return ms, int(peak_bytes)

    def close(self) -> None:
        self.process.kill()
        self.process.communicate()


if __name__ == "__main__":
    serve(*sys.argv[1:])
