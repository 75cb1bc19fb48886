// What the whole page shares, and the events that say it has changed.

import { get } from "./api.js";

const POLL_MS = 1000;
const LISTING_POLL_MS = 200; // a person is waiting for the first photo
const CLASS_COLOURS = ["#22d3ee", "#fb923c", "#a3e635", "#f472b6", "#facc15", "#a78bfa", "#34d399", "#f87171"];
const GOLDEN_ANGLE = 137.508; // successive hues stay as far apart as they can

export const store = {
  step: null,
  /** The server's last word on the folder and the job. */
  status: null,
  /** The open PhotoDocument. */
  photo: null,
  /** The class that new objects get. */
  label: null,
  selectedId: null,
  hoveredId: null,
  /** How many clicks and boxes await their outline. */
  outlining: 0,
  /** Why the server cannot be reached, if it cannot. */
  outage: null,
};

const listeners = new Map();

/** Events: step, status, records (some record changed on disk), photo, selection, saving, view, tool. */
export function on(events, listener) {
  for (const event of events.split(" ")) listeners.set(event, [...(listeners.get(event) ?? []), listener]);
}

export function emit(event) {
  for (const listener of listeners.get(event) ?? []) listener();
}

export const selected = () => store.photo?.objects.find((object) => object.id === store.selectedId);

export function select(id) {
  store.selectedId = id;
  emit("selection");
}

export const labels = () => store.status.classes.map((entry) => entry.label);

const hue = (index) => `oklch(0.77 0.18 ${Math.round((index * GOLDEN_ANGLE + 190) % 360)})`;

export function classColour(label) {
  const index = Math.max(0, labels().indexOf(label));
  return CLASS_COLOURS[index] ?? hue(index);
}

/** While marking, the class is what matters. In review it is where one object ends and the next begins. */
export const objectColour = (object) => (store.step === "review" ? hue(object.id) : classColour(object.label));

let asked = 0;
let answered = 0;

export async function refreshStatus() {
  const turn = ++asked;
  const before = store.status;
  try {
    const status = await get("status");
    if (turn < answered) return;
    answered = turn;
    store.status = status;
    store.outage = null;
  } catch (error) {
    store.outage = error.message;
  }
  emit("saving");
  if (store.outage) return;
  if (!labels().includes(store.label)) store.label = labels()[0] ?? null;
  emit("status");
  if (before && before.revision !== store.status.revision) emit("records");
}

/** Polling is how a job, the command line and other tabs all reach this page. */
export function keepStatusFresh() {
  const isListing = store.status?.listing ?? true;
  setTimeout(async () => {
    try {
      if (!document.hidden) await refreshStatus();
    } finally {
      keepStatusFresh();
    }
  }, isListing ? LISTING_POLL_MS : POLL_MS);
}
