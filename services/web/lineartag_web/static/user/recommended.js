// The profile editor, beside the list of recommendations.

import { setChildren, h } from "../lib/dom.js";
import { renderSegmentedControl } from "../lib/forms.js";
import { renderHeading } from "../components/heading.js";
import { renderProfileEditor } from "./profile-editor.js";
import { renderRecommendations } from "./recommendations.js";

export function renderRecommendedScreen(session, signal) {
  const changes = h("p.changes", { role: "status" });
  const list = renderRecommendations(session, signal, (summary) => setChildren(changes, summary));
  // A phone has room for one of the two.
  const switcher = renderSegmentedControl(
    "Show",
    [
      ["list", "Your list"],
      ["profile", "Your profile"],
    ],
    (side) => {
      layout.dataset.showing = side;
    },
  );
  const skip = h("button.skip", { onclick: () => list.focus() }, "Skip to your list");
  const layout = h(
    "div.steering-layout",
    { "data-showing": "list" },
    h("div.list-head", switcher, h("h2", "Your list"), changes),
    h("div.beside", skip, renderProfileEditor(session, signal)),
    list,
  );
  return [
    renderHeading("Picked for you", "Each pick comes from your profile. Change the profile, and the list follows."),
    layout,
  ];
}
