// Authentication. A link carries the key or token in its fragment, which reaches no server and no log.

import { access, ApiError, setSecret } from "../lib/api.js";
import { setChildren, h } from "../lib/dom.js";
import { renderField } from "../lib/forms.js";
import { renderIcon } from "../lib/icons.js";
import { renderErrorText } from "../lib/notices.js";
import { renderError, renderLoading } from "../lib/remote.js";
import { buildRoute, reloadRoute, showNavigation } from "../lib/router.js";

// Not a cookie, which every other port of this host would be sent too. A user's token stays with its tab.
const STORAGE_KEY = "lineartag.secret";
const EXPIRED_MESSAGE = "Your sign-in has expired or was revoked.";
const NOT_ADMIN_MESSAGE = "This page takes an admin key, or a user’s token.";

let caller, linkSecret, statusMessage;

async function signIn(secret) {
  const identity = await access.GetCaller({}, { as: secret });
  // A link expires within minutes, so the browser stores a session instead.
  if (identity.isSignInToken) return signIn((await access.CreateSession({}, { as: secret })).secret);
  if (identity.scope !== "SCOPE_ADMIN" && !identity.userId)
    throw new ApiError({ status: "UNAUTHENTICATED", message: NOT_ADMIN_MESSAGE });
  sessionStorage.removeItem(STORAGE_KEY);
  (identity.userId ? sessionStorage : localStorage).setItem(STORAGE_KEY, secret);
  setSecret(secret);
  caller = identity;
  statusMessage = null;
}

function signOut(message) {
  if (!caller) return;
  (caller.userId ? sessionStorage : localStorage).removeItem(STORAGE_KEY);
  setSecret(undefined);
  caller = null;
  statusMessage = message;
  reloadRoute();
}

/** A link that is refused leaves the owner's stored key as it was, so no other site can sign them out. */
async function resumeSession() {
  const secret = linkSecret ?? sessionStorage.getItem(STORAGE_KEY) ?? localStorage.getItem(STORAGE_KEY);
  try {
    if (secret) await signIn(secret);
  } catch (error) {
    if (error.status !== "UNAUTHENTICATED") throw error;
    sessionStorage.removeItem(STORAGE_KEY);
    if (localStorage.getItem(STORAGE_KEY) === secret) localStorage.removeItem(STORAGE_KEY);
    statusMessage = linkSecret ? "This link has expired or was revoked." : EXPIRED_MESSAGE;
  }
  linkSecret = null;
}

function renderSignInScreen(message) {
  const errorMessage = h("p.problem", { role: "alert" });
  async function onsubmit(event) {
    event.preventDefault();
    await signIn(input.value.trim()).then(reloadRoute, (error) => setChildren(errorMessage, renderErrorText(error)));
  }
  const input = h("input", { type: "password", required: true, autocomplete: "off", placeholder: "lt_…" });
  return h(
    "div.panel.stack.sign-in",
    h("div.state", renderIcon("key"), h("h1", "Sign in"), message && h("p", { role: "status" }, message)),
    h("div", h("h2", "Did a site or an app send you here?"), h("p.lead", "Go back, and open this page from there.")),
    h(
      "div",
      h("h2", "Do you run LinearTag?"),
      h(
        "p.lead",
        "Open the link that ",
        h("code", "lineartag up"),
        " printed, or get one with ",
        h("code", "lineartag link"),
        ".",
      ),
    ),
    h("form.inline-form", { onsubmit }, renderField("Or paste an admin key", input), h("button.primary", "Sign in")),
    errorMessage,
  );
}

/** Wraps a router's `show`, which then runs only for someone who is signed in, and is given the caller too. */
export function requireSignIn(show, { adminOnly = false } = {}) {
  addEventListener("unauthenticated", () => signOut(EXPIRED_MESSAGE));
  const accountControls = document.querySelector(".masthead-end");
  accountControls.querySelector("button").addEventListener("click", () => {
    // The stored secret is deleted even if the server is unreachable.
    if (caller && !caller.userId) access.DeleteSession({}, { keepalive: true }).catch(() => {});
    signOut("You are signed out.");
  });

  return async (path, parameters, signal) => {
    if (parameters.has("token")) {
      caller = undefined;
      linkSecret = parameters.get("token");
      parameters.delete("token");
      history.replaceState(null, "", buildRoute(path, parameters));
    }
    // Undefined until the stored secret has been tried, and null once signed out.
    if (caller === undefined) {
      setChildren(document.querySelector("main"), renderLoading());
      try {
        await resumeSession();
      } catch (error) {
        return { title: "Unavailable", content: renderError(error, reloadRoute) };
      }
      caller ??= null;
    }
    accountControls.hidden = !caller;
    for (const control of accountControls.querySelectorAll("[data-admin]")) control.hidden = Boolean(caller?.userId);
    if (caller && !(adminOnly && caller.userId)) return show(path, parameters, signal, caller);
    showNavigation([]);
    return {
      title: "Sign in",
      content: renderSignInScreen(caller ? "The operator’s page needs an admin key." : statusMessage),
    };
  };
}
