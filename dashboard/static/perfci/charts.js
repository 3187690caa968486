// Fetches each chart at the width that it has, and adds a crosshair, arrow keys and zoom.

import { fetchSignedIn } from "./session.js";

// The server draws and caches these widths alone.
const WIDTHS = [340, 440, 540, 720, 920, 1120];
const LEAST_DRAG_PX = 12;

// What each chart shows or is fetching, as an address.
const sources = new WeakMap();

// Call it again whenever charts may have been added or changed.
export function drawCharts(root) {
  for (const chart of root.querySelectorAll(".chart[data-src]")) {
    if (!sources.has(chart)) {
      listen(chart);
      sizes.observe(chart);
    }
    draw(chart);
  }
}

const sizes = new ResizeObserver((entries) => {
  for (const { target } of entries) {
    if (target.isConnected) draw(target);
    else sizes.unobserve(target);
  }
});

async function draw(chart) {
  const width = String(WIDTHS.findLast((each) => each <= chart.clientWidth + 30) ?? WIDTHS[0]);
  const url = new URL(chart.dataset.src, location.href);
  url.searchParams.set("width", width);
  if (sources.get(chart) === url.href) return;
  sources.set(chart, url.href);
  try {
    const response = await fetchSignedIn(url);
    const svg = new DOMParser().parseFromString(await response.text(), "image/svg+xml").documentElement;
    if (sources.get(chart) !== url.href) return;
    const spots = [...svg.querySelectorAll(".spots a")];
    const focused = chart.contains(document.activeElement) && document.activeElement;
    const stop = spots.find((spot) => focused && spot.dataset.key === focused.dataset.key) ?? spots.at(-1);
    for (const spot of spots) {
      const title = spot.querySelector("title");
      spot.setAttribute("aria-label", title.textContent);
      spot.setAttribute("tabindex", spot === stop ? "0" : "-1");
      title.remove();
    }
    chart.replaceChildren(svg);
    if (focused) stop?.focus({ preventScroll: true });
  } catch {
    chart.textContent = "This chart could not be loaded. Reload the page to try again.";
  }
}

function listen(chart) {
  let dragFrom = null;
  let dragged = false;
  // Where a range that the keyboard is choosing began.
  let anchor = null;
  const spotOf = (event) => event.target.closest(".spots a");

  chart.addEventListener("focusin", (event) => show(chart, spotOf(event)));
  chart.addEventListener("focusout", (event) => {
    if (!chart.contains(event.relatedTarget)) anchor = null;
    show(chart, null);
  });
  chart.addEventListener("dragstart", (event) => event.preventDefault());
  chart.addEventListener("click", (event) => dragged && event.preventDefault());
  chart.addEventListener("pointerdown", (event) => {
    dragged = false;
    dragFrom = event.button === 0 && chart.dataset.zoom && spotOf(event) ? event.clientX : null;
  });
  chart.addEventListener("pointermove", (event) => {
    dragged = dragFrom !== null && Math.abs(event.clientX - dragFrom) > LEAST_DRAG_PX;
    if (!dragged) return show(chart, spotOf(event));
    chart.setPointerCapture(event.pointerId);
    show(chart, null);
    guide(chart, dragFrom, event.clientX).classList.add("range");
  });
  chart.addEventListener("pointerup", (event) => {
    if (dragged) zoom(chart, nearest(chart, dragFrom), nearest(chart, event.clientX));
    dragFrom = null;
  });
  for (const ending of ["pointerleave", "pointercancel"]) {
    chart.addEventListener(ending, () => {
      dragFrom = null;
      show(chart, null);
    });
  }
  chart.addEventListener("keydown", (event) => {
    const spot = spotOf(event);
    if (event.key === "Escape") {
      anchor = null;
      show(chart, null);
    }
    if (event.key === "Enter" && anchor?.isConnected && spot && anchor !== spot) {
      event.preventDefault();
      return zoom(chart, anchor, spot);
    }
    const next = spot && {
      ArrowLeft: spot.previousElementSibling,
      ArrowRight: spot.nextElementSibling,
      Home: spot.parentNode.firstElementChild,
      End: spot.parentNode.lastElementChild,
    }[event.key];
    if (!next) return;
    event.preventDefault();
    spot.setAttribute("tabindex", "-1");
    next.setAttribute("tabindex", "0");
    next.focus();
    anchor = event.shiftKey ? (anchor?.isConnected ? anchor : spot) : null;
    if (anchor) guide(chart, screenX(anchor), screenX(next)).classList.add("range");
  });
}

function screenX(spot) {
  return new DOMPoint(Number(spot.dataset.x), 0).matrixTransform(spot.getScreenCTM()).x;
}

// Long series are thinned, so another chart may have no spot of its own at this commit.
function screenXAt(chart, position) {
  const spots = [...chart.querySelectorAll(".spots a")];
  const before = spots.findLast((each) => each.dataset.position <= position);
  const after = spots.find((each) => each.dataset.position >= position);
  if (!before || !after) return null;
  const share = (position - before.dataset.position) / (after.dataset.position - before.dataset.position || 1);
  return screenX(before) + share * (screenX(after) - screenX(before));
}

function nearest(chart, x) {
  const distance = (spot) => Math.abs(screenX(spot) - x);
  return [...chart.querySelectorAll(".spots a")].reduce((a, b) => (distance(b) < distance(a) ? b : a));
}

function zoom(chart, ...ends) {
  show(chart, null);
  if (ends[0] === ends[1]) return;
  const [first, last] = ends.sort((a, b) => a.dataset.x - b.dataset.x);
  const url = new URL(chart.dataset.zoom, location.href);
  url.searchParams.set("from", first.dataset.key);
  url.searchParams.set("to", last.dataset.key);
  location.assign(url);
}

function show(chart, spot) {
  document.querySelectorAll(".chart :is(.tip, .guide)").forEach((each) => each.remove());
  if (!spot) return;
  for (const other of document.querySelectorAll(".chart[data-zoom]")) {
    const x = other === chart ? null : screenXAt(other, Number(spot.dataset.position));
    if (x !== null) guide(other, x, x);
  }
  const line = guide(chart, screenX(spot), screenX(spot));
  const tip = add(chart, "tip");
  tip.textContent = spot.getAttribute("aria-label");
  const x = line.offsetLeft;
  const beside = x > chart.clientWidth / 2 ? x - tip.offsetWidth - 10 : x + 10;
  tip.style.left = `${Math.max(0, Math.min(beside, chart.clientWidth - tip.offsetWidth))}px`;
  tip.style.top = line.style.top;
}

function guide(chart, fromX, toX) {
  const frame = chart.getBoundingClientRect();
  const plot = chart.querySelector(".spots").getBoundingClientRect();
  const [left, right] = [fromX, toX].map((x) => Math.max(plot.left, Math.min(x, plot.right))).sort((a, b) => a - b);
  const element = add(chart, "guide");
  Object.assign(element.style, {
    left: `${left - frame.left}px`,
    width: `${right - left}px`,
    top: `${plot.top - frame.top}px`,
    height: `${plot.height}px`,
  });
  return element;
}

function add(chart, className) {
  return chart.appendChild(Object.assign(document.createElement("div"), { className, ariaHidden: "true" }));
}
