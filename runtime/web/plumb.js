// Loads a module. plumb.d.ts documents the interface.
/** @import * as api from "./plumb.js" */
/** @import { Download } from "./internal.js" */
import { download, gather } from "./download.js";
import { invalid, PlumbError } from "./error.js";
import { Instance } from "./instance.js";
import { Model } from "./model.js";

export { PlumbError };

/** More than a module's header, and than the marks by which the runtime knows other files. */
const HEAD_BYTES = 256;

/** @type {WebAssembly.Module | undefined} */
let defaultRuntime;

/** @param {api.Source} source @param {AbortSignal} [signal] */
async function compileRuntime(source, signal) {
  const file = download(source, "the runtime", signal);
  const bytes = await gather(file, Infinity);
  return WebAssembly.compile(bytes.slice()).catch((cause) => {
    throw new PlumbError("UNSUPPORTED", `cannot compile ${file.name}: ${cause.message}`, { cause });
  });
}

/**
 * Streams the module to where it will be used, so that its weights are never held twice. The
 * runtime refuses one that turns out short or long, or is no module.
 * @param {Instance} instance @param {Download} file @param {Uint8Array} head
 * @param {api.LoadOptions["onProgress"]} onProgress
 */
async function receiveModule(instance, { name, chunks }, head, onProgress) {
  const header = head.subarray(0, HEAD_BYTES);
  const total = instance.exports.moduleSize(instance.store(header), header.length);
  const room = Math.max(total, header.length);
  const address = instance.allocate(room, name);
  let loaded = 0;
  /** @param {Uint8Array} chunk */
  const append = (chunk) => {
    if (loaded < room) instance.bytes.set(chunk.subarray(0, room - loaded), address + loaded);
    loaded += chunk.length;
    if (loaded <= total) onProgress?.({ loaded, total });
  };
  append(head);
  if (total) for await (const chunk of chunks) append(chunk);
  instance.module = { address, size: loaded };
}

/** @param {api.LoadOptions["seed"]} seed */
function checkSeed(seed) {
  if (seed === undefined) return seed;
  const isInteger = typeof seed === "bigint" || Number.isInteger(seed);
  if (isInteger && seed >= 0 && seed < 2 ** 64) return BigInt(seed);
  throw invalid(`seed must be an integer from 0 to 2^64 - 1, not ${seed}`);
}

/** @type {typeof api.load} */
export async function load(module, options = {}) {
  const { runtime, signal, onProgress } = options;
  const seed = checkSeed(options.seed);
  const instance = new Instance();
  const file = download(module, "the module", signal);
  const start = async () => {
    if (runtime) return instance.start(await compileRuntime(runtime, signal));
    defaultRuntime ??= await compileRuntime(
      new URL("./plumb-runtime.wasm", import.meta.url),
      signal,
    );
    return instance.start(defaultRuntime);
  };
  try {
    const [head] = await Promise.all([gather(file, HEAD_BYTES), start()]);
    await receiveModule(instance, file, head, onProgress);
  } finally {
    file.chunks.return(); // This ends a download that has been given up.
  }

  const { exports } = instance;
  const path = instance.storeText(file.name);
  const variant = instance.storeText(options.variant ?? "");
  instance.check(exports.findImage(path, variant));
  await instance.linkKernels().catch((cause) => {
    const message = `this engine cannot compile the kernels of ${file.name}: ${cause.message}`;
    throw new PlumbError("UNSUPPORTED", message, { cause });
  });
  signal?.throwIfAborted();
  instance.check(exports.open(path, variant));
  return new Model(instance, options.function ?? "", seed);
}
