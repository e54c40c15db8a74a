// A small line chart of a figure by model version. The table of versions has the same numbers for screen readers.

import { h, svg } from "../lib/dom.js";

const WIDTH = 340;
const HEIGHT = 170;
// Margins around the plot area.
const LEFT = 46;
const RIGHT = 8;
const TOP = 20;
const BOTTOM = 24;

/** Round values that span the data, from zero, so that a small change looks small. */
function computeTicks(maxValue) {
  const rawStep = (maxValue || 0.03) / 3;
  const power = 10 ** Math.floor(Math.log10(rawStep));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rawStep);
  return Array.from({ length: Math.ceil((3 * rawStep) / step - 1e-9) + 1 }, (_, tick) => tick * step);
}

/** `own` and `baseline` return a version's metric, if it has one. */
export function renderChart({ title, note, versions, own, baseline, format, emptyMessage }) {
  const values = versions.flatMap((version) => [own(version), baseline?.(version)]).filter((value) => value != null);
  const caption = h("figcaption", h("h2", title), h("p.hint", note));
  if (!values.length) return h("figure.panel.chart", caption, h("p.state", emptyMessage));

  const ticks = computeTicks(Math.max(...values));
  const x = (index) => LEFT + ((WIDTH - LEFT - RIGHT) * (index + 0.5)) / versions.length;
  const y = (value) => HEIGHT - BOTTOM - ((HEIGHT - TOP - BOTTOM) * value) / ticks.at(-1);
  function renderSeries(kind, getValue) {
    const points = versions.map((version, index) => ({ version, cx: x(index), value: getValue(version) }));
    const known = points.filter(({ value }) => value != null);
    const renderPoint = ({ version, cx, value }) => [
      svg("circle", { cx, cy: y(value), r: kind === "own" && version.served ? 5.5 : 3.5 }, svg("title", format(value))),
      // On the side that faces away from the baseline.
      kind === "own" && svg("text", { x: cx, y: y(value) + (baseline?.(version) > value ? 19 : -10) }, format(value)),
    ];
    return svg(
      `g.${kind}`,
      svg("polyline", { points: known.map(({ cx, value }) => [cx, y(value)]).join(" ") }),
      known.map(renderPoint),
    );
  }
  const renderGridLine = (tick) => [
    svg("line", { x1: LEFT, x2: WIDTH - RIGHT, y1: y(tick), y2: y(tick) }),
    svg("text.tick", { x: LEFT - 6, y: y(tick) + 4 }, format(tick)),
  ];
  const plot = svg(
    "svg",
    { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": `${title} by model version` },
    ticks.map(renderGridLine),
    versions.map(({ version }, index) => svg("text", { x: x(index), y: HEIGHT - 5 }, `v${version}`)),
    baseline && renderSeries("baseline", baseline),
    renderSeries("own", own),
  );
  return h(
    "figure.panel.chart",
    caption,
    plot,
    h("p.legend", h("span.own", "Model"), baseline && h("span.baseline", "By popularity")),
  );
}
