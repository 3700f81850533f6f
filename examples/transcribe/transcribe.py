"""Transcribes English speech with Whisper, whose encoder and two decoders are one module.

    pip install tokenizers
    python transcribe.py whisper speech.wav

`whisper` is Optimum's export, as docs/generation.md makes it. The first run compiles the module,
and keeps it there. The sound is 16-bit PCM of any rate. It is cut into Whisper's windows of 30
seconds, with no regard for words.
"""

import json
import sys
import wave
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import plumb
import tokenizers
from numpy.typing import NDArray

Array = NDArray[Any]

RATE, WINDOW, FFT, HOP = 16_000, 480_000, 400, 160  # In samples.


def read_sound(path: Path) -> Array:
    with wave.open(str(path)) as file:
        if file.getsampwidth() != 2:
            sys.exit(f"{path} is not 16-bit PCM")
        samples = np.frombuffer(file.readframes(file.getnframes()), "<i2")
        sound = samples.reshape(-1, file.getnchannels()).mean(axis=1) / 2**15
        length = len(sound) * RATE // file.getframerate()
    if length in (0, len(sound)):
        return np.asarray(sound[:length])
    # Cutting or padding the spectrum changes the rate without aliasing.
    return np.asarray(np.fft.irfft(np.fft.rfft(sound), length) * length / len(sound))


def mel_filters(count: int) -> Array:
    """Triangles of equal area on Slaney's mel scale, which is linear up to 1 kHz, or 15 mels."""
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(RATE / 2 / 1000) / step, count + 2)
    edges = np.where(mels < 15, mels * 1000 / 15, 1000 * np.exp((mels - 15) * step))
    hertz = np.fft.rfftfreq(FFT, 1 / RATE)
    triangles = [np.interp(hertz, edges[i : i + 3], [0, 1, 0]) for i in range(count)]
    return np.asarray(np.array(triangles) * 2 / (edges[2:] - edges[:-2])[:, None])


def log_mel(sound: Array, bands: int) -> Array:
    padded = np.pad(np.pad(sound, (0, WINDOW - len(sound))), FFT // 2, "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(padded, FFT)[::HOP][:-1]
    power = np.abs(np.fft.rfft(frames * np.hanning(FFT + 1)[:-1])) ** 2
    levels = np.log10(np.maximum(mel_filters(bands) @ power.T, 1e-10))
    return np.asarray((np.maximum(levels, levels.max() - 8) + 4) / 4, np.float32)[None]


def compile_whisper(folder: Path, module: Path) -> None:
    models = {
        "encode": folder / "encoder_model.onnx",
        "start": folder / "decoder_model.onnx",
        "step": folder / "decoder_with_past_model.onnx",
    }
    plumb.compile(
        models,
        state="past_key_values.*=present.*",
        last_position="logits",
        dim={"batch_size": 1, "encoder_sequence_length": 1500, "step:decoder_sequence_length": 1},
        cpu="host",
        output=module,
    )


def greedy(
    start: Callable[[Array], Array], step: Callable[[Array], Array], settings: dict[str, Any]
) -> list[int]:
    """`start` takes the prompt, `step` each later token, and both give the logits that follow."""
    prompt = [settings["decoder_start_token_id"]]
    if settings["is_multilingual"]:
        prompt += [settings["lang_to_id"]["<|en|>"], settings["task_to_id"]["transcribe"]]
    prompt.append(settings["no_timestamps_token_id"])
    suppressed = np.array(settings["suppress_tokens"])
    logits = start(np.array([prompt]))[0, -1]
    logits[settings["begin_suppress_tokens"]] = -np.inf
    tokens: list[int] = []
    while len(prompt) + len(tokens) < settings["max_length"]:
        logits[suppressed] = -np.inf
        if (token := int(logits.argmax())) == settings["eos_token_id"]:
            break
        tokens.append(token)
        logits = step(np.array([[token]]))[0, -1]
    return tokens


class Whisper:
    def __init__(self, module: Path, settings: dict[str, Any], threads: int | None = None) -> None:
        self.settings = settings
        self.encode = plumb.load(module, function="encode", threads=threads)
        self.start, self.step = self.encode.select("start"), self.encode.select("step")
        self.state = self.encode.state(capacity=settings["max_length"])

    def __call__(self, features: Array) -> list[int]:
        encoded = self.encode(features)
        # `start` fills the state with the keys and values of the sound and of the prompt.
        return greedy(
            lambda ids: self.start(ids, encoded, state=self.state),
            lambda ids: self.step(ids, state=self.state),
            self.settings,
        )


def decode(folder: Path, tokens: list[int]) -> str:
    tokenizer: Any = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    if hasattr(tokenizer, "compile"):  # Version 1 of the package has this step.
        tokenizer = tokenizer.compile()
    return str(tokenizer.decode(tokens))


def main(folder: Path, speech: Path) -> None:
    module = folder / "whisper.plumb"
    if not module.exists():
        compile_whisper(folder, module)
    whisper = Whisper(module, json.loads((folder / "generation_config.json").read_bytes()))
    sound, bands = read_sound(speech), int(whisper.encode.inputs[0].shape[1])
    for start in range(0, len(sound), WINDOW):
        print(decode(folder, whisper(log_mel(sound[start : start + WINDOW], bands))).strip())


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit("usage: transcribe.py FOLDER SPEECH.wav")
    main(Path(sys.argv[1]), Path(sys.argv[2]))
