// Masks as {top, rows}. Each row lists the columns where the mask starts and stops: [start, stop, start, stop].
// Their cost follows the outline, not the area, so a brush is as quick on a huge photo as on a small one.
// A mask is never changed once made, and an empty one is null.

const NO_SPANS = [];

const rowAt = (mask, y) => mask?.rows[y - mask.top] ?? NO_SPANS;

function* spansOf(row) {
  for (let i = 0; i < row.length; i += 2) yield [row[i], row[i + 1]];
}

function trimmed(top, rows) {
  const first = rows.findIndex((row) => row.length);
  if (first < 0) return null;
  return { top: top + first, rows: rows.slice(first, rows.findLastIndex((row) => row.length) + 1) };
}

function fromRows(top, bottom, makeRow) {
  return trimmed(
    top,
    Array.from({ length: Math.max(0, bottom - top) }, (_, i) => makeRow(top + i)),
  );
}

function remembered(compute) {
  const known = new WeakMap();
  return (mask) => {
    if (!known.has(mask)) known.set(mask, compute(mask));
    return known.get(mask);
  };
}

/** Walks two rows' edges from the left, and keeps the stretches where `rule(inA, inB)` holds. */
function combineRows(a, b, rule) {
  const edges = [];
  let i = 0;
  let j = 0;
  while (i < a.length || j < b.length) {
    const x = Math.min(a[i] ?? Infinity, b[j] ?? Infinity);
    if (a[i] === x) i++;
    if (b[j] === x) j++;
    const inside = edges.length % 2 === 1;
    if (rule(i % 2 === 1, j % 2 === 1) !== inside) edges.push(x);
  }
  return edges;
}

const either = (inA, inB) => inA || inB;
const both = (inA, inB) => inA && inB;
const onlyFirst = (inA, inB) => inA && !inB;

function combine(a, b, rule) {
  const top = Math.min(a.top, b.top);
  const bottom = Math.max(a.top + a.rows.length, b.top + b.rows.length);
  return fromRows(top, bottom, (y) => combineRows(rowAt(a, y), rowAt(b, y), rule));
}

export const union = (a, b) => (a && b ? combine(a, b, either) : (a ?? b));

export function intersection(a, b) {
  if (!a || !b || !boxesMeet(boxOf(a), boxOf(b))) return null;
  return combine(a, b, both);
}

/** Gives `a` itself when nothing is taken from it, so that callers can tell what changed. */
export const subtract = (a, b) => (intersection(a, b) ? combine(a, b, onlyFirst) : a);

export const boxesMeet = (a, b) => a[0] < b[2] && b[0] < a[2] && a[1] < b[3] && b[1] < a[3];

export const boxOf = remembered(({ top, rows }) => {
  const left = rows.reduce((least, row) => Math.min(least, row[0] ?? Infinity), Infinity);
  const right = rows.reduce((most, row) => Math.max(most, row.at(-1) ?? 0), 0);
  return [left, top, right, top + rows.length];
});

export const areaOf = remembered((mask) => {
  let area = 0;
  for (const row of mask.rows) for (const [start, stop] of spansOf(row)) area += stop - start;
  return area;
});

export function contains(mask, [x, y]) {
  const edgesToTheLeft = rowAt(mask, Math.floor(y)).filter((edge) => edge <= x);
  return edgesToTheLeft.length % 2 === 1;
}

/** The pixels that a round brush covers on its way from one point to another, inside a photo of `size`. */
export function stroke([x0, y0], [x1, y1], radius, [width, height]) {
  const top = Math.max(0, Math.floor(Math.min(y0, y1) - radius));
  const bottom = Math.min(height, Math.ceil(Math.max(y0, y1) + radius));
  const lefts = new Array(Math.max(0, bottom - top)).fill(Infinity);
  const rights = lefts.map(() => -Infinity);

  // The shape is convex, so each row is one span: from the leftmost disc's edge to the rightmost one's.
  const steps = Math.max(1, Math.ceil(Math.hypot(x1 - x0, y1 - y0) / Math.max(0.5, radius / 4)));
  for (let step = 0; step <= steps; step++) {
    const x = x0 + ((x1 - x0) * step) / steps;
    const y = y0 + ((y1 - y0) * step) / steps;
    for (let row = Math.max(top, Math.floor(y - radius)); row < Math.min(bottom, y + radius); row++) {
      const squaredReach = radius ** 2 - (row + 0.5 - y) ** 2;
      if (squaredReach < 0) continue;
      lefts[row - top] = Math.min(lefts[row - top], x - Math.sqrt(squaredReach));
      rights[row - top] = Math.max(rights[row - top], x + Math.sqrt(squaredReach));
    }
  }
  return fromRows(top, bottom, (row) => {
    const start = Math.max(0, Math.round(lefts[row - top]));
    const stop = Math.min(width, Math.round(rights[row - top]));
    return start < stop ? [start, stop] : [];
  });
}

