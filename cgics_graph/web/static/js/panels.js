// The panel beside the canvas: the classes, and the open photo's objects.

import { post } from "./api.js";
import { allSaved } from "./document.js";
import { byId, fillIfChanged, h, iconButton, number, swatch } from "./dom.js";
import { dropExclusion, remove } from "./edits.js";
import { areaOf, boxOf } from "./masks.js";
import { goTo } from "./opening.js";
import { redraw, viewport } from "./stage.js";
import { classColour, labels, objectColour, on, refreshStatus, select, store } from "./store.js";

const newClass = byId("new-class");
const complete = byId("complete");

export function chooseClass(label) {
  if (label === undefined) return;
  store.label = label;
  select(null);
}

async function changeClasses(action, body, chosen) {
  await allSaved();
  await post(`classes/${action}`, body);
  await refreshStatus();
  await store.photo?.refresh();
  chooseClass(labels().find((label) => label === chosen));
}

function rename(label) {
  const name = prompt("Rename the class", label)?.trim();
  if (name && name !== label) changeClasses("rename", { label, name }, name);
}

/** The class's colour, with the key that chooses it. */
function keyCap(label, index) {
  const cap = swatch(classColour(label));
  cap.classList.add("key");
  cap.textContent = index < 9 ? index + 1 : "";
  return cap;
}

function showClasses() {
  const objects = store.photo?.objects ?? [];
  const counts = labels().map((label) => objects.filter((object) => object.label === label).length);
  const row = (label, index) =>
    h(
      "li.item",
      { ariaCurrent: label === store.label, title: label, onclick: () => chooseClass(label) },
      keyCap(label, index),
      h("span.name", {}, label),
      h(
        "span.actions",
        {},
        iconButton("rename", "Rename the class", () => rename(label)),
        iconButton("trash", "Remove the class", () => changeClasses("remove", { label })),
      ),
      h("span.count", { title: "Objects in this photo" }, number(counts[index])),
    );
  fillIfChanged(byId("classes"), [labels(), counts, store.label], () => labels().map(row));
  newClass.placeholder = counts.length ? "Add a class" : "Name what you want to find";
}

function hover(id) {
  store.hoveredId = id;
  redraw();
}

function objectRow(object, index) {
  const onclick = () => {
    select(object.id);
    viewport.reveal(boxOf(object.mask));
  };
  const row = h(
    "li.item",
    { onclick, onpointerenter: () => hover(object.id), onpointerleave: () => hover(null) },
    swatch(objectColour(object)),
    h("span.name", {}, object.label, h("span.soft", {}, ` ${index + 1}`)),
    h(
      "span.actions",
      {},
      iconButton("trash", "Delete the object", () => remove(object)),
    ),
    h("span.count", {}, `${number(areaOf(object.mask))} px`),
  );
  row.dataset.id = object.id;
  return row;
}

function exclusionRow(box) {
  const drop = iconButton("trash", "Delete the box", () => dropExclusion(box));
  return h("li.item", {}, h("span.swatch.excluded"), h("span.name", {}, "Not this"), h("span.actions", {}, drop));
}

let listed = null;

function showObjects() {
  const content = store.photo?.content ?? null;
  complete.disabled = !content;
  complete.checked = content?.complete ?? false;
  if (content !== listed) {
    listed = content;
    byId("objects").replaceChildren(
      ...(content?.objects.map(objectRow) ?? []),
      ...(content?.exclude.map(exclusionRow) ?? []),
    );
    byId("object-count").textContent = number(content?.objects.length ?? 0);
  }
  for (const row of byId("objects").children) row.ariaCurrent = row.dataset.id === String(store.selectedId);
}

byId("class-form").onsubmit = async (event) => {
  event.preventDefault();
  const label = newClass.value.trim();
  if (!label) return;
  await changeClasses("add", { label }, label);
  newClass.value = "";
  newClass.blur();
};
complete.onchange = () => store.photo.edit({ complete: complete.checked });
byId("to-run").onclick = () => goTo("run");

on("status photo selection", showClasses);
on("photo selection", showObjects);
on("selection", () => byId("objects").querySelector('[aria-current="true"]')?.scrollIntoView({ block: "nearest" }));
on("class-needed", () => newClass.focus());
on("step", () => store.step === "mark" && !labels().length && newClass.focus());
