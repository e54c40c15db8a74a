// Building elements. A string is always a text node, and is never parsed as markup.

/** h("button.primary", { onclick }, "Save"). The attributes may be left out. */
export function h(selector, ...rest) {
  const [name, ...classes] = selector.split(".");
  return buildElement(document.createElement(name), classes, rest);
}

export function svg(selector, ...rest) {
  const [name, ...classes] = selector.split(".");
  return buildElement(document.createElementNS("http://www.w3.org/2000/svg", name), classes, rest);
}

function buildElement(element, classes, rest) {
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  element.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name.startsWith("--")) element.style.setProperty(name, value);
    else if (name.startsWith("aria-") && value != null) element.setAttribute(name, value);
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...dropEmptyChildren(rest));
  return element;
}

const dropEmptyChildren = (children) =>
  children.flat(Infinity).filter((child) => child != null && child !== false && child !== "");

/** Replaces an element's content. The focus passes to the new element that has the same `data-key`. */
export function setChildren(parent, ...children) {
  const focused = document.activeElement;
  const hadFocus = parent.contains(focused);
  parent.replaceChildren(...dropEmptyChildren(children));
  if (hadFocus) restoreFocus(parent, focused);
}

export function restoreFocus(parent, focused) {
  const key = focused.dataset.key;
  const replacement = focused.isConnected ? focused : key && parent.querySelector(`[data-key="${CSS.escape(key)}"]`);
  if (!replacement) parent.tabIndex = -1;
  (replacement || parent).focus({ preventScroll: true });
}

/** A link to an address from the data. Any scheme but http and https stays plain text. */
export function renderExternalLink(address, label = address, attributes = {}) {
  const url = URL.parse(address);
  if (url?.protocol !== "http:" && url?.protocol !== "https:") return h("span", label);
  return h("a", { href: url.href, target: "_blank", rel: "noopener noreferrer", ...attributes }, label);
}

let idCount = 0;
export const generateId = () => `id-${++idCount}`;
