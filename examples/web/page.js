// What the two halves of the page share.

/** @template {Element} T @param {string} selector @param {new () => T} Kind @param {ParentNode} parent */
export function find(selector, Kind, parent = document) {
  const element = parent.querySelector(selector);
  if (element instanceof Kind) return element;
  throw new Error(`the page has no ${selector}`);
}

/** Sets the length of an element's bar. @param {Element} element @param {number} share From 0 to 1. */
export function showShare(element, share) {
  element.setAttribute("style", `--share: ${100 * Math.max(share, 0)}%`);
}

/** @param {HTMLElement} status @param {string} reason */
export function showFailure(status, reason) {
  status.textContent = `The model could not run: ${reason}.`;
  status.classList.add("failed");
  status.role = "alert";
}
