// The canvas: the photo, its objects, and whatever a tool is in the middle of.

import { getPicture } from "./api.js";
import { byId, debounced } from "./dom.js";
import { boxOf, boxesMeet, pathOf } from "./masks.js";
import { emit, labels, objectColour, on, selected, store } from "./store.js";
import { Viewport } from "./viewport.js";

const SETTLE_MS = 150;
const CRISP_SCALE = 4; // from here on the photo's pixels are drawn as squares
const MIN_TAGGED_SIDE = 36; // on screen; a tag would hide a smaller object
const TAG_HEIGHT = 17;
const TAG_LETTERS = 24;
const INK = "#0b0e14";
const YES = "#22c55e";
const NO = "#f43f5e";

export const canvas = byId("canvas");
const pen = canvas.getContext("2d");
// The photo has a canvas of its own, under the other: scaling it is most of a frame's work, and is seldom needed.
const backdrop = byId("backdrop").getContext("2d");

export const stage = {
  /** The objects as a brush stroke leaves them, until it ends. */
  objects: null,
  /** A box or a line being dragged, the brush's ring, and clicks that await their outline. */
  box: null,
  line: null,
  ring: null,
  waiting: new Set(),
  masksHidden: false,
};

let overview = null;
let detail = null;
let frame = null;
let backdropIsStale = true;

const settled = debounced(() => emit("view"), SETTLE_MS);

export const viewport = new Viewport(canvas, () => {
  redrawPhoto();
  settled();
});

export function redraw() {
  frame ??= requestAnimationFrame(paint);
}

function redrawPhoto() {
  backdropIsStale = true;
  redraw();
}

export function showPicture(picture, size) {
  overview?.close();
  detail?.picture.close();
  overview = picture;
  detail = null;
  if (picture) viewport.fit(size);
  redrawPhoto();
}

/** The overview is reduced and compressed, so a zoomed view gets the photo's own pixels. */
async function sharpen() {
  const photo = store.photo;
  if (!photo || viewport.scale <= viewport.fitScale) return;
  const window = viewport.window;
  if (String(window) === String(detail?.window)) return;
  const picture = await getPicture({ name: photo.name, window: window.join() });
  if (photo !== store.photo || String(window) !== String(viewport.window)) return picture.close();
  detail?.picture.close();
  detail = { picture, window };
  redrawPhoto();
}

function paint() {
  frame = null;
  byId("zoom").textContent = `${Math.round(viewport.scale * 100)}%`;
  if (backdropIsStale) paintBackdrop();
  clear(pen);
  if (!overview || !store.photo) return;

  const window = viewport.window;
  const objects = stage.masksHidden ? [] : (stage.objects ?? store.photo.objects);
  const visible = objects.filter((object) => boxesMeet(boxOf(object.mask), window));
  inPhotoPixels(pen, () => visible.forEach(paintObject));

  // The rest keeps its size on screen at any zoom.
  visible.forEach(paintTag);
  if (!stage.masksHidden) paintMarks();
  paintGesture();
}

function clear(context) {
  const [width, height] = viewport.screen.map((length) => Math.round(length * devicePixelRatio));
  if (context.canvas.width !== width || context.canvas.height !== height)
    Object.assign(context.canvas, { width, height });
  context.reset();
  context.scale(devicePixelRatio, devicePixelRatio);
}

function inPhotoPixels(context, draw) {
  context.save();
  context.translate(...viewport.origin);
  context.scale(viewport.scale, viewport.scale);
  draw();
  context.restore();
}

function paintBackdrop() {
  backdropIsStale = false;
  clear(backdrop);
  if (!overview) return;
  inPhotoPixels(backdrop, () => {
    backdrop.imageSmoothingEnabled = viewport.scale < CRISP_SCALE;
    backdrop.drawImage(overview, 0, 0, ...viewport.size);
    if (!detail) return;
    const [x0, y0, x1, y1] = detail.window;
    backdrop.drawImage(detail.picture, x0, y0, x1 - x0, y1 - y0);
  });
}

function paintObject(object) {
  const path = pathOf(object.mask);
  const isSelected = object.id === store.selectedId;
  pen.fillStyle = objectColour(object);
  pen.globalAlpha = isSelected || object.id === store.hoveredId ? 0.5 : 0.3;
  pen.fill(path);
  pen.globalAlpha = 1;
  pen.lineJoin = "bevel";
  pen.strokeStyle = isSelected ? "#fff" : objectColour(object);
  pen.lineWidth = (isSelected ? 2 : 1.5) / viewport.scale;
  pen.stroke(path);
}

function screenRectangle([x0, y0, x1, y1]) {
  return [...viewport.toScreen([x0, y0]), (x1 - x0) * viewport.scale, (y1 - y0) * viewport.scale];
}

function tag(text, x, y, colour) {
  const short = text.length > TAG_LETTERS ? `${text.slice(0, TAG_LETTERS)}…` : text;
  pen.font = "600 11px system-ui, sans-serif";
  pen.fillStyle = colour;
  pen.beginPath();
  pen.roundRect(x, y - TAG_HEIGHT, pen.measureText(short).width + 10, TAG_HEIGHT, 4);
  pen.fill();
  pen.fillStyle = INK;
  pen.fillText(short, x + 5, y - 5);
}

function paintTag(object) {
  const [, , width, height] = screenRectangle(boxOf(object.mask));
  const [x, y] = viewport.toScreen([object.mask.rows[0][0], object.mask.top]); // a box's corner can be far from a slanted object
  const telling = labels().length > 1 && Math.max(width, height) >= MIN_TAGGED_SIDE;
  if (telling || object.id === store.hoveredId)
    tag(object.label, x - TAG_HEIGHT, Math.max(TAG_HEIGHT, y), objectColour(object));
}

function dashedBox(box, colour) {
  pen.lineWidth = 1.5;
  pen.strokeStyle = INK;
  pen.strokeRect(...screenRectangle(box));
  pen.strokeStyle = colour;
  pen.setLineDash([6, 4]);
  pen.strokeRect(...screenRectangle(box));
  pen.setLineDash([]);
}

function circle(point, radius, fill) {
  pen.beginPath();
  pen.arc(...viewport.toScreen(point), radius, 0, 2 * Math.PI);
  pen.fillStyle = fill;
  pen.fill();
  pen.strokeStyle = "#fff";
  pen.lineWidth = 1.5;
  pen.stroke();
}

function paintMarks() {
  for (const box of store.photo.content.exclude) {
    dashedBox(box, NO);
    tag("not this", ...viewport.toScreen(box.slice(0, 2)), NO);
  }
  const marks = selected()?.marks;
  for (const point of marks?.inside ?? []) circle(point, 3.5, YES);
  for (const point of marks?.outside ?? []) circle(point, 3.5, NO);
}

function paintGesture() {
  for (const place of stage.waiting) {
    if (place.length === 4) dashedBox(place, "#fff");
    else circle(place, 6, "#fff6");
  }
  if (stage.box) dashedBox(stage.box, "#fff");
  if (stage.ring) circle(stage.ring.point, stage.ring.radius, "#0003");
  if (stage.line) {
    pen.beginPath();
    for (const point of stage.line) pen.lineTo(...viewport.toScreen(point));
    pen.strokeStyle = NO;
    pen.lineWidth = 2;
    pen.stroke();
  }
}

new ResizeObserver(() => (viewport.fitted ? viewport.fit() : viewport.pan([0, 0]))).observe(canvas);
on("view", sharpen);
on("photo selection step records", redraw);
