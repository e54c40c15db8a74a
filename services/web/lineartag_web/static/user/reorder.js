// Moving a tag, with a mouse, a finger or the arrow keys.

import { h } from "../lib/dom.js";

const DRAG_THRESHOLD_PIXELS = 4;
// For the first tag on an empty side.
const FIRST_TAG_WEIGHT = 0.5;

/** The edit that puts a tag between two others of one side, where each side lists its strongest first. */
export function buildMoveEdit({ name }, side, stronger, weaker) {
  if (!weaker) {
    // Its neighbour would be on the other side, and halfway to that may have the wrong sign.
    const sign = side === "liked" ? 1 : -1;
    const weight = stronger ? stronger.weight / 2 : sign * FIRST_TAG_WEIGHT;
    return { tag: name, action: "EDIT_ACTION_SET", weight };
  }
  const [above, below] = side === "liked" ? [stronger, weaker] : [weaker, stronger];
  return { tag: name, action: "EDIT_ACTION_MOVE", afterTag: above?.name, beforeTag: below?.name };
}

/** `lists` maps sides to their elements. In `onMove(id, side, index)`, `index` counts the side's other rows. */
export function enableReordering(lists, onMove) {
  for (const [side, list] of Object.entries(lists)) {
    const getIndex = (row) => [...list.children].indexOf(row);
    list.addEventListener("keydown", (event) => {
      const step = { ArrowUp: -1, ArrowDown: 1 }[event.key];
      if (!step || !event.target.matches(".grip")) return;
      event.preventDefault();
      const row = event.target.closest("li");
      if (list.children[getIndex(row) + step]) onMove(row.dataset.row, side, getIndex(row) + step);
    });
    list.addEventListener("pointerdown", async (event) => {
      // A finger on the name scrolls the page.
      const handles = event.pointerType === "mouse" ? ".grip, .tag-name" : ".grip";
      const row = event.button === 0 && event.target.closest(handles)?.closest("li");
      const drop = row && (await dragRow(event, row, lists));
      if (!drop) return;
      if (drop.side !== side || drop.index !== getIndex(row)) await onMove(row.dataset.row, drop.side, drop.index);
      row.style.translate = "";
    });
  }
}

/** Resolves to where the row was dropped, or to undefined if the drag was cancelled. */
function dragRow(start, row, lists) {
  const dragController = new AbortController();
  const marker = h("div.drop-marker");
  const sourceList = row.parentElement;
  // Measured from the list, which may scroll during the drag.
  const getOffset = (event) => event.clientY - sourceList.getBoundingClientRect().top;
  const startOffset = getOffset(start);
  let drop;

  function onPointerMove(event) {
    const shift = getOffset(event) - startOffset;
    if (!drop && Math.abs(shift) < DRAG_THRESHOLD_PIXELS) return;
    row.setPointerCapture(start.pointerId); // Also keeps the release from being a click.
    row.classList.add("dragged");
    row.style.translate = `0 ${shift}px`;
    row.scrollIntoView({ block: "nearest" });
    drop = findDropTarget(event.clientY, row, lists);
    const frame = sourceList.parentElement;
    marker.style.top = `${drop.y - frame.getBoundingClientRect().top}px`;
    frame.append(marker);
  }

  return new Promise((resolve) => {
    function endDrag(result) {
      dragController.abort();
      marker.remove();
      row.classList.remove("dragged");
      if (!result) row.style.translate = "";
      resolve(result);
    }
    addEventListener("pointermove", onPointerMove, dragController);
    addEventListener("pointerup", () => endDrag(drop), dragController);
    addEventListener("pointercancel", () => endDrag(), dragController);
    addEventListener("keydown", (event) => event.key === "Escape" && endDrag(), dragController);
  });
}

function findDropTarget(y, row, lists) {
  const boundary = (lists.liked.getBoundingClientRect().bottom + lists.disliked.getBoundingClientRect().top) / 2;
  const side = y < boundary ? "liked" : "disliked";
  const boxes = [...lists[side].children]
    .filter((child) => child !== row)
    .map((child) => child.getBoundingClientRect());
  const index = boxes.filter((box) => box.top + box.height / 2 < y).length;
  return { side, index, y: boxes[index]?.top ?? boxes.at(-1)?.bottom ?? lists[side].getBoundingClientRect().top };
}
