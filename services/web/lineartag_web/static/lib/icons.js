import { svg } from "./dom.js";

const PATHS = {
  alert: "M12 4 2.5 20h19L12 4Zm0 6v4.5m0 2.7v.1",
  block: "M12 4a8 8 0 1 0 0 16 8 8 0 0 0 0-16ZM6.4 6.4l11.2 11.2",
  bookmark: "M7 4h10v16l-5-4-5 4V4Z",
  check: "m5 12.5 4.5 4.5L19 7.5",
  chevron: "m9.5 6 6 6-6 6",
  close: "m6.5 6.5 11 11m0-11-11 11",
  down: "M12 5v14m-6-6 6 6 6-6",
  grip: "M9 6h.1M15 6h.1M9 12h.1M15 12h.1M9 18h.1M15 18h.1",
  inbox: "M4 13.5 7 5h10l3 8.5V19H4v-5.5h4.5l1 2h5l1-2H20",
  key: "M8 11.5a4.5 4.5 0 1 0 0 9 4.5 4.5 0 0 0 0-9Zm3.2 1.3L20 4m-3.5 3.5 3 3",
  link: "m10 14 4-4m-3-3 1.5-1.5a4.2 4.2 0 0 1 6 6L17 13m-4 4-1.5 1.5a4.2 4.2 0 0 1-6-6L7 11",
  plus: "M12 5v14M5 12h14",
  search: "M10.5 4.5a6 6 0 1 0 0 12 6 6 0 0 0 0-12ZM15 15l5 5",
  star: "m12 3.5 2.6 5.5 6 .8-4.4 4.2 1.1 5.9L12 17l-5.3 2.9L7.8 14 3.4 9.8l6-.8L12 3.5Z",
  tag: "M4 4h7.5L20 12.5 12.5 20 4 11.5V4Zm4.5 4.5h.1",
  undo: "M8.5 5 4 9.5 8.5 14M4 9.5h10.5a5 5 0 0 1 0 10H10",
  up: "M12 19V5m-6 6 6-6 6 6",
};

export const renderIcon = (name) =>
  svg(`svg.icon.icon-${name}`, { viewBox: "0 0 24 24", "aria-hidden": true }, svg("path", { d: PATHS[name] }));
