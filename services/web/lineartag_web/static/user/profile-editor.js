// The profile as two lists of tags, with all the ways to change it.

import { recommender } from "../lib/api.js";
import { setChildren, h, restoreFocus } from "../lib/dom.js";
import { renderIcon } from "../lib/icons.js";
import { animateRows } from "../lib/motion.js";
import { announce, runAction, showToast } from "../lib/notices.js";
import { splitTagsBySign } from "../components/bars.js";
import { createTagBox } from "../components/tag-box.js";
import { buildMoveEdit, enableReordering } from "./reorder.js";
import { buildSetEdit, createTagRow } from "./tag-row.js";

const ADDED_WEIGHTS = [0.5, 0.7, 0.8, 0.9];
const MIN_TAGGED_ITEMS = 3;
// Suggestions load after the list.
const SUGGESTION_DELAY_MS = 250;

/** The least weight that puts a tag first in the profile and on a few items of the list. That differs by user. */
async function findInitialWeight(session, tag) {
  const { userId, profile } = session;
  const maxWeight = Math.max(0, ...profile.tags.map((tag) => tag.learnedWeight));
  const hasTag = ({ item }) => item.tags.some(({ name }) => name === tag);
  for (const weight of ADDED_WEIGHTS.filter((candidate) => candidate > maxWeight)) {
    const request = { userId, edits: [buildSetEdit(tag, weight)], options: { maxReasons: 0 } };
    session.preview(request.edits); // The first weight is usually enough, so the list need not wait.
    const { recommendations } = await recommender.PreviewProfileEdit(request);
    if (recommendations.filter(hasTag).length >= MIN_TAGGED_ITEMS) return weight;
  }
  return 1;
}

function renderSuggestions(session, signal, addTag) {
  const element = h("div.suggestions");
  const renderChip = ({ name }, index) =>
    h(
      "button.chip",
      { onclick: () => addTag(name), "aria-label": `Add ${name}`, "data-key": index },
      renderIcon("plus"),
      name,
    );
  let latestRequestId = 0;
  async function showSuggestions() {
    const requestId = ++latestRequestId;
    // Suggestions are optional, and the list reports any outage.
    const { tags } = await recommender
      .SuggestProfileTags({ userId: session.userId, pageSize: 3 })
      .catch(() => ({ tags: [] }));
    if (requestId === latestRequestId) setChildren(element, tags.map(renderChip));
  }
  session.addEventListener("profile", () => setTimeout(showSuggestions, SUGGESTION_DELAY_MS), { signal });
  showSuggestions();
  return element;
}

function renderFooter(session, edit) {
  const { profile } = session;
  const renderRestorableTags = (heading, verb, tags) => {
    const renderChip = ({ name }) => {
      const onclick = () => edit({ tag: name, action: "EDIT_ACTION_RESET" });
      return h("button.chip", { onclick, "aria-label": `${verb} ${name}`, title: verb }, name, renderIcon("undo"));
    };
    return tags.length > 0 && h("div", h("h3.eyebrow", heading), h("div.chips", tags.map(renderChip)));
  };
  const onchange = ({ target }) => runAction(() => session.edit({ visibleOnly: target.checked }));
  async function resetEdits() {
    await session.edit({ resetAll: true });
    showToast("Your profile is as it was learned", () => session.undo());
  }
  const isEdited =
    [profile.tags.filter((tag) => tag.source === "WEIGHT_SOURCE_SET"), profile.removedTags, profile.blockedTags].flat()
      .length > 0;
  const showMoreTags = () => runAction(() => session.showMoreTags());
  return [
    profile.tagCount > profile.tags.length &&
      h("button.small", { onclick: showMoreTags, "data-key": "more" }, "Show more tags"),
    renderRestorableTags("Blocked", "Unblock", profile.blockedTags),
    renderRestorableTags("Removed", "Restore", profile.removedTags),
    h(
      "label.check",
      h("input", { type: "checkbox", checked: profile.visibleOnly ?? false, onchange, "data-key": "visible" }),
      h("span", "Go by my tags alone", h("small", "Leaves out the pull of single titles that you rated.")),
    ),
    isEdited && h("button.small", { onclick: () => runAction(resetEdits) }, "Reset all edits"),
  ];
}

