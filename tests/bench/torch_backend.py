"""Times torch.compile's back end "plumb" beside Inductor and eager PyTorch, and checks its results.

Inductor freezes the weights, which lets it fold and pack them as Plumb does. The three take turns
in one process, and each time is the least of all turns. The weights are random.
"""

import argparse
import copy
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import timm
import torch
import transformers as hf
from torch.utils._pytree import tree_leaves

Case = tuple[Any, dict[str, Any]]  # A module, and its keyword arguments.

TOLERANCE = 1e-4  # As a share of the largest result.
TOKENS = 128
CALLS_PER_TURN = 3


def vision(name: str) -> Case:
    return timm.create_model(name), {"x": torch.randn(1, 3, 224, 224)}


def text(config: Any, **more: Any) -> Case:
    ids = torch.randint(1000, 20000, (1, TOKENS))
    inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids), **more}
    return hf.AutoModel.from_config(config), inputs


MINILM = {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536}
SMOLLM2 = {
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
}
CASES: dict[str, Callable[[], Case]] = {
    "resnet50": lambda: vision("resnet50"),
    "mobilenetv3": lambda: vision("mobilenetv3_large_100"),
    "efficientnet-b0": lambda: vision("efficientnet_b0"),
    "convnext-tiny": lambda: vision("convnext_tiny"),
    "vit-small": lambda: vision("vit_small_patch16_224"),
    "swin-tiny": lambda: vision("swin_tiny_patch4_window7_224"),
    "minilm": lambda: text(hf.BertConfig(**MINILM)),
    "bert-base": lambda: text(hf.BertConfig()),
    "gpt2": lambda: text(hf.GPT2Config(), use_cache=False),
    "smollm2-135m": lambda: text(hf.LlamaConfig(**SMOLLM2), use_cache=False),
}


def error(results: Any, expected: Any) -> float:
    pairs = zip(tree_leaves(results), tree_leaves(expected), strict=True)
    return max(float((y - z).abs().max() / z.abs().max()) for y, z in pairs)


def least_times(runners: list[Any], inputs: dict[str, Any], turns: int) -> list[float]:
    """A turn is several calls, since the first shares the cores with the last runner's threads."""
    least = [float("inf")] * len(runners)
    for _ in range(turns):
        for i, runner in enumerate(runners):
            for _ in range(CALLS_PER_TURN):
                start = time.perf_counter()
                runner(**inputs)
                least[i] = min(least[i], time.perf_counter() - start)
    return least


def measure(name: str, turns: int) -> tuple[list[float], float]:
    """The seconds of eager PyTorch, Inductor and Plumb, and the error of Plumb's results."""
    torch.compiler.reset()
    torch.manual_seed(0)
    eager, inputs = CASES[name]()
    eager.eval()
    inductor = torch.compile(copy.deepcopy(eager), options={"freezing": True}, fullgraph=True)
    plumb = torch.compile(eager, backend="plumb", fullgraph=True)
    inductor(**inputs)
    apart = error(plumb(**inputs), eager(**inputs))
    return least_times([eager, inductor, plumb], inputs, turns), apart


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=CASES, help=", ".join(CASES))
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--turns", type=int, default=10)
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    torch.set_grad_enabled(False)
    torch._inductor.config.freezing = True  # Dynamo reads it too, before it calls a back end.
    print(f"torch {torch.__version__}, {arguments.threads} threads, Inductor with freezing\n")
    print("| model | eager, ms | Inductor, ms | Plumb, ms | speed over Inductor | error |")
    print("|---|--:|--:|--:|--:|--:|")
    speeds, errors = [], []
    for name in arguments.models:
        seconds, apart = measure(name, arguments.turns)
        speeds.append(seconds[1] / seconds[2])
        errors.append(apart)
        times = " | ".join(f"{1000 * each:.2f}" for each in seconds)
        print(f"| {name} | {times} | {speeds[-1]:.2f} | {apart:.0e} |", flush=True)
    print(f"| geometric mean | | | | {statistics.geometric_mean(speeds):.2f} | |")
    return 0 if all(apart <= TOLERANCE for apart in errors) else 1


if __name__ == "__main__":
    sys.exit(main())
