// The page's frame: the steps, the sign that says whether all is saved, and starting up.

import "./export.js";
import "./improve.js";
import "./keys.js";
import "./run.js";
import { ApiError, post } from "./api.js";
import { unsaved } from "./document.js";
import { byId, counted, fillIfChanged, icon, number, toast } from "./dom.js";
import { goTo, restorePlace } from "./opening.js";
import { keepStatusFresh, on, refreshStatus, store } from "./store.js";

const tabs = [...document.querySelectorAll("#steps button")];
const told = new Set();

function showSaving() {
  const failure = [...unsaved].find((photo) => photo.failure)?.failure;
  const busy = unsaved.size > 0 || store.outlining > 0;
  let [state, text] = ["saved", "Saved"];
  if (store.outage) [state, text] = ["failed", "Offline"];
  if (busy) [state, text] = failure ? ["failed", "Not saved"] : ["saving", "Saving"];
  byId("saving").dataset.state = state;
  fillIfChanged(byId("saving"), text, () => [icon(state), text]);

  byId("banner").hidden = !failure && !store.outage;
  byId("banner").textContent = failure
    ? `Your last change is not saved, and will be tried again. ${failure}`
    : store.outage;
}

function showFrame() {
  const { folder, counts, notices, has_run: hasRun } = store.status;
  document.title = `${folder} · cgics`;
  byId("folder").textContent = folder;
  byId("review-count").textContent = hasRun && counts.predicted ? number(counts.predicted) : "";
  for (const tab of tabs) tab.ariaCurrent = tab.dataset.step === store.step;
  for (const notice of notices.filter((text) => !told.has(text))) {
    told.add(notice);
    toast(notice, { error: true });
  }
}

// Whatever goes wrong in a handler is said on the page.
addEventListener("unhandledrejection", (event) => {
  const { reason } = event;
  if (reason instanceof ApiError) event.preventDefault(); // a refusal is no fault of this page
  if (reason.message !== store.outage) toast(reason.message ?? String(reason), { error: true });
});
addEventListener("error", ({ message }) => toast(message, { error: true }));

for (const tab of tabs) tab.onclick = () => goTo(tab.dataset.step);
byId("show-help").onclick = () => byId("help").showModal();
byId("close-help").onclick = () => byId("help").close();
byId("rescan").onclick = async () => {
  await post("rescan");
  await refreshStatus();
  toast(`The folder has ${counted(store.status.counts.total, "photo")}.`);
};

on("saving", showSaving);
on("status", () => store.step ?? restorePlace());
on("status step", showFrame);
refreshStatus();
keepStatusFresh();
