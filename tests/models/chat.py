"""Checks a chat model's text, logits and memory: `chat.py F32_FOLDER INT4_FOLDER`.

The folders are two exports of one model, as docs/generation.md makes them. The limit on memory is
for SmolLM2-135M. Needs the package plumb with its extra `generate`, and onnxruntime.
"""

import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import plumb
from numpy.typing import NDArray
from plumb import _exports

QUESTION, TOKENS = "Explain, step by step, how to bake a loaf of bread.", 64
ERROR_RATIO, CONTEXT, MEGABYTES = 1.1, 4096, 300

# It fills the context, and prints the process's peak resident memory in kB.
FILL_CONTEXT = f"""
import re, sys, plumb
generator = plumb.Generator(sys.argv[1], tokenizer=sys.argv[2], context={CONTEXT})
list(generator.generate(range(100, 100 + {CONTEXT} - 8)))
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


class Peer:
    """ONNX Runtime, with a cache that it passes from step to step."""

    def __init__(self, folder: Path) -> None:
        self.session = onnxruntime.InferenceSession(_exports.model_file(folder))
        genai = _exports.read_settings(folder / "genai_config.json")
        self.cache = {}
        for x in self.session.get_inputs():
            if x.name.startswith("past_key_values."):
                head = genai["model"]["decoder"]["head_size"] if genai else x.shape[3]
                self.cache[x.name] = np.zeros((1, x.shape[1], 0, head), np.float32)
        self.length = 0

    def next_logits(self, sequence: Sequence[int]) -> NDArray[Any]:
        known = self.cache | {
            "input_ids": np.array([sequence[self.length :]]),
            "attention_mask": np.ones((1, len(sequence)), np.int64),
            "position_ids": np.arange(self.length, len(sequence))[None],
        }
        results = [name.replace("past_key_values", "present") for name in self.cache]
        feed = {x.name: known[x.name] for x in self.session.get_inputs()}
        logits, *cache = self.session.run(["logits", *results], feed)
        self.cache, self.length = dict(zip(self.cache, cache, strict=True)), len(sequence)
        return np.asarray(logits[0, -1])


def logits_along(decoder: Any, prompt: list[int], tokens: list[int]) -> Iterator[NDArray[Any]]:
    sequence = list(prompt)
    for token in tokens:
        yield decoder.next_logits(sequence)
        sequence.append(token)


def peak_megabytes(folder: Path) -> float:
    with tempfile.NamedTemporaryFile() as module:
        options = {"state": _exports.STATE_RULE, "state_type": "f16", "last_position": "logits"}
        plumb.compile(_exports.model_file(folder), **options, cpu="host", output=module.name)
        command = [sys.executable, "-c", FILL_CONTEXT, module.name, str(folder)]
        return int(subprocess.check_output(command)) * 1024 / 1e6


def main(f32: Path, int4: Path) -> bool:
    generation = plumb.generate(f32, QUESTION, max_tokens=TOKENS)
    print("".join(generation))
    prompt, tokens = generation.prompt_tokens, generation.tokens
    exact = np.array([*logits_along(Peer(f32), prompt, tokens)])
    same = int((exact.argmax(1) == tokens).sum())
    print(f"f32: {same} of {TOKENS} greedy tokens are ONNX Runtime's")

    def error(decoder: Any) -> float:
        logits = np.array([*logits_along(decoder, prompt, tokens)])
        return float(np.sqrt(np.mean((logits - exact) ** 2)))

    ours, theirs = error(plumb.Generator(int4, state_type="f16")._decoder), error(Peer(int4))
    print(f"int4: the RMS error of the logits is {ours:.4f}, and ONNX Runtime's {theirs:.4f}")
    peak = peak_megabytes(int4)
    print(f"int4: with {CONTEXT} tokens, Python's process peaks at {peak:.0f} MB")
    return same == TOKENS and ours <= ERROR_RATIO * theirs and peak < MEGABYTES


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    sys.exit(not main(Path(sys.argv[1]), Path(sys.argv[2])))
