// A row of stars. It is one stop for Tab: the arrows choose, and Enter rates.

import { h } from "../lib/dom.js";
import { renderIcon } from "../lib/icons.js";

/** A star a point where the scale allows it, and otherwise five that span the scale. */
function getStarValues({ low, high }) {
  const starPerPoint = low >= 0 && low <= 1 && Number.isInteger(high) && high >= 3 && high <= 10;
  if (starPerPoint) return Array.from({ length: high }, (_, star) => star + 1);
  return [0, 1, 2, 3].map((star) => low + ((high - low) * star) / 4).concat(high);
}

export const formatRating = (value) => String(Number(value.toFixed(2)));

/** `onRate` gets null when the user presses the present rating again, to take it back. */
export function renderStars({ title, scale, rating, onRate, key }) {
  const values = getStarValues(scale);
  const focusIndex = Math.max(
    0,
    values.findLastIndex((value) => value <= rating),
  );
  const buttons = values.map((value, index) =>
    h(
      value <= rating ? "button.lit" : "button",
      {
        tabindex: index === focusIndex ? 0 : -1,
        title: value === rating ? "Take this rating back" : null,
        "aria-label": `${formatRating(value)} of ${scale.high}`,
        "aria-pressed": value === rating,
        "data-key": `${key} star ${index}`,
        onclick: () => onRate(value === rating ? null : value),
      },
      renderIcon("star"),
    ),
  );
  function onkeydown(event) {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    buttons[buttons.indexOf(event.target) + step]?.focus();
  }
  function onfocusin({ target }) {
    for (const button of buttons) button.tabIndex = button === target ? 0 : -1;
  }
  const exactRating = rating != null && !values.includes(rating) && h("span.figure", formatRating(rating));
  return h("div.stars", { role: "toolbar", "aria-label": `Rate ${title}`, onkeydown, onfocusin }, buttons, exactRating);
}
