"""Time one architecture in PyTorch, with random weights and its input on the GPU, as a CUDA graph.

It answers when it has built or compiled the model, waits for a line, and then times and answers
with a JSON object. f32 is never TF32. A text model's mask is made beforehand, which spares PyTorch
a few kernels.
"""

import argparse
import copy
import json
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from children import END_OF_ANSWER
from timing import median_ms
from workload import DECODER, HALF, NAMES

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


def decoder() -> Example:
    """The step of decode_step.py, which writes one position of caches that stay in place.

    It is written out, since the caches of `transformers` move their position in each call.
    """
    import torch
    from torch import nn
    from torch.nn import functional

    d = DECODER
    widths = [d.heads * d.head, d.kv_heads * d.head, d.kv_heads * d.head]

    def rotate(x: Any, cos: Any, sin: Any) -> Any:
        first, second = x.chunk(2, -1)
        return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)

    class Layer(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.norms = nn.ModuleList(nn.RMSNorm(d.width, d.epsilon) for _ in range(2))
            self.qkv = nn.Linear(d.width, sum(widths), bias=False)
            self.out = nn.Linear(widths[0], d.width, bias=False)
            self.gate_and_up = nn.Linear(d.width, 2 * d.hidden, bias=False)
            self.down = nn.Linear(d.hidden, d.width, bias=False)
            for name in ("keys", "values"):
                self.register_buffer(name, torch.randn(1, d.kv_heads, d.context + 1, d.head))

        def forward(self, x: Any, position: Any, cos: Any, sin: Any) -> Any:
            parts = self.qkv(self.norms[0](x)).split(widths, -1)
            q, k, v = (part.view(1, -1, 1, d.head) for part in parts)
            self.keys.index_copy_(2, position, rotate(k, cos, sin))
            self.values.index_copy_(2, position, v)
            attended = functional.scaled_dot_product_attention(
                rotate(q, cos, sin), self.keys, self.values, enable_gqa=True
            )
            x = x + self.out(attended.reshape(1, 1, -1))
            gate, up = self.gate_and_up(self.norms[1](x)).chunk(2, -1)
            return x + self.down(functional.silu(gate) * up)

    class Decoder(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.embedding = nn.Embedding(d.vocabulary, d.width)
            self.layers = nn.ModuleList(Layer() for _ in range(d.layers))
            self.norm = nn.RMSNorm(d.width, d.epsilon)
            self.register_buffer("rotations", torch.rand(2, d.context + 1, d.head // 2))

        def forward(self, token: Any, position: Any) -> Any:
            x, (cos, sin) = self.embedding(token), self.rotations[:, position]
            for layer in self.layers:
                x = layer(x, position, cos, sin)
            return functional.linear(self.norm(x), self.embedding.weight)

    return Decoder(), {"token": torch.tensor([[1]]), "position": torch.tensor([d.context])}


# As tests/models/onnx_models.py names and exports them.
ARCHITECTURES: dict[str, Callable[[], Example]] = {
    "resnet50": resnet50,
    "bert-base": partial(text_model, "Bert", "Model", 128, **sizes(768, 12)),
    "albert": partial(text_model, "Albert", "ForMaskedLM", 16, **sizes(768, 12)),
    "minilm": partial(text_model, "Bert", "Model", 128, **sizes(384, 6)),
    "decode": decoder,
}


def on_device(case: str, device: str) -> list[Example]:
    """A convolutional model comes in both layouts, with channels last at the end."""
    import torch

    dtype = torch.float16 if case.endswith(HALF) else torch.float32
    model, arguments = ARCHITECTURES[case.removesuffix(HALF)]()
    model = model.eval().to(device, dtype)
    arguments = {
        key: value.to(device, dtype if value.is_floating_point() else value.dtype)
        for key, value in arguments.items()
    }
    if "x" not in arguments:
        return [(model, arguments)]
    last = {"memory_format": torch.channels_last}
    return [(model, arguments), (copy.deepcopy(model).to(**last), {"x": arguments["x"].to(**last)})]


def prepare(options: argparse.Namespace) -> list[Callable[[], object]]:
    """An eager model is not called yet, so that cuDNN tries its algorithms on an idle GPU."""
    import torch

    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    examples = on_device(options.case, options.device)
    if options.mode == "eager":
        return [partial(model, **arguments) for model, arguments in examples]
    model, arguments = examples[-1]
    compiled = partial(torch.compile(model, mode=options.mode), **arguments)
    compiled()
    return [compiled]


def graph_ms(call: Callable[[], object], seconds: float) -> float:
    import torch

    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for _ in range(3):
            call()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph, stream=stream):
        call()

    def replay() -> None:
        graph.replay()
        torch.cuda.synchronize()

    return median_ms(replay, seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=NAMES)
    parser.add_argument("--mode", default="default", help="eager, or a mode of torch.compile")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--seconds", type=float, default=0.5)
    options = parser.parse_args()
    import torch

    calls = prepare(options)
    print(END_OF_ANSWER, flush=True)
    if not sys.stdin.readline():
        return
    is_cuda = options.device == "cuda"
    figures = {
        "median_ms": min((graph_ms if is_cuda else median_ms)(c, options.seconds) for c in calls),
        "version": torch.__version__,
        "device": options.device,
        "device_description": torch.cuda.get_device_name() if is_cuda else "the CPU, with no graph",
    }
    print("", json.dumps(figures), END_OF_ANSWER, sep="\n", flush=True)


if __name__ == "__main__":
    main()
