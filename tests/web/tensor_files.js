// Reads and writes tensors as the tools do: NumPy's .npy files, and raw bytes.
import { readFileSync, writeFileSync } from "node:fs";

// Each type's name in a .npy header, and the array that holds its bytes.
const FORMATS = {
  i1: ["|b1", Uint8Array],
  i8: ["|i1", Int8Array],
  i16: ["<i2", Int16Array],
  i32: ["<i4", Int32Array],
  i64: ["<i8", BigInt64Array],
  ui8: ["|u1", Uint8Array],
  ui16: ["<u2", Uint16Array],
  ui32: ["<u4", Uint32Array],
  ui64: ["<u8", BigUint64Array],
  f16: ["<f2", Uint16Array],
  bf16: ["<V2", Uint16Array],
  f32: ["<f4", Float32Array],
  f64: ["<f8", Float64Array],
  cf32: ["<c8", Float32Array],
  cf64: ["<c16", Float64Array],
};
const FRACTION_BITS = { f16: 10, bf16: 7 };

function valueOfHalf(bits, fractionBits) {
  const top = 0x7fff >> fractionBits;
  const exponent = (bits >> fractionBits) & top;
  const fraction = (bits & ((1 << fractionBits) - 1)) / 2 ** fractionBits;
  const sign = bits >> 15 ? -1 : 1;
  if (exponent === top) return fraction ? NaN : sign * Infinity;
  return sign * (fraction + Math.min(exponent, 1)) * 2 ** (Math.max(exponent, 1) - (top >> 1));
}

function decode(type, bytes) {
  const data = new FORMATS[type][1](new Uint8Array(bytes).buffer);
  const fractionBits = FRACTION_BITS[type];
  return fractionBits ? Float32Array.from(data, (bits) => valueOfHalf(bits, fractionBits)) : data;
}

function encode({ type, data }) {
  if (!FRACTION_BITS[type]) return new Uint8Array(data.buffer);
  const magnitudes = new Map();
  for (let bits = 0; bits < 0x8000; bits++)
    magnitudes.set(valueOfHalf(bits, FRACTION_BITS[type]), bits);
  const bitsOf = (x) => magnitudes.get(Math.abs(x)) | (x < 0 || Object.is(x, -0) ? 0x8000 : 0);
  return new Uint8Array(Uint16Array.from(data, bitsOf).buffer);
}

const sizesIn = (text) => (text.match(/\d+/g) ?? []).map(Number);

function fromColumnMajor(data, shape) {
  const parts = data.length / shape.reduce((product, size) => product * size, 1);
  return data.map((_, i) => {
    let rest = Math.floor(i / parts);
    let source = 0;
    for (let axis = shape.length - 1; axis >= 0; axis--) {
      source = source * shape[axis] + (rest % shape[axis]);
      rest = Math.floor(rest / shape[axis]);
    }
    return data[source * parts + (i % parts)];
  });
}

export function readNpy(path) {
  const file = readFileSync(path);
  const start = file[6] === 1 ? 10 + file.readUInt16LE(8) : 12 + file.readUInt32LE(8);
  const header = file.toString("latin1", 0, start);
  const name = header.match(/'descr': '[<|](\w+)'/)[1];
  const type = Object.keys(FORMATS).find((each) => FORMATS[each][0].slice(1) === name);
  const shape = sizesIn(header.match(/'shape': \((.*?)\)/)[1]);
  const data = decode(type, file.subarray(start));
  return {
    type,
    shape,
    data: /'fortran_order': True/.test(header) ? fromColumnMajor(data, shape) : data,
  };
}

/** Reads "@x.npy" or "2x3xf32=@x.bin". A raw integer is only a width, and has the model's sign. */
export function readInput(text, wantedType) {
  if (text.startsWith("@")) return readNpy(text.slice(1));
  const [, sizes, type, path] = text.match(/^((?:\d+x)*)(\w+)=@(.*)/);
  const isUnsigned = wantedType === `u${type}`;
  return {
    shape: sizesIn(sizes),
    data: decode(isUnsigned ? wantedType : type, readFileSync(path)),
  };
}

/** Writes a .npy file, or under any other name the raw bytes. */
export function writeTensor(path, tensor) {
  const shape = tensor.shape.map((size) => `${size},`).join("");
  const text = `{'descr': '${FORMATS[tensor.type][0]}', 'fortran_order': False, 'shape': (${shape})}\n`;
  const header = Buffer.from(`\x93NUMPY\x01\0\0\0${text}`, "latin1");
  header.writeUInt16LE(text.length, 8);
  writeFileSync(path, Buffer.concat([...(path.endsWith(".npy") ? [header] : []), encode(tensor)]));
}
