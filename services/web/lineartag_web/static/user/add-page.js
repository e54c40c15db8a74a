// Pasting a URL, and watching it be fetched and tagged.

import { intake, recommender, tagging } from "../lib/api.js";
import { renderExternalLink, setChildren, h } from "../lib/dom.js";
import { formatSentence } from "../lib/format.js";
import { renderField, renderInlineForm } from "../lib/forms.js";
import { renderEmptyState, createRemoteView } from "../lib/remote.js";
import { renderHeading } from "../components/heading.js";
import { isInProgress, renderPageTags, renderStateBadge } from "../components/pages.js";
import { renderRatingStars, renderWishButton } from "./item-actions.js";

const ADVICE = {
  INTAKE_STATE_QUEUED: "Fetching the page…",
  INTAKE_STATE_TAGGING: "Reading the page…",
  INTAKE_STATE_RETRYING: "It will be tried again, so you need not wait here.",
  INTAKE_STATE_UNTAGGED: "It is stored, and is read again whenever the tagger learns more.",
  INTAKE_STATE_FAILED: "Check the address, or try another page.",
  INTAKE_STATE_REFUSED: "Try another page.",
};

async function readPage(name) {
  const [report] = (await intake.BatchGetPageReports({ names: [name] })).reports;
  if (!report.itemId || isInProgress(report)) return { report, tags: [] };
  const [{ item }, { tags }] = await Promise.all([
    recommender.GetItem({ id: report.itemId }),
    tagging.GetPageTags({ itemId: report.itemId }),
  ]);
  return { report, item, tags: tags.filter((tag) => tag.given) };
}

function renderPageCard(session, signal, name) {
  const view = createRemoteView({
    read: () => readPage(name),
    getPollSeconds: ({ report }) => (isInProgress(report) ? 0.25 : report.state === "INTAKE_STATE_RETRYING" && 3),
    render: ({ report, item, tags }) =>
      h(
        "div.stack",
        h("div.panel-head", h("h2", report.title || "New page"), renderStateBadge(report)),
        h("p.address", renderExternalLink(report.name)),
        item?.summary && h("p.summary", item.summary),
        h("p.hint", [report.reason && formatSentence(report.reason), ADVICE[report.state]].filter(Boolean).join(" ")),
        tags.length > 0 && renderPageTags(tags),
        item && h("div.card-foot", renderRatingStars(session, item), renderWishButton(session, item)),
      ),
  });
  session.addEventListener("feedback", view.paint, { signal });
  return h("li.panel", view.element);
}

export function renderAddPageScreen(session, signal) {
  const cards = new Map();
  const results = h(
    "div",
    { "aria-live": "polite" },
    renderEmptyState("link", "No pages added yet", "Paste the address of an article above."),
  );
  async function submit({ url }, form) {
    const [{ name }] = (await intake.SubmitUrls({ urls: [url.trim()] })).reports;
    form.reset();
    cards.delete(name);
    cards.set(name, renderPageCard(session, signal, name));
    setChildren(results, h("ul.stack", [...cards.values()].reverse()));
  }
  const address = h("input", {
    name: "url",
    required: true,
    inputmode: "url",
    autocomplete: "off",
    placeholder: "https://",
  });
  return h(
    "div.narrow-screen.stack",
    renderHeading("Add a page", "LinearTag reads it, returns it tags, and recommends it to those who like them."),
    renderInlineForm(submit, renderField("The page’s address", address), h("button.primary", "Get its tags")),
    results,
  );
}
