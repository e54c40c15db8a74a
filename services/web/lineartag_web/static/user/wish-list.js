import { setChildren, h } from "../lib/dom.js";
import { formatCount } from "../lib/format.js";
import { renderEmptyState } from "../lib/remote.js";
import { buildRoute } from "../lib/router.js";
import { renderHeading } from "../components/heading.js";
import { renderItemGrid } from "./item-card.js";

export function renderWishListScreen(session, signal) {
  const element = h("div");
  const yourList = h("a", { href: buildRoute("recommended", { user: session.userId }) }, "your list");
  function showItems() {
    const items = [...session.wishes.values()].reverse();
    setChildren(
      element,
      items.length
        ? [h("h2.eyebrow", formatCount(items.length, "saved title")), renderItemGrid(session, items, "Wish list")]
        : renderEmptyState(
            "bookmark",
            "Your wish list is empty",
            "Press Save on anything in ",
            yourList,
            " that tempts you.",
          ),
    );
  }
  session.addEventListener("feedback", showItems, { signal });
  showItems();
  return [renderHeading("Wish list", "What you save leaves your recommendations, and teaches your profile."), element];
}
