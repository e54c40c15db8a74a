// One tag of the profile: its drag handle, its slider, and the ratings behind it.

import { setChildren, h } from "../lib/dom.js";
import { formatSigned } from "../lib/format.js";
import { renderIcon } from "../lib/icons.js";
import { showToast } from "../lib/notices.js";
import { formatRating } from "./stars.js";
import { createWeightSlider } from "./weight-slider.js";

const SOURCES = { WEIGHT_SOURCE_SET: "yours", WEIGHT_SOURCE_STATED: "interest" };

export const buildSetEdit = (tag, weight) => ({ tag, action: "EDIT_ACTION_SET", weight });

const formatEvidenceRating = ({ rating }) => (rating == null ? "" : `${formatRating(rating)}★`);

function renderEvidence({ evidence, learnedWeight, source }) {
  const renderEntry = (entry) =>
    h(
      "li",
      h("span", entry.title || entry.itemId, !entry.hasTag && h("small", " (by who else likes it)")),
      h("span.figure", formatEvidenceRating(entry) || "chosen"),
    );
  const learned = source in SOURCES ? `Your feedback alone returns ${formatSigned(learnedWeight)}` : "Learned";
  if (!evidence.length) return h("p.hint", "None of your ratings bears on this tag.");
  return [h("p.hint", `${learned}, mostly from:`), h("ul.evidence", evidence.map(renderEntry))];
}

/** `update(tag)` updates the row and returns it. */
export function createTagRow(session, edit) {
  let tag;
  const figure = h("span.figure");
  const slider = createWeightSlider({
    onSlide(weight) {
      setChildren(figure, formatSigned(weight));
      session.preview([buildSetEdit(tag.name, weight)]);
    },
    onCommit: (weight) => edit(buildSetEdit(tag.name, weight)),
  });
  async function applyAction(action, confirmation) {
    if ((await edit({ tag: tag.name, action })) && confirmation)
      showToast(`${confirmation} ${tag.name}`, () => session.undo());
  }
  const renderButton = (symbol, label, title, action, confirmation) =>
    h(
      "button.small",
      { title, onclick: () => applyAction(action, confirmation), "data-key": `${tag.id} ${label}` },
      renderIcon(symbol),
      label,
    );

  const dragHandle = h("button.bare.grip", { "aria-describedby": "reorder-help" }, renderIcon("grip"));
  const details = h("div.tag-details", { hidden: true });
  const opener = h("button.tag-name", { "aria-expanded": false, onclick: toggle });
  const row = h("li.tag-row", dragHandle, opener, slider.element, figure, details);

  function toggle() {
    opener.ariaExpanded = details.hidden;
    details.hidden = !details.hidden;
  }

  function update(latest) {
    tag = latest;
    row.dataset.row = tag.id;
    row.style.translate = ""; // A dropped row is animated from its drop position.
    dragHandle.ariaLabel = `Move ${tag.name}`;
    if (slider.update(tag.weight, `Weight of ${tag.name}`)) setChildren(figure, formatSigned(tag.weight));
    const evidenceSummary = tag.evidence
      .map((entry) => `${formatEvidenceRating(entry)} ${entry.title || entry.itemId}`)
      .join(", ");
    const source = tag.source in SOURCES && [h("span.badge.accent", SOURCES[tag.source]), " "];
    setChildren(
      opener,
      h("span.tag-title", h("b", { title: tag.name }, tag.name), renderIcon("chevron")),
      h("small", source, h("span", { "aria-hidden": true }, evidenceSummary)),
    );
    setChildren(
      details,
      renderEvidence(tag),
      h(
        "div.buttons",
        renderButton("close", "Remove", "The tag counts for nothing", "EDIT_ACTION_REMOVE", "Removed"),
        renderButton("block", "Block", "Nothing with this tag is recommended", "EDIT_ACTION_BLOCK", "Blocked"),
        tag.source === "WEIGHT_SOURCE_SET" &&
          renderButton("undo", "Reset", "Back to the learned weight", "EDIT_ACTION_RESET"),
      ),
    );
    return row;
  }

  return { update };
}
