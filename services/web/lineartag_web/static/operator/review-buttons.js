import { tagging } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { showToast } from "../lib/notices.js";
import { renderActionButton } from "./table.js";

const DECISION_LABELS = { VERDICT_CONFIRMED: "Confirmed", VERDICT_REJECTED: "Rejected" };

/** Renders Confirm and Reject for a page's tag, or the current decision with a Withdraw button. */
export function renderReviewButtons(itemId, tag, reload, key = tag.name) {
  async function submitReview(verdict) {
    await tagging.ReviewTags({ reviews: [{ itemId, tag: tag.name, verdict }] });
    await reload();
    if (verdict in DECISION_LABELS)
      showToast(`${DECISION_LABELS[verdict]} ${tag.name}`, () => submitReview("VERDICT_WITHDRAWN"));
  }
  const renderButton = (label, verdict) => renderActionButton(label, tag.name, () => submitReview(verdict), key);
  if (!(tag.verdict in DECISION_LABELS))
    return [renderButton("Confirm", "VERDICT_CONFIRMED"), renderButton("Reject", "VERDICT_REJECTED")];
  return [
    h(tag.given ? "span.badge.good" : "span.badge.bad", DECISION_LABELS[tag.verdict]),
    renderButton("Withdraw", "VERDICT_WITHDRAWN"),
  ];
}
