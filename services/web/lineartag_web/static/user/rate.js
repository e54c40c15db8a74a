// The rating screen, which shows the profile as it is learned.

import { recommender } from "../lib/api.js";
import { setChildren, h } from "../lib/dom.js";
import { formatNumber } from "../lib/format.js";
import { renderSearchBox, renderSegmentedControl } from "../lib/forms.js";
import { renderIcon } from "../lib/icons.js";
import { animateRows } from "../lib/motion.js";
import { renderEmptyState, createRemoteView } from "../lib/remote.js";
import { buildRoute } from "../lib/router.js";
import { renderProfileBars, splitTagsBySign } from "../components/bars.js";
import { renderHeading, renderPanel } from "../components/heading.js";
import { renderItemGrid } from "./item-card.js";

export const TARGET_RATING_COUNT = 20;
const PAGE_SIZE = 12;
const DIVERSITY = 0.5;

const extractItems = (reply) => ({
  items: reply.recommendations.map((recommendation) => recommendation.item),
  next: reply.nextPageToken,
});

/** Each source reads a page as { items, next }, and renders its own empty state. */
function createSources(session) {
  const request = { userId: session.userId, pageSize: PAGE_SIZE };
  return {
    suggestions: {
      label: "Suggestions",
      read: (pageToken) =>
        recommender
          .BrowseItems({ ...request, pageToken, options: { diversity: DIVERSITY, maxReasons: 0 } })
          .then(extractItems),
      renderEmpty: () =>
        renderEmptyState(
          "inbox",
          "There is nothing to rate",
          "Add a page, or load a catalogue with ",
          h("code", "lineartag import items"),
          ".",
        ),
    },
    rated: {
      label: "Your ratings",
      async read(start) {
        const ids = [...session.ratings.keys()].reverse();
        const end = Number(start) + PAGE_SIZE;
        const { items } = await recommender.BatchGetItems({ ids: ids.slice(Number(start), end) });
        return { items, next: end < ids.length ? String(end) : "" };
      },
      renderEmpty: () =>
        renderEmptyState("star", "No ratings yet", "Go to the suggestions, or search for a title that you know."),
    },
    search: (query) => ({
      label: "Search results",
      read: (pageToken) =>
        recommender.SearchItems({ ...request, query, pageToken, options: { maxReasons: 0 } }).then(extractItems),
      renderEmpty: () => renderEmptyState("search", "Nothing matches", "Try fewer words, or a tag."),
    }),
  };
}

function renderItemFinder(session, signal) {
  const sources = createSources(session);
  let tab = "suggestions";
  let query = "";
  let pageToken = "";
  const getSource = () => (query ? sources.search(query) : sources[tab]);
  function loadPage(token) {
    pageToken = token;
    return view.reload();
  }
  const loadNextPage = (next) => loadPage(next).then(() => controls.scrollIntoView({ block: "nearest" }));
  const view = createRemoteView({
    read: () => getSource().read(pageToken),
    render: ({ items, next }) => [
      h("h2.unseen", getSource().label),
      items.length ? renderItemGrid(session, items, getSource().label) : getSource().renderEmpty(),
      (next || pageToken) &&
        h(
          "button.more",
          { onclick: () => loadNextPage(next), "data-key": "more" },
          next ? "Show others" : "Back to the first",
        ),
    ],
  });
  const search = renderSearchBox("Search by title or tag", (text) => {
    query = text;
    loadPage("");
  });
  const tabs = renderSegmentedControl(
    "Show",
    [
      ["suggestions", "Suggestions"],
      ["rated", "Your ratings"],
    ],
    (choice) => {
      tab = choice;
      query = search.querySelector("input").value = "";
      loadPage("");
    },
  );
  const controls = h("div.toolbar", search, tabs);
  session.addEventListener("feedback", view.paint, { signal });
  return h("div.stack", controls, view.element);
}

function renderProgress({ ratings, userId }) {
  const remainingCount = TARGET_RATING_COUNT - ratings.size;
  const linkAttributes = { href: buildRoute("recommended", { user: userId }), "data-key": "onward" };
  return [
    h(
      "p",
      h(
        "b",
        remainingCount > 0
          ? `${ratings.size} of ${TARGET_RATING_COUNT} rated`
          : `${formatNumber(ratings.size)} rated: enough`,
      ),
    ),
    h("progress", { max: TARGET_RATING_COUNT, value: ratings.size, "aria-label": "Ratings given" }),
    remainingCount > 0
      ? h("a", linkAttributes, "Skip to your list")
      : h("a.button.primary", linkAttributes, "See your list"),
  ];
}

/** The strongest tags on one line, for a phone, where the whole profile is out of sight below the titles. */
function renderProfileSummary(profile) {
  const { liked, disliked } = splitTagsBySign(profile);
  const renderBadges = (tags, tone, symbol) =>
    tags.slice(0, 2).map(({ name }) => h(`span.badge.${tone}`, renderIcon(symbol), name));
  return [renderBadges(liked, "good", "up"), renderBadges(disliked, "warn", "down")];
}

export function renderRateScreen(session, signal) {
  const meter = h("div.meter", { role: "status" });
  const profileElement = h("div");
  const summaryElement = h("div.glimpse", { "aria-hidden": true });
  const showProgress = () => setChildren(meter, renderProgress(session));
  const placeholder = renderEmptyState(
    "tag",
    "Nothing yet",
    "Rate one that you love and one that you don’t, and tags will appear here.",
  );
  function showProfile() {
    animateRows(profileElement, () =>
      setChildren(profileElement, session.profile.tags.length ? renderProfileBars(session.profile) : placeholder),
    );
    setChildren(summaryElement, renderProfileSummary(session.profile));
  }
  session.addEventListener("feedback", showProgress, { signal });
  session.addEventListener("profile", showProfile, { signal });
  showProgress();
  showProfile();
  return [
    renderHeading("Rate what you know", "Low ratings teach as much as high ones. Skip whatever you haven’t seen."),
    h(
      "div.rating-layout",
      h("div.beside", h("div.panel.standing", meter, summaryElement), renderPanel("Your taste so far", profileElement)),
      renderItemFinder(session, signal),
    ),
  ];
}
