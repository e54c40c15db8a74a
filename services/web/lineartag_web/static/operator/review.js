// The tagger's least certain decisions, for a person to review.

import { tagging } from "../lib/api.js";
import { renderExternalLink, h } from "../lib/dom.js";
import { formatPercent } from "../lib/format.js";
import { renderSegmentedControl } from "../lib/forms.js";
import { renderEmptyState, createPagedView } from "../lib/remote.js";
import { renderHeading } from "../components/heading.js";
import { formatEvidenceWords } from "../components/pages.js";
import { renderItemLink } from "./table.js";
import { renderReviewButtons } from "./review-buttons.js";

const TABS = {
  open: {
    method: tagging.ListUncertainTags,
    renderEmpty: () =>
      renderEmptyState("check", "Nothing to review", "Tags that the tagger is unsure of appear here as pages arrive."),
  },
  settled: {
    method: tagging.ListReviewedTags,
    renderEmpty: () => renderEmptyState("inbox", "No verdicts yet", "Confirm or reject a tag under To review."),
  },
};

export function renderReviewScreen() {
  let tab = TABS.open;
  const renderCard = ({ itemId, title, url, excerpt, tag }, index) =>
    h(
      "li.panel.review",
      h(
        "div",
        h("h2", renderItemLink(itemId, title)),
        url && h("p.address", renderExternalLink(url)),
        h("p.summary", excerpt),
      ),
      h(
        "div",
        h(
          "p",
          h("span.chip.strong", tag.name),
          " ",
          !tag.verdict.match(/CONFIRMED|REJECTED/) &&
            h("span.hint", `${formatPercent(tag.confidence)} likely, ${tag.given ? "and given" : "and not given"}`),
        ),
        h("p.hint", formatEvidenceWords(tag)),
      ),
      // Keyed by index, so that the focus passes to the next tag's buttons.
      h("div.buttons", renderReviewButtons(itemId, tag, view.reload, index)),
    );
  const view = createPagedView({
    method: (request) => tab.method(request),
    request: () => ({ pageSize: 10 }),
    field: "tags",
    render: (rows) => (rows.length ? h("ul.stack", { "aria-label": "Tags" }, rows.map(renderCard)) : tab.renderEmpty()),
  });
  const tabs = renderSegmentedControl(
    "Show",
    [
      ["open", "To review"],
      ["settled", "Reviewed"],
    ],
    (name) => {
      tab = TABS[name];
      view.restart();
    },
  );
  return [
    renderHeading("Review", "Does the tag fit the page? A verdict holds at once, and teaches the tagger.", tabs),
    view.element,
  ];
}
