// What the pointer does on the canvas. A tool's `begin(point, event)` returns the gesture: {move, end}.

import { toast } from "./dom.js";
import { dropExclusion, excludeBox, objectAt, reshaped, split, withObject } from "./edits.js";
import { stroke, subtract, union } from "./masks.js";
import { adjust, outline } from "./outlining.js";
import { canvas, redraw, stage, viewport } from "./stage.js";
import { emit, on, select, selected, store } from "./store.js";

const DRAG_PX = 5;
const MIN_RADIUS = 0.75; // in the photo's pixels; a smaller disc can miss every pixel's centre
const ZOOM_PER_WHEEL_PX = 0.002;
const PINCH_FACTOR = 5; // a trackpad's pinch arrives as far smaller wheel steps
const MIDDLE_BUTTON = 1;
const RIGHT_BUTTON = 2;

export const pointer = { tool: "outline", brushRadius: 12, spaceHeld: false };
let gesture = null;

export function chooseTool(name) {
  pointer.tool = name;
  stage.ring = null;
  emit("tool");
  redraw();
}

function hasClass() {
  if (!store.label) {
    toast("Name a class first.");
    emit("class-needed");
  }
  return Boolean(store.label);
}

const isDrag = (from, to) => Math.hypot(to[0] - from[0], to[1] - from[1]) * viewport.scale >= DRAG_PX;

function boxBetween(a, b) {
  const [x0, y0] = viewport.inside([Math.min(a[0], b[0]), Math.min(a[1], b[1])]).map(Math.floor);
  const [x1, y1] = viewport.inside([Math.max(a[0], b[0]), Math.max(a[1], b[1])]).map(Math.ceil);
  return [x0, y0, x1, y1];
}

function clickOrBox(start, onClick, onBox) {
  return {
    move(point) {
      stage.box = isDrag(start, point) ? boxBetween(start, point) : null;
    },
    end(point) {
      const box = boxBetween(start, point);
      if (isDrag(start, point)) {
        if (box[0] < box[2] && box[1] < box[3]) onBox?.(box);
      } else if (String(viewport.inside(start)) === String(start)) onClick(start);
      else select(null);
    },
  };
}

const adjusting = (start, adding) => clickOrBox(start, () => adjust(start, adding));

function outlining(start, event) {
  if (event.shiftKey) return adjusting(start, true);
  if (event.altKey || event.button === RIGHT_BUTTON) return adjusting(start, false);
  const create = (place) => hasClass() && outline(place);
  const pickOrCreate = () => {
    const object = objectAt(store.photo, start);
    if (object) select(object.id);
    else create(start);
  };
  return clickOrBox(start, pickOrCreate, create);
}

function redrawing(start) {
  const replace = (place) => {
    if (!selected()) return toast("Select an object first.");
    outline(place, selected());
    chooseTool("outline");
  };
  return clickOrBox(start, replace, replace);
}

function painting(start, erasing) {
  const photo = store.photo;
  let target = selected();
  if (!erasing) {
    target ??= objectAt(photo, start);
    if (!target && !hasClass()) return null;
    target ??= { id: photo.newId(), label: store.label, mask: null };
  }

  // The eraser spares other objects while one is selected.
  const erased = (object, swept) => {
    const rest = target && object.id !== target.id ? object.mask : subtract(object.mask, swept);
    if (rest === object.mask) return [object];
    return rest ? [reshaped(object, rest)] : [];
  };
  const outcome = (swept) => {
    if (erasing) return photo.objects.flatMap((object) => erased(object, swept));
    return withObject(photo.objects, reshaped(target, union(target.mask, swept)));
  };

  let last = start;
  let swept = null;
  const move = (point) => {
    const radius = Math.max(MIN_RADIUS, pointer.brushRadius / viewport.scale);
    swept = union(swept, stroke(last, point, radius, photo.size));
    last = point;
    stage.objects = swept && outcome(swept);
  };
  const end = () => {
    const objects = swept ? outcome(swept) : photo.objects;
    if (objects.length === photo.objects.length && objects.every((object, i) => object === photo.objects[i])) return;
    photo.edit({ objects });
    if (!erasing) select(target.id);
  };
  move(start);
  return { move, end };
}

function splitting(start) {
  return {
    move(point) {
      stage.line = [start, point];
    },
    end(point) {
      if (isDrag(start, point)) split(start, point);
    },
  };
}

