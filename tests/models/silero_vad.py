"""Checks Silero VAD beside ONNX Runtime, for results and speed: `silero_vad.py MODELS WAV...`.

MODELS is the folder `silero_vad/data` of the package silero-vad, and each WAV is speech, as 16-bit
mono at 16 kHz. Each ONNX file hears all of it as a stream, at each sample rate that it takes, and
passes its state from call to call. Needs the package plumb, and onnxruntime.
"""

import functools
import sys
import time
import wave
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import plumb
from numpy.typing import NDArray

Array = NDArray[Any]
Run = Callable[[dict[str, Array]], Sequence[Array]]

# The new samples of a frame, and those that it repeats from the last, as in the package's wrapper.
FRAMES = {16000: (512, 64), 8000: (256, 32)}
FRAMES_PER_CALL = 32  # For the files that take a sequence of frames.
TOLERANCE, ROUNDS = 1e-4, 7


def read_speech(path: Path) -> Array:
    with wave.open(str(path)) as file:
        if (file.getframerate(), file.getnchannels(), file.getsampwidth()) != (16000, 1, 2):
            sys.exit(f"{path} is not 16-bit mono at 16 kHz.")
        samples = np.frombuffer(file.readframes(file.getnframes()), "<i2")
    return np.asarray(samples / 32768, np.float32)


def frames_of(speech: Array, rate: int) -> Array:
    step = 16000 // rate
    samples = speech[: len(speech) // step * step].reshape(-1, step).mean(1)
    new, repeated = FRAMES[rate]
    padded = np.pad(samples, (repeated, 0))
    return np.lib.stride_tricks.sliding_window_view(padded, new + repeated)[::new].copy()


def listen(run: Run, names: Sequence[str], frames: Array, rate: int) -> Array:
    """The probability of speech in each frame."""
    zeros = functools.partial(np.zeros, dtype=np.float32)
    if "state" in names:
        count, state = 1, {"state": zeros((2, 1, 128))}
    else:
        count, state = FRAMES_PER_CALL, {"h": zeros((1, 1, 128)), "c": zeros((1, 1, 128))}
    fixed = {"sr": np.array(rate)} if "sr" in names else {}
    heard = []
    for start in range(0, len(frames), count):
        probabilities, *carried = run({"input": frames[start : start + count]} | state | fixed)
        state = dict(zip(state, carried, strict=True))
        heard.append(probabilities)
    return np.concatenate(heard, axis=None)


def compare(path: Path, speech: Array) -> Iterator[bool]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # The package sets the same.
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(path, options)
    model = plumb.load(plumb.compile(path), threads=1)
    names = [each.name for each in session.get_inputs()]
    runs: list[Run] = [lambda inputs: model(**inputs), functools.partial(session.run, None)]
    for rate in FRAMES if "sr" in names and "16k" not in path.name else [16000]:
        frames = frames_of(speech, rate)
        ours, theirs = (listen(run, names, frames, rate) for run in runs)
        seconds = np.zeros((ROUNDS, 2))
        for turn, which in np.ndindex(ROUNDS, 2):
            start = time.process_time()
            listen(runs[which], names, frames, rate)
            seconds[turn, which] = time.process_time() - start
        our_time, their_time = seconds.min(0) / len(frames) * 1e6
        error = np.abs(ours - theirs).max()
        print(
            f"{path.name} at {rate} Hz: {(theirs > 0.5).sum()} of {len(frames)} frames are speech, "
            f"the largest error is {error:.1e}, and a frame takes {our_time:.0f} µs "
            f"(ONNX Runtime: {their_time:.0f} µs)"
        )
        yield bool(error <= TOLERANCE and our_time < their_time)


def main(folder: Path, recordings: Sequence[Path]) -> bool:
    speech = np.concatenate([read_speech(path) for path in recordings])
    passed = [each for path in sorted(folder.glob("*.onnx")) for each in compare(path, speech)]
    return bool(passed) and all(passed)


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    sys.exit(not main(Path(sys.argv[1]), [Path(each) for each in sys.argv[2:]]))
