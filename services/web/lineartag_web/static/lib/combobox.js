// A text box that offers completions, by the ARIA combobox pattern.

import { setChildren, h, generateId } from "./dom.js";
import { renderErrorText } from "./notices.js";

/**
 * `complete(text)` returns options as { value, note }. With `onPick`, only an option can be chosen, and Enter takes the
 * first. Without it the box is an ordinary field of its form.
 */
export function createCombobox({ complete, onPick, emptyMessage, ...attributes }) {
  const list = h("ul", { id: generateId(), role: "listbox", "aria-label": "Completions" });
  const statusMessage = h("p", { role: "status" });
  const popup = h("div.popup", { hidden: true, onmousedown: (event) => event.preventDefault() }, list, statusMessage);
  const input = h("input", {
    role: "combobox",
    autocomplete: "off",
    spellcheck: "false",
    "aria-autocomplete": "list",
    "aria-controls": list.id,
    "aria-expanded": false,
    oninput: () => (pendingCompletions = loadCompletions()),
    onblur: () => showOptions([]),
    onkeydown,
    ...attributes,
  });
  let options = [];
  let activeIndex = -1;
  let pendingCompletions;

  async function loadCompletions() {
    const text = input.value;
    const isCurrent = () => text === input.value && input === document.activeElement;
    try {
      const completions = text.trim() ? await complete(text) : [];
      if (isCurrent()) showOptions(completions, text.trim() && !completions.length ? emptyMessage : null);
    } catch (error) {
      if (isCurrent()) showOptions([], renderErrorText(error));
    }
  }

  function showOptions(completions, message) {
    options = completions;
    const renderOption = ({ value, note }) =>
      h(
        "li",
        { id: generateId(), role: "option", onclick: () => selectOption(value) },
        h("span", value),
        h("small", note),
      );
    setChildren(list, options.map(renderOption));
    setChildren(statusMessage, message);
    list.hidden = !options.length;
    popup.hidden = !options.length && !message;
    input.ariaExpanded = options.length > 0;
    activateOption(onPick ? 0 : -1);
  }

  function activateOption(index) {
    activeIndex = index;
    [...list.children].forEach((element, optionIndex) => (element.ariaSelected = optionIndex === activeIndex));
    if (options[activeIndex]) input.setAttribute("aria-activedescendant", list.children[activeIndex].id);
    else input.removeAttribute("aria-activedescendant");
  }

  function selectOption(value) {
    showOptions([]);
    input.value = onPick ? "" : value;
    onPick?.(value);
  }

  async function onkeydown(event) {
    if (event.isComposing) return;
    if (options.length && (event.key === "ArrowDown" || event.key === "ArrowUp")) {
      event.preventDefault();
      activateOption(
        (event.key === "ArrowDown" ? activeIndex + 1 : Math.max(activeIndex, 0) - 1 + options.length) % options.length,
      );
    } else if (event.key === "Escape" && !popup.hidden) {
      event.preventDefault();
      showOptions([]);
    } else if (event.key === "Enter" && (onPick || options[activeIndex])) {
      event.preventDefault();
      await pendingCompletions; // Enter can arrive before the completions for the last character.
      if (options[activeIndex]) selectOption(options[activeIndex].value);
    }
  }

  return h("div.combobox", input, popup);
}
