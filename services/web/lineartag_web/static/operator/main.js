// The operator's page.

import { h } from "../lib/dom.js";
import { showNavigation, startRouter } from "../lib/router.js";
import { requireSignIn } from "../components/sign-in.js";
import { renderDictionaryScreen } from "./dictionary.js";
import { renderFeedsScreen } from "./feeds.js";
import { renderHealthScreen } from "./health.js";
import { renderItemsScreen } from "./items.js";
import { renderKeysScreen } from "./keys.js";
import { renderModelsScreen } from "./models.js";
import { renderPagesScreen } from "./pages.js";
import { renderReviewScreen } from "./review.js";
import { renderTagsScreen } from "./tags.js";
import { renderTopicsScreen } from "./topics.js";
import { renderUsersScreen } from "./users.js";

const SCREENS = [
  { path: "", label: "Health", screen: renderHealthScreen },
  { path: "models", label: "Models", screen: renderModelsScreen },
  { path: "users", label: "Users", screen: renderUsersScreen },
  { path: "items", label: "Items", screen: renderItemsScreen },
  { path: "feeds", label: "Feeds", screen: renderFeedsScreen },
  { path: "pages", label: "Pages", screen: renderPagesScreen },
  { path: "tags", label: "Tags", screen: renderTagsScreen },
  { path: "dictionary", label: "Dictionary", screen: renderDictionaryScreen },
  { path: "topics", label: "Topics", screen: renderTopicsScreen },
  { path: "review", label: "Review", screen: renderReviewScreen },
  { path: "keys", label: "Keys", screen: renderKeysScreen },
];

function showScreen(path, parameters, signal, caller) {
  const entry = SCREENS.find((screen) => screen.path === path) ?? SCREENS[0];
  showNavigation(SCREENS, entry.path);
  return { title: `${entry.label} · Operator`, content: h("div.stack", entry.screen(parameters, caller)) };
}

startRouter(requireSignIn(showScreen, { adminOnly: true }));
