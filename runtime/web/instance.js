// An instance of plumb-runtime.wasm, and what platform/web/host.h imports. Each model has its own,
// so it has all 4 GB of addresses, and closing it frees its memory and code.
/** @import { Description, Exports } from "./internal.js" */
import { invalid, PlumbError, STATUSES } from "./error.js";

// The code of a function that needs each feature: v128.const, then for relaxed SIMD
// i32x4.relaxed_trunc_f32x4_s, and drop.
const VECTOR = [0xfd, 0x0c, ...new Array(16).fill(0)];
const PROBES = new Map([
  ["simd128", [...VECTOR, 0x1a]],
  ["relaxed-simd", [...VECTOR, 0xfd, 0x81, 0x02, 0x1a]],
]);

/** @param {string} feature */
function hasFeature(feature) {
  const code = PROBES.get(feature);
  if (!code) return false;
  const header = [0, 0x61, 0x73, 0x6d, 1, 0, 0, 0];
  const typeAndFunction = [1, 4, 1, 0x60, 0, 0, 3, 2, 1, 0];
  const body = [10, code.length + 4, 1, code.length + 2, 0, ...code, 0x0b];
  return WebAssembly.validate(Uint8Array.of(...header, ...typeAndFunction, ...body));
}

export class Instance {
  module = { address: 0, size: 0 };
  description = /** @type {Description} */ ({});
  /** @type {Exports | undefined} */
  #exports;
  #bytes = new Uint8Array(0);
  #image = { address: 0, size: 0, kernelCount: 0 };
  #firstKernel = 0;

  /** @param {WebAssembly.Module} runtime */
  async start(runtime) {
    const { exports } = await WebAssembly.instantiate(runtime, { host: this.#host() });
    this.#exports = /** @type {Exports} */ (exports);
  }

  // An address above 2 GB arrives as a negative number, which `>>> 0` corrects.
  /** @returns {Record<string, (...values: number[]) => unknown>} */
  #host() {
    /** @type {object[]} */
    const open = [this.description];
    /** @type {<T>(key: number, value: T) => T} */
    const add = (key, value) => {
      const parent = Object(open.at(-1));
      parent[key ? this.text(key) : parent.length] = value;
      return value;
    };
    return {
      moduleAddress: () => this.module.address,
      moduleBytes: () => this.module.size,
      takeImage: (address, size, kernelCount) => {
        this.#image = { address: address >>> 0, size, kernelCount };
      },
      firstKernel: () => this.#firstKernel,
      hasFeature: (feature) => hasFeature(this.text(feature)),
      fillRandom: (to, size) =>
        this.bytes.set(crypto.getRandomValues(new Uint8Array(size)), to >>> 0),
      milliseconds: () => performance.now(),
      addText: (key, text) => add(key, this.text(text)),
      addNumber: add,
      beginObject: (key) => open.push(add(key, {})),
      beginArray: (key) => open.push(add(key, [])),
      end: () => Object.freeze(open.pop()),
    };
  }

  get exports() {
    if (!this.#exports) throw invalid("the model is closed");
    return this.#exports;
  }

  get isOpen() {
    return this.#exports !== undefined;
  }

  /** All the memory. Any call that allocates may grow that, which empties each view of it. */
  get bytes() {
    if (!this.#bytes.length) this.#bytes = new Uint8Array(this.exports.memory.buffer);
    return this.#bytes;
  }

  close() {
    this.#exports = undefined;
    this.#bytes = new Uint8Array(0);
  }

  /** @param {number} size @param {string} purpose */
  allocate(size, purpose) {
    const address = this.exports.allocate(size) >>> 0;
    if (address) return address;
    throw new PlumbError("OUT_OF_MEMORY", `no memory for the ${size} bytes of ${purpose}`);
  }

  /** @param {number} count Zeroed `plumb_tensor`s. */
  createTensors(count) {
    return this.store(new Uint8Array(count * this.exports.tensorSize()));
  }

  /** @param {ArrayLike<number>} bytes Returns the address of their copy. */
  store(bytes) {
    const address = this.allocate(bytes.length, "an argument");
    this.bytes.set(bytes, address);
    return address;
  }

  /** @param {string} text */
  storeText(text) {
    return this.store(new TextEncoder().encode(`${text}\0`));
  }

  /** @param {number} address */
  text(address) {
    const rest = this.bytes.subarray(address >>> 0);
    return new TextDecoder("utf-8", { ignoreBOM: true }).decode(rest.slice(0, rest.indexOf(0)));
  }

  /** @param {number} status */
  check(status) {
    if (status) throw new PlumbError(STATUSES[status - 1], this.text(this.exports.message()));
  }

  /** Compiles the image that `findImage` found, and appends its kernels to the table. */
  async linkKernels() {
    const { address, size, kernelCount } = this.#image;
    if (!size) return;
    const { memory, __indirect_function_table, __stack_pointer } = this.exports;
    this.#firstKernel = __indirect_function_table.grow(kernelCount);
    await WebAssembly.instantiate(this.bytes.slice(address, address + size), {
      env: { memory, __indirect_function_table, __stack_pointer, __table_base: this.#firstKernel },
    });
  }
}