function excluding(start) {
  const dropOrExplain = ([x, y]) => {
    const box = store.photo.content.exclude.findLast(([x0, y0, x1, y1]) => x0 <= x && x <= x1 && y0 <= y && y <= y1);
    if (box) dropExclusion(box);
    else toast("Drag a box around the thing that should not be found.");
  };
  return clickOrBox(start, dropOrExplain, excludeBox);
}

const panning = (start) => ({
  move: (point) => viewport.pan(point.map((value, axis) => (value - start[axis]) * viewport.scale)),
});

export const TOOLS = {
  outline: {
    title: "Outline",
    key: "o",
    hint: "Click an object, or drag a box around it. Shift-click adds a part; right-click removes one.",
    begin: outlining,
  },
  add: {
    title: "Add a part",
    key: "+",
    hint: "Click a part that the selected object lacks.",
    begin: (start) => adjusting(start, true),
  },
  remove: {
    title: "Remove a part",
    key: "-",
    hint: "Click a part that does not belong to the selected object.",
    begin: (start) => adjusting(start, false),
  },
  redraw: {
    title: "Redraw",
    key: "d",
    hint: "Click or drag a box to give the selected object a new outline.",
    begin: redrawing,
    unlisted: true,
  },
  brush: {
    title: "Brush",
    key: "b",
    hint: "Paint the selected object. For a new one, press Esc and start on the background.",
    begin: (start, event) => painting(start, event.altKey || event.button === RIGHT_BUTTON),
    round: true,
  },
  eraser: {
    title: "Eraser",
    key: "e",
    hint: "Erase from the selected object, or from all if none is selected.",
    begin: (start) => painting(start, true),
    round: true,
  },
  split: { title: "Split", key: "s", hint: "Drag a line across an object to cut it in two.", begin: splitting },
  exclude: {
    title: "Not this",
    key: "n",
    hint: "Drag a box around a look-alike that should not be found. Click a box to take it away.",
    begin: excluding,
    only: "mark",
  },
  pan: {
    title: "Pan",
    key: "p",
    hint: "Drag to move. With any tool, hold Space to pan and scroll to zoom.",
    begin: panning,
  },
};

function screenPoint(event) {
  const { left, top } = canvas.getBoundingClientRect();
  return [event.clientX - left, event.clientY - top];
}

export function cancelGesture() {
  gesture = null;
  Object.assign(stage, { objects: null, box: null, line: null });
  redraw();
}

canvas.addEventListener("pointerdown", (event) => {
  if (!store.photo || gesture) return;
  document.activeElement.blur();
  canvas.setPointerCapture(event.pointerId);
  const tool = pointer.spaceHeld || event.button === MIDDLE_BUTTON ? TOOLS.pan : TOOLS[pointer.tool];
  gesture = tool.begin(viewport.toPhoto(screenPoint(event)), event);
  redraw();
});

canvas.addEventListener("pointermove", (event) => {
  if (!store.photo) return;
  const point = viewport.toPhoto(screenPoint(event));
  const hoveredId = gesture ? null : (objectAt(store.photo, point)?.id ?? null);
  stage.ring = TOOLS[pointer.tool].round ? { point, radius: pointer.brushRadius } : null;
  gesture?.move(point);
  if (gesture || stage.ring || hoveredId !== store.hoveredId) redraw();
  store.hoveredId = hoveredId;
});

canvas.addEventListener("pointerup", (event) => {
  const finished = gesture;
  cancelGesture();
  finished?.end?.(viewport.toPhoto(screenPoint(event)));
});

canvas.addEventListener("pointerleave", () => {
  stage.ring = null;
  store.hoveredId = null;
  redraw();
});

canvas.addEventListener("wheel", (event) => {
  event.preventDefault();
  const steps = event.deltaY * (event.ctrlKey && Math.abs(event.deltaY) < 50 ? PINCH_FACTOR : 1);
  viewport.zoom(Math.exp(-steps * ZOOM_PER_WHEEL_PX), screenPoint(event));
});

canvas.addEventListener("pointercancel", cancelGesture);
canvas.addEventListener("contextmenu", (event) => event.preventDefault());
on("opened", cancelGesture);
on("step", () => chooseTool("outline"));
