// Classifies a digit as it is drawn. The model is so small that it runs on the page's own thread.
import { find, showFailure, showShare } from "./page.js";
import { load } from "./plumb.js";

/** @typedef {{x: number, y: number}} Point Both go from 0 to 1 across the pad. */

// The model was trained on digits that fill the height of a 32 by 32 bitmap and about 20 of its
// columns, in a thick pen. Each of its 8 by 8 inputs is the share of ink in 4 by 4 of those pixels.
const BITMAP = 32;
const DIGIT_WIDTH = 21;
const PEN = 6;
const SIDE = 8;
const BLOCK = BITMAP / SIDE;

const pad = find("#pad", HTMLCanvasElement);
const status = find("#digits-status", HTMLElement);
const padInk = contextOf(pad);
const seenInk = contextOf(find("#seen", HTMLCanvasElement));
const bitmap = contextOf(
  Object.assign(document.createElement("canvas"), { width: BITMAP, height: BITMAP }),
);

/** @type {Point[][]} */
let strokes = [];
/** @type {import("./plumb.js").Model | undefined} */
let model;

/** @param {HTMLCanvasElement} canvas */
function contextOf(canvas) {
  const context = canvas.getContext("2d", { willReadFrequently: true });
  if (!context) throw new Error("this browser cannot draw");
  return context;
}

/**
 * @param {CanvasRenderingContext2D} context @param {number} lineWidth
 * @param {(point: Point) => [number, number]} place
 */
function drawStrokes(context, lineWidth, place) {
  const strokeStyle = getComputedStyle(pad).color;
  Object.assign(context, { strokeStyle, lineWidth, lineCap: "round", lineJoin: "round" });
  context.clearRect(0, 0, context.canvas.width, context.canvas.height);
  context.beginPath();
  for (const stroke of strokes) {
    context.moveTo(...place(stroke[0]));
    for (const point of stroke) context.lineTo(...place(point));
  }
  context.stroke();
}

/** @param {number[]} values */
function rangeOf(values) {
  const min = values.reduce((a, b) => Math.min(a, b), 1);
  const max = values.reduce((a, b) => Math.max(a, b), 0);
  return { middle: (min + max) / 2, extent: Math.max(max - min, 0.01) };
}

/** Draws the strokes again as the training set has them, whatever their size and place. */
function toImage() {
  const xs = rangeOf(strokes.flat().map(({ x }) => x));
  const ys = rangeOf(strokes.flat().map(({ y }) => y));
  const yScale = (BITMAP - PEN) / Math.max(ys.extent, xs.extent / 2);
  const xScale = Math.min(yScale, (DIGIT_WIDTH - PEN) / xs.extent);
  drawStrokes(bitmap, PEN, ({ x, y }) => [
    BITMAP / 2 + (x - xs.middle) * xScale,
    BITMAP / 2 + (y - ys.middle) * yScale,
  ]);
  const { data } = bitmap.getImageData(0, 0, BITMAP, BITMAP);
  const image = new Float32Array(SIDE * SIDE);
  for (let y = 0; y < BITMAP; y++) {
    for (let x = 0; x < BITMAP; x++) {
      const opacity = data[4 * (y * BITMAP + x) + 3] / 255;
      image[Math.floor(y / BLOCK) * SIDE + Math.floor(x / BLOCK)] += opacity / BLOCK ** 2;
    }
  }
  return image;
}

/** @param {Float32Array} image */
function showImage(image) {
  seenInk.clearRect(0, 0, SIDE, SIDE);
  seenInk.fillStyle = getComputedStyle(pad).color;
  for (const [i, opacity] of image.entries()) {
    seenInk.globalAlpha = Math.min(opacity, 1);
    seenInk.fillRect(i % SIDE, Math.floor(i / SIDE), 1, 1);
  }
}

/** @param {Float32Array} image */
function classify(image) {
  if (!model || !strokes.length) return [];
  const { probabilities } = model.run({ image: { data: image, shape: [1, 1, SIDE, SIDE] } });
  return [.../** @type {Float32Array} */ (probabilities.data)];
}

function update() {
  drawStrokes(padInk, pad.width / 18, ({ x, y }) => [x * pad.width, y * pad.height]);
  find("#hint", HTMLElement).hidden = strokes.length > 0;
  const image = toImage();
  showImage(image);
  const probabilities = classify(image);
  const best = probabilities.indexOf(Math.max(...probabilities));
  find("#guess", HTMLOutputElement).value = best < 0 ? "" : `${best}`;
  for (const [digit, bar] of document.querySelectorAll("#probabilities li").entries())
    showShare(bar, probabilities[digit] ?? 0);
}

/** @param {PointerEvent} event */
function extendStroke(event) {
  if (!event.isPrimary || !pad.hasPointerCapture(event.pointerId)) return;
  strokes.at(-1)?.push({ x: event.offsetX / pad.clientWidth, y: event.offsetY / pad.clientHeight });
  update();
}

pad.addEventListener("pointerdown", (event) => {
  if (!event.isPrimary || event.button) return;
  pad.setPointerCapture(event.pointerId);
  strokes.push([]);
  extendStroke(event);
});
pad.addEventListener("pointermove", extendStroke);
find("#clear", HTMLElement).addEventListener("click", () => {
  strokes = [];
  update();
});
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", update);

try {
  let bytes = 0;
  model = await load("digits.plumb", {
    onProgress: ({ total }) => {
      bytes = total;
    },
  });
  status.textContent = `The model is ${Math.round(bytes / 1e3)} KB, and runs on the page's thread.`;
  update();
} catch (error) {
  showFailure(status, Object(error).message);
}
