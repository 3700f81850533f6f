// Copies tensors into an instance and out of it. An input is converted only if no value is lost.
/** @import { Elements, ElementType, Input, Tensor, TensorInfo } from "./plumb.js" */
/** @import { Staging } from "./internal.js" */
/** @import { Instance } from "./instance.js" */
import { PlumbError } from "./error.js";

/** The arrays that hold each type, in the order of `plumb_type`, from 1. */
const ARRAYS = {
  i1: Uint8Array,
  i8: Int8Array,
  i16: Int16Array,
  i32: Int32Array,
  i64: BigInt64Array,
  ui8: Uint8Array,
  ui16: Uint16Array,
  ui32: Uint32Array,
  ui64: BigUint64Array,
  f16: Float32Array,
  bf16: Float32Array,
  f32: Float32Array,
  f64: Float64Array,
  cf32: Float32Array,
  cf64: Float64Array,
};
const TYPES = /** @type {ElementType[]} */ (Object.keys(ARRAYS));

/** @param {ElementType} type */
const isHalf = (type) => type === "f16" || type === "bf16";

/** @param {TensorInfo} info */
export const signature = ({ name, type, shape }) =>
  `${name}: ${shape.map((size) => (size === `${size}` ? `{${size}}x` : `${size}x`)).join("")}${type}`;

/** @param {TensorInfo} info @param {string} problem @param {PlumbError["status"]} status */
const refusal = (info, problem, status = "TYPE_MISMATCH") =>
  new PlumbError(status, `input '${info.name}' ${problem}; the model takes ${signature(info)}`);

/** @param {TensorInfo} info @param {Elements} data @param {number} index */
const misfit = (info, data, index) =>
  refusal(info, `has the ${typeof data[index]} ${data[index]} at ${index}, which does not fit`);

/** @param {TensorInfo} info @param {Elements} data @param {any[]} to A typed array. */
function convertIntegers(info, data, to) {
  const isWide = typeof to[0] === "bigint";
  for (let i = 0; i < data.length; i++) {
    const value = typeof data[i] === "boolean" ? Number(data[i]) : data[i];
    if (typeof value !== "bigint" && !Number.isSafeInteger(value)) throw misfit(info, data, i);
    const element = isWide ? BigInt(value) : Number(value);
    to[i] = element;
    if (to[i] !== element || (info.type === "i1" && element > 1)) throw misfit(info, data, i);
  }
}

/** @param {TensorInfo} info @param {Elements} data @param {number[]} to A typed array. */
function convertNumbers(info, data, to) {
  for (let i = 0; i < data.length; i++) {
    const value = data[i];
    if (typeof value !== "number") throw misfit(info, data, i);
    to[i] = value;
    if (Number.isFinite(value) && !Number.isFinite(to[i])) throw misfit(info, data, i);
  }
}

/** @param {TensorInfo} info @param {number} length */
function inferShape(info, length) {
  let rest = info.type[0] === "c" ? length / 2 : length;
  let dynamicAxes = 0;
  for (const size of info.shape) {
    if (typeof size === "number") rest /= size;
    else dynamicAxes++;
  }
  if (dynamicAxes > 1 || (dynamicAxes && !Number.isInteger(rest)))
    throw refusal(info, `has ${length} elements, which do not tell its shape`, "SHAPE_MISMATCH");
  return info.shape.map((size) => (typeof size === "number" ? size : rest));
}

/**
 * Copies `input` to `staging`, and describes it in the `plumb_tensor` at `tensor`.
 * @param {Instance} instance @param {number} tensor @param {Staging} staging
 * @param {TensorInfo} info @param {Input} input
 */
export function writeTensor(instance, tensor, staging, info, input) {
  /** @type {Elements & {data?: Elements, shape?: readonly number[]}} */
  const given = typeof input === "object" ? Object(input) : [input];
  const data = given.data ?? given;
  // Unlike `instanceof`, the tag also knows an array from another frame.
  const kind = ArrayBuffer.isView(data) ? Object(data)[Symbol.toStringTag] : "Array";
  if (kind === "Array" ? !Array.isArray(data) : kind === "DataView")
    throw refusal(info, "is neither an array nor { data, shape }", "INVALID_ARGUMENT");
  const shape = given.data ? given.shape : inferShape(info, data.length);
  if (!Array.isArray(shape) || !shape.every(Number.isSafeInteger))
    throw refusal(info, "needs a shape that is a list of integers", "SHAPE_MISMATCH");

  const { exports } = instance;
  const View = ARRAYS[info.type];
  const size = data.length * View.BYTES_PER_ELEMENT;
  if (size > staging.size) {
    exports.release(staging.address);
    staging.address = staging.size = 0; // The allocation may throw.
    staging.address = instance.allocate(size, `input '${info.name}'`);
    staging.size = size;
  }
  const to = Object(new View(instance.bytes.buffer, staging.address, data.length));
  const takesFloats = info.type.includes("f");
  let type = TYPES.indexOf(info.type) + 1;
  if (kind === View.name && info.type !== "i1") {
    to.set(data);
  } else if (kind === "Array") {
    (takesFloats ? convertNumbers : convertIntegers)(info, data, to);
  } else if (takesFloats !== kind.startsWith("Float") || kind === "Float64Array") {
    throw refusal(info, `is a ${kind}, which is not converted to a ${View.name}`);
  } else if (takesFloats) {
    to.set(data);
  } else if (kind === View.name.replace("Int", "Uint") && info.type !== "i1") {
    // The runtime knows whether the model's integers are signless, and so take any bits.
    to.set(data);
    type = TYPES.indexOf(/** @type {ElementType} */ (`u${info.type}`)) + 1;
  } else {
    convertIntegers(info, data, to);
  }
  if (isHalf(info.type)) {
    const narrowed = exports.narrow(type, staging.address, data.length);
    if (narrowed < data.length) throw misfit(info, data, narrowed);
  }
  exports.setTensor(tensor, type, shape.length, staging.address, data.length);
  for (let axis = 0; axis < shape.length; axis++) exports.setDimension(tensor, axis, shape[axis]);
}

/** Copies out the `plumb_tensor` at `tensor`. @param {Instance} instance @param {number} tensor */
export function readTensor(instance, tensor) {
  const { exports } = instance;
  const type = TYPES[exports.tensorType(tensor) - 1];
  const shape = [];
  for (let axis = 0; axis < exports.tensorRank(tensor); axis++)
    shape.push(exports.tensorDimension(tensor, axis));
  const length = exports.tensorLength(tensor);
  const View = ARRAYS[type];
  const widened = isHalf(type) && instance.allocate(length * View.BYTES_PER_ELEMENT, "a result");
  const address = exports.tensorData(tensor) >>> 0;
  if (widened) exports.widen(exports.tensorType(tensor), widened, address, length);
  const data = new View(instance.bytes.buffer, widened || address, length).slice();
  if (widened) exports.release(widened);
  return /** @type {Tensor} */ ({ type, shape, data });
}
