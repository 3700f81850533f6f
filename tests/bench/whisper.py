"""Times a transcription on Plumb and on ONNX Runtime, which must give the same tokens.

FOLDER is Optimum's export of Whisper, as docs/generation.md makes it. A time runs from the log-mel
features of the first 30 seconds to the last token, and is the best of all rounds. Each round is a
process of its own, since a pool whose threads spin would slow the other.
"""

import argparse
import json
import runpy
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples/transcribe/transcribe.py"))
RUNS = 4

Transcriber = Callable[[NDArray[Any]], list[int]]


def open_peer(folder: Path, settings: dict[str, Any], threads: int) -> Transcriber:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # The three sessions' pools would otherwise spin against each other.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    encoder, first, later = (
        onnxruntime.InferenceSession(folder / f"{name}_model.onnx", options)
        for name in ("encoder", "decoder", "decoder_with_past")
    )
    first_names, later_names = (
        [x.name.replace("present", "past_key_values") for x in session.get_outputs()[1:]]
        for session in (first, later)
    )

    def transcribe(features: NDArray[Any]) -> list[int]:
        (encoded,) = encoder.run(None, {"input_features": features})
        cache: dict[str, Any] = {}

        def start(ids: NDArray[Any]) -> Any:
            logits, *present = first.run(None, {"input_ids": ids, "encoder_hidden_states": encoded})
            cache.update(zip(first_names, present, strict=True))
            return logits

        def step(ids: NDArray[Any]) -> Any:
            logits, *present = later.run(None, {"input_ids": ids, **cache})
            cache.update(zip(later_names, present, strict=True))
            return logits

        return list(EXAMPLE["greedy"](start, step, settings))

    return transcribe


def time_one(options: argparse.Namespace) -> None:
    settings = json.loads((options.folder / "generation_config.json").read_bytes())
    bands = json.loads((options.folder / "config.json").read_bytes())["num_mel_bins"]
    features = EXAMPLE["log_mel"](EXAMPLE["read_sound"](options.speech)[: EXAMPLE["WINDOW"]], bands)
    if options.only == "plumb":
        transcribe = EXAMPLE["Whisper"](options.module, settings, options.threads)
    else:
        transcribe = open_peer(options.folder, settings, options.threads)
    times = []
    for _ in range(RUNS):
        start = time.perf_counter()
        tokens = transcribe(features)
        times.append(time.perf_counter() - start)
    print(json.dumps([min(times), tokens]))


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", metavar="FOLDER", type=Path)
    parser.add_argument("speech", metavar="SPEECH.wav", type=Path)
    parser.add_argument("--module", type=Path, help="time this module, and compile none")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--at-least", type=float, default=1.5, help="the speed over the peer's")
    parser.add_argument("--megabytes", type=float, default=165, help="the limit on the module")
    parser.add_argument("--only", choices=["plumb", "peer"], help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.only:
        time_one(options)
        return True
    module = options.module or options.folder / "whisper.plumb"
    if not options.module:
        EXAMPLE["compile_whisper"](options.folder, module)
    command = [sys.executable, *sys.argv, f"--module={module}"]
    rounds = [
        [json.loads(subprocess.check_output([*command, f"--only={s}"])) for s in ("plumb", "peer")]
        for _ in range(options.rounds)
    ]
    (ours, tokens), (theirs, expected) = map(min, zip(*rounds, strict=True))
    megabytes = module.stat().st_size / 1e6
    print(EXAMPLE["decode"](options.folder, tokens).strip())
    print(f"{len(tokens)} tokens, {'the same as' if tokens == expected else 'NOT'} ONNX Runtime's")
    print(
        f"Plumb {ours * 1e3:.0f} ms, ONNX Runtime {theirs * 1e3:.0f} ms: {theirs / ours:.2f} times"
    )
    print(f"the module has {megabytes:.1f} MB")
    is_fast = bool(theirs >= options.at_least * ours)
    return tokens == expected and is_fast and megabytes < options.megabytes


if __name__ == "__main__":
    sys.exit(not main())
