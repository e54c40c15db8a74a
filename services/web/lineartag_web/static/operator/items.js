// Finding an item by its id, title or tag.

import { ignoreNotFound, recommender } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { renderSearchBox } from "../lib/forms.js";
import { renderEmptyState, createPagedView } from "../lib/remote.js";
import { renderHeading } from "../components/heading.js";
import { renderChips, getTagNames } from "../components/items.js";
import { renderItemDetails } from "./item-details.js";
import { renderItemLink, renderTable, renderTwoLines } from "./table.js";

const INCLUDE_ALL = { includeHidden: true, includeExpired: true };

async function findItems({ query, ...page }) {
  if (!query) return recommender.ListItems({ ...page, filter: INCLUDE_ALL });
  const [{ item }, { recommendations, nextPageToken }] = await Promise.all([
    page.pageToken ? {} : recommender.GetItem({ id: query }).catch(ignoreNotFound({})),
    recommender.SearchItems({ ...page, query, options: { filter: INCLUDE_ALL, maxReasons: 0 } }),
  ]);
  const matches = recommendations.map((recommendation) => recommendation.item).filter(({ id }) => id !== query);
  return { items: item ? [item, ...matches] : matches, nextPageToken };
}

function renderItemSearch() {
  let query = "";
  const renderEmpty = () =>
    query
      ? renderEmptyState("search", "Nothing matches", "Try fewer words, or the item’s whole id.")
      : renderEmptyState(
          "inbox",
          "No items yet",
          "Subscribe to a feed, or load a catalogue with ",
          h("code", "lineartag import items"),
          ".",
        );
  const columns = {
    Item: ({ id, title, hidden }) =>
      renderTwoLines([renderItemLink(id, title), " ", hidden && h("span.badge.warn", "Hidden")], title && id),
    Tags: (item) => renderChips(getTagNames(item), 4),
  };
  const view = createPagedView({
    method: findItems,
    request: () => ({ query, pageSize: 20 }),
    field: "items",
    render: (items) => (items.length ? renderTable("Items", items, columns) : renderEmpty()),
  });
  const search = renderSearchBox("Find an item by id, title or tag", (text) => {
    query = text;
    view.restart();
  });
  return [
    renderHeading("Items", "The whole catalogue, with what is hidden or expired."),
    search,
    h("div.panel", view.element),
  ];
}

export const renderItemsScreen = (parameters) =>
  parameters.get("id") ? renderItemDetails(parameters.get("id")) : renderItemSearch();
