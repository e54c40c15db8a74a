import { recommender } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { formatEnum } from "../lib/format.js";
import { createPagedView } from "../lib/remote.js";
import { renderItemLink, renderTable, renderTime, renderUserLink } from "./table.js";

async function listFeedbackWithTitles(request) {
  const reply = await recommender.ListFeedback(request);
  const { items } = await recommender.BatchGetItems({ ids: reply.feedback.map((row) => row.itemId) });
  return { ...reply, feedback: reply.feedback.map((row, index) => ({ ...row, title: items[index].title })) };
}

/** The feedback of one user, or on one item: `of` has `userId` or `itemId`. */
export const renderFeedbackList = (filter) =>
  createPagedView({
    method: filter.userId ? listFeedbackWithTitles : recommender.ListFeedback,
    request: () => ({ ...filter, pageSize: 10 }),
    field: "feedback",
    render: (rows) =>
      rows.length
        ? renderTable("Feedback", rows, {
            ...(filter.userId
              ? { Item: (row) => renderItemLink(row.itemId, row.title) }
              : { User: (row) => renderUserLink(row.userId) }),
            Feedback: ({ kind, value }) => (kind === "FEEDBACK_KIND_RATING" ? `Rated ${value}` : formatEnum(kind)),
            When: (row) => renderTime(row.eventTime),
          })
        : h("p.hint", "There is no feedback yet."),
  }).element;
