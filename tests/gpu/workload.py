"""The cases that the standard bundle times, on which the packer and the runner must agree."""

from typing import NamedTuple

MODELS = ["resnet50", "bert-base", "albert", "minilm"]
DECODE = "decode"
HALF = "-f16"  # A case with this suffix has every float tensor in f16.
NAMES = [name + suffix for name in [*MODELS, DECODE] for suffix in ("", HALF)]
# The share of the largest result by which a module that computes in one of these may be off.
NARROW_SHARES = {"tf32": 2e-2, "f16": 2e-2, "bf16": 1e-1}


class Decoder(NamedTuple):
    """The sizes of SmolLM2-135M, and how many positions its caches hold before the step."""

    layers: int = 30
    width: int = 576
    hidden: int = 1536
    heads: int = 9
    kv_heads: int = 3
    head: int = 64
    vocabulary: int = 49152
    epsilon: float = 1e-5
    context: int = 512


DECODER = Decoder()