/** The mask's connected pieces. Pixels that touch only at a corner are not connected. */
function piecesOf(mask) {
  const rootOf = (span) => {
    while (span.parent) span = span.parent;
    return span;
  };
  const lines = mask.rows.map((row) => [...spansOf(row)].map(([start, stop]) => ({ start, stop })));
  lines.forEach((line, y) => {
    for (const span of line) {
      for (const above of lines[y - 1] ?? []) {
        const touching = above.start < span.stop && span.start < above.stop;
        if (touching && rootOf(span) !== rootOf(above)) rootOf(span).parent = rootOf(above);
      }
    }
  });

  const pieces = new Map();
  lines.forEach((line, y) => {
    for (const span of line) {
      const root = rootOf(span);
      if (!pieces.has(root)) pieces.set(root, { top: mask.top + y, rows: [] });
      const piece = pieces.get(root);
      (piece.rows[mask.top + y - piece.top] ??= []).push(span.start, span.stop);
    }
  });
  return [...pieces.values()];
}

/** The part of the mask on one side of the endless line through two points. */
function onOneSide(mask, [x0, y0], [x1, y1]) {
  const [left, top, right, bottom] = boxOf(mask);
  const side = fromRows(top, bottom, (y) => {
    if (y0 === y1) return y + 0.5 < y0 ? [left, right] : [];
    const crossing = Math.min(right, Math.round(x0 + ((y + 0.5 - y0) * (x1 - x0)) / (y1 - y0)));
    return crossing > left ? [left, crossing] : [];
  });
  return intersection(mask, side);
}

/** Two masks that together are the given one, or null if the line does not part it. */
export function cut(mask, from, to, size) {
  const seam = intersection(mask, stroke(from, to, 1, size));
  const rest = subtract(mask, seam);
  if (!rest) return null;
  // Whole pieces go to the side that holds most of them, so a short cut leaves the far parts of a clump alone.
  const pieces = piecesOf(rest);
  const near = pieces.filter((piece) => {
    const part = onOneSide(piece, from, to);
    return part && areaOf(part) > areaOf(piece) / 2;
  });
  if (!near.length || near.length === pieces.length) return null;
  const first = near.reduce(union, seam && onOneSide(seam, from, to));
  return [first, subtract(mask, first)];
}

/** The outline along the pixels' edges, as closed loops that can be filled and stroked at any zoom. */
export const pathOf = remembered((mask) => {
  const leaving = new Map(); // a corner's edges that are not in a loop yet; each keeps the mask on its right
  const addEdge = (from, to) => leaving.set(String(from), [...(leaving.get(String(from)) ?? []), to]);
  for (let y = mask.top; y <= mask.top + mask.rows.length; y++) {
    const row = rowAt(mask, y);
    const above = rowAt(mask, y - 1);
    for (const [start, stop] of spansOf(combineRows(row, above, onlyFirst))) addEdge([start, y], [stop, y]);
    for (const [start, stop] of spansOf(combineRows(above, row, onlyFirst))) addEdge([stop, y], [start, y]);
    for (const [start, stop] of spansOf(row)) {
      addEdge([start, y + 1], [start, y]);
      addEdge([stop, y], [stop, y + 1]);
    }
  }

  const path = new Path2D();
  for (const ends of leaving.values()) {
    while (ends.length) {
      let corner = ends.pop();
      path.moveTo(...corner);
      // As many edges reach a corner as leave it, so the walk can only end where it began.
      while (leaving.get(String(corner)).length) {
        corner = leaving.get(String(corner)).pop();
        path.lineTo(...corner);
      }
      path.closePath();
    }
  }
  return path;
});
