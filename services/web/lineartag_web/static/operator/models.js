// The model's versions, with retraining and rolling back.

import { operations } from "../lib/api.js";
import { openFormDialog } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { formatNumber, formatPercent } from "../lib/format.js";
import { renderField, renderSelect } from "../lib/forms.js";
import { runAction } from "../lib/notices.js";
import { renderEmptyState, createRemoteView } from "../lib/remote.js";
import { renderHeading, renderPanel } from "../components/heading.js";
import { renderChart } from "./chart.js";
import { createJobList } from "./jobs.js";
import { renderActionButton, renderTable, renderTime, renderTwoLines } from "./table.js";

const formatMetric = (value) => value?.toFixed(3) ?? "–";
const formatRate = (value) => (value == null ? "–" : formatPercent(value, 1));

function renderCharts(versions) {
  const getQualityOptions = (key) => ({
    versions,
    own: (version) => version.quality[key],
    baseline: (version) => version.popularityQuality[key],
    format: formatMetric,
    emptyMessage: "There was too little feedback to measure this.",
  });
  return h(
    "div.columns",
    renderChart({
      title: "List quality",
      note: "nDCG@10 on held-out feedback. Higher is better.",
      ...getQualityOptions("ndcg"),
    }),
    renderChart({
      title: "Rating error",
      note: "RMSE on held-out ratings. Lower is better.",
      ...getQualityOptions("rmse"),
    }),
    renderChart({
      title: "Click-through",
      note: "The share of shown items that got feedback.",
      versions,
      own: (version) => version.clickThrough,
      format: formatRate,
      emptyMessage: ["Nothing was reported as shown. Have your frontend call ", h("code", "ReportShown"), "."],
    }),
  );
}

async function retrain() {
  const { models } = await operations.GetSiteSettings();
  const choices = [["", "The one now served"], ...models.map((name) => [name, name])];
  return openFormDialog({
    title: "Retrain the model",
    body: [
      h("p", "The model is fitted to all feedback, and published as a new version. Lists are served throughout."),
      renderField("Model", renderSelect({ name: "model" }, choices)),
      h("label.check", h("input", { type: "checkbox", name: "force" }), "Publish even if it validates clearly worse"),
    ],
    action: "Retrain",
    submit: ({ model, force }) => operations.RefitModel({ model, force: Boolean(force) }),
  });
}

const rollBack = (version) =>
  openFormDialog({
    title: `Serve version ${version}?`,
    body: h(
      "p",
      "Every profile is learned again for that version, and users’ edits stay. ",
      "Refits in progress are cancelled, and the version is served until the next one.",
    ),
    action: `Serve version ${version}`,
    submit: () => operations.RollBackModel({ version }),
  });

export function renderModelsScreen() {
  const jobs = createJobList(() => view.reload());
  const reloadIfConfirmed = async (confirmation) => (await confirmation) && jobs.reload();

  function render({ versions }) {
    if (!versions.length)
      return renderEmptyState("inbox", "No model version yet", "Import some feedback, and then press Retrain.");
    const served = versions.find((entry) => entry.served)?.version;
    const rows = renderTable("Versions", versions.toReversed(), {
      Version: (entry) => [h("b", `v${entry.version} `), entry.served && h("span.badge.good", "Served")],
      Model: (entry) => entry.model,
      Trained: (entry) => renderTime(entry.createTime),
      "Events #": (entry) => formatNumber(entry.eventCount),
      "nDCG@10 #": (entry) => formatMetric(entry.quality.ndcg),
      "RMSE #": (entry) => formatMetric(entry.quality.rmse),
      "Click-through #": (entry) =>
        renderTwoLines(
          formatRate(entry.clickThrough),
          `${formatNumber(entry.clickCount)} of ${formatNumber(entry.shownCount)}`,
        ),
      Actions: ({ version }) =>
        version !== served &&
        renderActionButton(version < served ? "Roll back" : "Serve", `version ${version}`, () =>
          reloadIfConfirmed(rollBack(version)),
        ),
    });
    return h("div.stack", renderCharts(versions), renderPanel("Versions", rows));
  }

  const view = createRemoteView({ read: () => operations.ListModelVersions(), render, getPollSeconds: () => 30 });
  const button = h("button.primary", { onclick: () => runAction(() => reloadIfConfirmed(retrain())) }, "Retrain");
  return [
    renderHeading("Models", "The five newest versions are kept, and the served one.", button),
    view.element,
    renderPanel("Jobs", jobs.element),
  ];
}
