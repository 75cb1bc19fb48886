// Building the page. Strings become text nodes, never markup, so file and class names stay text.

const SVG = "http://www.w3.org/2000/svg";
const TOAST_MS = 5000;
const MOST_TOASTS = 3;

export const byId = (id) => document.getElementById(id);

/** `h("button.primary", {onclick}, "Run")`. Children that are false or null are left out. */
export function h(selector, properties = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = Object.assign(document.createElement(tag), properties);
  element.classList.add(...classes);
  fill(element, ...children);
  return element;
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat().filter((child) => child !== false && child != null));
}

const shown = new WeakMap();

/** Fills the element anew only if `data` has changed, which keeps the focus and half-typed text in it. */
export function fillIfChanged(element, data, makeChildren) {
  const key = JSON.stringify(data);
  if (shown.get(element) === key) return;
  shown.set(element, key);
  fill(element, makeChildren());
}

export function icon(name) {
  const svg = document.createElementNS(SVG, "svg");
  svg.classList.add("icon");
  svg.appendChild(document.createElementNS(SVG, "use")).setAttribute("href", `/static/icons.svg#${name}`);
  return svg;
}

export function iconButton(name, title, onclick) {
  const click = (event) => {
    event.stopPropagation();
    onclick();
  };
  return h("button.plain.square", { type: "button", title, ariaLabel: title, onclick: click }, icon(name));
}

export function swatch(colour) {
  const element = h("span.swatch");
  element.style.background = colour;
  return element;
}

export const number = (value) => value.toLocaleString("en");
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

export const figure = (count, caption) =>
  h("div.figure", {}, h("strong", {}, number(count)), h("span.soft", {}, caption));

export function toast(message, { error = false, undo = null } = {}) {
  const toasts = byId("toasts");
  const element = h(
    error ? "div.toast.error" : "div.toast",
    { role: error ? "alert" : "status" },
    h("span", {}, message),
  );
  const dismiss = () => element.remove();
  if (undo) element.append(h("button", { onclick: () => Promise.all([dismiss(), undo()]) }, "Undo"));
  element.append(iconButton("close", "Dismiss", dismiss));

  // An error stays until it is read. Anything else gives way to the next message.
  for (const old of [...toasts.children]) {
    if (!old.matches(".error") || old.firstChild.textContent === message) old.remove();
  }
  toasts.append(element);
  if (toasts.children.length > MOST_TOASTS) toasts.firstChild.remove();
  if (!error) setTimeout(dismiss, TOAST_MS);
}

export function debounced(action, milliseconds) {
  let timer;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(action, milliseconds);
  };
}
