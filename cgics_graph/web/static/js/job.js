// Starting, pausing and showing the background job. The Run and Improve steps share it.

import { post } from "./api.js";
import { allSaved } from "./document.js";
import { byId, fillIfChanged, h, icon, number } from "./dom.js";
import { goTo } from "./opening.js";
import { on, refreshStatus, store } from "./store.js";

const TITLES = { preview: "Previewing", run: "Running", improve: "Trying reviewed photos as references" };

export async function startJob(task, redo = false) {
  await allSaved();
  await post("job/start", { task, redo });
  await refreshStatus();
}

async function pauseJob() {
  await post("job/pause", { now: store.status.job.pausing });
  await refreshStatus();
}

function timeLeft(seconds) {
  if (seconds < 90) return `${Math.max(1, Math.round(seconds))} s`;
  if (seconds < 90 * 60) return `${Math.round(seconds / 60)} min`;
  return `${(seconds / 3600).toFixed(1)} h`;
}

function progressText({ done, total, seconds_left: left, pausing }) {
  if (pausing) return "Finishing the photos in hand";
  if (!total) return "Loading the models and searching for concepts";
  return `${number(done)} of ${number(total)}${left ? `, about ${timeLeft(left)} left` : ""}`;
}

function failure({ task, error, mixed }) {
  const again = h("button", { onclick: () => startJob(task, true) }, "Predict again with these settings");
  return [
    h("p.bad", { role: "alert" }, error),
    mixed && again,
    mixed && h("p.soft", {}, "Marks and reviews are kept."),
  ];
}

/** Fills `element` with the job's progress, or with why it stopped. Only the text changes, so a click is never lost. */
export function showJob(element) {
  const job = store.status.job;
  element.hidden = !job.running && !job.error && !job.notices.length;
  fillIfChanged(element, [job.running, job.task, job.pausing, job.error, job.notices], () => {
    if (!job.running)
      return [...(job.error ? failure(job) : []), ...job.notices.map((text) => h("p.warning", {}, text))];
    const pause = h("button", { onclick: pauseJob }, icon("pause"), job.pausing ? "Stop now" : "Pause");
    const words = h("div", {}, h("strong", {}, job.pausing ? "Pausing" : TITLES[job.task]), h("p.soft.progress-text"));
    return [h("div.row.spread", {}, words, pause), h("progress")];
  });
  if (!job.running) return;
  element.querySelector(".progress-text").textContent = progressText(job);
  if (job.total) element.querySelector("progress").value = job.done / job.total;
  else element.querySelector("progress").removeAttribute("value");
}

on("status", () => {
  const { running, done, total, error } = store.status.job;
  const pill = byId("job-pill");
  pill.hidden = !running && !error;
  pill.classList.toggle("bad", !running);
  pill.textContent = running ? `Running${total ? ` ${number(done)} / ${number(total)}` : ""}` : "The job failed";
});
byId("job-pill").onclick = () => goTo(store.status.job.task === "improve" ? "improve" : "run");
