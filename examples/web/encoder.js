// A worker that scores sentences by how near their meaning is to a query's.
import { load } from "./plumb.js";
import { WordPiece } from "./wordpiece.js";

/**
 * @typedef {{kind: "progress", loaded: number, total: number}
 *   | {kind: "ready"}
 *   | {kind: "scores", scores: Map<string, number>, tokens: number, milliseconds: number}
 *   | {kind: "failure", reason: string}} Message
 */

/** MiniLM was trained on no longer sentences. */
const MAX_TOKENS = 256;

/** @param {Message} message */
const post = (message) => postMessage(message);

/** @param {unknown} error */
const postFailure = (error) => post({ kind: "failure", reason: Object(error).message });

/** @param {Float32Array} x @param {Float32Array} y */
const dot = (x, y) => x.reduce((sum, value, i) => sum + value * y[i], 0);

async function loadTokenizer() {
  const response = await fetch("vocab.txt");
  if (!response.ok)
    throw new Error(`cannot read vocab.txt: the server answered ${response.status}`);
  return new WordPiece(await response.text());
}

/**
 * A sentence's meaning is the direction of the sum of its tokens' states.
 * @param {import("./plumb.js").Model} model @param {number[]} ids
 */
function embed(model, ids) {
  const { last_hidden_state: states } = model.run({
    input_ids: ids,
    attention_mask: ids.map(() => 1),
    token_type_ids: ids.map(() => 0),
  });
  const sum = new Float32Array(states.shape[2]);
  for (let i = 0; i < states.data.length; i++) sum[i % sum.length] += Number(states.data[i]);
  const length = Math.hypot(...sum);
  return sum.map((value) => value / length);
}

async function serve() {
  const [model, tokenizer] = await Promise.all([
    load("encoder.plumb", { onProgress: (progress) => post({ kind: "progress", ...progress }) }),
    loadTokenizer(),
  ]);
  /** @type {Map<string, Float32Array>} */
  const embeddings = new Map();

  /** @param {{query: string, sentences: string[]}} request */
  function score({ query, sentences }) {
    for (const sentence of sentences) {
      if (!embeddings.has(sentence))
        embeddings.set(sentence, embed(model, tokenizer.encode(sentence, MAX_TOKENS)));
    }
    const start = performance.now();
    const ids = tokenizer.encode(query, MAX_TOKENS);
    const wanted = embed(model, ids);
    const milliseconds = performance.now() - start;
    const scores = new Map();
    if (query.trim()) {
      for (const [sentence, embedding] of embeddings) scores.set(sentence, dot(wanted, embedding));
    }
    post({ kind: "scores", scores, tokens: ids.length, milliseconds });
  }

  addEventListener("message", ({ data }) => score(data));
  post({ kind: "ready" });
}

serve().catch(postFailure);