export function renderProfileEditor(session, signal) {
  const edit = (change) => runAction(() => session.edit({ edits: [change] }));
  // If a preview fails, the edit reports the error and restores the stored list.
  const addTag = async (tag) =>
    edit(buildSetEdit(tag, await findInitialWeight(session, tag).catch(() => ADDED_WEIGHTS[0])));
  const undoEdit = () => session.profile.canUndo && runAction(() => session.undo().then(() => announce("Undone")));
  const undoButton = h(
    "button.small",
    { onclick: undoEdit, "aria-keyshortcuts": "Control+Z" },
    renderIcon("undo"),
    "Undo",
  );
  const lists = {
    liked: h("ol.tag-list", { "aria-label": "Likes", "data-empty": "None yet. Add a tag, or rate something." }),
    disliked: h("ol.tag-list", { "aria-label": "Dislikes", "data-empty": "None yet. Drag a tag here." }),
  };
  const learning = h("span.hint");
  const listContainer = h(
    "div.tag-lists",
    h("h3.eyebrow", "Likes"),
    lists.liked,
    h("h3.eyebrow", "Dislikes"),
    lists.disliked,
  );
  const footer = h("div.stack.profile-foot");
  // Rows outlive a repaint, so that a slider keeps the pointer and an open row stays open.
  let rows = new Map();

  function arrangeRows() {
    const { profile } = session;
    const focused = document.activeElement;
    const hadFocus = listContainer.contains(focused);
    rows = new Map(profile.tags.map((tag) => [tag.id, rows.get(tag.id) ?? createTagRow(session, edit)]));
    for (const [side, tags] of Object.entries(splitTagsBySign(profile))) {
      const orderedRows = tags.map((tag) => rows.get(tag.id).update(tag));
      for (const row of [...lists[side].children]) if (!orderedRows.includes(row)) row.remove();
      orderedRows.forEach(
        (row, index) =>
          row === lists[side].children[index] || lists[side].insertBefore(row, lists[side].children[index]),
      );
    }
    if (hadFocus) restoreFocus(listContainer, focused);
  }

  function showProfile() {
    animateRows(listContainer, arrangeRows);
    setChildren(footer, renderFooter(session, edit));
    setChildren(learning, session.profile.learning && "Learning…");
    undoButton.ariaDisabled = !session.profile.canUndo;
  }

  enableReordering(lists, async (id, side, index) => {
    const tag = session.profile.tags.find((candidate) => candidate.id === id);
    const others = splitTagsBySign(session.profile)[side].filter((candidate) => candidate !== tag);
    if (await edit(buildMoveEdit(tag, side, others[index - 1], others[index])))
      announce(`${tag.name} is number ${index + 1}`);
  });
  function onkeydown(event) {
    const isTyping = event.target.matches("[role=combobox], dialog *");
    if ((event.ctrlKey || event.metaKey) && event.key === "z" && !isTyping) undoEdit();
  }
  addEventListener("keydown", onkeydown, { signal });
  session.addEventListener("profile", showProfile, { signal });
  showProfile();
  return h(
    "section.panel.profile",
    { "aria-label": "Your profile" },
    h("div.panel-head", h("h2", "Your profile"), learning, undoButton),
    h(
      "div.with-icon",
      renderIcon("plus"),
      createTagBox({ onPick: addTag, placeholder: "Add a tag", "aria-label": "Add a tag" }),
    ),
    renderSuggestions(session, signal, addTag),
    listContainer,
    footer,
    h("p.unseen", { id: "reorder-help" }, "Press the up and down arrows to move the tag."),
  );
}
