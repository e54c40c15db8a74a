// The introduction, where an admin also says which user to be.

import { ignoreNotFound, recommender } from "../lib/api.js";
import { createCombobox } from "../lib/combobox.js";
import { h } from "../lib/dom.js";
import { renderField, renderInlineForm } from "../lib/forms.js";
import { runAction } from "../lib/notices.js";
import { buildRoute } from "../lib/router.js";
import { renderReasonBars } from "../components/bars.js";
import { TARGET_RATING_COUNT } from "./rate.js";

const LAST_USER = "lineartag.user";
const STEPS = [
  [
    "Rate what you know",
    `About ${TARGET_RATING_COUNT} titles are enough. Watch the tags that you like and dislike take shape.`,
  ],
  ["Correct your profile", "Reorder, reweight, remove, block or add tags. Your list follows at once."],
  ["Keep what tempts you", "Every pick shows its reasons. Save the good ones to your wish list."],
];
const EXAMPLE = Object.entries({ space: 0.42, adventure: 0.27, robots: 0.15, romance: -0.09, horror: -0.21 });

export const rememberUser = (user) => localStorage.setItem(LAST_USER, user);

async function completeUserId(idPrefix) {
  const { users } = await recommender.ListUsers({ idPrefix, pageSize: 5 });
  return users.map((user) => ({ value: user.id, note: "has a profile" }));
}

async function openUser({ name }) {
  const user = name.trim();
  const request = { userId: user, view: { tagsPerSide: 1, explainedPerSide: 0 } };
  const { profile } = await recommender.GetProfile(request).catch(ignoreNotFound({}));
  location.hash = buildRoute(profile?.seenCount >= TARGET_RATING_COUNT ? "recommended" : "rate", { user });
}

function renderUserForm() {
  const lastUser = localStorage.getItem(LAST_USER);
  const name = createCombobox({
    complete: completeUserId,
    name: "name",
    required: true,
    maxlength: 255,
    placeholder: "Any name will do",
  });
  return [
    renderInlineForm(openUser, renderField("Your name", name), h("button.primary", "Start")),
    lastUser &&
      h("p", h("a", { href: buildRoute("recommended", { user: lastUser }) }, "Continue as ", h("bdi", lastUser))),
  ];
}

/** `user` is a token's, and empty for an admin. */
export function renderWelcomeScreen(user) {
  const example = EXAMPLE.map(([label, contribution]) => ({ kind: "REASON_KIND_TAG", label, contribution }));
  return h(
    "div.welcome",
    h(
      "div.stack",
      h("h1", "Recommendations that you can read and correct"),
      h("p.lead", "LinearTag learns your taste as a list of tags. You see all of it, and you have the last word."),
      user
        ? h("p", h("button.primary", { onclick: () => runAction(() => openUser({ name: user })) }, "Start"))
        : renderUserForm(),
    ),
    h(
      "div.panel.example",
      { "aria-hidden": true },
      h("p.eyebrow", "An example of a profile"),
      renderReasonBars(example),
    ),
    h(
      "ol.steps",
      STEPS.map(([title, text]) => h("li.panel", h("h2", title), h("p", text))),
    ),
  );
}
