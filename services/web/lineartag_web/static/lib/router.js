// Shows the screen that the address names, as in #/rate?user=ann.

import { setChildren, h } from "./dom.js";

export function buildRoute(path, parameters = {}) {
  const query = new URLSearchParams(parameters).toString();
  return `#/${path}${query && "?"}${query}`;
}

/** Renders the current route again. */
export const reloadRoute = () => dispatchEvent(new Event("hashchange"));

/** `show(path, parameters, signal)` returns the screen's title and content. The signal aborts when it is left. */
export function startRouter(show) {
  const main = document.querySelector("main");
  let routeController;
  async function showRoute(event) {
    routeController?.abort();
    const { signal } = (routeController = new AbortController());
    const [, path, query] = location.hash.match(/^#?\/?([^?]*)(.*)/);
    const { title, content } = await show(path, new URLSearchParams(query), signal);
    if (signal.aborted) return;
    document.title = `${title} · LinearTag`;
    setChildren(main, content);
    if (event) {
      scrollTo(0, 0);
      main.focus({ preventScroll: true });
    }
  }
  addEventListener("hashchange", showRoute);
  showRoute();
}

export function showNavigation(entries, currentPath, parameters) {
  const renderEntry = ({ path, label }) =>
    h("a", { href: buildRoute(path, parameters), "aria-current": path === currentPath ? "page" : null }, label);
  document.querySelector(".masthead nav").replaceChildren(...entries.map(renderEntry));
}
