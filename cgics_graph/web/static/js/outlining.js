// Clicks and boxes, outlined by the server's model.

import { post } from "./api.js";
import { byId, debounced, toast } from "./dom.js";
import { drawnOver, freePart, reshaped, withObject } from "./edits.js";
import { areaOf, contains, subtract, union } from "./masks.js";
import { redraw, stage, viewport } from "./stage.js";
import { emit, on, select, selected, store } from "./store.js";

const LINGER_MS = 250; // someone who is only leafing through photos should not queue up work for the model
const ZOOMED = 1.5;

let lastTurn = Promise.resolve();
let looking = false;
const prepared = new WeakSet();
/** Outlines that await a closer look. They say nothing about how large such objects are. */
const roughMasks = new WeakSet();

/** Resolves when every click so far has had its effect. */
export const outlined = () => lastTurn;

/** Clicks take effect in the order they were made, each on the outcome of the one before. */
function inTurn(place, work) {
  stage.waiting.add(place);
  store.outlining++;
  emit("saving");
  redraw();
  lastTurn = lastTurn
    .then(work)
    .catch((error) => toast(error.message, { error: true }))
    .finally(() => {
      stage.waiting.delete(place);
      store.outlining--;
      emit("saving");
      redraw();
    });
}

function typicalArea(photo, label, id) {
  const peers = photo.objects.filter(
    (object) => object.label === label && object.id !== id && !roughMasks.has(object.mask),
  );
  const areas = peers.map((object) => areaOf(object.mask)).sort((a, b) => a - b);
  return areas[Math.floor(areas.length / 2)];
}

function ask(photo, marks, view, object) {
  const expected = object && typicalArea(photo, object.label, object.id);
  return post("outline", { name: photo.name, view, marks: { ...marks, expected_area: expected } });
}

/** A box draws over other objects, since it says exactly what is meant. A click fills the room that they leave. */
function withOutline(photo, object, marks, choices) {
  const mask = marks.box ? choices[0] : freePart(photo.objects, object.id, choices[0]);
  if (!mask) return null;
  return drawnOver(photo.objects, reshaped(object, mask, { marks, choices }));
}

/** A small object first gets a rough outline at once, and a fine one when the model has looked from close up. */
async function refine(photo, id, closer, view) {
  const current = () => photo.objects.find((object) => object.id === id);
  const rough = current();
  roughMasks.add(rough.mask);
  const untouched = () =>
    current()?.marks === rough.marks && current().choices === rough.choices && !photo.canRedo && photo === store.photo;
  await post("look", { name: photo.name, window: closer });
  if (!untouched()) return;
  const { masks } = await ask(photo, rough.marks, view, rough);
  const objects = untouched() && masks.length && withOutline(photo, current(), rough.marks, masks);
  if (objects) photo.amend({ objects });
}

/** A new object at a click or in a box, or a new outline for `old`. */
export function outline(place, old = null) {
  const { photo, label } = store;
  const view = viewport.window;
  const marks = place.length === 4 ? { box: place, inside: [], outside: [] } : { inside: [place], outside: [] };
  inTurn(place, async () => {
    // The second click of a double click lands on the object that the first one made.
    if (!old && !marks.box && photo.objects.some((object) => contains(object.mask, place))) return;
    const object = old ?? { id: photo.newId(), label };
    let answer = await ask(photo, marks, view, object);
    if (!answer.masks.length && answer.closer) {
      await post("look", { name: photo.name, window: answer.closer });
      answer = await ask(photo, marks, view, object);
    }
    const objects = answer.masks.length && withOutline(photo, object, marks, answer.masks);
    if (!objects) return toast("No outline was found there. Zoom in, drag a box, or use the brush.");
    photo.edit({ objects });
    if (photo === store.photo) select(object.id);
    if (answer.closer) refine(photo, object.id, answer.closer, view);
  });
}

/** Adds the part under a click to the selected object, or removes it. */
export function adjust(point, adding) {
  const photo = store.photo;
  const view = viewport.window;
  inTurn(point, async () => {
    const object = photo === store.photo && selected();
    if (!object) return toast("Select an object first.");
    const side = adding ? "inside" : "outside";
    let marks = object.marks && { ...object.marks, [side]: [...object.marks[side], point] };
    let mask = marks && (await ask(photo, marks, view)).masks[0];

    // A predicted or painted object has no clicks to add to, and the model sometimes ignores a click.
    // Then the smallest thing under the click is added or removed, and the rest of the object stays as it is.
    if (!mask || contains(mask, point) !== adding) {
      const { masks } = await ask(photo, { inside: [point] }, view);
      const [part] = masks.filter((found) => contains(found, point)).sort((a, b) => areaOf(a) - areaOf(b));
      mask = adding ? union(object.mask, part) : subtract(object.mask, part);
      marks = null;
    }
    const taken = photo.objects.find((other) => adding && other.id !== object.id && contains(other.mask, point));
    const rest = photo.objects.filter((other) => other !== taken);
    mask = freePart(rest, object.id, mask);
    if (!mask || mask === object.mask) return toast("That click changes nothing. Zoom in, or use the brush.");
    photo.edit({ objects: drawnOver(photo.objects, reshaped(object, mask, { marks })) });
  });
}

/** A lone click may mean a part, the whole, or a group. This steps through the model's guesses. */
export function nextGuess() {
  const { photo } = store;
  const object = selected();
  if (!(object?.choices?.length > 1)) return;
  const choices = [...object.choices.slice(1), object.choices[0]];
  const mask = freePart(photo.objects, object.id, choices[0]) ?? object.mask;
  photo.edit({ objects: withObject(photo.objects, { ...object, mask, choices }) });
}

/** Has the model look at the photo, and then at the zoomed view, before anyone clicks. */
async function lookAhead() {
  const photo = store.photo;
  if (looking || !photo) return;
  const first = !prepared.has(photo);
  const view = viewport.window;
  if (!first && viewport.scale < ZOOMED * viewport.fitScale) return;
  looking = true;
  byId("looking").hidden = false;
  try {
    await post("look", { name: photo.name, window: first ? [0, 0, ...photo.size] : view });
    prepared.add(photo);
  } finally {
    looking = false;
    byId("looking").hidden = true;
    showReadiness();
  }
  if (first || photo !== store.photo || String(view) !== String(viewport.window)) await lookAhead();
}

function showReadiness() {
  byId("stage").dataset.ready = prepared.has(store.photo);
}

on("view", debounced(lookAhead, LINGER_MS));
on("photo", showReadiness);
