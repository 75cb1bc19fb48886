// Which part of the photo the canvas shows. Screen points are CSS pixels from the canvas's corner.

const MARGIN = 20;
const MAX_SCALE = 40;
const MIN_SHARE_OF_FIT = 0.5;
const MIN_VISIBLE = 60; // panning always leaves this much of the photo on screen

const clamp = (value, low, high) => Math.min(high, Math.max(low, value));

export class Viewport {
  size = [1, 1];
  scale = 1;
  origin = [0, 0];
  fitted = true;

  constructor(canvas, onChange) {
    this.canvas = canvas;
    this.onChange = onChange;
  }

  get screen() {
    return [this.canvas.clientWidth, this.canvas.clientHeight];
  }

  get fitScale() {
    return Math.min(
      MAX_SCALE,
      ...this.screen.map((length, axis) => Math.max(1, length - 2 * MARGIN) / this.size[axis]),
    );
  }

  /** The visible part of the photo, in whole pixels. */
  get window() {
    const topLeft = this.inside(this.toPhoto([0, 0])).map(Math.floor);
    return [...topLeft, ...this.inside(this.toPhoto(this.screen)).map(Math.ceil)];
  }

  toPhoto(point) {
    return point.map((value, axis) => (value - this.origin[axis]) / this.scale);
  }

  toScreen(point) {
    return point.map((value, axis) => value * this.scale + this.origin[axis]);
  }

  /** The nearest point of the photo. */
  inside(point) {
    return point.map((value, axis) => clamp(value, 0, this.size[axis]));
  }

  fit(size = this.size) {
    this.size = size;
    this.#place(
      this.fitScale,
      size.map((length) => length / 2),
      this.#middle,
    );
    this.fitted = true;
  }

  zoom(factor, about = this.#middle) {
    const scale = clamp(this.scale * factor, Math.min(1, this.fitScale * MIN_SHARE_OF_FIT), MAX_SCALE);
    this.#place(scale, this.toPhoto(about), about);
  }

  pan(shift) {
    this.#place(this.scale, this.toPhoto([0, 0]), shift);
  }

  /** Brings a box into view, if any of it is out. */
  reveal([x0, y0, x1, y1]) {
    const [left, top, right, bottom] = this.window;
    if (x0 >= left && y0 >= top && x1 <= right && y1 <= bottom) return;
    this.#place(this.scale, [(x0 + x1) / 2, (y0 + y1) / 2], this.#middle);
  }

  get #middle() {
    return this.screen.map((length) => length / 2);
  }

  #place(scale, photoPoint, screenPoint) {
    this.scale = scale;
    this.origin = screenPoint.map((value, axis) => {
      const length = this.size[axis] * scale;
      const kept = Math.min(MIN_VISIBLE, length);
      return clamp(value - photoPoint[axis] * scale, kept - length, this.screen[axis] - kept);
    });
    this.fitted = false;
    this.onChange();
  }
}
