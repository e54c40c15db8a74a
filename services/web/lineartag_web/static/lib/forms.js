// Labelled controls.

import { h, generateId } from "./dom.js";
import { renderIcon } from "./icons.js";
import { runAction } from "./notices.js";

const SEARCH_DEBOUNCE_MS = 120;

/** `control` is an input or a select, or holds one. */
export function renderField(label, control) {
  const id = ((control.querySelector("input") ?? control).id = generateId());
  return h("div.field", h("label", { for: id }, label), control);
}

/** `options` is a list of [value, label]. */
export const renderSelect = (attributes, options, selectedValue) =>
  h(
    "select",
    attributes,
    options.map(([value, label]) => h("option", { value, selected: value === selectedValue }, label)),
  );

/** Controls in a row. `submit` gets their values by name. */
export function renderInlineForm(submit, ...controls) {
  function onsubmit(event) {
    event.preventDefault();
    runAction(() => submit(Object.fromEntries(new FormData(event.target)), event.target));
  }
  return h("form.inline-form", { onsubmit }, controls);
}

export function renderSearchBox(label, onSearch) {
  let timer;
  function oninput({ target }) {
    clearTimeout(timer);
    timer = setTimeout(() => onSearch(target.value.trim()), SEARCH_DEBOUNCE_MS);
  }
  const input = h("input", { type: "search", placeholder: label, "aria-label": label, maxlength: 200, oninput });
  return h("div.with-icon", renderIcon("search"), input);
}

/** Buttons of which one is pressed. `options` is a list of [value, label]. */
export function renderSegmentedControl(label, options, onChoose, selectedValue = options[0][0]) {
  const buttons = options.map(([value, text]) => {
    function onclick({ currentTarget }) {
      for (const button of buttons) button.ariaPressed = button === currentTarget;
      onChoose(value);
    }
    return h("button", { onclick, "aria-pressed": value === selectedValue, "data-key": `${label} ${value}` }, text);
  });
  return h("div.segmented", { role: "group", "aria-label": label }, buttons);
}
