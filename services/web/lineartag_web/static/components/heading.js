import { h } from "../lib/dom.js";

/** The top of a screen. */
export const renderHeading = (title, subtitle, ...controls) =>
  h("div.heading", h("div", h("h1", title), subtitle && h("p.lead", subtitle)), controls);

export const renderPanel = (title, ...content) => h("section.panel", { "aria-label": title }, h("h2", title), content);
