// A weight from -1 to 1. Learned weights lie near zero, so the weight is the square of the distance from the middle.

import { h } from "../lib/dom.js";
import { formatSigned } from "../lib/format.js";

const STEPS = 50;
// A run of key presses is one edit, and so one step to undo.
const KEY_DEBOUNCE_MS = 400;

const convertToWeight = (position) => Math.sign(position) * (position / STEPS) ** 2;
const convertToPosition = (weight) => Math.sign(weight) * Math.sqrt(Math.abs(weight)) * STEPS;

export function createWeightSlider({ onSlide, onCommit }) {
  const element = h("input.weight", {
    type: "range",
    min: -STEPS,
    max: STEPS,
    oninput,
    onpointerup: commitWeight,
    onblur: commitWeight,
  });
  let isMoving = false;
  let timer;

  function paint(weight) {
    const share = 50 + (50 * convertToPosition(weight)) / STEPS;
    element.style.setProperty("--from", `${Math.min(share, 50)}%`);
    element.style.setProperty("--to", `${Math.max(share, 50)}%`);
    element.classList.toggle("against", weight < 0);
    element.ariaValueText = formatSigned(weight);
  }

  function oninput() {
    isMoving = true;
    clearTimeout(timer);
    paint(convertToWeight(element.valueAsNumber));
    onSlide(convertToWeight(element.valueAsNumber));
  }

  function commitWeight() {
    if (!isMoving) return;
    isMoving = false;
    onCommit(convertToWeight(element.valueAsNumber));
  }

  element.addEventListener("change", () => (timer = setTimeout(commitWeight, KEY_DEBOUNCE_MS)));

  /** Returns whether the slider took the weight, which it does not while the user is moving it. */
  function update(weight, label) {
    element.ariaLabel = label;
    if (isMoving) return false;
    element.value = Math.round(convertToPosition(weight));
    paint(weight);
    return true;
  }

  return { element, update };
}
