// The Export step.

import { address, post } from "./api.js";
import { allSaved } from "./document.js";
import { byId, counted, figure, fill, h } from "./dom.js";
import { on, store } from "./store.js";

const form = byId("export-form");

function chosen() {
  const values = new FormData(form);
  return {
    formats: values.getAll("format"),
    only: values.get("only") || null,
    min_score: values.get("min_score") ? Number(values.get("min_score")) : null,
    val: Number(values.get("val")) || null,
  };
}

form.onsubmit = async (event) => {
  event.preventDefault();
  const outcome = byId("export-outcome");
  const choice = chosen();
  if (!choice.formats.length) return fill(outcome, h("p.bad", { role: "alert" }, "Choose at least one format."));
  byId("download").disabled = true;
  fill(outcome, h("p.soft", {}, "Writing the files"));
  try {
    await allSaved();
    const { photos, objects, notices, download } = await post("export", choice);
    const summary = h("p.good", {}, `Exported ${counted(photos, "photo")} with ${counted(objects, "object")}.`);
    const none = h("p.warning", {}, "No photo fits this choice, so there is nothing to download.");
    fill(
      outcome,
      photos ? summary : none,
      notices.map((notice) => h("p.warning", {}, notice)),
    );
    if (photos) h("a", { href: address("download", { download }), download: "" }).click();
  } catch (error) {
    fill(outcome, h("p.bad", { role: "alert" }, error.message));
  } finally {
    byId("download").disabled = false;
  }
};

on("step status", () => {
  const { accepted, corrected, predicted, rejected, pending, error } = store.status.counts;
  fill(
    byId("export-figures"),
    figure(accepted, "accepted"),
    figure(corrected, "corrected"),
    figure(predicted, "not reviewed"),
    figure(rejected, "rejected, left out"),
    figure(pending + error, "without a result"),
  );
});
