// Tables, which become stacks of labelled lines at phone width, and what their cells hold.

import { h } from "../lib/dom.js";
import { formatRelativeTime, formatNumber } from "../lib/format.js";
import { runAction } from "../lib/notices.js";
import { buildRoute } from "../lib/router.js";

/** `columns` maps each heading to its cell's function. A heading that ends in # is a number's. */
export function renderTable(label, rows, columns) {
  const specs = Object.entries(columns).map(([heading, cell]) => ({
    heading: heading.replace(/ #$/, ""),
    kind: heading === "Actions" ? ".actions" : heading.endsWith("#") ? ".numeric" : "",
    cell,
  }));
  const renderHeader = ({ heading, kind }) =>
    h(`th${kind}`, { scope: "col" }, kind === ".actions" ? h("span.unseen", heading) : heading);
  const renderRow = (row, index) =>
    h(
      "tr",
      specs.map(({ heading, kind, cell }) => h(`td${kind}`, { "data-label": heading }, cell(row, index))),
    );
  return h(
    "table",
    { "aria-label": label },
    h("thead", h("tr", specs.map(renderHeader))),
    h("tbody", rows.map(renderRow)),
  );
}

/** A row's button. `subject` tells it from the other rows' for a screen reader, and keeps its focus. */
export const renderActionButton = (label, subject, action, key = subject) =>
  h(
    "button.small",
    { onclick: () => runAction(action), "aria-label": `${label} ${subject}`, "data-key": `${label} ${key}` },
    label,
  );

export const renderTime = (timestamp) =>
  timestamp
    ? h("time", { datetime: timestamp, title: new Date(timestamp).toLocaleString() }, formatRelativeTime(timestamp))
    : "–";

export const renderTwoLines = (first, second) => h("div", h("div", first), second && h("div.hint", second));

export const renderItemLink = (id, title) =>
  h("a", { href: buildRoute("items", { id }), "data-key": `item ${id}` }, title || id);

export const renderUserLink = (id) => h("a", { href: buildRoute("users", { id }), "data-key": `user ${id}` }, id);

/** `facts` is a list of [label, figure]. */
export const renderTiles = (entries) =>
  h(
    "dl.tiles",
    entries.map(([label, value]) =>
      h("div.panel", h("dt", label), h("dd", Number.isNaN(Number(value)) ? value : formatNumber(value))),
    ),
  );
