// One user's profile, ratings and wish list, and every change to them.

import { ApiError, ignoreNotFound, operations, readPages, recommender } from "../lib/api.js";

const NO_PROFILE = { tags: [], removedTags: [], blockedTags: [], etag: "", revision: "0", tagCount: 0 };
const TAGS_PER_SIDE = 6;
const MAX_EXPLAINED_TAGS = 100;
const CONFLICT_MESSAGE =
  "Your profile was changed somewhere else, so this edit was not made. Here is the latest: try again.";

/** Emits "feedback" when the ratings or the wish list change, and "profile" when the profile does. */
export class Session extends EventTarget {
  profile = NO_PROFILE;
  ratings = new Map();
  wishes = new Map();
  #tagsPerSide = TAGS_PER_SIDE;
  #queue = Promise.resolve();
  #learningTimer;

  constructor(userId) {
    super();
    this.userId = userId;
  }

  async load() {
    const request = { userId: this.userId, pageSize: 1000 };
    const readAll = (method, extraFields, field) =>
      readPages(method, { ...request, ...extraFields }, field).catch(ignoreNotFound({ rows: [] }));
    const [settings, ratings, wishes] = await Promise.all([
      operations.GetSiteSettings(),
      readAll(recommender.ListFeedback, { kind: "FEEDBACK_KIND_RATING" }, "feedback"),
      readAll(recommender.GetWishList, {}, "items"),
      this.#refresh(),
    ]);
    this.scale = { low: settings.ratingMin, high: settings.ratingMax };
    this.ratings = new Map(ratings.rows.reverse().map((rating) => [rating.itemId, rating.value]));
    this.wishes = new Map(wishes.rows.reverse().map((item) => [item.id, item]));
    this.#emit("feedback");
    return this;
  }

  /** `source` is the { listId, modelVersion } of the list that showed the item. A null value takes the rating back. */
  async rate(item, value, source) {
    const rating = { userId: this.userId, itemId: item.id };
    await this.#enqueue(() =>
      value == null
        ? recommender.DeleteFeedback(rating)
        : recommender.WriteFeedback({ feedback: [{ ...rating, value, ...source }] }),
    );
    this.#recordFeedback(this.ratings, item, value);
  }

  async wish(item, isSaved, source) {
    const change = isSaved ? { addItemIds: [item.id], ...source } : { removeItemIds: [item.id] };
    await this.#enqueue(() => recommender.EditWishList({ userId: this.userId, ...change }));
    this.#recordFeedback(this.wishes, item, isSaved ? item : null);
  }

  async click(item, source) {
    const click = { userId: this.userId, itemId: item.id, kind: "FEEDBACK_KIND_CLICK", ...source };
    await recommender.WriteFeedback({ feedback: [click] });
    await this.#refresh();
  }

  /** `change` has EditProfileRequest's `edits`, `resetAll` or `visibleOnly`. */
  edit(change) {
    if (change.edits) this.preview(change.edits); // The list need not wait for the edit to be stored.
    return this.#sendEdit(recommender.EditProfile, change);
  }

  undo() {
    return this.#sendEdit(recommender.UndoProfileEdit);
  }

  showMoreTags() {
    this.#tagsPerSide += TAGS_PER_SIDE;
    return this.#refresh();
  }

  /** Tries out edits, such as a slider that is still held. Emits "preview". */
  preview(edits) {
    this.#emit("preview", edits);
  }

  get #request() {
    const view = { tagsPerSide: this.#tagsPerSide, explainedPerSide: Math.min(this.#tagsPerSide, MAX_EXPLAINED_TAGS) };
    return { userId: this.userId, view };
  }

  /** One call at a time, so that each edit carries the etag that the one before it left. */
  #enqueue(task) {
    const result = this.#queue.then(task);
    this.#queue = result.catch(() => {});
    return result;
  }

  async #sendEdit(method, change) {
    try {
      await this.#enqueue(async () =>
        this.#setProfile(await method({ ...this.#request, etag: this.profile.etag, ...change })),
      );
    } catch (error) {
      this.#emit("profile"); // Takes a slider, and the list that it previewed, back to what is stored.
      if (error.status !== "ABORTED") throw error;
      await this.#refresh();
      throw new ApiError({ status: error.status, message: CONFLICT_MESSAGE });
    }
  }

  #recordFeedback(record, item, value) {
    if (value == null) record.delete(item.id);
    else record.set(item.id, value);
    this.#emit("feedback");
    this.#pollLearning(0);
  }

  #refresh(waitedMs) {
    const read = () => recommender.GetProfile(this.#request).catch(ignoreNotFound({ profile: NO_PROFILE }));
    return this.#enqueue(async () => this.#setProfile(await read(), waitedMs));
  }

  #setProfile({ profile }, waitedMs = 0) {
    if (profile.learning) this.#pollLearning(Math.min(20 + 1.5 * waitedMs, 2000));
    if (JSON.stringify(profile) === JSON.stringify(this.profile)) return;
    this.profile = profile;
    this.#emit("profile");
  }

  /** New feedback is learned in tens of milliseconds, unless the trainer is busy or down. */
  #pollLearning(delayMs) {
    clearTimeout(this.#learningTimer);
    this.#learningTimer = setTimeout(() => this.#refresh(delayMs).catch(() => this.#pollLearning(2000)), delayMs);
  }

  #emit(type, detail) {
    this.dispatchEvent(new CustomEvent(type, { detail }));
  }
}
