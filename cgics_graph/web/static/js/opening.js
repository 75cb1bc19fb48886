// Which step and photo the page shows. Both are in the address, so a reload comes back to them.

import { get, getPicture, post } from "./api.js";
import { PhotoDocument } from "./document.js";
import { byId, fill, h } from "./dom.js";
import { outlined } from "./outlining.js";
import { showPicture } from "./stage.js";
import { emit, on, store } from "./store.js";

export const STEPS = ["mark", "run", "review", "improve", "export"];
const LAYERS = { mark: "marks", review: "labels" };

/** `name` is the photo that was last asked for, which may still be loading or be unreadable. */
export const opened = { name: null };
let turn = 0;

export const isEditing = () => store.step in LAYERS;

function remember() {
  const place = new URLSearchParams({ step: store.step, ...(opened.name && { photo: opened.name }) });
  history.replaceState(null, "", `#${place}`);
}

function show(photo, picture, ...notice) {
  Object.assign(store, { photo, selectedId: null, hoveredId: null });
  showPicture(picture, photo?.size);
  fill(byId("notice"), ...notice);
  byId("stage").ariaBusy = false;
  emit("opened");
  emit("photo");
}

/** Shows a message where the photo would be. */
export function showNotice(title, text, ...actions) {
  turn++;
  opened.name = null;
  remember();
  show(null, null, h("h2", {}, title), h("p", {}, text), h("div.row", {}, ...actions));
}

export async function openPhoto(name) {
  const mine = ++turn;
  opened.name = name;
  remember();
  byId("stage").ariaBusy = true;
  emit("opening");
  try {
    await outlined();
    const [photo, picture] = await Promise.all([PhotoDocument.open(name, LAYERS[store.step]), getPicture({ name })]);
    if (mine === turn) show(photo, picture);
    else picture.close();
  } catch (error) {
    if (mine !== turn) return;
    show(null, null, h("h2", {}, "This photo cannot be shown"), h("p", { role: "alert" }, error.message));
    if (store.step === "mark") offerUnmarking(name);
  }
}

/** The marks of a photo that is gone go on teaching the model, so there must be a way to take them back. */
async function offerUnmarking(name) {
  const { records } = await get("photos", { show: "marked", search: name });
  const record = records.find((listed) => listed.name === name);
  if (!record || name !== opened.name) return;
  const onclick = async ({ target }) => {
    await post("unmark", { name, revision: record.revision });
    target.remove();
  };
  byId("notice").append(h("div.row", {}, h("button", { onclick }, "Remove its marks")));
}

/** Without a name, the step's list opens its first photo. */
export function goTo(step, name = null) {
  turn++;
  store.step = step;
  opened.name = null;
  document.body.dataset.step = step;
  remember();
  show(null, null);
  if (isEditing() && name) openPhoto(name);
  emit("step");
}

export function restorePlace() {
  const place = new URLSearchParams(location.hash.slice(1));
  const natural = store.status.has_run ? "review" : "mark";
  goTo(STEPS.includes(place.get("step")) ? place.get("step") : natural, place.get("photo"));
}

on("records", () => store.photo?.refresh());
