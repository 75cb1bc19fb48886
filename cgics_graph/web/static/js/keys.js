// The keyboard. index.html lists the same keys for the user.

import { byId } from "./dom.js";
import { relabel, remove } from "./edits.js";
import { isEditing } from "./opening.js";
import { nextGuess, outlined } from "./outlining.js";
import { chooseClass } from "./panels.js";
import { move } from "./photolist.js";
import { decide, undoVerdict } from "./review.js";
import { viewport } from "./stage.js";
import { emit, labels, select, store } from "./store.js";
import { availableTools, scaleBrush, toggleMasks } from "./toolbars.js";
import { cancelGesture, chooseTool, pointer } from "./tools.js";

const BRUSH_STEP = 1.25;

function letGo() {
  cancelGesture();
  select(null);
  if (pointer.tool === "redraw") chooseTool("outline");
}

function holdSpace(held) {
  if (pointer.spaceHeld === held) return;
  pointer.spaceHeld = held;
  emit("tool");
}

async function undo() {
  await outlined();
  if (store.photo?.canUndo) store.photo.undo();
  else if (store.step === "review" && !store.photo?.canRedo) await undoVerdict();
}

const redo = () => store.photo?.redo();

const EDITING = {
  arrowright: () => move(1),
  arrowleft: () => move(-1),
  escape: letGo,
  delete: () => remove(),
  backspace: () => remove(),
  g: nextGuess,
  h: toggleMasks,
  f: () => viewport.fit(),
  "=": () => chooseTool("add"),
  "[": () => scaleBrush(1 / BRUSH_STEP),
  "]": () => scaleBrush(BRUSH_STEP),
  " ": () => holdSpace(true),
  "?": () => byId("help").showModal(),
};
const VERDICTS = { a: "accepted", r: "rejected" };

function actionFor(event) {
  const key = event.key.toLowerCase();
  if (event.ctrlKey || event.metaKey) return { z: event.shiftKey ? redo : undo, y: redo }[key];
  if (event.altKey) return null;

  // A held key must not judge photos that nobody has looked at.
  if (store.step === "review" && key in VERDICTS) return () => event.repeat || decide(VERDICTS[key]);
  const digit = event.code.match(/^Digit([1-9])$/);
  if (digit) return () => (event.shiftKey ? relabel : chooseClass)(labels()[digit[1] - 1]);
  const [tool] = availableTools().find(([, listed]) => listed.key === key) ?? [];
  return tool ? () => chooseTool(tool) : EDITING[key];
}

addEventListener("keydown", (event) => {
  const typing = event.target.matches("input[type=text], input[type=search], select");
  if (typing && event.key === "Escape") event.target.blur();
  if (typing || !isEditing() || byId("help").open) return;
  const action = actionFor(event);
  if (!action) return;
  event.preventDefault();
  action();
});
addEventListener("keyup", (event) => event.key === " " && holdSpace(false));
addEventListener("blur", () => holdSpace(false));
