import { h } from "../lib/dom.js";
import { getTitle } from "../lib/format.js";
import { renderChips, renderCover, getTagNames } from "../components/items.js";
import { renderRatingStars, renderWishButton } from "./item-actions.js";
import { openItem } from "./item-dialog.js";

export const renderTitleButton = (session, item, { key = item.id, getAttribution } = {}) =>
  h(
    "button.title",
    { onclick: () => openItem(session, item, getAttribution), "data-key": `${key} title` },
    getTitle(item),
  );

function renderCard(session, item, index) {
  const options = { key: index };
  return h(
    session.ratings.has(item.id) ? "li.card.rated" : "li.card",
    h(
      "div.card-head",
      renderCover(item),
      h("div", h("h3", renderTitleButton(session, item, options)), renderChips(getTagNames(item), 5)),
    ),
    item.summary && h("p.summary", item.summary),
    h("div.card-foot", renderRatingStars(session, item, options), renderWishButton(session, item, options)),
  );
}

export const renderItemGrid = (session, items, label) =>
  h(
    "ul.grid",
    { "aria-label": label },
    items.map((item, index) => renderCard(session, item, index)),
  );
