/** @import * as api from "./plumb.js" */
/** @import { Instance } from "./instance.js" */
import { invalid, PlumbError } from "./error.js";
import { readTensor, writeTensor } from "./tensors.js";

/** @typedef {{instance: Instance, address: number}} Handle */

/** @param {Handle} handle */
function destroy(handle) {
  if (handle.instance.isOpen) handle.instance.exports.destroyState(handle.address);
  handle.address = 0;
}

const abandoned = new FinalizationRegistry(destroy);

/** @param {number} value @param {number} min @param {string} what */
export function checkCount(value, min, what) {
  if (value >>> 0 === value && value >= min) return value;
  throw invalid(`${what} must be an integer from ${min} to 2^32 - 1, not ${value}`);
}

/** @implements {api.State} */
export class State {
  #instance;
  #handle;

  /** @param {Instance} instance @param {number} status That of the call which created it. */
  constructor(instance, status) {
    instance.check(status);
    this.#instance = instance;
    this.#handle = { instance, address: instance.exports.created() };
    this.variables = instance.description.variables;
    abandoned.register(this, this.#handle);
  }

  /** @param {unknown} state @param {Instance} instance */
  static addressOf(state, instance) {
    if (state instanceof State && state.#instance === instance) return state.#address;
    throw invalid("the state is not one of this model's");
  }

  get #address() {
    if (!this.#handle.address) throw invalid("the state is closed");
    return this.#handle.address;
  }

  get length() {
    return this.#instance.exports.stateLength(this.#address);
  }

  get capacity() {
    return this.#instance.exports.stateCapacity(this.#address);
  }

  /** @type {api.State["truncate"]} */
  truncate(length) {
    checkCount(length, 0, "a state's length");
    this.#instance.check(this.#instance.exports.truncateState(this.#address, length));
  }

  reset() {
    this.#instance.check(this.#instance.exports.resetState(this.#address));
  }

  copy() {
    return new State(this.#instance, this.#instance.exports.copyState(this.#address));
  }

  /** @type {api.State["get"]} */
  get(name) {
    const instance = this.#instance;
    const index = this.#indexOf(name);
    const tensor = instance.createTensors(1);
    try {
      instance.check(instance.exports.getVariable(this.#address, index, tensor));
      return readTensor(instance, tensor);
    } finally {
      instance.exports.release(instance.exports.tensorData(tensor));
      instance.exports.release(tensor);
    }
  }

  /** @type {api.State["set"]} */
  set(name, value) {
    const instance = this.#instance;
    const index = this.#indexOf(name);
    const tensor = instance.createTensors(1);
    const staging = { address: 0, size: 0 };
    try {
      writeTensor(instance, tensor, staging, this.variables[index], value);
      instance.check(instance.exports.setVariable(this.#address, index, tensor));
    } finally {
      instance.exports.release(staging.address);
      instance.exports.release(tensor);
    }
  }

  close() {
    destroy(this.#handle);
  }

  /** @param {string} name */
  #indexOf(name) {
    const index = this.variables.findIndex((variable) => variable.name === name);
    if (index < 0) throw new PlumbError("NOT_FOUND", `the state has no variable '${name}'`);
    return index;
  }
}
