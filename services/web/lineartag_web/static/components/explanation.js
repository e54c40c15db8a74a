import { recommender } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { formatNumber, formatSentence, formatSigned } from "../lib/format.js";
import { createRemoteView } from "../lib/remote.js";
import { truncateReasons, renderReasonBars } from "./bars.js";

const LISTED_REASONS = 8;

/** Why an item is, or is not, in a user's list. */
export const createExplanationView = (userId, itemId) =>
  createRemoteView({
    read: () =>
      Promise.all([
        recommender.ExplainItem({ userId, itemId }),
        recommender.PredictRatings({ userId, itemIds: [itemId] }),
      ]),
    render: ([{ shown, rank, obstacles, recommendation }, { ratings }]) =>
      h(
        "div.stack",
        h(
          "p",
          shown
            ? `Number ${formatNumber(rank)} in the list.`
            : ["Not in the top ten.", ...obstacles.map((obstacle) => formatSentence(obstacle.message))].join(" "),
          ` The predicted rating is ${ratings[0].toFixed(1)}.`,
        ),
        recommendation && renderReasonBars(truncateReasons(recommendation.reasons, LISTED_REASONS)),
        recommendation && h("p.total", "Score, the sum of these", h("span.figure", formatSigned(recommendation.score))),
      ),
  });
