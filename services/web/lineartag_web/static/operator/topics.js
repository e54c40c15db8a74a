// Themes that run through the pages. Naming one makes it a tag.

import { tagging } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { formatPercent, formatSentence } from "../lib/format.js";
import { renderField, renderInlineForm } from "../lib/forms.js";
import { renderIcon } from "../lib/icons.js";
import { showToast } from "../lib/notices.js";
import { renderEmptyState, createRemoteView } from "../lib/remote.js";
import { renderHeading } from "../components/heading.js";
import { renderChips } from "../components/items.js";

export function renderTopicsScreen() {
  function renderCard({ id, name, words, pageShare, exampleTitles }) {
    async function saveName({ tag }) {
      await tagging.NameTopics({ names: [{ topicId: id, name: tag.trim() }] });
      showToast(tag.trim() ? `Its pages get the tag ${tag}` : "The topic returns no tag now");
      await view.reload();
    }
    const input = h("input", {
      name: "tag",
      value: name,
      placeholder: "Name this topic",
      autocomplete: "off",
      "data-key": `name ${id}`,
    });
    input.ariaLabel = `Name for the topic of ${words.slice(0, 3).join(", ")}`;
    return h(
      "li.panel.topic",
      h(
        "div.panel-head",
        h("h2", name || words.slice(0, 3).join(", ")),
        name && h("span.badge.good", "Named"),
        h("span.hint", `${formatPercent(pageShare)} of pages`),
      ),
      renderChips(words.slice(0, 10)),
      h("p.hint", exampleTitles.join(" · ")),
      renderInlineForm(saveName, input, h("button", { "data-key": `save ${id}` }, "Save")),
    );
  }

  const view = createRemoteView({
    read: () => tagging.ListTopics(),
    render: ({ topics, searching, failure }) =>
      h(
        "div.stack",
        searching && h("div.banner", { role: "status" }, h("span.spinner"), "Searching the pages for topics…"),
        failure &&
          h(
            "div.banner.bad",
            { role: "alert" },
            renderIcon("alert"),
            `The last search failed. ${formatSentence(failure)}`,
          ),
        topics.length > 0 && h("ul.topics", { "aria-label": "Topics" }, topics.map(renderCard)),
        !topics.length &&
          !searching &&
          renderEmptyState("search", "No topics yet", "Press Find topics, and name those that make sense."),
      ),
    getPollSeconds: ({ searching }) => searching && 0.5,
  });
  const count = renderField(
    "How many",
    h("input.short", { name: "count", type: "number", min: 2, max: 200, value: 20, required: true }),
  );
  const findTopics = ({ count }) => tagging.FindTopics({ count: Number(count) }).then(() => view.reload());
  const form = renderInlineForm(findTopics, count, h("button.primary", "Find topics"));
  return [
    renderHeading("Topics", "Name a topic, and its pages get that tag. A new search replaces the unnamed ones.", form),
    view.element,
  ];
}
