// A submitted page's state and tags.

import { h } from "../lib/dom.js";
import { formatEnum, formatPercent } from "../lib/format.js";

const TONES = { Tagged: "good", Failed: "bad", Refused: "bad", Retrying: "warn", Untagged: "warn" };
const ORIGINS = {
  TAG_ORIGIN_APPLIED: "given with the page",
  TAG_ORIGIN_PUBLISHER: "the publisher’s category",
  TAG_ORIGIN_REVIEW: "reviewed",
  TAG_ORIGIN_MODEL: "predicted",
  TAG_ORIGIN_PHRASE: "named in the text",
  TAG_ORIGIN_TOPIC: "a topic",
};

export const isInProgress = ({ state }) => state === "INTAKE_STATE_QUEUED" || state === "INTAKE_STATE_TAGGING";

export function renderStateBadge(report) {
  const label = formatEnum(report.state);
  return h(`span.badge.${TONES[label] ?? "neutral"}`, isInProgress(report) && h("span.spinner"), label);
}

export const formatEvidenceWords = ({ words }) =>
  words
    .slice(0, 6)
    .map((word) => `“${word}”`)
    .join(", ");

/** `actions(tag)` may return buttons for each row. */
export function renderPageTags(tags, actions) {
  const renderRow = (tag) =>
    h(
      "li",
      h(tag.given ? "span.chip.strong" : "span.chip.rest", tag.name),
      h("span.bar-track", h(tag.given ? "span.bar.for" : "span.bar.plain", { "--size": tag.confidence })),
      h("span.figure", formatPercent(tag.confidence)),
      h(
        "span.hint",
        [tag.given ? ORIGINS[tag.origin] : "not given", formatEvidenceWords(tag)].filter(Boolean).join(": "),
      ),
      actions && h("span.buttons", actions(tag)),
    );
  return h("ul.page-tags", { "aria-label": "Tags" }, tags.map(renderRow));
}
