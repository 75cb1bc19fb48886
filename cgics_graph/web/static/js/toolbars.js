// The bars around the canvas: tools, view, and what can be done to the selected object.

import { byId, fill, fillIfChanged, h, icon, iconButton, swatch } from "./dom.js";
import { relabel, remove } from "./edits.js";
import { opened } from "./opening.js";
import { nextGuess } from "./outlining.js";
import { canvas, redraw, stage, viewport } from "./stage.js";
import { labels, objectColour, on, selected, store } from "./store.js";
import { TOOLS, chooseTool, pointer } from "./tools.js";

const ZOOM_STEP = 1.5;
const brushSize = byId("brush-size");

export const availableTools = () => Object.entries(TOOLS).filter(([, tool]) => !tool.only || tool.only === store.step);

export function toggleMasks() {
  stage.masksHidden = !stage.masksHidden;
  byId("hide-masks").ariaPressed = stage.masksHidden;
  redraw();
}

export function scaleBrush(factor) {
  brushSize.value = pointer.brushRadius * factor;
  brushSize.oninput();
}

function toolButton([name, tool]) {
  const button = iconButton(name, `${tool.title} (${tool.key.toUpperCase()})`, () => chooseTool(name));
  button.ariaPressed = name === pointer.tool;
  return button;
}

function showTools() {
  const tool = TOOLS[pointer.tool];
  fill(
    byId("tools"),
    availableTools()
      .filter(([, listed]) => !listed.unlisted)
      .map(toolButton),
  );
  fill(byId("hint"), h("strong", {}, tool.title), ` ${tool.hint}`);
  byId("hint").title = tool.hint;
  byId("brush-options").hidden = !tool.round;
  canvas.dataset.tool = pointer.spaceHeld ? "pan" : pointer.tool;
}

function classMenu(object) {
  const options = labels().map((label) => h("option", { value: label, selected: label === object.label }, label));
  const onchange = ({ target }) => {
    target.blur();
    relabel(target.value);
  };
  return h("select", { ariaLabel: "Class of the object", onchange }, options);
}

function showSelection() {
  const object = selected();
  const bar = byId("selection");
  bar.hidden = !object;
  if (!object) return;
  const action = (name, text, key, onclick) =>
    h("button.plain", { onclick, title: `${text} (${key})` }, icon(name), h("span", {}, text));
  const guesses = object.choices?.length > 1;
  fillIfChanged(bar, [objectColour(object), object.label, labels(), guesses], () => [
    swatch(objectColour(object)),
    classMenu(object),
    guesses && action("guess", "Next guess", "G", nextGuess),
    action("redraw", "Redraw", "D", () => chooseTool("redraw")),
    action("trash", "Delete", "Del", () => remove()),
  ]);
}

function showPhoto() {
  const photo = store.photo;
  byId("undo").disabled = !photo?.canUndo;
  byId("redo").disabled = !photo?.canRedo;
  byId("photo-name").textContent = opened.name ?? "";
  byId("photo-size").textContent = photo ? photo.size.join(" × ") : "";
}

brushSize.oninput = () => {
  pointer.brushRadius = brushSize.valueAsNumber;
  if (stage.ring) stage.ring.radius = pointer.brushRadius;
  redraw();
};
byId("undo").onclick = () => store.photo.undo();
byId("redo").onclick = () => store.photo.redo();
byId("hide-masks").onclick = toggleMasks;
byId("zoom-in").onclick = () => viewport.zoom(ZOOM_STEP);
byId("zoom-out").onclick = () => viewport.zoom(1 / ZOOM_STEP);
byId("zoom").onclick = () => viewport.zoom(1 / viewport.scale);
byId("fit").onclick = () => viewport.fit();

on("tool", showTools);
on("photo selection status", showSelection);
on("photo", showPhoto);
