/**
 * Runs models that `plumb-compile --triple=wasm32` has compiled, in a page, a worker or Node.
 *
 * ```js
 * const model = await load("model.plumb");
 * const { y } = model.run({ x: { data: new Float32Array(6), shape: [2, 3] } });
 * ```
 */

/** Downloads a module, verifies it and compiles its kernels. */
export function load(module: Source, options?: LoadOptions): Promise<Model>;

/** A URL, a response or the bytes themselves. In Node, a string that is no URL is a file's path. */
export type Source =
  | string
  | URL
  | Response
  | Promise<Response>
  | Blob
  | ArrayBuffer
  | ArrayBufferView;

export interface LoadOptions {
  /** Called as the module's bytes arrive. */
  onProgress?: (progress: Progress) => void;
  /** Ends the download. `load` then rejects with the signal's reason. */
  signal?: AbortSignal;
  /** One of `Model.functions`. The default is the first. */
  function?: string;
  /** The default is the best that this engine can run. */
  variant?: string;
  /** Makes the sequence of calls repeatable, if the model has random operators. */
  seed?: number | bigint;
  /** Where `plumb-runtime.wasm` is, if a bundler has not left it beside this module. */
  runtime?: Source;
}

export interface Progress {
  /** The bytes so far and in all, after any decompression. The module's header tells the total. */
  loaded: number;
  total: number;
}

/** The array that holds each element type. f16 and bf16 are widened, and complex numbers are pairs. */
export interface Arrays {
  i1: Uint8Array;
  i8: Int8Array;
  i16: Int16Array;
  i32: Int32Array;
  i64: BigInt64Array;
  ui8: Uint8Array;
  ui16: Uint16Array;
  ui32: Uint32Array;
  ui64: BigUint64Array;
  f16: Float32Array;
  bf16: Float32Array;
  f32: Float32Array;
  f64: Float64Array;
  cf32: Float32Array;
  cf64: Float64Array;
}

export type ElementType = keyof Arrays;

/** Dense elements in row-major order. It owns its memory. Test `type` to narrow `data`. */
export type Tensor = {
  [Type in ElementType]: { type: Type; shape: number[]; data: Arrays[Type] };
}[ElementType];

export type Scalar = number | bigint | boolean;

/** A typed array or a flat list. It is converted to the input's type if no value is lost. */
export type Elements = ArrayLike<Scalar>;

/** The elements alone will do if the model's shape has at most one dynamic axis. */
export type Input = { data: Elements; shape: readonly number[] } | Elements | Scalar;

export interface TensorInfo {
  readonly name: string;
  readonly type: ElementType;
  /** A dynamic axis has its symbol or expression, such as `"batch"`. */
  readonly shape: readonly (number | string)[];
}

export interface RunOptions {
  /** A model that keeps state reads and updates this. */
  state?: State;
}

/** One function of a module. A run blocks its thread, so give a large model to a worker. */
export interface Model {
  readonly function: string;
  readonly functions: readonly string[];
  readonly inputs: readonly TensorInfo[];
  readonly results: readonly TensorInfo[];
  /** What a run checks at entry, such as `"length <= 512"`. */
  readonly conditions: readonly string[];
  readonly usesState: boolean;
  /** The source model's own. */
  readonly metadata: ReadonlyMap<string, string>;
  readonly variant: string;

  /** Takes inputs by name, and returns the results by name. */
  run(inputs: Readonly<Record<string, Input>>, options?: RunOptions): Record<string, Tensor>;
  /** Takes inputs by position, and returns the results in order. */
  call(inputs: readonly Input[], options?: RunOptions): Tensor[];
  /** Another function of the same module, which shares its weights and states. */
  select(name: string): Model;
  /** A new state, whose caches can hold `capacity` positions: by default 4,096. */
  state(capacity?: number): State;
  /** Gives up the memory of the module, of all its functions and of their states. */
  close(): void;
}

/** What a model keeps from one run to the next. A run that fails leaves it as it was. */
export interface State {
  readonly variables: readonly TensorInfo[];
  /** The number of positions in its caches. */
  readonly length: number;
  readonly capacity: number;

  /** Forgets all but the first `length` positions of each cache. */
  truncate(length: number): void;
  /** Makes it as it was when it was created. */
  reset(): void;
  copy(): State;
  /** Copies a variable out. */
  get(name: string): Tensor;
  set(name: string, value: Input): void;
  /** Frees its memory for the model's other states, ahead of the garbage collector. */
  close(): void;
}

/** The names of `plumb_status` in the C interface, without their prefix. */
export type Status =
  | "INVALID_ARGUMENT"
  | "INVALID_MODEL"
  | "UNSUPPORTED"
  | "IO_ERROR"
  | "OUT_OF_MEMORY"
  | "SIZE_MISMATCH"
  | "INTERNAL"
  | "TYPE_MISMATCH"
  | "SHAPE_MISMATCH"
  | "CHECK_FAILED"
  | "NOT_FOUND"
  | "CANCELLED"
  | "DEVICE_ERROR"
  | "STATE_FULL";

/** Every failure. Its message is the sentence that the tools would print. */
export class PlumbError extends Error {
  constructor(status: Status, message: string, options?: { cause?: unknown });
  readonly status: Status;
}
