// Reports impressions, which measure click-through and demote the items that the user ignored.
//
// A list counts once the user acts on one of its items or asks for more, and not while they only edit their profile.
// The reports wait until they leave the screen, so that nothing is demoted while they are still choosing.

import { recommender } from "../lib/api.js";

export class ImpressionTracker {
  #onScreen = new Set();
  #counted = new Set();
  #reports = [];
  #observer = new IntersectionObserver(
    (entries) => entries.forEach((entry) => entry.isIntersecting && this.#onScreen.add(entry.target.dataset.row)),
    { threshold: 0.5 },
  );

  constructor(userId, signal) {
    this.userId = userId;
    addEventListener("pagehide", () => this.#send(), { signal });
    signal.addEventListener("abort", () => this.#send());
  }

  /** Starts on a new list's rows. Those that are never scrolled to were not shown. */
  watch(rows) {
    this.#observer.disconnect();
    this.#onScreen.clear();
    for (const row of rows) this.#observer.observe(row);
  }

  /** Counts the list as shown, each item once a visit, and returns the attribution for feedback. A preview has no id. */
  getAttribution({ listId, modelVersion }, itemId) {
    if (!listId) return {};
    if (itemId) this.#onScreen.add(itemId);
    const itemIds = [...this.#onScreen].filter((id) => !this.#counted.has(id));
    for (const id of itemIds) this.#counted.add(id);
    if (itemIds.length) this.#reports.push({ userId: this.userId, itemIds, listId, modelVersion });
    return { listId, modelVersion };
  }

  #send() {
    // The user has left, so an error cannot be shown.
    for (const report of this.#reports.splice(0)) recommender.ReportShown(report, { keepalive: true }).catch(() => {});
  }
}
