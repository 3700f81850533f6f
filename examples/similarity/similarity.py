"""Ranks sentences by how near their meaning is to the first one's, with all-MiniLM-L6-v2.

    pip install huggingface_hub "tokenizers>=1"
    python similarity.py ["A QUERY" "A SENTENCE"...]

The first run downloads the model, 90 MB, from Hugging Face. Each run compiles it; an application
would do that once, and keep the module.
"""

import sys

import numpy as np
import plumb
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Padding, Tokenizer

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
SENTENCES = [
    "How do I make my program run faster?",
    "The cat is asleep on the sofa.",
    "Profile the code, then optimise the slowest loop.",
    "She ran the marathon in under three hours.",
]


def tokenize(sentences: list[str]) -> dict[str, NDArray[np.int64]]:
    tokenizer = Tokenizer.from_pretrained(REPOSITORY)
    tokenizer.padding = Padding()  # To the longest sentence: one module takes every length.
    batch = tokenizer.compile().encode_batch(sentences)
    return {
        "input_ids": np.array([sentence.ids for sentence in batch]),
        "attention_mask": np.array([sentence.attention_mask for sentence in batch]),
        "token_type_ids": np.array([sentence.type_ids for sentence in batch]),
    }


def similarities(states: NDArray[np.float32], mask: NDArray[np.int64]) -> list[float]:
    """A sentence's meaning is the direction of the sum of its tokens' states."""
    sums = (states * mask[..., None]).sum(axis=1)
    directions = sums / np.linalg.norm(sums, axis=1, keepdims=True)
    return list(directions[1:] @ directions[0])


def main(sentences: list[str]) -> None:
    module = plumb.compile(hf_hub_download(REPOSITORY, "onnx/model.onnx"), cpu="host")
    model = plumb.load(module)
    tokens = tokenize(sentences)
    scores = similarities(model(**tokens), tokens["attention_mask"])
    print(sentences[0])
    for score, sentence in sorted(zip(scores, sentences[1:], strict=True), reverse=True):
        print(f"{score:8.4f}  {sentence}")


if __name__ == "__main__":
    main(sys.argv[1:] or SENTENCES)
