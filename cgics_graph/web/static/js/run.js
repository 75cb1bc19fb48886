// The Run step: a preview, then the folder, with the concepts that were found and the results as they come.

import { address, get, post } from "./api.js";
import { byId, counted, figure, fill, fillIfChanged, h, icon, iconButton, swatch } from "./dom.js";
import { showJob, startJob } from "./job.js";
import { goTo } from "./opening.js";
import { classColour, on, refreshStatus, store } from "./store.js";
import { stateBadge, thumbnail } from "./thumbnails.js";

let cards = new Map();

let lastChange = Promise.resolve();

/** Changes take turns, and each starts from the outcome of the one before, however quickly they are made. */
function changeConcepts(label, change) {
  const apply = async () => {
    const { concepts } = store.status.classes.find((entry) => entry.label === label);
    await post("concepts", { label, phrases: change(concepts) });
    await refreshStatus();
  };
  lastChange = lastChange.then(apply, apply);
}

function conceptEditor({ label, concepts: phrases, edited, searched }) {
  const drop = (phrase) => changeConcepts(label, (now) => now.filter((other) => other !== phrase));
  const chip = (phrase) =>
    h(
      "span.chip",
      {},
      phrase,
      iconButton("close", `Remove ${phrase}`, () => drop(phrase)),
    );
  const input = h("input", { type: "text", placeholder: "Add a concept", ariaLabel: `Add a concept for ${label}` });
  const onsubmit = (event) => {
    event.preventDefault();
    const phrase = input.value.trim();
    input.value = "";
    if (phrase) changeConcepts(label, (now) => [...now, phrase]);
  };
  const trace = { href: address("trace", { label }), target: "_blank", title: "Open the trace of the search" };
  const absent =
    searched || edited ? "No concept: it is found by likeness to your marks." : "The first run searches for these.";
  return h(
    "div.concepts",
    {},
    h(
      "div.row",
      {},
      swatch(classColour(label)),
      h("strong.name", {}, label),
      edited &&
        h(
          "button.plain.small",
          { onclick: () => changeConcepts(label, () => null), title: "Leave it to the search" },
          "Reset",
        ),
      searched && h("a.trace", trace, "Trace", icon("external")),
    ),
    phrases.length ? h("div.chips", {}, phrases.map(chip)) : h("p.soft", {}, absent),
    h("form", { onsubmit }, input),
  );
}

function actions({ ready, results, waiting, failed, stale }) {
  const button = (primary, text, onclick, symbol) =>
    h(primary ? "button.primary" : "button", { onclick }, symbol && icon(symbol), text);
  if (!ready) {
    const advice = "Outline an object or two first, so that the model knows what to find.";
    return [h("p.soft", {}, advice), button(true, "Go to Mark", () => goTo("mark"))];
  }
  if (waiting === failed) {
    return [
      h("p.soft", {}, failed ? "Review lists the photos that failed, and why." : "Every photo has a result."),
      button(true, "Review the results", () => goTo("review")),
      failed > 0 && button(false, `Try ${counted(failed, "photo")} again`, () => startJob("run")),
    ];
  }

  // The whole folder is offered first only once there are results to judge the marks by.
  const previewed = results > 0;
  const advice = previewed
    ? "If the results look right, run the rest. If not, mark more objects or change the concepts."
    : "Try your marks on a few photos before you run them all.";
  return [
    h("p.soft", {}, advice),
    stale > 0 &&
      h("p.warning", {}, `${counted(stale, "unreviewed result")} from before the last change will run again.`),
    button(!previewed, "Preview on a few photos", () => startJob("preview"), "eye"),
    button(previewed, `Run ${counted(waiting, "photo")}`, () => startJob("run"), "play"),
    previewed && button(false, "Review these first", () => goTo("review")),
  ];
}

function showControls() {
  if (store.step !== "run") return;
  const { counts, classes, has_references: ready, has_run: hasRun, job } = store.status;
  const waiting = counts.pending + counts.stale + counts.error;
  const stale = hasRun && !job.notices.length ? counts.stale : 0; // the job's own notices say it already
  const results = counts.predicted - counts.stale;
  const state = { ready, waiting, results, failed: counts.error, stale };
  byId("run-actions").hidden = job.running;
  fillIfChanged(byId("run-actions"), state, () => actions(state));
  showJob(byId("run-job"));
  fillIfChanged(byId("concepts"), classes, () => classes.map(conceptEditor));

  fill(
    byId("run-figures"),
    figure(counts.total, "photos"),
    figure(counts.total - waiting, "done"),
    figure(waiting - counts.error, "to run"),
    counts.error > 0 && figure(counts.error, "failed"),
  );
}

function card(record) {
  const failed = record.state === "error";
  const details = [counted(record.count, "object"), h("span.score", { title: "Score" }, record.score.toFixed(2))];
  return h(
    "button.result-card",
    { title: record.error ?? record.name, onclick: () => goTo("review", record.name) },
    thumbnail(record, { large: true }),
    h("span.row", {}, h("span.name", {}, record.name), h("span.details", {}, failed ? stateBadge("error") : details)),
  );
}

async function showResults() {
  if (store.step !== "run") return;
  const records = await get("latest");
  const previous = cards;
  cards = new Map(
    records.map((record) => [JSON.stringify(record), previous.get(JSON.stringify(record)) ?? card(record)]),
  );
  fill(byId("gallery"), [...cards.values()]);
  byId("gallery-empty").hidden = records.length > 0;
}

on("step status", showControls);
on("step records", showResults);
