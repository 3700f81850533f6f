/** @import * as api from "./plumb.js" */

/** In the order of `plumb_status`, from 1. */
export const STATUSES = /** @type {const} */ ([
  "INVALID_ARGUMENT",
  "INVALID_MODEL",
  "UNSUPPORTED",
  "IO_ERROR",
  "OUT_OF_MEMORY",
  "SIZE_MISMATCH",
  "INTERNAL",
  "TYPE_MISMATCH",
  "SHAPE_MISMATCH",
  "CHECK_FAILED",
  "NOT_FOUND",
  "CANCELLED",
  "DEVICE_ERROR",
  "STATE_FULL",
]);

/** @implements {api.PlumbError} */
export class PlumbError extends Error {
  name = "PlumbError";

  /** @param {api.Status} status @param {string} message @param {ErrorOptions} [options] */
  constructor(status, message, options) {
    super(message, options);
    this.status = status;
  }
}

/** @param {string} message */
export const invalid = (message) => new PlumbError("INVALID_ARGUMENT", message);
