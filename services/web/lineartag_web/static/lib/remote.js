// Content that comes from the server, with its loading, empty and failed states.

import { readPages } from "./api.js";
import { setChildren, h } from "./dom.js";
import { renderIcon } from "./icons.js";
import { animateRows } from "./motion.js";
import { renderErrorText } from "./notices.js";

export const renderLoading = () => h("div.state.loading", { role: "status" }, h("span.spinner"), "Loading…");

export const renderEmptyState = (symbol, heading, ...advice) =>
  h("div.state", renderIcon(symbol), h("p.state-heading", heading), h("p", advice));

export function renderError(error, retry) {
  const retryButton = h("button", { onclick: retry, "data-key": "retry" }, "Try again");
  const heading = h("p.state-heading", "This could not be loaded");
  return h(
    "div.state.failure",
    { role: "alert" },
    renderIcon("alert"),
    heading,
    h("p", renderErrorText(error)),
    retryButton,
  );
}

/**
 * An element that shows `render(await read())`. Of overlapping reloads, the latest is shown.
 * `getPollSeconds(data)` returns the seconds until the next one, if any; polling ends when the element leaves the page.
 */
export function createRemoteView({ read, render, getPollSeconds, animated = false }) {
  const element = h("div.remote", renderLoading());
  let latestRequestId = 0;
  let timer, data, renderedJson;

  function paint() {
    if (data === undefined) return;
    renderedJson = JSON.stringify(data);
    const change = () => setChildren(element, render(data));
    if (animated) animateRows(element, change);
    else change();
  }

  async function reload({ polling = false } = {}) {
    const requestId = ++latestRequestId;
    clearTimeout(timer);
    try {
      const reply = await read();
      if (requestId !== latestRequestId) return;
      data = reply;
      // A needless repaint would drop the user's selection and typing.
      if (!polling || JSON.stringify(data) !== renderedJson) paint();
    } catch (error) {
      if (requestId !== latestRequestId) return;
      if (!error.status) reportError(error);
      if (!polling || renderedJson !== error.message)
        setChildren(
          element,
          renderError(error, () => reload()),
        );
      data = undefined;
      renderedJson = error.message;
    }
    const seconds = getPollSeconds && (data === undefined ? 3 : getPollSeconds(data));
    if (seconds) timer = setTimeout(poll, 1000 * seconds);
  }

  function poll() {
    if (document.hidden) document.addEventListener("visibilitychange", poll, { once: true });
    else if (element.isConnected) reload({ polling: true });
  }

  reload();
  return { element, reload, paint };
}

/** A remote view of a paged method's rows, with a "Show more" button. `restart` goes back to the first page. */
export function createPagedView({ method, request, field, render, getPollSeconds }) {
  let pageCount = 1;
  function showPages(count) {
    pageCount = count;
    return view.reload();
  }
  const renderMoreButton = () =>
    h("button.more", { onclick: () => showPages(pageCount + 1), "data-key": "more" }, "Show more");
  const view = createRemoteView({
    read: () => readPages(method, request(), field, pageCount),
    render: ({ rows, first, hasMore }) => [render(rows, first), hasMore && renderMoreButton()],
    getPollSeconds: getPollSeconds && (({ rows }) => getPollSeconds(rows)),
  });
  return { ...view, restart: () => showPages(1) };
}
