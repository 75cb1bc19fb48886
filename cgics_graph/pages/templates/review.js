// The filter, the page and the open photo live in the address, so Back and a reload both keep them.
const PAGE = 60;
const FILTERS = {
  "": ["All", () => true],
  found: ["Target found", photo => photo.kind === "found"],
  empty: ["Nothing found", photo => photo.kind === "empty"],
  error: ["Failed", photo => photo.kind === "error"],
  degraded: ["Degraded", photo => photo.degraded],
};
for (const verdict of new Set(photos.map(photo => photo.verdict).filter(Boolean))) {
  FILTERS[verdict] = [verdict[0].toUpperCase() + verdict.slice(1), photo => photo.verdict === verdict];
}
const VERDICT_STYLES = {accepted: "good", corrected: "good", rejected: "bad"};
const $ = id => document.getElementById(id);
let shown = [];  // the photos that pass the filter
let drawnGrid = null;  // what the grid was last drawn for

function add(parent, tag, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

function place() {
  return {show: "", find: "", page: "", photo: "", tint: "", ...Object.fromEntries(new URLSearchParams(location.hash.slice(1)))};
}

function address(changes) {
  return "#" + new URLSearchParams(Object.entries({...place(), ...changes}).filter(([, value]) => value));
}

function go(changes) {
  history.replaceState(history.state, "", address(changes));
  draw();
}

function describe(parent, photo) {
  for (const line of photo.lines) add(parent, "div", {textContent: line, className: photo.kind === "error" ? "bad" : ""});
  const tags = add(parent, "div", {className: "tags"});
  if (photo.kind === "error") add(tags, "span", {textContent: "failed", className: "tag bad"});
  if (photo.verdict) add(tags, "span", {textContent: photo.verdict, className: `tag ${VERDICT_STYLES[photo.verdict] ?? ""}`});
  if (photo.degraded) add(tags, "span", {textContent: "degraded", className: "tag warn"});
  if (photo.confidence) add(tags, "span", {textContent: `confidence ${photo.confidence}`, className: "soft"});
}

function drawCard(photo) {
  const card = add($("photos"), "a", {className: "card", href: address({photo: photo.name})});
  if (photo.overlay) add(card, "img", {loading: "lazy", src: photo.overlay, alt: ""});
  else add(card, "div", {className: "blank", textContent: "No picture"});
  add(card, "b", {textContent: photo.name});
  describe(card, photo);
  card.onclick = event => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    history.pushState({overGrid: true}, "", card.href);
    draw();
  };
}

function drawGrid({show, find, page}) {
  const [, passes] = Object.hasOwn(FILTERS, show) ? FILTERS[show] : FILTERS[""];
  const text = find.trim().toLowerCase();
  shown = photos.filter(photo => passes(photo) && `${photo.name} ${photo.lines}`.toLowerCase().includes(text));
  const pages = Math.max(1, Math.ceil(shown.length / PAGE));
  const number = Math.min(pages, Math.max(1, parseInt(page) || 1));
  $("show").value = show;
  if ($("find").value !== find) $("find").value = find;
  $("where").textContent = `Page ${number} of ${pages}`;
  $("none").hidden = shown.length > 0;
  for (const [id, target] of [["back", number - 1], ["next", number + 1]]) {
    $(id).disabled = target < 1 || target > pages;
    $(id).onclick = () => { go({page: target}); scrollTo(0, 0); };
  }
  $("photos").replaceChildren();
  shown.slice((number - 1) * PAGE, number * PAGE).forEach(drawCard);
}

function drawViewer({photo: name, tint}) {
  const index = name ? shown.findIndex(photo => photo.name === name) : -1;
  if (index < 0) return $("viewer").close();
  const photo = shown[index];
  const tinted = tint !== "off" || !photo.photo;
  $("name").textContent = photo.name;
  $("position").textContent = `${index + 1} of ${shown.length}`;
  $("about").replaceChildren();
  describe($("about"), photo);
  $("unseen").hidden = true;
  $("large").hidden = !photo.overlay;
  if (photo.overlay) $("large").src = tinted ? photo.overlay : photo.photo;
  $("tint").hidden = !photo.photo;
  $("tint").textContent = tinted ? "Tint: on" : "Tint: off";
  $("tint").ariaPressed = tinted;
  $("tint").onclick = () => go({tint: tinted ? "off" : ""});
  for (const [id, neighbour] of [["earlier", shown[index - 1]], ["later", shown[index + 1]]]) {
    $(id).disabled = !neighbour;
    $(id).onclick = () => go({photo: neighbour.name});
  }
  $("traces").replaceChildren();
  for (const [label, href] of photo.traces) {
    add($("traces"), "a", {className: "button", href, textContent: photo.traces.length > 1 ? `Trace of ${label}` : "Trace: why this answer"});
  }
  if (!$("viewer").open) $("viewer").showModal();
}

function draw() {
  const now = place();
  const grid = JSON.stringify([now.show, now.find, now.page]);
  if (grid !== drawnGrid) drawGrid(now);  // left alone otherwise, which keeps the scroll position and the focus
  drawnGrid = grid;
  drawViewer(now);
}

function closeViewer(event) {
  event.preventDefault();
  if (history.state?.overGrid) history.back();
  else go({photo: ""});
}

for (const [value, [title, passes]] of Object.entries(FILTERS)) {
  add($("show"), "option", {value, textContent: `${title} (${photos.filter(passes).length.toLocaleString("en")})`});
}
$("show").oninput = $("find").oninput = () => go({show: $("show").value, find: $("find").value, page: ""});
$("close").onclick = $("viewer").oncancel = closeViewer;
$("large").onerror = () => { $("unseen").hidden = false; };
addEventListener("popstate", draw);
addEventListener("keydown", event => {
  const button = {ArrowLeft: "earlier", ArrowRight: "later", t: "tint"}[event.key];
  if (button && $("viewer").open && !event.altKey && !event.metaKey && !event.ctrlKey) $(button).click();
});
draw();
