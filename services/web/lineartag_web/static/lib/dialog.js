// Modal dialogs. The browser's own element traps the focus and closes on Escape.

import { setChildren, h, generateId, restoreFocus } from "./dom.js";
import { renderIcon } from "./icons.js";
import { renderErrorText } from "./notices.js";

export function openDialog(title, content, kind = "narrow") {
  const opener = document.activeElement;
  const id = generateId();
  const close = () => dialog.close();
  const dialog = h(
    `dialog.${kind}`,
    { "aria-labelledby": id, closedby: "any" },
    h(
      "div.dialog-head",
      h("h2", { id }, title),
      h("button.bare", { onclick: close, "aria-label": "Close" }, renderIcon("close")),
    ),
    content,
  );
  addEventListener("hashchange", close);
  dialog.addEventListener("close", () => {
    removeEventListener("hashchange", close);
    dialog.remove();
    if (!opener.isConnected) restoreFocus(document.querySelector("main"), opener);
  });
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/** Opens a form, which stays open and shows the error if `submit` fails. Resolves to whether it was submitted. */
export function openFormDialog({ title, body, action, dismissLabel = "Cancel", danger = false, submit }) {
  const errorMessage = h("p.problem", { role: "alert" });
  async function onsubmit(event) {
    event.preventDefault();
    try {
      await submit(Object.fromEntries(new FormData(event.target)));
      dialog.close("done");
    } catch (error) {
      setChildren(errorMessage, renderErrorText(error));
    }
  }
  const cancel = h("button", { type: "button", onclick: () => dialog.close() }, dismissLabel);
  const confirm = h(danger ? "button.danger" : "button.primary", action);
  const dialog = openDialog(
    title,
    h("form.stack", { onsubmit }, body, errorMessage, h("div.buttons", cancel, confirm)),
  );
  (dialog.querySelector("input, select") ?? cancel).focus();
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.returnValue === "done")));
}
