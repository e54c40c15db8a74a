// The user's list, with each item's reasons and how far the last change moved it.

import { recommender } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { renderIcon } from "../lib/icons.js";
import { renderEmptyState, createRemoteView } from "../lib/remote.js";
import { getMaxMagnitude, renderReasonBars } from "../components/bars.js";
import { renderChips, renderCover, getTagNames } from "../components/items.js";
import { renderRatingStars, renderWishButton } from "./item-actions.js";
import { renderTitleButton } from "./item-card.js";
import { ImpressionTracker } from "./impressions.js";

const PAGE_SIZE = 10;
const MAX_ITEMS = 100;
const OPTIONS = { maxReasons: 3 };

const getItemIds = (list) => list.recommendations.map((recommendation) => recommendation.item.id);

/** Returns the number of ranks by which each item rose, or null for a new item. */
const computeRankChanges = (ids, previousIds) =>
  ids.map((id, index) => (previousIds.includes(id) ? previousIds.indexOf(id) - index : null));

function renderRankChange(move) {
  if (move === null) return h("span.badge.accent", "New");
  if (!move) return null;
  const [tone, direction] = move > 0 ? ["good", "up"] : ["neutral", "down"];
  return h(`span.badge.${tone}`, renderIcon(direction), h("span.unseen", `${direction} `), Math.abs(move));
}

function summarizeRankChanges(moves) {
  const count = (test) => moves.filter(test).length;
  const counts = {
    new: count((move) => move === null),
    up: count((move) => move > 0),
    down: count((move) => move < 0),
  };
  const parts = Object.entries(counts).filter(([, count]) => count);
  return parts.map(([kind, count]) => `${count} ${kind}`).join(" · ") || "Same order as before";
}

function renderRow(session, { item, reasons }, { index, move, scale, getAttribution }) {
  const options = { key: index, getAttribution };
  return h(
    "li.card.pick",
    { "data-row": item.id },
    h("div.place", h("span.rank", index + 1), renderCover(item)),
    h(
      "div.about",
      h("div.pick-title", h("h3", renderTitleButton(session, item, options)), renderRankChange(move)),
      item.summary ? h("p.summary", item.summary) : renderChips(getTagNames(item), 5),
      h("div.card-foot", renderRatingStars(session, item, options), renderWishButton(session, item, options)),
    ),
    renderReasonBars(reasons, scale),
  );
}

export function renderRecommendations(session, signal, onSummary) {
  const impressions = new ImpressionTracker(session.userId, signal);
  let pageSize = PAGE_SIZE;
  // Moves are counted from `previousIds`, the stored profile's last list before its present revision.
  let previousIds, storedIds, revision, previewedEdits;

  async function read() {
    const request = { userId: session.userId, pageSize, options: OPTIONS };
    const edits = previewedEdits;
    const profileRevision = session.profile.revision;
    const list = await (edits ? recommender.PreviewProfileEdit({ ...request, edits }) : recommender.Recommend(request));
    return { list, isPreview: Boolean(edits), profileRevision };
  }

  function render({ list, isPreview, profileRevision }) {
    if (isPreview || profileRevision !== revision) previousIds = storedIds;
    if (!isPreview) {
      storedIds = getItemIds(list);
      revision = profileRevision;
    }
    const moves = previousIds ? computeRankChanges(getItemIds(list), previousIds) : [];
    onSummary(previousIds && summarizeRankChanges(moves));
    if (!list.recommendations.length) {
      const { seenCount, blockedTags } = session.profile;
      const cause =
        seenCount || blockedTags.length ? "You have rated, saved or blocked everything." : "The catalogue is empty.";
      const next = blockedTags.length ? "Unblock a tag to see more." : "Come back once there are new items.";
      return renderEmptyState("inbox", "Nothing to recommend", `${cause} ${next}`);
    }
    const scale = getMaxMagnitude(
      list.recommendations.flatMap(({ reasons }) => reasons.map((reason) => reason.contribution)),
    );
    const rows = list.recommendations.map((recommendation, index) => {
      const getAttribution = () => impressions.getAttribution(list, recommendation.item.id);
      return renderRow(session, recommendation, { index, move: moves[index], scale, getAttribution });
    });
    impressions.watch(rows);
    function showMore() {
      impressions.getAttribution(list);
      pageSize += PAGE_SIZE;
      previousIds = undefined;
      view.reload();
    }
    const hasMore = list.nextPageToken && pageSize < MAX_ITEMS;
    return [
      h("ol.picks", { "aria-label": "Recommendations" }, rows),
      hasMore && h("button.more", { onclick: showMore, "data-key": "more" }, "Show more"),
    ];
  }

  const view = createRemoteView({ read, render, animated: true });
  let pendingReload;

  /** Slider events arrive faster than lists, so only the latest edits are requested. */
  async function preview({ detail: edits }) {
    previewedEdits = edits;
    await pendingReload;
    if (previewedEdits === edits) pendingReload = view.reload();
  }

  session.addEventListener("preview", preview, { signal });
  session.addEventListener(
    "profile",
    () => {
      previewedEdits = null;
      view.reload();
    },
    { signal },
  );
  return h("section.list", { tabindex: -1, "aria-label": "Your list" }, view.element);
}
