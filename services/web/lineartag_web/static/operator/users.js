// Finding a user, and seeing their profile and list as they do.

import { ignoreNotFound, recommender } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { formatCount, formatSigned } from "../lib/format.js";
import { renderSearchBox } from "../lib/forms.js";
import { renderEmptyState, createPagedView, createRemoteView } from "../lib/remote.js";
import { buildRoute } from "../lib/router.js";
import { renderProfileBars } from "../components/bars.js";
import { renderHeading, renderPanel } from "../components/heading.js";
import { renderChips } from "../components/items.js";
import { renderFeedbackList } from "./feedback.js";
import { renderItemLink, renderTable, renderTime, renderTwoLines, renderUserLink } from "./table.js";

function renderUserSearch() {
  let idPrefix = "";
  const renderEmpty = () =>
    idPrefix
      ? renderEmptyState(
          "search",
          "No id begins so",
          "Ids are matched from their first character, and letter case counts.",
        )
      : renderEmptyState(
          "inbox",
          "No users yet",
          "A user appears with their first feedback. Try ",
          h("code", "lineartag import ratings"),
          ".",
        );
  const view = createPagedView({
    method: recommender.ListUsers,
    request: () => ({ idPrefix, pageSize: 20 }),
    field: "users",
    render: (users) =>
      users.length
        ? renderTable("Users", users, {
            User: (user) => renderUserLink(user.id),
            "First seen": (user) => renderTime(user.createTime),
          })
        : renderEmpty(),
  });
  const search = renderSearchBox("Find a user by id", (text) => {
    idPrefix = text;
    view.restart();
  });
  return [renderHeading("Users", "See anyone’s profile, list and feedback."), search, h("div.panel", view.element)];
}

function renderUserList(userId) {
  const formatReasons = ({ reasons }) =>
    reasons
      .filter((reason) => reason.tagId || reason.itemId)
      .map((reason) => reason.label)
      .join(", ");
  return createRemoteView({
    read: () => recommender.Recommend({ userId, options: { maxReasons: 3 } }),
    render: ({ recommendations }) =>
      recommendations.length
        ? renderTable("Recommendations", recommendations, {
            Item: (recommendation) =>
              renderTwoLines(
                renderItemLink(recommendation.item.id, recommendation.item.title),
                formatReasons(recommendation),
              ),
            "Score #": (recommendation) => formatSigned(recommendation.score),
          })
        : h("p.hint", "This user has seen or blocked every item."),
  }).element;
}

function renderUserDetails(userId) {
  function render({ profile }) {
    const back = h("a", { href: buildRoute("users") }, "Search the users");
    if (!profile)
      return [
        renderHeading(userId),
        renderEmptyState("search", "No user has this id", back, " by the start of an id."),
      ];
    const renderEditedTags = (label, tags) =>
      tags.length > 0 && [h("h3.eyebrow", label), renderChips(tags.map((tag) => tag.name))];
    const page = h("a.button", { href: `/${buildRoute("recommended", { user: userId })}` }, "Open their page");
    return h(
      "div.stack",
      renderHeading(
        userId,
        `Feedback on ${formatCount(profile.seenCount, "item")}, and ${formatCount(profile.tagCount, "weighted tag")}.`,
        page,
      ),
      h(
        "div.columns",
        renderPanel(
          "Profile",
          renderProfileBars(profile),
          renderEditedTags("Blocked", profile.blockedTags),
          renderEditedTags("Removed", profile.removedTags),
        ),
        renderPanel("List", renderUserList(userId)),
      ),
      renderPanel("Feedback", renderFeedbackList({ userId })),
    );
  }
  const request = { userId, view: { tagsPerSide: 10, explainedPerSide: 0 } };
  return createRemoteView({ read: () => recommender.GetProfile(request).catch(ignoreNotFound({})), render }).element;
}

export const renderUsersScreen = (parameters) =>
  parameters.get("id") ? renderUserDetails(parameters.get("id")) : renderUserSearch();
