import { ignoreNotFound, recommender, tagging } from "../lib/api.js";
import { renderExternalLink, setChildren, h } from "../lib/dom.js";
import { formatEnum, getTitle } from "../lib/format.js";
import { renderField, renderInlineForm } from "../lib/forms.js";
import { runAction } from "../lib/notices.js";
import { renderEmptyState, createRemoteView } from "../lib/remote.js";
import { buildRoute } from "../lib/router.js";
import { createExplanationView } from "../components/explanation.js";
import { renderHeading, renderPanel } from "../components/heading.js";
import { renderChips, getTagNames } from "../components/items.js";
import { renderPageTags } from "../components/pages.js";
import { renderFeedbackList } from "./feedback.js";
import { renderTime } from "./table.js";
import { renderReviewButtons } from "./review-buttons.js";

function renderProperties(item) {
  const properties = [
    ["Id", item.id],
    ["Summary", item.summary],
    ...item.urls.map((url) => ["Address", renderExternalLink(url)]),
    ["Language", item.language],
    ["Published", item.publishTime && renderTime(item.publishTime)],
    ["Expires", item.expireTime && renderTime(item.expireTime)],
    ["Page", item.page && `${formatEnum(item.page.state)}. ${item.page.reason}`],
    ...Object.entries(item.attributes ?? {}).map(([name, value]) => [name, [value].flat().join(", ")]),
  ];
  return h(
    "dl.facts",
    properties.filter(([, value]) => value).map(([name, value]) => [h("dt", name), h("dd", value)]),
  );
}

function renderTags(item) {
  const none = h("p.hint", "It has no tags.");
  if (!item.page) return renderChips(getTagNames(item)) ?? none;
  const view = createRemoteView({
    read: () => tagging.GetPageTags({ itemId: item.id }),
    render: ({ tags: tags }) =>
      tags.length ? renderPageTags(tags, (tag) => renderReviewButtons(item.id, tag, view.reload)) : none,
  });
  return view.element;
}

function renderExplanationForm(item) {
  const answer = h("div", { "aria-live": "polite" });
  const user = renderField("User", h("input", { name: "user", required: true, autocomplete: "off" }));
  const submit = ({ user }) => setChildren(answer, createExplanationView(user, item.id).element);
  return h("div.stack", renderInlineForm(submit, user, h("button", "Explain")), answer);
}

export function renderItemDetails(id) {
  async function setHidden(hidden) {
    await recommender.WriteItems({ items: [{ id, hidden }], updateMask: "hidden" });
    await view.reload();
  }
  function render({ item }) {
    const back = h("a", { href: buildRoute("items") }, "Search the items");
    if (!item) return [renderHeading(id), renderEmptyState("search", "No item has this id", back, " by title or tag.")];
    const onclick = () => runAction(() => setHidden(!item.hidden));
    const toggle = h("button", { onclick, "data-key": "hide" }, item.hidden ? "Show in lists" : "Hide from lists");
    return h(
      "div.stack",
      renderHeading(getTitle(item), item.hidden && "Hidden: it is in no list, and keeps its feedback.", toggle),
      renderPanel("About", renderProperties(item)),
      renderPanel("Tags", renderTags(item)),
      h(
        "div.columns",
        renderPanel("Feedback", renderFeedbackList({ itemId: id })),
        renderPanel("Is it in a user’s list?", renderExplanationForm(item)),
      ),
    );
  }
  const view = createRemoteView({ read: () => recommender.GetItem({ id }).catch(ignoreNotFound({})), render });
  return view.element;
}
