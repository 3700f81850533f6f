"""A language model of two layers with random weights, laid out as each exporter lays one out.

Its tokens are the 256 bytes, and then <s> and </s>.
"""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnxruntime

from helpers import IR_VERSION, OPSET, Array, Model, initializers, random_floats

START, END, VOCABULARY = 256, 257, 258
LAYERS, HEADS, HEAD, WIDTH, HIDDEN, POSITIONS = 2, 2, 16, 32, 48, 1024
TEMPLATE = """{{ bos_token }}
{% for message in messages %}
  {% if message.role == 'tool' %}{{ raise_exception('no tools here') }}{% endif %}
[{{ message.role }}]{% generation %}{{ message.content }}{% endgeneration %}{{ eos_token }}
{% endfor %}
{% if add_generation_prompt %}[assistant]{% endif %}"""

_FUSED_START = """
  h0 = Gather(embedding, input_ids)
  sums = ReduceSum<keepdims = 0>(attention_mask, one)  lasts = Sub(sums, one)
  lengths = Cast<to = 6>(lasts)
  mask_shape = Shape(attention_mask)  total64 = Gather(mask_shape, index_one)
  total = Cast<to = 6>(total64)"""
_FUSED_ATTENTION = f"""
  a#, "present.#.key", "present.#.value" = com.microsoft.GroupQueryAttention
    <num_heads = {HEADS}, kv_num_heads = {HEADS}, do_rotary = 1>
    (q#, k#, v#, "past_key_values.#.key", "past_key_values.#.value", lengths, total, cos, sin)"""
_PLAIN_START = """
  words = Gather(embedding, input_ids)  places = Gather(position_embedding, position_ids)
  h0 = Add(words, places)
  past = Shape<start = 2, end = 3>("past_key_values.0.key")  new = Shape<start = 1>(input_ids)
  end = Add(past, new)  total = Squeeze(end)  mask = Slice(attention_mask, start, end, one)
  keys = Range(index_zero, total, index_one)  queries = Unsqueeze(position_ids, one_and_three)
  is_earlier = LessOrEqual(keys, queries)
  given = Unsqueeze(mask, one_and_two)  is_given = Cast<to = 9>(given)
  is_seen = And(is_earlier, is_given)  bias = Where(is_seen, zero, lowest)"""
_PLAIN_ATTENTION = """
  qs# = Reshape(q#, split)  qh# = Transpose<perm = [0, 2, 1, 3]>(qs#)
  ks# = Reshape(k#, split)  kh# = Transpose<perm = [0, 2, 1, 3]>(ks#)
  vs# = Reshape(v#, split)  vh# = Transpose<perm = [0, 2, 1, 3]>(vs#)
  "present.#.key" = Concat<axis = 2>("past_key_values.#.key", kh#)
  "present.#.value" = Concat<axis = 2>("past_key_values.#.value", vh#)
  kt# = Transpose<perm = [0, 1, 3, 2]>("present.#.key")
  scores# = MatMul(qh#, kt#)  masked# = Add(scores#, bias)  p# = Softmax(masked#)
  ah# = MatMul(p#, "present.#.value")  as# = Transpose<perm = [0, 2, 1, 3]>(ah#)
  a# = Reshape(as#, joined)"""
_PROJECTIONS = """
  n# = LayerNormalization(h#, gain)
  q# = MatMul(n#, wq#)  k# = MatMul(n#, wk#)  v# = MatMul(n#, wv#)"""
_FEED_FORWARD = """
  o# = MatMul(a#, wo#)  r# = Add(h#, o#)  m# = LayerNormalization(r#, gain)
  up# = MatMul(m#, wu#)  t# = Tanh(up#)  down# = MatMul(t#, wd#)  h@ = Add(r#, down#)"""


