// One item in full: why it is or is not in the user's list, and the items like it.

import { recommender } from "../lib/api.js";
import { openDialog } from "../lib/dialog.js";
import { renderExternalLink, setChildren, h } from "../lib/dom.js";
import { getTitle } from "../lib/format.js";
import { runAction } from "../lib/notices.js";
import { createRemoteView } from "../lib/remote.js";
import { renderChips, renderCover, getTagNames } from "../components/items.js";
import { createExplanationView } from "../components/explanation.js";
import { renderRatingStars, renderWishButton } from "./item-actions.js";

function createSimilarItemsView(session, item, onOpen) {
  const renderRow = ({ item: other, reasons }) => {
    const shared = reasons.filter((reason) => reason.kind === "REASON_KIND_TAG").map((reason) => reason.label);
    const title = h("button.title", { onclick: () => onOpen(other) }, getTitle(other));
    return h("li", renderCover(other), h("div", title, h("p.hint", shared.join(", ") || "liked by the same people")));
  };
  return createRemoteView({
    read: () =>
      recommender.ListSimilarItems({
        itemId: item.id,
        userId: session.userId,
        pageSize: 6,
        options: { maxReasons: 3 },
      }),
    render: ({ recommendations }) =>
      recommendations.length
        ? h("ul.similar", recommendations.map(renderRow))
        : h("p.hint", "Nothing that you have yet to see is like this one."),
  });
}

export function openItem(session, item, getAttribution) {
  const actions = h("div.card-foot");
  const showActions = () =>
    setChildren(
      actions,
      renderRatingStars(session, item, { getAttribution }),
      renderWishButton(session, item, { getAttribution }),
    );
  const explanation = createExplanationView(session.userId, item.id);
  const similar = createSimilarItemsView(session, item, (other) => {
    dialog.close();
    openItem(session, other);
  });
  const onclick = () => runAction(() => session.click(item, getAttribution?.()));
  const content = h(
    "div.stack",
    item.summary && h("p", item.summary),
    item.urls.length > 0 && h("p.address", renderExternalLink(item.urls[0], item.urls[0], { onclick })),
    renderChips(getTagNames(item), 16),
    actions,
    h(
      "div.columns",
      h("section", h("h3.eyebrow", "For you"), explanation.element),
      h("section", h("h3.eyebrow", "Similar"), similar.element),
    ),
  );
  showActions();
  const dialog = openDialog(getTitle(item), content, "wide");
  const dialogController = new AbortController();
  dialog.addEventListener("close", () => dialogController.abort());
  session.addEventListener("feedback", showActions, dialogController);
  session.addEventListener("profile", () => explanation.reload(), dialogController);
}
