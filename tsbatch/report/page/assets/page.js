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

// How far each entry of the browser's history was scrolled. The browser's own record fails, as views come and go.
const scrolled = new Map();
const keepScroll = () => history.state && document.body.ariaBusy === "false" && scrolled.set(history.state, scrollY);

async function route() {
  document.body.ariaBusy = "true";
  if (!history.state) history.replaceState(Math.random(), "");
  const [entry, target] = [history.state, document.getElementById(address.place)];
  const current = target?.closest(".view") ?? document.getElementById("summary");
  for (const view of all(".view")) view.hidden = view !== current;
  for (const links of all("nav .jumps")) links.hidden = links.dataset.view !== current.id;
  for (const menu of all("nav select")) menu.value = current.id;
  current.querySelector("[id$='/definitions']").append(document.getElementById("definitions"));
  for (let fold = target; !scrolled.has(entry) && (fold = fold?.closest("details")); fold = fold.parentElement) fold.open = true;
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
  if (scrolled.has(entry) || !target || target === current) scrollTo(0, scrolled.get(entry) ?? 0);
  else target.scrollIntoView();
  document.body.ariaBusy = "false";
}

// Goes to another place with all of the reader's choices.
function go(place) {
  keepScroll();
  history.pushState(null, "", address.of(place, address.choices));
  route();
}

// Goes to the part of another view that the reader has reached in this one, and to the same question.
function switchView(key) {
  const isInSight = (box) => box.top < innerHeight / 2 && box.bottom > innerHeight / 4;
  const reached = all(".view:not([hidden]) :is(.topic[open], section)").find((part) => isInSight(part.getBoundingClientRect()));
  if (reached?.matches("section")) parts.find((part) => part instanceof CaseStudy).record();
  go(document.getElementById(`${key}/${reached?.id.split("/").at(-1)}`)?.id ?? key);
}

// Paper gets every fold of the view and every row of its grid, in the light theme.
let foldsToClose = [];

function setPrinting(isPrinting) {
  if (isPrinting) keepScroll();
  if (isPrinting) foldsToClose = all(".view:not([hidden]) details:not([open], .trace)");
  for (const fold of foldsToClose) fold.open = isPrinting;
  document.body.ariaBusy = isPrinting;
  root.classList.toggle("printing", isPrinting);
  for (const part of parts) part?.drawGrid?.(isPrinting ? Infinity : undefined);
  fit();
  if (!isPrinting) scrollTo(0, scrolled.get(history.state));
}

history.scrollRestoration = "manual";
for (const menu of all("nav select")) menu.onchange = () => switchView(menu.value);
addEventListener("click", (event) => {
  const link = event.target.closest("a[href^='#']");
  if (link && !(event.ctrlKey || event.metaKey || event.shiftKey)) event.preventDefault(), go(link.hash.slice(1));
});
addEventListener("popstate", route);
addEventListener("scroll", keepScroll);
addEventListener("resize", fit);
addEventListener("toggle", fit, true);
addEventListener("beforeprint", () => setPrinting(true));
addEventListener("afterprint", () => setPrinting(false));
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", fit);
route();
