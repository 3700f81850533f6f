"""Writes a case for one step of a Llama decoder, with onnxruntime-genai's fused operators.

Its weights and caches are patterned, so it needs no download and travels in a few megabytes.
"""

from pathlib import Path

import numpy as np
import onnx
import onnx.parser

import make_case
import workload
from pattern import is_stale, pattern_weights, patterned, save_model
from workload import DECODE, Decoder

START = """
  h0 = Gather(embedding, input_ids)
  sums = ReduceSum<keepdims = 0>(attention_mask, one)  lasts = Sub(sums, one)
  lengths = Cast<to = 6>(lasts)
  mask_shape = Shape(attention_mask)  total64 = Gather(mask_shape, index_one)
  total = Cast<to = 6>(total64)"""
LAYER = """
  n{i} = {norm}(h{i}, gain)  qkv{i} = MatMul(n{i}, wqkv{i})
  a{i}, present_key{i}, present_value{i} = com.microsoft.GroupQueryAttention
    <num_heads = {d.heads}, kv_num_heads = {d.kv_heads}, do_rotary = 1>
    (qkv{i}, "", "", past_key{i}, past_value{i}, lengths, total, cos, sin)
  o{i} = MatMul(a{i}, wo{i})  r{i} = Add(h{i}, o{i})  m{i} = {norm}(r{i}, gain)
  gate{i} = MatMul(m{i}, wgate{i})  up{i} = MatMul(m{i}, wup{i})
  sigmoid{i} = Sigmoid(gate{i})  silu{i} = Mul(gate{i}, sigmoid{i})  gated{i} = Mul(silu{i}, up{i})
  down{i} = MatMul(gated{i}, wdown{i})  h{after} = Add(r{i}, down{i})"""
END = """
  last = {norm}(h{d.layers}, gain)  head = Transpose(embedding)  logits = MatMul(last, head)"""


def caches(d: Decoder) -> list[str]:
    return [f"{kind}{i}" for i in range(d.layers) for kind in ("key", "value")]


def weights(d: Decoder, random: np.random.Generator) -> dict[str, np.ndarray]:
    def matrix(rows: int, columns: int) -> np.ndarray:
        return random.standard_normal((rows, columns), np.float32) / np.float32(rows**0.5)

    shapes = {
        "wqkv": (d.width, (d.heads + 2 * d.kv_heads) * d.head),
        "wo": (d.heads * d.head, d.width),
        "wgate": (d.width, d.hidden),
        "wup": (d.width, d.hidden),
        "wdown": (d.hidden, d.width),
    }
    angles = np.outer(np.arange(2 * d.context), 1e5 ** -(np.arange(0, d.head, 2) / d.head))
    return {f"{name}{i}": matrix(*shapes[name]) for i in range(d.layers) for name in shapes} | {
        "embedding": matrix(d.width, d.vocabulary).reshape(d.vocabulary, d.width),
        "gain": np.ones(d.width, np.float32),
        "cos": np.cos(angles).astype(np.float32),
        "sin": np.sin(angles).astype(np.float32),
        "one": np.array([1]),
        "index_one": np.array(1),
    }


def graph(d: Decoder) -> onnx.ModelProto:
    norm = f"SimplifiedLayerNormalization<epsilon = {d.epsilon:f}>"
    layers = "".join(LAYER.format(i=i, after=i + 1, d=d, norm=norm) for i in range(d.layers))
    pasts = "".join(f", float[1, {d.kv_heads}, past, {d.head}] past_{c}" for c in caches(d))
    presents = "".join(f", float[1, {d.kv_heads}, total, {d.head}] present_{c}" for c in caches(d))
    return onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>\n'
        f"step (int64[1, 1] input_ids, int64[1, total] attention_mask{pasts})"
        f" => (float[1, 1, {d.vocabulary}] logits{presents})"
        f" {{ {START} {layers} {END.format(d=d, norm=norm)} }}"
    )


def decode_step(cache: Path, d: Decoder = workload.DECODER) -> Path:
    """Plumb keeps the caches as state, so the logits are the only result."""
    folder = cache.resolve() / DECODE
    if not any(is_stale(folder, Path(source)) for source in (__file__, workload.__file__)):
        return folder
    model, random = graph(d), np.random.default_rng(0)
    for name, weight in weights(d, random).items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
    pattern_weights(model)
    save_model(model, folder)
    (folder / "compile.flags").write_text("--state=past_*=present_*\n")
    feed = {"input_ids": np.array([[1]]), "attention_mask": np.ones((1, d.context + 1), np.int64)}
    for name in caches(d):
        rows = patterned(random.standard_normal((d.kv_heads * d.context, d.head), "f4"), random)
        feed[f"past_{name}"] = rows.reshape(1, d.kv_heads, d.context, d.head)
    session = make_case.open_session(folder / "model.onnx")
    make_case.write_case(folder, session, feed, make_case.TOLERANCE_SHARE, ["logits"])
    return folder
