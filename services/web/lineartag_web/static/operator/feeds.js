import { intake } from "../lib/api.js";
import { openFormDialog } from "../lib/dialog.js";
import { renderExternalLink, h } from "../lib/dom.js";
import { formatDuration, formatEnum, formatNumber, formatSentence } from "../lib/format.js";
import { renderField, renderInlineForm, renderSelect } from "../lib/forms.js";
import { renderEmptyState, createPagedView } from "../lib/remote.js";
import { buildRoute } from "../lib/router.js";
import { renderHeading } from "../components/heading.js";
import { renderActionButton, renderTable, renderTime, renderTwoLines } from "./table.js";

const TONES = { FEED_STATE_ACTIVE: "good", FEED_STATE_FAILING: "bad" };
const INTERVALS = ["900s", "3600s", "21600s", "86400s"];

const unsubscribe = ({ url, title }) =>
  openFormDialog({
    title: "Unsubscribe?",
    body: h("p", h("b", title || url), " will no longer be polled. The items that it brought stay."),
    action: "Unsubscribe",
    danger: true,
    submit: () => intake.DeleteFeeds({ urls: [url] }),
  });

export function renderFeedsScreen() {
  const columns = {
    Feed: (feed) => renderTwoLines(h("b", feed.title || "Untitled"), renderExternalLink(feed.url)),
    State: ({ state, reason }) =>
      renderTwoLines(h(`span.badge.${TONES[state] ?? "neutral"}`, formatEnum(state)), reason && formatSentence(reason)),
    "Pages #": ({ url, pageCount }) => h("a", { href: buildRoute("pages", { feed: url }) }, formatNumber(pageCount)),
    Polled: (feed) =>
      renderTwoLines(renderTime(feed.pollTime), `every ${formatDuration(feed.interval).replace(/^1 /, "")}`),
    Actions: (feed) => [
      renderActionButton("Poll now", feed.url, () => intake.PollFeeds({ urls: [feed.url] }).then(() => view.reload())),
      renderActionButton("Unsubscribe", feed.url, async () => (await unsubscribe(feed)) && view.reload()),
    ],
  };
  const view = createPagedView({
    method: intake.ListFeeds,
    request: () => ({ pageSize: 50 }),
    field: "feeds",
    render: (feeds) =>
      feeds.length
        ? renderTable("Feeds", feeds, columns)
        : renderEmptyState("link", "No feeds yet", "Paste the address of a feed, a sitemap or a blog above."),
    getPollSeconds: (feeds) => (feeds.some((feed) => feed.state === "FEED_STATE_QUEUED") ? 0.5 : 5),
  });
  async function subscribe({ url, interval }, form) {
    await intake.CreateFeeds({ feeds: [{ url: url.trim(), interval }] });
    form.reset();
    await view.reload();
  }
  const form = renderInlineForm(
    subscribe,
    renderField(
      "The feed’s address",
      h("input", { name: "url", required: true, inputmode: "url", placeholder: "https://" }),
    ),
    renderField(
      "Poll every",
      renderSelect(
        { name: "interval" },
        INTERVALS.map((interval) => [interval, formatDuration(interval)]),
        "3600s",
      ),
    ),
    h("button.primary", "Subscribe"),
  );
  return [
    renderHeading("Feeds", "RSS, Atom and JSON feeds, and sitemaps. Their pages are fetched and tagged."),
    form,
    h("div.panel", view.element),
  ];
}
