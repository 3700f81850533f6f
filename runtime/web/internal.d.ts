// The types that the loader's files share. A user needs only plumb.d.ts.
import type { TensorInfo } from "./plumb.js";

/** The exports of plumb-runtime.wasm. Those from bindings/ take and give numbers and addresses. */
export type Exports = {
  memory: WebAssembly.Memory;
  __indirect_function_table: WebAssembly.Table;
  __stack_pointer: WebAssembly.Global;
} & Record<Binding, (...values: (number | bigint)[]) => number>;

type Binding =
  | "message"
  | "created"
  | "allocate"
  | "release"
  | "moduleSize"
  | "findImage"
  | "open"
  | "openContext"
  | "run"
  | "result"
  | `${"create" | "copy" | "destroy" | "truncate" | "reset"}State`
  | `state${"Length" | "Capacity"}`
  | `${"get" | "set"}Variable`
  | `set${"Tensor" | "Dimension"}`
  | `tensor${"Size" | "Type" | "Rank" | "Dimension" | "Data" | "Length"}`
  | "widen"
  | "narrow";

/** What bindings/describe.c builds. */
export interface Description {
  variant: string;
  metadataKeys: string[];
  metadataValues: string[];
  variables: TensorInfo[];
  functions: FunctionInfo[];
}

export interface FunctionInfo {
  name: string;
  inputs: TensorInfo[];
  results: TensorInfo[];
  conditions: string[];
  usesState: number;
}

/** A file that is arriving. */
export interface Download {
  name: string;
  chunks: AsyncGenerator<Uint8Array, void>;
}

/** Memory of the instance's that is used again from call to call. */
export interface Staging {
  address: number;
  size: number;
}
