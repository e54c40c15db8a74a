// Animates rows from their previous positions to their new ones.

const TIMING = { duration: 320, easing: "cubic-bezier(0.2, 0.7, 0.2, 1)" };
const reducedMotion = matchMedia("(prefers-reduced-motion: reduce)");

/** Runs `change`. Rows are identified by `data-row`, so it may replace their elements. */
export function animateRows(parent, change) {
  const measureRowOffsets = () => {
    const origin = parent.getBoundingClientRect().top;
    return [...parent.querySelectorAll("[data-row]")].map((row) => [row, row.getBoundingClientRect().top - origin]);
  };
  const previousOffsets = new Map(measureRowOffsets().map(([row, top]) => [row.dataset.row, top]));
  change();
  if (reducedMotion.matches || !previousOffsets.size) return;
  for (const animation of parent.getAnimations({ subtree: true })) if (animation.id === "reorder") animation.cancel();
  for (const [row, top] of measureRowOffsets()) {
    const shift = previousOffsets.get(row.dataset.row) - top;
    if (Number.isNaN(shift)) row.animate({ opacity: [0.3, 1] }, TIMING);
    else if (shift) row.animate({ translate: [`0 ${shift}px`, "0 0"] }, { ...TIMING, id: "reorder" });
  }
}
