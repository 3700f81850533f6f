# /// script
# requires-python = ">=3.11"
# dependencies = ["torch==2.16.0", "transformers==5.27.1", "onnx==1.24.0", "onnxscript==0.7.2",
#                 "onnx-ir", "onnxruntime==1.32.0", "onnxruntime-genai", "gguf", "safetensors"]
# ///
"""What --weights costs a chat model, beside llama.cpp: `uv run chat_quality.py FOLDER`.

It prints the size of each form of SmolLM2-135M-Instruct, and the mean KL divergence of its next
token from that of PyTorch in f32. It fails unless the int4 module is as small and as close as Q4_0.
llama.cpp's formats are rounded by its gguf package and run in PyTorch, so they are spared the
rounding of their activations. The export and the .gguf file are kept in FOLDER for the next run.
"""

import argparse
import pydoc_data.topics
import sys
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import torch
import transformers as hf
from chat_model import KINDS, download, write_gguf, write_onnx

ROOT = Path(__file__).resolve().parents[2]
TOKENS = 256  # Of each text.
Q4_0, Q8_0 = KINDS["int4"], KINDS["int8"]


def default_texts() -> list[str]:
    """Pages of Python's reference manual, and of Plumb's."""
    topics = ["class", "exceptions", "execmodel", "import", "objects"]
    pages = ["README.md", "CONTRIBUTING.md", "docs/compatibility.md"]
    return [pydoc_data.topics.topics[t] for t in topics] + [(ROOT / p).read_text() for p in pages]


def log_probabilities(model: Any, ids: torch.Tensor) -> torch.Tensor:
    return torch.cat([model(row[None]).logits.log_softmax(-1) for row in ids])


def with_gguf_weights(source: Path, layers: Any, embedding: Any) -> Any:
    model = hf.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    for weights in model.parameters():
        kind = embedding if weights is model.lm_head.weight else layers
        if weights.ndim == 2:
            blocks = gguf.quantize(weights.detach().numpy(), kind)
            weights.copy_(torch.from_numpy(gguf.dequantize(blocks, kind)))
    return model


def run_in_plumb(export: Path, weights: str, ids: torch.Tensor) -> tuple[int, torch.Tensor]:
    """The size of the module, with its portable variants, and its log-probabilities."""
    import plumb

    module = plumb.compile(export, weights=weights, state="past_key_values.*=present.*")
    model = plumb.load(module)
    logits = [
        model(row[None], np.ones_like(row[None]), state=model.state(capacity=TOKENS))
        for row in ids.numpy()
    ]
    return len(module), torch.from_numpy(np.concatenate(logits)).log_softmax(-1)


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--text", type=Path, action="append", help="measure on these files")
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="Plumb's build folder")
    options = parser.parse_args()
    sys.path.insert(0, str(options.build / "python"))
    folder, source = options.folder.resolve(), download()
    export, q4_file = folder / "fp32/model.onnx", folder / "int4.gguf"
    if not export.exists():
        write_onnx(source, folder, "fp32")
    if not q4_file.exists():
        write_gguf(source, q4_file, Q4_0)

    torch.set_grad_enabled(False)
    tokenizer = hf.AutoTokenizer.from_pretrained(source)
    texts = [path.read_text() for path in options.text] if options.text else default_texts()
    rows = [tokenizer(text, max_length=TOKENS, truncation=True).input_ids for text in texts]
    if min(map(len, rows)) < TOKENS:
        parser.error(f"each text needs {TOKENS} tokens")
    ids = torch.tensor(rows)
    model = hf.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    exact = log_probabilities(model, ids)

    def report(name: str, size: int, given: torch.Tensor) -> float:
        divergence = float((exact.exp() * (exact - given)).sum(-1).mean())
        same = float((exact.argmax(-1) == given.argmax(-1)).float().mean())
        print(f"{name:24}{size / 1e6:7.2f} MB   KL {divergence:.5f}   same top token {same:.1%}")
        return divergence

    # Q8_0 takes 4 bits more for each weight than Q4_0 does.
    q4_size = q4_file.stat().st_size
    theirs = {}
    for name, kinds, widened in [
        ("Q4_0", (Q4_0, Q4_0), 0),
        ("Q4_0, embedding in Q8_0", (Q4_0, Q8_0), model.lm_head.weight.numel()),
        ("Q8_0", (Q8_0, Q8_0), sum(w.numel() for w in model.parameters() if w.ndim == 2)),
    ]:
        given = log_probabilities(with_gguf_weights(source, *kinds), ids)
        theirs[name] = report(name, q4_size + widened // 2, given)
    report("--weights=int8", *run_in_plumb(export, "int8", ids))
    size, given = run_in_plumb(export, "int4", ids)
    return report("--weights=int4", size, given) <= theirs["Q4_0"] and size <= q4_size


if __name__ == "__main__":
    sys.exit(not main())
