# /// script
# requires-python = ">=3.11"
# dependencies = ["torch==2.16.0", "timm==1.0.32", "scikit-image"]
# ///
"""Run the trained ResNet-50 under torch.autocast: `uv run autocast.py FOLDER`.

Each of scikit-image's photographs becomes FOLDER/NAME.npz. It holds `pixels`, which is RGB from 0
to 255, and the logits `bf16` and `f16` of those pixels, normalised as the model was trained.
"""

import sys
from pathlib import Path

import numpy as np
import timm
import torch
from skimage import data, transform

PHOTOGRAPHS = ["astronaut", "chelsea", "coffee", "rocket"]


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    model = timm.create_model("resnet50.a1_in1k", pretrained=True).eval()
    mean, deviation = (np.float32(model.pretrained_cfg[key]) for key in ("mean", "std"))
    for name in PHOTOGRAPHS:
        resized = transform.resize(getattr(data, name)(), (224, 224), preserve_range=True)
        pixels = resized.round().astype(np.uint8)
        image = (pixels / np.float32(255) - mean) / deviation
        x = torch.from_numpy(image.transpose(2, 0, 1)[None].copy())
        logits = {}
        for key, dtype in {"bf16": torch.bfloat16, "f16": torch.float16}.items():
            with torch.no_grad(), torch.autocast("cpu", dtype):
                logits[key] = model(x).float().numpy()
        np.savez(folder / f"{name}.npz", pixels=pixels, bf16=logits["bf16"], f16=logits["f16"])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
