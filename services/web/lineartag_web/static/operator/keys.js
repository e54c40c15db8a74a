import { access } from "../lib/api.js";
import { openFormDialog, openDialog } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { capitalize, formatNumber } from "../lib/format.js";
import { renderField, renderSelect } from "../lib/forms.js";
import { createRemoteView } from "../lib/remote.js";
import { renderHeading } from "../components/heading.js";
import { renderActionButton, renderTable, renderTime, renderTwoLines } from "./table.js";

const SCOPES = [
  ["SCOPE_READ", "Read: lists, profiles and the catalogue"],
  ["SCOPE_WRITE", "Write: also feedback, edits and items"],
  ["SCOPE_ADMIN", "Admin: everything"],
];

async function createKey() {
  let createdKey;
  await openFormDialog({
    title: "Create a key",
    body: [
      renderField(
        "Name",
        h("input", { name: "name", required: true, maxlength: 255, placeholder: "Who or what holds it" }),
      ),
      renderField("Scope", renderSelect({ name: "scope" }, SCOPES)),
      renderField(
        "Calls a second",
        h("input", { name: "limit", type: "number", min: 1, max: 1e9, placeholder: "No limit" }),
      ),
    ],
    action: "Create",
    submit: async ({ name, scope, limit }) =>
      (createdKey = await access.CreateKey({ name: name.trim(), scope, rateLimit: Number(limit) })),
  });
  if (!createdKey) return;
  const secret = h("input.secret", { value: createdKey.secret, readonly: true });
  openDialog("Copy the key now", h("div.stack", h("p", "It cannot be shown again."), renderField("Secret", secret)));
  secret.focus();
  secret.select();
}

const revokeKey = ({ id, name }, isOwn) =>
  openFormDialog({
    title: "Revoke this key?",
    body: h("p", h("b", name), " and its tokens stop working within 5 seconds.", isOwn && " You will be signed out."),
    action: "Revoke",
    danger: true,
    submit: () => access.RevokeKey({ id }),
  });

export function renderKeysScreen(parameters, { keyId }) {
  const columns = {
    Key: ({ id, name }) =>
      renderTwoLines([h("b", name), " ", id === keyId && h("span.badge.accent", "This browser")], id),
    Scope: ({ scope }) => capitalize(scope.slice("SCOPE_".length).toLowerCase()),
    Limit: ({ rateLimit }) => (rateLimit ? `${formatNumber(rateLimit)} a second` : "None"),
    Created: (key) => renderTime(key.createTime),
    Expires: (key) => (key.expireTime ? renderTime(key.expireTime) : "Never"),
    Actions: (key) =>
      renderActionButton(
        "Revoke",
        `${key.name} ${key.id}`,
        async () => (await revokeKey(key, key.id === keyId)) && view.reload(),
      ),
  };
  const view = createRemoteView({
    read: () => access.ListKeys(),
    render: ({ keys }) => renderTable("Keys", keys, columns),
  });
  const createButton = h("button.primary", { onclick: () => createKey().then(() => view.reload()) }, "Create a key");
  return [
    renderHeading("Keys", "Give each backend a key of its own, with the least scope that will do.", createButton),
    h("div.panel", view.element),
  ];
}
