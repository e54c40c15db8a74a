// Signed quantities as labelled bars: an item's reasons, and a profile's tags.

import { h } from "../lib/dom.js";
import { formatCount, formatSigned } from "../lib/format.js";
import { renderIcon } from "../lib/icons.js";

const LABEL_FORMATTERS = {
  REASON_KIND_HISTORY: (title) => `from ${title}`,
  REASON_KIND_REMAINDER: (label) => formatCount(label.replace(/\D/g, ""), "smaller reason"),
};

const isDetail = ({ kind }) => kind === "REASON_KIND_TAG" || kind === "REASON_KIND_HISTORY";

export const getMaxMagnitude = (values) => values.reduce((max, value) => Math.max(max, Math.abs(value)), 0) || 1;

function renderBar({ label, title, value, scale, plain = false, key }) {
  const tone = value < 0 ? "against" : plain ? "plain" : "for";
  return h(
    "li",
    { title, "data-row": key },
    h("span.bar-label", label),
    h("span.bar-track", h(`span.bar.${tone}`, { "--size": Math.abs(value) / scale })),
    h("span.figure", formatSigned(value)),
  );
}

/** `scale` is the contribution that fills a bar, so that one list's bars can be compared. */
export function renderReasonBars(reasons, scale = getMaxMagnitude(reasons.map((reason) => reason.contribution))) {
  const rows = reasons.map(({ kind, label, contribution: value }) => {
    if (kind === "REASON_KIND_TAG")
      return renderBar({ label: [renderIcon("tag"), h("b", label)], title: label, value, scale });
    const text = LABEL_FORMATTERS[kind]?.(label) ?? label;
    return renderBar({ label: text, title: text, value, scale, plain: true });
  });
  return h("ul.bars", { "aria-label": "Reasons" }, rows);
}

/** A full explanation's largest tags and past items, with the rest as one line. It still adds up to the score. */
export function truncateReasons(reasons, count) {
  const details = reasons.filter(isDetail).sort((a, b) => Math.abs(b.contribution) - Math.abs(a.contribution));
  const rest = details.splice(count);
  const contribution = rest.reduce((sum, reason) => sum + reason.contribution, 0);
  const remainder = rest.length ? [{ kind: "REASON_KIND_REMAINDER", label: `${rest.length}`, contribution }] : [];
  return [...details, ...remainder, ...reasons.filter((reason) => !isDetail(reason))];
}

/** A profile's tags on each side, strongest first. */
export const splitTagsBySign = ({ tags }) => ({
  liked: tags.filter((tag) => tag.weight >= 0),
  disliked: tags.filter((tag) => tag.weight < 0).reverse(),
});

export function renderProfileBars(profile) {
  const scale = getMaxMagnitude(profile.tags.map((tag) => tag.weight));
  const renderRow = ({ id, name, weight }) =>
    renderBar({ label: h("b", name), title: name, value: weight, scale, key: id });
  const renderSide = (heading, tags) => [
    h("h3.eyebrow", heading),
    tags.length ? h("ol.bars.roomy", { "aria-label": heading }, tags.map(renderRow)) : h("p.hint", "None yet."),
  ];
  const { liked, disliked } = splitTagsBySign(profile);
  return [renderSide("Likes", liked), renderSide("Dislikes", disliked)];
}
