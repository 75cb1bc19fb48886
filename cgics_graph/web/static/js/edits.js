// The changes that can be made to a photo's objects. No two objects ever share a pixel.

import { toast } from "./dom.js";
import { areaOf, contains, cut, subtract } from "./masks.js";
import { carved } from "./merging.js";
import { select, selected, store } from "./store.js";

const SLIVER = 0.2; // an object that a new outline leaves less of than this share has been drawn over

export const objectAt = (photo, point) => photo.objects.find((object) => contains(object.mask, point));

/** A person's object has no score. `marks` and `choices` last only while its mask is the model's answer to them. */
export const reshaped = (object, mask, fields = {}) => ({
  ...object,
  mask,
  score: null,
  marks: null,
  choices: null,
  ...fields,
});

/** The objects with `object` in its own place, or last. It takes its pixels from the others. */
export function withObject(objects, object) {
  const others = objects.flatMap((other) => (other.id === object.id ? [object] : carved([other], object.mask)));
  return others.includes(object) ? others : [...others, object];
}

/** The same, but what the new outline all but covers is gone, rather than left as a sliver around it. */
export function drawnOver(objects, object) {
  const survives = (other) => {
    const rest = subtract(other.mask, object.mask);
    return other.id === object.id || (rest && areaOf(rest) >= SLIVER * areaOf(other.mask));
  };
  return withObject(objects.filter(survives), object);
}

/** The part of `mask` that belongs to no object but the one with this id. */
export function freePart(objects, id, mask) {
  return objects.reduce((rest, other) => (other.id === id ? rest : subtract(rest, other.mask)), mask);
}

export function remove(object = selected()) {
  if (!object) return;
  store.photo.edit({ objects: store.photo.objects.filter((other) => other.id !== object.id) });
  select(null);
}

export function relabel(label) {
  const object = selected();
  if (object && label && label !== object.label) {
    store.photo.edit({ objects: withObject(store.photo.objects, { ...object, label, score: null }) });
  }
}

/** Parts the selected object along a line; if the line misses it, every object that the line crosses. */
export function split(from, to) {
  const photo = store.photo;
  const halvesOf = (object) => cut(object.mask, from, to, photo.size);
  const only = selected() && halvesOf(selected()) ? selected() : null;
  const objects = photo.objects.flatMap((object) => {
    const halves = (!only || object === only) && halvesOf(object);
    return halves ? [reshaped(object, halves[0]), reshaped(object, halves[1], { id: photo.newId() })] : [object];
  });
  if (objects.length === photo.objects.length) return toast("Draw the line right across the object.");
  photo.edit({ objects });
  select(null);
}

export function excludeBox(box) {
  store.photo.edit({ exclude: [...store.photo.content.exclude, box] });
}

export function dropExclusion(box) {
  store.photo.edit({ exclude: store.photo.content.exclude.filter((other) => other !== box) });
}
