// What each script in these tests starts with.
import assert from "node:assert/strict";
import fs from "node:fs";
import { load, PlumbError } from "../../build/wasm32/web/plumb.js";

export { assert, fs, load };

/** The action must fail with this status, and with each of the words in its message. */
export function refuses(action, status, ...words) {
  return assert.rejects(
    async () => action(),
    (error) => {
      assert.ok(error instanceof PlumbError, error);
      assert.equal(error.status, status, error.message);
      for (const word of words) assert.ok(error.message.includes(word), error.message);
      return true;
    },
  );
}
