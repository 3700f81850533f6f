"""Time one architecture in PyTorch, with random weights and its input on the GPU, as CUDA graphs.

It prints a line when it has warmed up, waits for a line, and then times and prints one JSON object.
f32 is never TF32. A text model's mask is made beforehand, which spares PyTorch a few kernels.
"""

import argparse
import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

TYPES = {"f32": "float32", "f16": "float16"}
Example = tuple[Any, dict[str, Any]]  # A model, and its arguments by name.


def resnet50() -> Example:
    import torch
    import torchvision

    return torchvision.models.resnet50(), {"x": torch.randn(1, 3, 224, 224)}


def text_model(family: str, kind: str, length: int, **settings: int) -> Example:
    import torch
    import transformers

    config = getattr(transformers, f"{family}Config")(**settings)
    without_pooler = {"add_pooling_layer": False} if kind == "Model" else {}
    ids = torch.randint(1000, 20000, (1, length))
    mask = torch.zeros(1, 1, length, length)
    arguments = {"input_ids": ids, "attention_mask": mask, "token_type_ids": torch.zeros_like(ids)}
    return getattr(transformers, family + kind)(config, **without_pooler), arguments


def sizes(hidden: int, layers: int) -> dict[str, int]:
    return {
        "hidden_size": hidden,
        "intermediate_size": 4 * hidden,
        "num_hidden_layers": layers,
        "num_attention_heads": 12,
    }


# As tests/models/onnx_models.py names and exports them.
ARCHITECTURES: dict[str, Callable[[], Example]] = {
    "resnet50": resnet50,
    "bert-base": partial(text_model, "Bert", "Model", 128, **sizes(768, 12)),
    "albert": partial(text_model, "Albert", "ForMaskedLM", 16, **sizes(768, 12)),
    "minilm": partial(text_model, "Bert", "Model", 128, **sizes(384, 6)),
}


def capture(model: Any, arguments: dict[str, Any]) -> Any:
    import torch

    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for _ in range(3):
            model(**arguments)
    torch.cuda.synchronize()
    with torch.cuda.graph(graph, stream=stream):
        result = model(**arguments)
    graph.in_use = model, arguments, result  # The graph has only their addresses.
    return graph


def on_gpu(name: str, kind: str) -> list[Example]:
    """A convolutional model comes in both layouts, with channels last at the end."""
    import copy

    import torch

    dtype = getattr(torch, TYPES[kind])
    model, arguments = ARCHITECTURES[name]()
    model = model.eval().to("cuda", dtype)
    arguments = {
        key: value.to("cuda", dtype if value.is_floating_point() else value.dtype)
        for key, value in arguments.items()
    }
    if "x" not in arguments:
        return [(model, arguments)]
    last = {"memory_format": torch.channels_last}
    return [(model, arguments), (copy.deepcopy(model).to(**last), {"x": arguments["x"].to(**last)})]


def warm_up(options: argparse.Namespace) -> dict[str, list[Any]]:
    import torch

    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    examples = on_gpu(options.name, options.type)
    graphs = {"eager": [capture(*example) for example in examples]}
    if options.mode != "eager":
        model, arguments = examples[-1]
        try:
            graphs["compiled"] = [capture(torch.compile(model, mode=options.mode), arguments)]
        except Exception as error:  # The eager figure is still worth having.
            print(f"torch.compile failed on {options.name}: {error!r:.300}", file=sys.stderr)
    return graphs


def median_ms(graph: Any, seconds: float) -> float:
    import torch

    samples, end = [], time.perf_counter() + seconds
    while (start := time.perf_counter()) < end:
        graph.replay()
        torch.cuda.synchronize()
        samples.append(1e3 * (time.perf_counter() - start))
    return statistics.median(samples)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=ARCHITECTURES)
    parser.add_argument("type", choices=TYPES)
    parser.add_argument("--mode", default="default", help="eager, or a mode of torch.compile")
    parser.add_argument("--seconds", type=float, default=0.5)
    options = parser.parse_args()
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "2")  # Several of us run at once.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Whatever the libraries print must not be taken for an answer.
    graphs = warm_up(options)
    print("ready", file=answers, flush=True)
    sys.stdin.readline()
    times = {how: min(median_ms(g, options.seconds) for g in some) for how, some in graphs.items()}
    row = {"case": options.name, "type": options.type, "median_ms": times}
    print(json.dumps(row), file=answers, flush=True)


if __name__ == "__main__":
    main()
