// Renaming and merging, for the list of tags and for the tagger's dictionary.

import { recommender } from "../lib/api.js";
import { openFormDialog } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { renderField } from "../lib/forms.js";
import { createTagBox } from "../components/tag-box.js";
import { renderActionButton, renderTwoLines } from "./table.js";

const renameTag = (name) =>
  openFormDialog({
    title: `Rename ${name}`,
    body: [
      renderField("New name", h("input", { name: "newName", value: name, required: true, autocomplete: "off" })),
      h("p.hint", "Users’ edits follow the tag, and the old name stays as a synonym."),
    ],
    action: "Rename",
    submit: ({ newName }) => recommender.WriteTags({ tags: [{ name, newName }] }),
  });

const mergeTag = (name) =>
  openFormDialog({
    title: `Merge ${name}`,
    body: [
      h("p", "The other tag gains this one’s items, its users’ edits and its name. ", h("b", "This cannot be undone.")),
      renderField("Merge into", createTagBox({ name: "target", required: true })),
    ],
    action: "Merge",
    danger: true,
    submit: ({ target }) => recommender.MergeTags({ merges: [{ sources: [name], target }] }),
  });

export const renderTagActions = ({ id, name }, reload) => [
  renderActionButton("Rename", name, async () => (await renameTag(name)) && reload(), id),
  renderActionButton("Merge", name, async () => (await mergeTag(name)) && reload(), id),
];

export const renderTagCell = ({ name, synonyms }) =>
  renderTwoLines(h("b", name), synonyms.length > 0 && `also ${synonyms.join(", ")}`);
