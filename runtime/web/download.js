// Reads any source as chunks of bytes.
/** @import { Source } from "./plumb.js" */
/** @import { Download } from "./internal.js" */
import { invalid, PlumbError } from "./error.js";

/**
 * Safari cannot iterate over a stream.
 * @param {ReadableStream<Uint8Array> | null} stream @param {AbortSignal} [signal]
 */
async function* chunksOfStream(stream, signal) {
  if (!stream) return;
  const reader = stream.getReader();
  const cancel = () => reader.cancel().catch(() => {});
  signal?.addEventListener("abort", cancel);
  try {
    for (let next = await reader.read(); !next.done; next = await reader.read()) yield next.value;
    signal?.throwIfAborted();
  } finally {
    signal?.removeEventListener("abort", cancel);
    cancel();
  }
}

/** @param {string | URL} path @returns {AsyncGenerator<Uint8Array>} */
async function* chunksOfFile(path) {
  const builtin = "node:fs"; // A bundler for browsers must not follow this.
  const fs = await import(/* webpackIgnore: true */ /* @vite-ignore */ builtin);
  const file = /^file:/.test(`${path}`) ? new URL(path) : path;
  yield* fs.createReadStream(file, { highWaterMark: 1 << 20 });
}

/** @param {Source} source @param {AbortSignal} [signal] @returns {AsyncGenerator<Uint8Array>} */
async function* chunksOf(source, signal) {
  if (typeof source === "string" || source instanceof URL) {
    const isNode = Object(globalThis).process?.versions?.node;
    const isFile = isNode && !/^(https?|data|blob):/i.test(`${source}`);
    yield* isFile ? chunksOfFile(source) : chunksOf(fetch(source, { signal }), signal);
    return;
  }
  const value = Object(await source);
  if ("ok" in value) {
    if (!value.ok)
      throw new Error(`the server answered ${value.status} ${value.statusText}`.trim());
    yield* chunksOfStream(value.body, signal);
  } else if ("stream" in value) {
    yield* chunksOfStream(value.stream(), signal);
  } else if ("byteLength" in value) {
    yield new Uint8Array(value.buffer ?? value, value.byteOffset, value.byteLength);
  } else {
    throw invalid("a source must be a URL, a path, a Response, a Blob or bytes");
  }
}

/**
 * @param {Source} source @param {string} otherwise The name of a source that has none.
 * @param {AbortSignal} [signal] @returns {Download}
 */
export function download(source, otherwise, signal) {
  const { url, href, name: fileName } = Object(source);
  const place = typeof source === "string" ? source : url || href || fileName;
  // A query may hold a secret, which does not belong in a message.
  const name = place && !/^data:/.test(place) ? place.replace(/\?.*/, "") : otherwise;
  async function* chunks() {
    try {
      for await (const chunk of chunksOf(source, signal)) {
        signal?.throwIfAborted();
        yield chunk;
      }
    } catch (cause) {
      signal?.throwIfAborted();
      if (cause instanceof PlumbError) throw cause;
      throw new PlumbError("IO_ERROR", `cannot read ${name}: ${Object(cause).message}`, { cause });
    }
  }
  return { name, chunks: chunks() };
}

/**
 * Joins the next chunks, until there are `enough` bytes or no more.
 * @param {Download} file @param {number} enough
 */
export async function gather({ chunks }, enough) {
  const parts = [];
  let loaded = 0;
  while (loaded < enough) {
    const next = await chunks.next();
    if (next.done) break;
    parts.push({ chunk: next.value, offset: loaded });
    loaded += next.value.length;
  }
  if (parts.length === 1) return parts[0].chunk;
  const bytes = new Uint8Array(loaded);
  for (const { chunk, offset } of parts) bytes.set(chunk, offset);
  return bytes;
}
