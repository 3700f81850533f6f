#!/usr/bin/env node
// Stands in for plumb-run-module, through the ES module in build/wasm32/web. With --seconds it then
// repeats the run for that long, and prints the variant and the least time in milliseconds.
import { parseArgs } from "node:util";
import { setFlagsFromString } from "node:v8";
import { load, PlumbError } from "../../build/wasm32/web/plumb.js";
import { readInput, writeTensor } from "./tensor_files.js";

if (process.version.startsWith("v20.")) setFlagsFromString("--experimental-wasm-relaxed-simd");

const one = { type: "string" };
const many = { type: "string", multiple: true, default: [] };
const { values: flags } = parseArgs({
  options: {
    module: one,
    device: one,
    function: one,
    variant: one,
    seed: one,
    seconds: one,
    input: many,
    output: many,
  },
});

function leastTime(run, seconds) {
  let least = Infinity;
  // An engine's first runs are in its baseline compiler's code, so a few are never enough.
  for (
    let runs = 0, end = performance.now() + 1000 * seconds;
    runs < 5 || performance.now() < end;
    runs++
  ) {
    const start = performance.now();
    run();
    least = Math.min(least, performance.now() - start);
  }
  return least;
}

try {
  const seed = flags.seed && BigInt(flags.seed);
  const model = await load(flags.module, {
    function: flags.function,
    variant: flags.variant,
    seed,
  });
  const inputs = flags.input.map((text, i) => readInput(text, model.inputs[i]?.type));
  const options = model.usesState ? { state: model.state() } : {};
  const results = model.call(inputs, options);
  for (const [i, output] of flags.output.entries()) writeTensor(output.slice(1), results[i]);
  if (flags.seconds) {
    const min_ms = leastTime(() => model.call(inputs, options), Number(flags.seconds));
    console.log(JSON.stringify({ variant: model.variant, min_ms }));
  }
} catch (error) {
  if (!(error instanceof PlumbError) || error.status === "INTERNAL") throw error;
  console.error(`run_module.js: ${error.message}`);
  process.exitCode = 2;
}