def _weights() -> dict[str, Array]:
    angles = np.outer(np.arange(POSITIONS), 100 ** -np.linspace(0, 1, HEAD // 2))
    shapes = dict.fromkeys("qkvo", (WIDTH, WIDTH)) | {"u": (WIDTH, HIDDEN), "d": (HIDDEN, WIDTH)}
    matrices = {f"w{name}{i}": shape for i in range(LAYERS) for name, shape in shapes.items()}
    matrices["head"] = WIDTH, VOCABULARY
    integers = {"start": [0], "one": [1], "index_zero": 0, "index_one": 1, "one_and_two": [1, 2]}
    integers |= {"one_and_three": [1, 3], "split": [0, 0, HEADS, HEAD], "joined": [0, 0, WIDTH]}
    return {
        **{n: random_floats(*shape, seed=i) / 4 for i, (n, shape) in enumerate(matrices.items())},
        **{name: np.array(value, np.int64) for name, value in integers.items()},
        "embedding": random_floats(VOCABULARY, WIDTH),
        "position_embedding": random_floats(POSITIONS, WIDTH),
        "cos": np.cos(angles).astype(np.float32),
        "sin": np.sin(angles).astype(np.float32),
        "gain": np.ones(WIDTH, np.float32),
        "zero": np.array(0, np.float32),
        "lowest": np.array(np.finfo(np.float32).min),
    }


def decoder(exporter: str) -> Model:
    """For "genai", attention is a GroupQueryAttention. For "optimum", it is spelled out."""
    is_fused = exporter == "genai"
    layer = _PROJECTIONS + (_FUSED_ATTENTION if is_fused else _PLAIN_ATTENTION) + _FEED_FORWARD
    body = _FUSED_START if is_fused else _PLAIN_START
    body += "".join(layer.replace("#", str(i)).replace("@", str(i + 1)) for i in range(LAYERS))
    body += f"\n  last = LayerNormalization(h{LAYERS}, gain)  logits = MatMul(last, head)"
    inputs = ["int64[batch, length] input_ids", "int64[batch, total] attention_mask"]
    inputs += [] if is_fused else ["int64[batch, length] position_ids"]
    results = [f"float[batch, length, {VOCABULARY}] logits"]
    for cache in (f"{i}.{kind}" for i in range(LAYERS) for kind in ("key", "value")):
        inputs.append(f'float[batch, {HEADS}, past, {HEAD}] "past_key_values.{cache}"')
        results.append(f'float[batch, {HEADS}, total, {HEAD}] "present.{cache}"')
    model = onnx.parser.parse_model(
        f'<ir_version: {IR_VERSION}, opset_import: ["" : {OPSET}, "com.microsoft" : 1]>\n'
        f"decoder ({', '.join(inputs)}) => ({', '.join(results)}) {{ {body} }}"
    )
    used = {name for node in model.graph.node for name in node.input}
    model.graph.initializer.extend(initializers({n: w for n, w in _weights().items() if n in used}))
    return model


def write_tokenizer(folder: Path, template: str | None = TEMPLATE) -> None:
    """It is of SentencePiece's kind, but knows no piece, and so spells everything in bytes."""
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False}
    specials = {"<s>": START, "</s>": END}
    vocabulary = {f"<0x{byte:02X}>": byte for byte in range(256)} | specials
    tokenizer = {
        "version": "1.0",
        "added_tokens": [
            {"id": i, "content": s, "special": True, **flags} for s, i in specials.items()
        ],
        "model": {"type": "BPE", "vocab": vocabulary, "merges": [], "byte_fallback": True},
        "decoder": {"type": "Sequence", "decoders": [{"type": "ByteFallback"}, {"type": "Fuse"}]},
    }
    settings = {"bos_token": "<s>", "eos_token": {"content": "</s>"}, "chat_template": template}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))


def export(folder: Path, exporter: str) -> Path:
    model = decoder(exporter)
    # Only printable ASCII is ever likeliest, so that the text shows which tokens were chosen.
    head = next(weight for weight in model.graph.initializer if weight.name == "head")
    is_printable = (np.arange(VOCABULARY) > 32) & (np.arange(VOCABULARY) < 127)
    head.CopyFrom(initializers({"head": onnx.numpy_helper.to_array(head) * is_printable})[0])
    write_tokenizer(folder)
    if exporter == "genai":
        settings = {"model": {"decoder": {"filename": "decoder.onnx"}, "context_length": POSITIONS}}
        (folder / "genai_config.json").write_text(json.dumps(settings))
    else:
        (folder / "config.json").write_text(json.dumps({"max_position_embeddings": POSITIONS}))
    path = folder / ("decoder.onnx" if exporter == "genai" else "model.onnx")
    onnx.save(model, path)
    return path


def inputs_for(model: Model, ids: Array, past: int = 0) -> dict[str, Array]:
    """For rows of new tokens, after a cache of random numbers."""
    batch, length = ids.shape
    known = {
        "input_ids": ids,
        "attention_mask": np.ones((batch, past + length), np.int64),
        "position_ids": np.tile(np.arange(past, past + length), (batch, 1)),
    }
    return {
        x.name: known.get(x.name, random_floats(batch, HEADS, past, HEAD, seed=i))
        for i, x in enumerate(model.graph.input)
    }


def greedy(path: Path, prompt: Sequence[int], count: int) -> list[int]:
    """The tokens that ONNX Runtime chooses, when it reads the whole sequence for each."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    model, session, tokens = onnx.load(path), onnxruntime.InferenceSession(path, options), [*prompt]
    for _ in range(count):
        (logits,) = session.run(["logits"], inputs_for(model, np.array([tokens])))
        tokens.append(int(logits[0, -1].argmax()))
    return tokens[len(prompt) :]
