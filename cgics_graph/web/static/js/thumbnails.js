// Small pictures of photos, and the words for a record's state.

import { address } from "./api.js";
import { h } from "./dom.js";

// A browser opens six connections to a server. If thumbnails took them all, a click would wait behind them.
const AT_ONCE = 2;
const waiting = [];
let loading = 0;

const STATES = {
  pending: "Not run",
  error: "Failed",
  predicted: "To review",
  accepted: "Accepted",
  corrected: "Corrected",
  rejected: "Rejected",
  missing: "Missing",
};

export const stateBadge = (state) => h(`span.badge.${state}`, {}, STATES[state]);

function loadNext() {
  while (loading < AT_ONCE && waiting.length) {
    const { image, url } = waiting.shift();
    if (!image.isConnected) continue;
    loading++;
    image.onload = image.onerror = (event) => {
      image.classList.toggle("loaded", event.type === "load");
      loading--;
      loadNext();
    };
    image.src = url;
  }
}

export function thumbnail(record, { large = false, labelled = true } = {}) {
  const image = h("img", { alt: "" });
  const revision = labelled ? record.revision : null; // it only makes the address new when the labels are
  waiting.push({ image, url: address("thumbnail", { name: record.name, large, labelled, revision }) });
  setTimeout(loadNext);
  return h("span.thumbnail", {}, image);
}
