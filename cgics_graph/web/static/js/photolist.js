// The list of photos beside the canvas. It holds only the rows near the screen, however many photos there are.

import { get } from "./api.js";
import { byId, counted, debounced, fill, h } from "./dom.js";
import { isEditing, openPhoto, opened } from "./opening.js";
import { emit, on, store } from "./store.js";
import { stateBadge, thumbnail } from "./thumbnails.js";

const ROW_PX = 64;
const SPARE_ROWS = 6;
const SETTLE_MS = 60;

const FILTERS = {
  mark: { all: "All photos", marked: "Marked" },
  review: {
    predicted: "To review",
    all: "All photos",
    accepted: "Accepted",
    corrected: "Corrected",
    rejected: "Rejected",
    error: "Failed",
  },
};

const scroller = byId("photo-list");
const rows = byId("photo-rows");
const filter = byId("photo-filter");
const search = byId("photo-search");

let elements = new Map();
let turn = 0;
/** Where the open photo is in the list. If it has left the list, where it was. */
let position = 0;

function fetchRows(offset, limit) {
  const order = store.step === "review" ? "certainty" : "name";
  return get("photos", { show: filter.value, search: search.value, order, offset, limit });
}

function summary(record) {
  if (store.step === "mark") return record.marked ? h("span.badge.marked", {}, "Marked") : null;
  const scored = record.state === "predicted";
  const lead = scored ? h("span.score", { title: "Score" }, record.score.toFixed(2)) : stateBadge(record.state);
  return [lead, !["pending", "error"].includes(record.state) && counted(record.count, "object")];
}

function rowFor(record) {
  const picture = thumbnail(record, { labelled: store.step === "review" });
  const text = h("span.text", {}, h("span.name", {}, record.name), h("span.details", {}, summary(record)));
  return h("button.photo-row", { title: record.name, onclick: () => openPhoto(record.name) }, picture, text);
}

function highlight() {
  for (const element of elements.values()) {
    element.ariaCurrent = element.title === opened.name;
    if (element.title === opened.name) position = Number(element.dataset.index);
  }
}

async function refresh() {
  if (!isEditing()) return;
  const mine = ++turn;
  const offset = Math.max(0, Math.floor(scroller.scrollTop / ROW_PX) - SPARE_ROWS);
  const page = await fetchRows(offset, Math.ceil(scroller.clientHeight / ROW_PX) + 2 * SPARE_ROWS);
  if (mine !== turn || !isEditing()) return;

  // A row that has not changed keeps its element, and so its picture.
  const previous = elements;
  elements = new Map();
  page.records.forEach((record, i) => {
    const key = JSON.stringify(store.step === "mark" ? [record.name, record.marked] : record);
    const element = previous.get(key) ?? rowFor(record);
    element.dataset.index = offset + i;
    element.style.top = `${(offset + i) * ROW_PX}px`;
    if (!element.isConnected) rows.append(element);
    elements.set(key, element);
  });
  for (const [key, element] of previous) if (!elements.has(key)) element.remove();
  rows.style.height = `${page.total * ROW_PX}px`;
  byId("photo-total").textContent = counted(page.total, "photo");
  highlight();

  if (opened.name) return;
  if (page.records.length) openPhoto(page.records[0].name);
  else emit("list-empty");
}

/** The photo before (-1) or after (+1) the open one. */
export async function neighbour(direction) {
  const offset = Math.max(0, position - SPARE_ROWS);
  const { records } = await fetchRows(offset, 2 * SPARE_ROWS + 1);
  const here = records.findIndex((record) => record.name === opened.name);
  // A photo that has left the list, as a corrected one does, has handed its place to the next.
  const index = here >= 0 ? here + direction : position - offset + Math.min(0, direction);
  return records[index] && { name: records[index].name, index: offset + index };
}

export async function openAt({ name, index }) {
  position = index;
  const top = index * ROW_PX;
  scroller.scrollTop = Math.min(top, Math.max(scroller.scrollTop, top + ROW_PX - scroller.clientHeight));
  await openPhoto(name);
}

export async function move(direction) {
  const next = await neighbour(direction);
  if (next) await openAt(next);
}

/** Goes to the top of the list, and opens the photo there. */
export function restart() {
  opened.name = null;
  rewind();
}

function rewind() {
  position = 0;
  scroller.scrollTop = 0;
  refresh();
}

export const isFiltered = () => filter.selectedIndex > 0 || search.value !== "";

export function showOnly(show) {
  filter.value = show;
  search.value = "";
  restart();
}

on("step", () => {
  if (!isEditing()) return;
  fill(
    filter,
    Object.entries(FILTERS[store.step]).map(([value, text]) => h("option", { value }, text)),
  );
  byId("photo-order").textContent = store.step === "review" ? "least certain first" : "by name";
  search.value = "";
  rewind();
});
on("records", refresh);
on("opening opened", highlight);
scroller.addEventListener("scroll", debounced(refresh, SETTLE_MS));
addEventListener("resize", debounced(refresh, SETTLE_MS));
search.addEventListener("input", debounced(rewind, SETTLE_MS));
filter.addEventListener("change", () => {
  filter.blur();
  restart();
});
