// Each page's state, with the reason for a failure.

import { intake } from "../lib/api.js";
import { renderExternalLink, h } from "../lib/dom.js";
import { formatNumber, formatSentence } from "../lib/format.js";
import { renderSegmentedControl } from "../lib/forms.js";
import { renderEmptyState, createPagedView } from "../lib/remote.js";
import { renderHeading } from "../components/heading.js";
import { renderChips } from "../components/items.js";
import { isInProgress, renderStateBadge } from "../components/pages.js";
import { renderActionButton, renderItemLink, renderTable, renderTime, renderTwoLines } from "./table.js";

const expandStates = (...names) => names.map((name) => `INTAKE_STATE_${name}`);
const GROUPS = {
  All: [],
  Failed: expandStates("FAILED", "REFUSED", "RETRYING"),
  Waiting: expandStates("QUEUED", "TAGGING"),
  Tagged: expandStates("TAGGED"),
  Untagged: expandStates("UNTAGGED"),
  Gone: expandStates("GONE"),
};

export function renderPagesScreen(parameters) {
  const feedUrl = parameters.get("feed") ?? "";
  let group = "All";
  const columns = {
    Page: (page) =>
      page.itemId
        ? renderTwoLines(renderItemLink(page.itemId, page.title), renderExternalLink(page.name))
        : renderExternalLink(page.name),
    State: renderStateBadge,
    Outcome: (page) => [renderChips(page.tags, 4), page.reason && h("p.hint", formatSentence(page.reason))],
    Fetched: (page) => renderTime(page.fetchTime),
    Actions: ({ name, fetchTime }) =>
      /^https?:/.test(name) &&
      fetchTime &&
      renderActionButton("Fetch again", name, () => intake.SubmitUrls({ urls: [name] }).then(() => view.reload())),
  };

  function render(pages, { counts }) {
    const countPages = (states) =>
      counts.reduce((sum, { state, count }) => sum + (!states.length || states.includes(state) ? count : 0), 0);
    if (!countPages([]))
      return h(
        "div.panel",
        renderEmptyState(
          "inbox",
          "No pages yet",
          "Subscribe to a feed, or run ",
          h("code", "lineartag crawl URL"),
          ".",
        ),
      );
    const options = Object.entries(GROUPS).map(([name, states]) => [
      name,
      `${name} ${formatNumber(countPages(states))}`,
    ]);
    const tabs = renderSegmentedControl(
      "Show",
      options,
      (name) => {
        group = name;
        view.restart();
      },
      group,
    );
    const rows = pages.length
      ? renderTable("Pages", pages, columns)
      : renderEmptyState("check", "No page is in this state", "Choose All to see the rest.");
    return h("div.stack", h("div.toolbar", tabs), h("div.panel", rows));
  }

  const view = createPagedView({
    method: intake.ListPageReports,
    request: () => ({ pageSize: 20, states: GROUPS[group], feedUrl }),
    field: "reports",
    render,
    getPollSeconds: (pages) => (pages.some(isInProgress) ? 1 : 5),
  });
  return [
    renderHeading(
      "Pages",
      feedUrl ? `Those that ${feedUrl} listed.` : "Every page that was submitted, listed by a feed or imported.",
    ),
    view.element,
  ];
}
