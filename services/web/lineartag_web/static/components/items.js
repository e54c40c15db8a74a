// The item components that both pages use.

import { h } from "../lib/dom.js";
import { getTitle } from "../lib/format.js";

/** A placeholder for the item's image, which is on another site and so is never loaded. */
export function renderCover(item) {
  const title = getTitle(item);
  // From teal round to red: the hues between have poor contrast at this lightness.
  const hue = 170 + [...item.id].reduce((hash, letter) => (hash * 131 + letter.codePointAt(0)) % 211, 7);
  const initial = title.replace(/^(the|an?) /i, "").match(/[\p{L}\p{N}]/u)?.[0] ?? "·";
  return h("span.cover", { "--hue": hue, "aria-hidden": true }, initial.toUpperCase());
}

export function renderChips(names, maxCount = Infinity) {
  if (!names.length) return null;
  const omittedCount = names.length - maxCount;
  const shown = names.slice(0, maxCount).map((name) => h("li.chip", name));
  return h("ul.chips", { "aria-label": "Tags" }, shown, omittedCount > 0 && h("li.chip.rest", `+${omittedCount}`));
}

export const getTagNames = (item) => item.tags.map((tag) => tag.name);
