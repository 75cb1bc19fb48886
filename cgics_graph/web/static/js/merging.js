// Joining two people's, or two tabs', changes to one photo. Content is {objects, exclude, complete}.

import { subtract } from "./masks.js";

const objectKey = ({ label, mask }) => JSON.stringify([label, mask.top, mask.rows]);

function without(items, others, key) {
  const known = new Set(others.map(key));
  return items.filter((item) => !known.has(key(item)));
}

/** What is left of the objects once `mask` is taken from them. */
export function carved(objects, mask) {
  return objects.flatMap((object) => {
    const rest = subtract(object.mask, mask);
    if (rest === object.mask) return [object];
    return rest ? [{ ...object, mask: rest, marks: null, choices: null }] : [];
  });
}

/** `theirs`, with all that `mine` removed from `base` and added to it. Where objects overlap, mine is the newer. */
export function merged(base, mine, theirs) {
  const added = without(mine.objects, base.objects, objectKey);
  const kept = without(theirs.objects, without(base.objects, mine.objects, objectKey), objectKey);
  const keptBoxes = without(theirs.exclude, without(base.exclude, mine.exclude, String), String);
  const addedBoxes = without(mine.exclude, [...base.exclude, ...theirs.exclude], String);
  return {
    objects: [...added.reduce((objects, { mask }) => carved(objects, mask), kept), ...added],
    exclude: [...keptBoxes, ...addedBoxes],
    complete: mine.complete === base.complete ? theirs.complete : mine.complete,
  };
}

export function same(a, b) {
  const key = (content) => JSON.stringify([content.objects.map(objectKey).sort(), content.exclude, content.complete]);
  return key(a) === key(b);
}
