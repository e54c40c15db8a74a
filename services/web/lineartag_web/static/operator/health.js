import { operations } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { capitalize, formatDuration, formatNumber } from "../lib/format.js";
import { renderIcon } from "../lib/icons.js";
import { renderErrorText } from "../lib/notices.js";
import { createRemoteView } from "../lib/remote.js";
import { renderHeading, renderPanel } from "../components/heading.js";
import { createJobList } from "./jobs.js";
import { renderTable, renderTiles, renderTwoLines } from "./table.js";

const POLL_SECONDS = 3;
const QUEUES = { outbox: "Writes on their way to Redis", profiles: "Feedback to learn", pages: "Pages to tag" };

function renderBanner({ problems, modelVersion, model, taggerVersion }) {
  if (problems.length) {
    const advice = h("p", "Read the log with ", h("code", "lineartag logs"), " or ", h("code", "docker compose logs"));
    const list = h(
      "ul",
      problems.map((problem) => h("li", h("b", renderErrorText({ message: problem })))),
    );
    return h("div.banner.bad", { role: "alert" }, renderIcon("alert"), h("div", list, advice));
  }
  const served = modelVersion
    ? `Lists come from model version ${modelVersion} (${model})`
    : "The model is not yet refitted";
  const tagger = taggerVersion ? `tags from tagger version ${taggerVersion}` : "the tagger is not yet trained";
  return h(
    "div.banner.good",
    renderIcon("check"),
    h("div", h("b", "Everything is running."), h("p", `${served}, and ${tagger}.`)),
  );
}

function renderProcessCount({ processCount }) {
  if (!processCount) return h("span.badge.bad", "Not running");
  return h("span.badge.good", processCount > 1 ? `${processCount} running` : "Running");
}

function renderOverview(status) {
  const services = h(
    "ul.services",
    status.services.map((service) => h("li", service.name, renderProcessCount(service))),
  );
  const queues = renderTable("Queues", status.queues, {
    Queue: ({ name }) => renderTwoLines(capitalize(name), QUEUES[name]),
    "Waiting #": (queue) => formatNumber(queue.length),
    "Lag #": ({ lag }) => (parseFloat(lag) ? formatDuration(lag) : "none"),
  });
  return h(
    "div.stack",
    renderBanner(status),
    status.counts.length > 0 && renderTiles(status.counts.map(({ name, count }) => [capitalize(name), count])),
    h(
      "div.columns",
      status.services.length > 0 && renderPanel("Services", services),
      status.queues.length > 0 && renderPanel("Queues", queues),
    ),
  );
}

export const renderHealthScreen = () => [
  renderHeading("Health", "How the site stands. This refreshes by itself."),
  createRemoteView({ read: () => operations.GetStatus(), render: renderOverview, getPollSeconds: () => POLL_SECONDS })
    .element,
  renderPanel("Jobs", createJobList().element),
];
