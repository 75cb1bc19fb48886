// The Improve step: the accuracy that the reviews suggest, and reviewed photos tried as references.

import { get } from "./api.js";
import { byId, counted, fill, fillIfChanged, h } from "./dom.js";
import { showJob, startJob } from "./job.js";
import { on, store } from "./store.js";

const percent = (share) => `${(100 * share).toFixed(1)}%`;

async function showAccuracy() {
  if (store.step !== "improve") return;
  const accuracy = await get("accuracy");
  if (!accuracy) return fill(byId("accuracy"), h("p.soft", {}, "Review a few results, and an estimate appears here."));
  const { iou, low, high, reviewed } = accuracy;
  const range = h("span.range");
  Object.assign(range.style, { left: percent(low), width: percent(high - low) });
  const point = h("span.point");
  point.style.left = percent(iou);
  fill(
    byId("accuracy"),
    h(
      "div.figure.large",
      {},
      h("strong", {}, percent(iou)),
      h("span.soft", {}, `mean IoU, from ${counted(reviewed, "reviewed photo")}`),
    ),
    h("div.scale", {}, range, point),
    h(
      "p.soft",
      {},
      `95% interval: ${percent(low)} to ${percent(high)}. `,
      "An accepted result counts as right and a rejected one as wrong; a corrected one is measured.",
    ),
  );
}

function trialRow({ name, label, kept, before, after, checked_on: checkedOn }) {
  const outcome = kept ? h("span.badge.accepted", {}, "Kept") : h("span.badge", {}, "Left out");
  const scores = before == null || after == null ? "–" : `${percent(before)} → ${percent(after)}`;
  return h(
    "tr",
    {},
    [name, label, scores, counted(checkedOn, "photo"), outcome].map((cell) => h("td", {}, cell)),
  );
}

function trialTable(trials) {
  if (!trials.length) return h("p.soft", {}, "No reviewed photo was new to try. Correct a result or two first.");
  const head = h(
    "tr",
    {},
    ["Photo", "Class", "IoU on the others", "Checked on", ""].map((title) => h("th", {}, title)),
  );
  return h("table", {}, head, trials.map(trialRow));
}

function showControls() {
  if (store.step !== "improve") return;
  const { counts, job } = store.status;
  const reviewed = counts.accepted + counts.corrected;
  byId("improve").disabled = job.running || reviewed === 0;
  byId("improve-basis").textContent = `${counted(reviewed, "photo")} accepted or corrected so far.`;
  showJob(byId("improve-job"));
  fillIfChanged(byId("trials"), job.trials, () => job.trials && trialTable(job.trials));
}

byId("improve").onclick = () => startJob("improve");
on("step status", showControls);
on("step records", showAccuracy);
