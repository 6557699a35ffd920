// Shows the view that the address names, keeps the reader's place, and fits the page to the window and the printer.

const root = document.documentElement;
const OPENERS = { "[data-chart]": openCurves, ".sortable": openTable, "[data-file]": offerFile, ".cases": openCases };
const openedViews = new Map();
let parts = []; // The charts, tables and case study of the view that is shown.
const restoreChoices = () => parts.forEach((part) => part?.restore?.());

// Unpacks what a view holds, once. A run of many pairs opens at once, as the other views stay packed.
function openView(view) {
  const open = () => Promise.all(Object.entries(OPENERS).flatMap(([selector, opener]) => all(selector, view).map(opener)));
  return openedViews.get(view) ?? openedViews.set(view, open()).get(view);
}

// Fits what is in sight. What lies in a closed fold waits until that opens.
function fit() {
  const nav = document.querySelector("nav");
  if (nav.offsetHeight) root.style.setProperty("--bar", `${nav.offsetHeight}px`);
  for (const box of all(".scroll").filter((box) => box.checkVisibility())) fitTable(box);
  for (const part of parts) part?.fit?.();
}

// Where the reader was in each entry of the browser's history: a part of a view, and its height in the window.
// The browser's own record counts pixels from the top, which change as folds open and views come and go.
const places = new Map();
const topOf = (part) => part.getBoundingClientRect().top;

function keepPlace() {
  if (!history.state || document.body.ariaBusy !== "false") return;
  const landmarks = all(".view:not([hidden]), .view:not([hidden]) :is(.topic, section)");
  const part = landmarks.findLast((one) => topOf(one) < innerHeight / 2) ?? landmarks[0];
  places.set(history.state, { part, top: topOf(part) });
}

function returnToPlace() {
  const { part, top } = places.get(history.state);
  scrollBy(0, topOf(part) - top);
}

async function route() {
  document.body.ariaBusy = "true";
  if (!history.state) history.replaceState(Math.random(), "");
  const [entry, target] = [history.state, document.getElementById(address.place)];
  const current = target?.closest(".view") ?? document.getElementById("summary");
  for (const view of all(".view")) view.hidden = view !== current;
  for (const links of all("nav .jumps")) links.hidden = links.dataset.view !== current.id;
  for (const menu of all("nav select")) menu.value = current.id;
  current.querySelector("[id$='/definitions']").append(document.getElementById("definitions"));
  for (let fold = target; !places.has(entry) && (fold = fold?.closest("details")); fold = fold.parentElement) fold.open = true;
  document.body.classList.add("routed");
  try {
    const opened = await openView(current);
    if (entry !== history.state) return; // The reader has gone on meanwhile.
    parts = opened;
    restoreChoices();
    fit();
  } catch (error) {
    current.prepend(make("p", { className: "warning" }, `This browser cannot show the curves and traces (${error}). One from 2024 or later can.`));
  }
  if (places.has(entry)) returnToPlace();
  else if (target && target !== current) target.scrollIntoView();
  else scrollTo(0, 0);
  document.body.ariaBusy = "false";
}

// Goes to another place with all of the reader's choices.
function go(place) {
  keepPlace();
  history.pushState(null, "", address.of(place, address.choices));
  route();
}

// Goes to the part of another view that the reader has reached in this one, and to the same question.
function switchView(key) {
  keepPlace();
  const { part } = places.get(history.state) ?? {};
  if (part?.matches("section")) parts.find((one) => one instanceof CaseStudy).record();
  const same = part?.matches("section, [open]") && document.getElementById(`${key}/${part.id.split("/").at(-1)}`);
  go(same ? same.id : key);
}

// Paper gets every fold of the view and every row of its grid, in the light theme.
let foldsToClose = [];

function setPrinting(isPrinting) {
  if (isPrinting) keepPlace();
  if (isPrinting) foldsToClose = all(".view:not([hidden]) details:not([open], .trace)");
  for (const fold of foldsToClose) fold.open = isPrinting;
  document.body.ariaBusy = isPrinting;
  root.classList.toggle("printing", isPrinting);
  for (const part of parts) part?.drawGrid?.(isPrinting ? Infinity : undefined);
  fit();
  if (!isPrinting) returnToPlace();
}

history.scrollRestoration = "manual";
for (const menu of all("nav select")) menu.onchange = () => switchView(menu.value);
addEventListener("click", (event) => {
  const link = event.target.closest("a[href^='#']");
  if (link && !(event.ctrlKey || event.metaKey || event.shiftKey)) event.preventDefault(), go(link.hash.slice(1));
});
addEventListener("popstate", route);
addEventListener("scroll", keepPlace);
addEventListener("resize", fit);
addEventListener("toggle", fit, true);
addEventListener("beforeprint", () => setPrinting(true));
addEventListener("afterprint", () => setPrinting(false));
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", fit);
route();
