/** @import * as api from "./plumb.js" */
/** @import { Instance } from "./instance.js" */
import { invalid, PlumbError } from "./error.js";
import { checkCount, State } from "./state.js";
import { readTensor, signature, writeTensor } from "./tensors.js";

/** @implements {api.Model} */
export class Model {
  #instance;
  #seed;
  #selected;
  #context;
  #tensors;
  #staging;

  /**
   * @param {Instance} instance @param {string} name @param {bigint | undefined} seed
   * @param {Map<string, Model>} selected The module's functions that have a context already.
   */
  constructor(instance, name, seed, selected = new Map()) {
    const { exports, description } = instance;
    instance.check(
      exports.openContext(instance.storeText(name), +(seed !== undefined), seed ?? 0n),
    );
    this.#context = exports.created();
    const { functions, metadataKeys, metadataValues } = description;
    const info = functions.find((each) => each.name === name) ?? functions[0];
    this.function = info.name;
    this.functions = functions.map((each) => each.name);
    this.inputs = info.inputs;
    this.results = info.results;
    this.conditions = info.conditions;
    this.usesState = info.usesState !== 0;
    this.metadata = new Map(metadataKeys.map((key, i) => [key, metadataValues[i]]));
    this.variant = description.variant;
    this.#instance = instance;
    this.#seed = seed;
    this.#tensors = instance.createTensors(info.inputs.length);
    this.#staging = info.inputs.map(() => ({ address: 0, size: 0 }));
    this.#selected = selected.set(info.name, this);
  }

  /** @type {api.Model["run"]} */
  run(inputs, options) {
    const names = Object.keys(inputs ?? {});
    const ordered = this.inputs.map(({ name }) => {
      if (Object.hasOwn(inputs ?? {}, name)) return inputs[name];
      throw this.#misuse(`input '${name}' is missing`);
    });
    if (names.length > ordered.length) {
      const unknown = names.find((name) => !this.inputs.some((input) => input.name === name));
      throw this.#misuse(`there is no input '${unknown}'`);
    }
    // With no prototype, a result may have any name, such as "__proto__".
    const named = Object.create(null);
    const results = this.call(ordered, options);
    for (let i = 0; i < results.length; i++) named[this.results[i].name] = results[i];
    return named;
  }

  /** @type {api.Model["call"]} */
  call(inputs, options) {
    const instance = this.#instance;
    const { exports } = instance;
    if (!Array.isArray(inputs) || inputs.length !== this.inputs.length)
      throw this.#misuse(`the inputs must be a list of ${this.inputs.length}`);
    if (this.usesState && !options?.state)
      throw invalid(
        `function '${this.function}' keeps state; give it { state }, from model.state()`,
      );
    for (let i = 0; i < inputs.length; i++) {
      const tensor = this.#tensors + i * exports.tensorSize();
      writeTensor(instance, tensor, this.#staging[i], this.inputs[i], inputs[i]);
    }
    const state = options?.state ? State.addressOf(options.state, instance) : 0;
    let status;
    try {
      status = exports.run(this.#context, state, this.#tensors, inputs.length);
    } catch (cause) {
      instance.close(); // A trap leaves the runtime in the middle of its work.
      throw new PlumbError("INTERNAL", `the run was stopped by ${cause}`, { cause });
    }
    instance.check(status);
    return this.results.map((_, i) => readTensor(instance, exports.result(this.#context, i)));
  }

  /** @param {string} name @returns {Model} */
  select(name) {
    return this.#selected.get(name) ?? new Model(this.#instance, name, this.#seed, this.#selected);
  }

  /** @type {api.Model["state"]} */
  state(capacity) {
    const instance = this.#instance;
    if (!instance.description.variables.length)
      throw invalid("the model keeps no state; compile it with --state=INPUT=RESULT");
    const positions = capacity === undefined ? 0 : checkCount(capacity, 1, "a state's capacity");
    return new State(instance, instance.exports.createState(positions));
  }

  close() {
    this.#instance.close();
  }

  /** @param {string} fault */
  #misuse(fault) {
    return invalid(
      `${fault}; the model takes ${this.inputs.map(signature).join(", ") || "nothing"}`,
    );
  }
}
