// The rating and wish list controls. In a list of recommendations, `getAttribution()` returns { listId, modelVersion }.

import { h } from "../lib/dom.js";
import { getTitle } from "../lib/format.js";
import { renderIcon } from "../lib/icons.js";
import { runAction, showToast } from "../lib/notices.js";
import { formatRating, renderStars } from "./stars.js";

export function renderRatingStars(session, item, { key = item.id, getAttribution } = {}) {
  const rating = session.ratings.get(item.id);
  async function onRate(value) {
    await session.rate(item, value, getAttribution?.());
    // The item leaves such a list, and so the stars cannot show what happened.
    if (getAttribution && value != null)
      showToast(`Rated ${getTitle(item)} ${formatRating(value)}`, () => session.rate(item, rating));
  }
  return renderStars({
    title: getTitle(item),
    scale: session.scale,
    rating,
    key,
    onRate: (value) => runAction(() => onRate(value)),
  });
}

export function renderWishButton(session, item, { key = item.id, getAttribution } = {}) {
  const saved = session.wishes.has(item.id);
  async function toggle() {
    await session.wish(item, !saved, getAttribution?.());
    const text = saved ? `Took ${getTitle(item)} off your wish list` : `Saved ${getTitle(item)} to your wish list`;
    showToast(text, () => session.wish(item, saved));
  }
  return h(
    saved ? "button.small.wish.saved" : "button.small.wish",
    { onclick: () => runAction(toggle), "data-key": `${key} wish` },
    renderIcon("bookmark"),
    saved ? "Remove" : "Save",
    h("span.unseen", ` ${getTitle(item)}`),
  );
}
