// Ranks sentences as the query is typed. encoder.js does the work, so the page never stalls.
import { find, showFailure, showShare } from "./page.js";

const sentences = new Set([
  "The cat is asleep on the sofa.",
  "She ran the marathon in under three hours.",
  "Profile the code, then optimise the slowest loop.",
  "Simmer the tomatoes with garlic and basil.",
  "A compiler can speed up software without changing it.",
  "Heavy rain is expected over the weekend.",
  "The night train to Vienna leaves at nine.",
]);

const query = find("#query", HTMLInputElement);
const ranking = find("#ranking", HTMLElement);
const progress = find("#progress", HTMLProgressElement);
const status = find("#sentences-status", HTMLElement);
const encoder = new Worker("encoder.js", { type: "module" });

/** @type {Map<string, number>} */
let scores = new Map();
// The worker has one request at a time, so that fast typing builds no queue.
let isBusy = true;
let isStale = true;

function showRanking() {
  /** @param {string} sentence */
  const scoreOf = (sentence) => scores.get(sentence) ?? -1;
  const rows = [...sentences]
    .sort((a, b) => scoreOf(b) - scoreOf(a))
    .map((sentence) => {
      const row = find(
        "li",
        HTMLElement,
        document.importNode(find("#row", HTMLTemplateElement).content, true),
      );
      find(".text", HTMLElement, row).textContent = sentence;
      find(".score", HTMLElement, row).textContent =
        scores.get(sentence)?.toFixed(2).replace("-0.00", "0.00") ?? "";
      showShare(row, scoreOf(sentence));
      find("button", HTMLElement, row).addEventListener("click", () => {
        sentences.delete(sentence);
        showRanking();
      });
      return row;
    });
  ranking.replaceChildren(...rows);
  ranking.classList.toggle("ranked", scores.size > 0);
}

function requestScores() {
  isStale = isBusy;
  if (!isBusy) encoder.postMessage({ query: query.value, sentences: [...sentences] });
  isBusy = true;
  ranking.ariaBusy = "true";
}

/** @param {number} bytes */
const megabytes = (bytes) => (bytes / 1e6).toFixed(1);

/** @param {string} reason */
function fail(reason) {
  encoder.terminate();
  progress.hidden = true;
  showFailure(status, reason);
}

encoder.addEventListener("error", (event) => fail(event.message ?? "its worker did not start"));
encoder.addEventListener(
  "message",
  (/** @type {MessageEvent<import("./encoder.js").Message>} */ { data }) => {
    if (data.kind === "failure") return fail(data.reason);
    if (data.kind === "progress") {
      Object.assign(progress, { max: data.total, value: data.loaded });
      status.textContent = `Loading the weights: ${megabytes(data.loaded)} of ${megabytes(data.total)} MB`;
      return;
    }
    progress.hidden = true;
    if (data.kind === "scores") {
      scores = data.scores;
      status.textContent = `The model is ${megabytes(progress.max)} MB. Your ${data.tokens} tokens took ${data.milliseconds.toFixed(0)} ms.`;
      showRanking();
    }
    isBusy = false;
    ranking.ariaBusy = "false";
    if (isStale) requestScores();
  },
);

query.addEventListener("input", requestScores);
find("#add", HTMLElement).addEventListener("submit", (event) => {
  event.preventDefault();
  const input = find("#sentence", HTMLInputElement);
  if (input.value.trim()) sentences.add(input.value.trim());
  input.value = "";
  showRanking();
  requestScores();
});
showRanking();
