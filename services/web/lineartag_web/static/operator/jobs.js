import { operations } from "../lib/api.js";
import { openFormDialog } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { capitalize, formatEnum, formatNumber, formatSentence } from "../lib/format.js";
import { renderEmptyState, createPagedView } from "../lib/remote.js";
import { buildRoute } from "../lib/router.js";
import { renderActionButton, renderTable, renderTime } from "./table.js";

const TONES = { JOB_STATE_RUNNING: "accent", JOB_STATE_SUCCEEDED: "good", JOB_STATE_FAILED: "bad" };

const isOpen = ({ state }) => state === "JOB_STATE_QUEUED" || state === "JOB_STATE_RUNNING";

function renderOutcome({ progress, error, result = {} }) {
  if (progress) {
    const { stage, done, total } = progress;
    const hasTotal = Number(total) > 0;
    const bar = h("progress", { max: hasTotal ? total : 1, value: done, "aria-label": stage });
    return h(
      "div.job-progress",
      bar,
      h("span.hint", capitalize(stage), hasTotal && `, ${formatNumber(done)} of ${formatNumber(total)}`),
    );
  }
  if (error) return formatSentence(error);
  if (result.published) return `Published version ${result.version} (${result.model})`;
  if (result.published === false) return `Not published, as ${result.reason}`;
  // A kind of job that this page does not know.
  return Object.entries(result)
    .filter(([, value]) => typeof value !== "object")
    .map((pair) => pair.join(": "))
    .join(", ");
}

const formatKind = (kind) => kind.replaceAll("_", " ");

/** Resolves to whether the operator confirmed, and the job was cancelled. */
const cancelJob = ({ id, kind }) =>
  openFormDialog({
    title: `Cancel this ${formatKind(kind)} job?`,
    body: h("p", "The job stops, publishes nothing, and does not run again."),
    action: "Cancel job",
    dismissLabel: "Keep job",
    danger: true,
    submit: () => operations.CancelJob({ id }),
  });

const renderJobTable = (jobs, reload) =>
  renderTable("Jobs", jobs, {
    Job: ({ kind }) => h("b", capitalize(formatKind(kind))),
    State: ({ state }) => h(`span.badge.${TONES[state] ?? "neutral"}`, formatEnum(state)),
    Outcome: renderOutcome,
    Submitted: (job) => renderTime(job.createTime),
    Actions: (job) =>
      isOpen(job) &&
      renderActionButton(
        "Cancel",
        `${formatKind(job.kind)} job`,
        async () => (await cancelJob(job)) && reload(),
        job.id,
      ),
  });

/** `onChange` is called whenever another job has ended. */
export function createJobList(onChange) {
  let previousEndedIds;
  function render(jobs) {
    const endedIds = jobs
      .filter((job) => !isOpen(job))
      .map((job) => job.id)
      .join();
    if (previousEndedIds !== undefined && previousEndedIds !== endedIds) onChange?.();
    previousEndedIds = endedIds;
    const models = h("a", { href: buildRoute("models") }, "Models");
    return jobs.length
      ? renderJobTable(jobs, () => view.reload())
      : renderEmptyState("inbox", "No jobs yet", "Retraining is under ", models, ", and also runs on a schedule.");
  }
  const view = createPagedView({
    method: operations.ListJobs,
    request: () => ({ pageSize: 8 }),
    field: "jobs",
    render,
    getPollSeconds: (jobs) => (jobs.some(isOpen) ? 0.4 : 3),
  });
  return view;
}
