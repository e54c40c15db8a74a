// The tags that the tagger may assign.

import { tagging } from "../lib/api.js";
import { openFormDialog } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { formatEnum, formatNumber } from "../lib/format.js";
import { renderField, renderSearchBox } from "../lib/forms.js";
import { showToast } from "../lib/notices.js";
import { renderEmptyState, createPagedView } from "../lib/remote.js";
import { renderHeading } from "../components/heading.js";
import { renderActionButton, renderTable } from "./table.js";
import { renderTagActions, renderTagCell } from "./tag-actions.js";

const isKept = ({ status }) => status === "DICTIONARY_STATUS_KEPT";
const editEntry = (tag, verb) => tagging.EditDictionary({ edits: [{ tag, action: `DICTIONARY_ACTION_${verb}` }] });

const addTag = () =>
  openFormDialog({
    title: "Add a tag",
    body: [
      renderField("Name", h("input", { name: "tag", required: true, autocomplete: "off" })),
      h("p.hint", "The stored pages that speak of it get it too."),
    ],
    action: "Add",
    submit: ({ tag }) => editEntry(tag, "ADD").then(() => showToast(`Added ${tag}`)),
  });

export function renderDictionaryScreen() {
  let query = "";
  const renderEmpty = () =>
    query
      ? renderEmptyState("search", "No entry has these letters", "Try fewer, or add the tag.")
      : renderEmptyState(
          "tag",
          "The dictionary is empty",
          "It fills from tagged pages and users’ interests. You can also add a tag.",
        );
  const renderToggle = (entry) =>
    renderActionButton(isKept(entry) ? "Exclude" : "Keep", entry.name, () =>
      editEntry(entry.name, isKept(entry) ? "EXCLUDE" : "ADD").then(() => view.reload()),
    );
  const columns = {
    Tag: renderTagCell,
    Status: (entry) => h(isKept(entry) ? "span.badge.good" : "span.badge", formatEnum(entry.status)),
    From: ({ sources }) => sources.map(formatEnum).join(", "),
    "Trusted pages #": (entry) => formatNumber(entry.trustedPageCount),
    "Predicted pages #": (entry) => formatNumber(entry.predictedPageCount),
    "Users #": (entry) => formatNumber(entry.userCount),
    Actions: (entry) => [entry.id && renderTagActions(entry, view.reload), renderToggle(entry)],
  };
  const view = createPagedView({
    method: tagging.ListDictionary,
    request: () => ({ query, pageSize: 50 }),
    field: "entries",
    render: (entries) => (entries.length ? renderTable("Dictionary", entries, columns) : renderEmpty()),
    getPollSeconds: () => 5,
  });
  const button = h("button.primary", { onclick: async () => (await addTag()) && view.reload() }, "Add a tag");
  return [
    renderHeading("Dictionary", "The tags that the tagger returns to pages, and those that it has pruned.", button),
    renderSearchBox("Find an entry", (text) => {
      query = text;
      view.restart();
    }),
    h("div.panel", view.element),
  ];
}
