// Verdicts on the open photo, and on many at once.

import { CONFLICT, address, get, post } from "./api.js";
import { byId, counted, debounced, fill, fillIfChanged, h, icon, toast } from "./dom.js";
import { goTo, openPhoto, opened, showNotice } from "./opening.js";
import { outlined } from "./outlining.js";
import { isFiltered, move, neighbour, openAt, restart, showOnly } from "./photolist.js";
import { emit, on, refreshStatus, store } from "./store.js";
import { stateBadge } from "./thumbnails.js";

const threshold = byId("threshold");
let deciding = false;
let lastVerdict = null;

const hasLabels = (photo) => photo && !["pending", "error"].includes(photo.record.state);

/** Records the verdict and moves on. A second key press is dropped until the next photo is on screen to be judged. */
export async function decide(verdict) {
  const photo = store.photo;
  if (deciding || photo?.name !== opened.name) return;
  deciding = true;
  try {
    await outlined();
    await photo.settled();
    if (!hasLabels(photo)) return toast("This photo has no result to judge yet.");
    const next = await neighbour(1);
    const before = photo.record.state;
    photo.record = await post("verdict", { name: photo.name, revision: photo.record.revision, verdict });
    emit("photo");
    lastVerdict = { record: photo.record, before };
    toast(`${verdict === "accepted" ? "Accepted" : "Rejected"} ${photo.name}.`, { undo: undoVerdict });
    if (next) await openAt(next);
    else if (!isFiltered()) restart();
    refreshStatus();
  } catch (error) {
    if (error.status !== CONFLICT) throw error;
    await photo.refresh();
    toast("This photo has just changed, so nothing was recorded. Look at it again.", { error: true });
  } finally {
    deciding = false;
  }
}

export async function undoVerdict() {
  if (!lastVerdict) return;
  const { record, before } = lastVerdict;
  lastVerdict = null;
  const verdict = before === "corrected" ? "predicted" : before; // "predicted" withdraws a verdict, and keeps corrections
  await post("verdict", { name: record.name, revision: record.revision, verdict });
  await Promise.all([store.step === "review" && openPhoto(record.name), refreshStatus()]);
}

async function revert() {
  const photo = store.photo;
  if (!confirm("Go back to the model's prediction? Your correction is moved to previous/ in the result folder."))
    return;
  await photo.settled();
  await post("revert", { name: photo.name, revision: photo.record.revision });
  await Promise.all([openPhoto(photo.name), refreshStatus()]);
}

function traceLink(name, { label, concept }) {
  const text = concept ? `${label}, as “${concept}”` : `${label}, by likeness`;
  const link = { href: address("trace", { name, label }), target: "_blank", title: "Open the trace of this result" };
  return h("a.trace", link, h("span.name", {}, text), "Trace", icon("external"));
}

function showResult() {
  const record = store.step === "review" && store.photo?.record;
  byId("result").hidden = !record;
  for (const id of ["accept", "reject"]) byId(id).disabled = !hasLabels(store.photo);
  if (!record) return;
  const traced = record.classes.filter((finding) => finding.traced);
  fillIfChanged(byId("result"), record, () => [
    h(
      "div.row.spread",
      {},
      stateBadge(record.state),
      traced.length > 0 && h("span.soft", {}, `Score ${record.score.toFixed(2)}`),
    ),
    record.error && h("p.bad", {}, record.error),
    record.degraded && h("p.warning", {}, "An MLLM request failed, so the search was cut short."),
    ...traced.map((finding) => traceLink(record.name, finding)),
    record.revertible && h("button.small", { onclick: revert }, "Back to the prediction"),
  ]);
}

async function countAbove() {
  if (store.step !== "review") return;
  const score = threshold.valueAsNumber;
  const { count } = await get("above", { score });
  if (score !== threshold.valueAsNumber) return;
  fill(byId("accept-above"), `Accept ${counted(count, "photo")}`);
  byId("accept-above").disabled = count === 0;
}

async function acceptAbove() {
  await store.photo?.settled();
  const { count } = await post("accept-above", { score: threshold.valueAsNumber });
  toast(`Accepted ${counted(count, "photo")}.`);
  restart();
  await refreshStatus();
}

function explainEmptyList() {
  const { counts, job, listing } = store.status;
  const button = (text, onclick, kind = "button") => h(kind, { onclick }, text);
  if (listing) return showNotice("Listing the photos", "They appear here in a moment.");
  if (isFiltered()) return showNotice("No photo matches", "Change the filter or the search.");
  if (store.step === "mark") return showNotice("No photos", "Put photos in the folder, then look for new photos.");
  if (job.running) return showNotice("Waiting for results", "They appear here as the model finishes them.");
  if (counts.pending) {
    const text = `${counted(counts.pending, "photo")} still to run.`;
    return showNotice(
      "Nothing to review yet",
      text,
      button("Go to Run", () => goTo("run"), "button.primary"),
    );
  }
  showNotice(
    "Every result is reviewed",
    counts.error ? `${counted(counts.error, "photo")} failed.` : "The data set is ready.",
    button("See all photos", () => showOnly("all")),
    button("Export", () => goTo("export"), "button.primary"),
  );
}

const countSoon = debounced(countAbove, 100);
threshold.addEventListener("input", () => {
  byId("threshold-value").textContent = threshold.valueAsNumber.toFixed(2);
  byId("accept-above").disabled = true;
  countSoon();
});
byId("accept-above").onclick = acceptAbove;
byId("accept").onclick = () => decide("accepted");
byId("reject").onclick = () => decide("rejected");
byId("previous").onclick = () => move(-1);
byId("next").onclick = () => move(1);
on("photo step", showResult);
on("step records", countAbove);
on("list-empty", explainEmptyList);
