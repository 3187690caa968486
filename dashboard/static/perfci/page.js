// Pages work without this. It keeps them live, copies text, and applies a choice at once.

import { drawCharts } from "./charts.js";
import { SignedOut, fetchSignedIn, keepFormsThroughSignIn } from "./session.js";

const REFRESH_MS = 3000;
const ANSWER_MS = 3000;

// An element with data-live and an id is replaced whenever the server's copy of it changes.
async function keepLive(shown = new Map()) {
  const parts = [...document.querySelectorAll("[data-live]")];
  if (!parts.length) return;
  for (const part of parts) {
    if (!shown.has(part.id)) shown.set(part.id, signature(part));
  }
  setTimeout(async () => {
    try {
      if (!document.hidden) await refresh(parts, shown);
    } catch {
      // The service is restarting, or the session has ended. The next turn will tell.
    }
    keepLive(shown);
  }, REFRESH_MS);
}

async function refresh(parts, shown) {
  const response = await fetchSignedIn(location.href);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  for (const part of parts) {
    const fresh = page.getElementById(part.id);
    if (!fresh || signature(fresh) === shown.get(part.id) || isInUse(part)) continue;
    shown.set(part.id, signature(fresh));
    for (const open of part.querySelectorAll("details[open][id]")) {
      page.getElementById(open.id)?.setAttribute("open", "");
    }
    const focused = part.contains(document.activeElement) && signature(document.activeElement);
    part.replaceWith(fresh);
    drawCharts(fresh, part);
    const stops = focused ? [...fresh.querySelectorAll("a, button, summary")] : [];
    stops.find((stop) => signature(stop) === focused)?.focus({ preventScroll: true });
  }
}

// The CSRF token is masked afresh in every response.
function signature(element) {
  return element.outerHTML.replace(/name="csrfmiddlewaretoken" value="\w+"|<noscript>.*?<\/noscript>/gs, "");
}

function isInUse(part) {
  const selection = getSelection();
  const selecting = !selection.isCollapsed && part.contains(selection.anchorNode);
  return selecting || part.querySelector(":is(input, select, textarea):focus, .tip");
}

async function copy(button) {
  const source = button.dataset.copy;
  let text;
  try {
    text = source.startsWith("#") ? document.querySelector(source).textContent : await (await fetchSignedIn(source)).text();
  } catch (error) {
    return answer(button, error instanceof SignedOut ? "Not copied: signed out" : "Not copied: try again");
  }
  try {
    await navigator.clipboard.writeText(text);
  } catch {
    // Plain HTTP has no clipboard API.
    const area = Object.assign(document.createElement("textarea"), { value: text, className: "unseen" });
    button.after(area);
    area.select();
    document.execCommand("copy");
    area.remove();
    button.focus();
  }
  answer(button, "Copied");
}

function answer(button, words) {
  const label = (button.dataset.label ??= button.textContent);
  button.textContent = words;
  setTimeout(() => (button.textContent = label), ANSWER_MS);
}

document.addEventListener("click", (event) => {
  const button = event.target.closest("[data-copy]");
  if (button) copy(button);
});

// Arrow keys change a list's value at every step, so the keyboard submits with the button.
let pointing = false;
document.addEventListener("pointerdown", () => (pointing = true));
document.addEventListener("keydown", () => (pointing = false));
document.addEventListener("change", ({ target }) => {
  if (pointing && target.matches("form[data-at-once] select")) target.form.requestSubmit();
});

// Back brings a page's lists back as they were left, which is not what the page shows.
// Forms that ask for a page have autocomplete="off" for a reload, and this for the browser's cache.
addEventListener("pageshow", ({ persisted }) => {
  if (persisted) document.querySelectorAll("form:not([method=post])").forEach((form) => form.reset());
});

keepFormsThroughSignIn();
keepLive();
drawCharts(document);
