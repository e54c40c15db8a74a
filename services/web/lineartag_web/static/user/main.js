// The user's page.

import { setChildren, h } from "../lib/dom.js";
import { createRemoteView } from "../lib/remote.js";
import { buildRoute, showNavigation, startRouter } from "../lib/router.js";
import { requireSignIn } from "../components/sign-in.js";
import { renderAddPageScreen } from "./add-page.js";
import { renderRateScreen } from "./rate.js";
import { renderRecommendedScreen } from "./recommended.js";
import { Session } from "./session.js";
import { rememberUser, renderWelcomeScreen } from "./welcome.js";
import { renderWishListScreen } from "./wish-list.js";

const SCREENS = [
  { path: "rate", label: "Rate", screen: renderRateScreen },
  { path: "recommended", label: "For you", screen: renderRecommendedScreen },
  { path: "wishes", label: "Wish list", screen: renderWishListScreen },
  { path: "add", label: "Add a page", screen: renderAddPageScreen },
];

function showWishCount(session) {
  const entry = document.querySelector('nav a[href^="#/wishes"]');
  setChildren(entry, "Wish list", session.wishes.size > 0 && h("span.count", session.wishes.size));
}

/** A token fixes the user. An admin chooses one. */
function showScreen(path, parameters, signal, caller) {
  const user = caller.userId || parameters.get("user");
  const screens = SCREENS.filter((screen) => screen.path !== "add" || caller.mayAddPages);
  const entry = user && screens.find((screen) => screen.path === path);
  showNavigation(entry || caller.userId ? screens : [], path, { user });
  const userLabel = caller.userId
    ? h("span.who", user)
    : entry && h("a.who", { href: buildRoute(""), title: "Change user" }, user);
  setChildren(document.querySelector("#who"), userLabel);
  if (!entry) return { title: "Welcome", content: renderWelcomeScreen(caller.userId) };

  if (!caller.userId) rememberUser(user);
  const session = new Session(user);
  session.addEventListener("feedback", () => showWishCount(session), { signal });
  const view = createRemoteView({
    read: () => session.load(),
    render: () => !signal.aborted && entry.screen(session, signal),
  });
  return { title: entry.label, content: view.element };
}

startRouter(requireSignIn(showScreen));
