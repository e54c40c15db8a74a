// Toasts, error messages and screen reader announcements.

import { h } from "./dom.js";
import { formatSentence } from "./format.js";
import { renderIcon } from "./icons.js";

const TOAST_DURATION_MS = 7000;

/** Announces a visual change to screen readers. */
export function announce(text) {
  document.querySelector("#announcer").textContent = text;
}

/** An error's message, with its `commands` set as code. */
export const renderErrorText = (error) =>
  formatSentence(error.message)
    .split("`")
    .map((part, index) => (index % 2 ? h("code", part) : part));

export function showToast(text, undo) {
  const notice = showNotice(h("div.toast", { role: "status" }, renderIcon("check"), h("span", text)));
  const onclick = () => runAction(undo).then(() => notice.remove());
  if (undo) notice.append(h("button", { onclick }, "Undo"));
}

/** Runs a user's action, and shows its error in a toast. Resolves to whether it succeeded. */
export async function runAction(action) {
  try {
    await action();
    return true;
  } catch (error) {
    showNotice(h("div.toast.failure", { role: "alert" }, renderIcon("alert"), h("span", renderErrorText(error))));
    if (!error.status) reportError(error);
    return false;
  }
}

function showNotice(notice) {
  document.querySelector(".toast")?.remove();
  // All that is outside an open dialog is inert.
  (document.querySelector("dialog[open]") ?? document.body).append(notice);
  setTimeout(() => notice.remove(), TOAST_DURATION_MS);
  return notice;
}
