import { recommender } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { formatNumber } from "../lib/format.js";
import { renderSearchBox } from "../lib/forms.js";
import { renderEmptyState, createPagedView } from "../lib/remote.js";
import { renderHeading } from "../components/heading.js";
import { renderTable } from "./table.js";
import { renderTagActions, renderTagCell } from "./tag-actions.js";

export function renderTagsScreen() {
  let prefix = "";
  const renderEmpty = () =>
    prefix
      ? renderEmptyState("search", "No tag begins so", "Try another word.")
      : renderEmptyState(
          "tag",
          "No tags yet",
          "They come with items, or from ",
          h("code", "lineartag import tags"),
          ".",
        );
  const columns = {
    Tag: renderTagCell,
    "Items #": (tag) => formatNumber(tag.itemCount),
    Actions: (tag) => renderTagActions(tag, view.reload),
  };
  const view = createPagedView({
    method: (page) => (prefix ? recommender.CompleteTag({ ...page, prefix }) : recommender.ListTags(page)),
    request: () => ({ pageSize: 50 }),
    field: "tags",
    render: (tags) => (tags.length ? renderTable("Tags", tags, columns) : renderEmpty()),
  });
  const search = renderSearchBox("Find a tag", (text) => {
    prefix = text;
    view.restart();
  });
  return [renderHeading("Tags", "Every tag that items and profiles can have."), search, h("div.panel", view.element)];
}
