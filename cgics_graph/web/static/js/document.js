// An open photo: its objects, their history, and getting every change onto the disk.
// The layer is "marks", which teach the model, or "labels", which are the data set.

import { CONFLICT, UNREACHABLE, get, post } from "./api.js";
import { toast } from "./dom.js";
import { merged, same } from "./merging.js";
import { emit, refreshStatus, store } from "./store.js";

const HISTORY = 200;
const RETRY_MS = 2000;
const SERVER_FAULT = 500;

/** Documents with a change that is not on disk yet. They go on saving after another photo is opened. */
export const unsaved = new Set();

export const allSaved = () => Promise.all([...unsaved].map((photo) => photo.settled()));

const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

export class PhotoDocument {
  /** Why the last try at saving failed. */
  failure = null;
  #past = [];
  #future = [];
  #saved;
  #prediction;
  #saving = null;
  #lastId = 0;

  static async open(name, layer) {
    await Promise.all([...unsaved].filter((other) => other.name === name).map((other) => other.settled()));
    return new PhotoDocument(layer, await get("photo", { name, layer }));
  }

  constructor(layer, { record, size, content }) {
    Object.assign(this, { layer, size, name: record.name });
    this.#start(record, content);
  }

  get objects() {
    return this.content.objects;
  }

  get canUndo() {
    return this.#past.length > 0;
  }

  get canRedo() {
    return this.#future.length > 0;
  }

  newId() {
    return ++this.#lastId;
  }

  /** One undoable step. Content is replaced, never modified, so the history shares all that did not change. */
  edit(changes) {
    this.#past = [...this.#past.slice(1 - HISTORY), this.content];
    this.#future = [];
    this.amend(changes);
  }

  /** A change that belongs to the last step. */
  amend(changes) {
    this.#show({ ...this.content, ...changes });
  }

  undo() {
    if (!this.canUndo) return;
    this.#future.push(this.content);
    this.#show(this.#past.pop());
  }

  redo() {
    if (!this.canRedo) return;
    this.#past.push(this.content);
    this.#show(this.#future.pop());
  }

  async settled() {
    await this.#saving;
  }

  /** Takes in what the job, the command line or another tab did to this photo. */
  async refresh() {
    if (this.#saving) return;
    const known = this.record;
    const { record, content } = await get("photo", { name: this.name, layer: this.layer, unless: known.revision });
    if (this.#saving || known !== this.record || !content) return;
    this.record = record;
    if (!same(content, this.content)) this.#start(record, content);
    emit("photo");
  }

  #numbered(content) {
    return { ...content, objects: content.objects.map((object) => ({ ...object, id: this.newId() })) };
  }

  #start(record, content) {
    this.record = record;
    this.content = this.#numbered(content);
    this.#saved = this.content;
    this.#prediction = this.layer === "labels" && record.state === "predicted" ? this.content : null;
    this.#past = [];
    this.#future = [];
  }

  #show(content) {
    this.content = content;
    unsaved.add(this);
    this.#saving ??= this.#saveAll();
    emit("photo");
    emit("saving");
  }

  async #saveAll() {
    do {
      try {
        await this.#saveOnce();
        this.failure = null;
      } catch (error) {
        await this.#recover(error);
      }
    } while (this.content !== this.#saved);
    this.#saving = null;
    unsaved.delete(this);
    emit("photo");
    emit("saving");
    refreshStatus();
  }

  async #saveOnce() {
    const content = this.content;
    const which = { name: this.name, revision: this.record.revision };
    try {
      // A correction that has been undone to the start is no correction, and must not count as a person's labels.
      if (content === this.#prediction) this.record = await post("revert", which);
      else this.record = await post(this.layer, { ...which, ...content, objects: content.objects.map(stored) });
      this.#saved = content;
    } catch (error) {
      if (error.status !== CONFLICT) throw error;
      await this.#join();
    }
  }

  async #join() {
    const { record, content: theirs } = await get("photo", { name: this.name, layer: this.layer });
    const base = this.#saved;
    const mine = this.content;
    this.record = record;
    if (same(theirs, base)) return;
    // A prediction that arrived meanwhile gives way to the person's labels.
    this.#prediction = null;
    if (this.layer === "labels" && record.state === "predicted") return;
    this.#start(record, theirs);
    this.content = this.#numbered(merged(base, mine, theirs));
    toast(`${this.name} was also changed elsewhere. Both changes are kept.`);
  }

  async #recover(error) {
    if (error.status === UNREACHABLE || error.status >= SERVER_FAULT) {
      // The server may come back, or the disk get room, so the change is kept and sent again.
      this.failure = error.message;
      emit("saving");
      await pause(RETRY_MS);
      return;
    }
    // It was refused, so the page goes back to what the disk holds.
    toast(`Not saved. ${error.message}`, { error: true });
    this.#past.push(this.content);
    this.content = this.#saved;
    this.failure = null;
  }
}

const stored = ({ label, score, mask }) => ({ label, score, mask });

addEventListener("beforeunload", (event) => {
  if (unsaved.size || store.outlining) event.preventDefault();
});
