// Pages work without this. It keeps them live, copies text, and applies a choice at once.

import { drawCharts } from "./charts.js";
import { SignedOut, fetchSignedIn, keepFormsThroughSignIn } from "./session.js";

const REFRESH_MS = 3000;
const ANSWER_MS = 3000;
const sending = new WeakSet();

// An element with data-live and an id follows the server's copy of it. The attribute's value is
// the address to ask, where that is not the page's own.
function keepLive() {
  const parts = [...document.querySelectorAll("[data-live]")];
  if (!parts.length) return;
  setTimeout(async () => {
    try {
      if (!document.hidden) await refresh(parts);
    } catch {
      // The service is restarting, or the session has ended. The next refresh tries again.
    }
    keepLive();
  }, REFRESH_MS);
}

async function refresh(parts) {
  const response = await fetchSignedIn(parts[0].dataset.live || location.href);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  for (const part of parts) {
    const fresh = page.getElementById(part.id);
    if (!fresh || isInUse(part)) continue;
    const focused = part.contains(document.activeElement) && document.activeElement;
    update(part, fresh);
    drawCharts(part);
    if (focused && !focused.isConnected) {
      part.tabIndex = -1;
      part.focus({ preventScroll: true });
    }
  }
}

// Elements are changed in place and never moved, so focus, scrolling and typing all survive.
function update(shown, fresh) {
  if (shown.nodeType !== Node.ELEMENT_NODE) {
    if (shown.nodeValue !== fresh.nodeValue) shown.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of new Set([...shown.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || name === "tabindex" || value === shown.getAttribute(name)) continue;
    if (value === null) shown.removeAttribute(name);
    else shown.setAttribute(name, value);
  }
  if (shown.matches(".chart")) return;
  const rest = [...shown.childNodes];
  for (const child of [...fresh.childNodes]) {
    const key = keyOf(child);
    const candidates = child.nodeType === Node.ELEMENT_NODE ? rest : rest.slice(0, 1);
    const at = candidates.findIndex((each) => keyOf(each) === key);
    if (at < 0) {
      shown.insertBefore(child, rest[0] ?? null);
    } else {
      rest.splice(0, at).forEach((gone) => gone.remove());
      update(rest.shift(), child);
    }
  }
  rest.forEach((gone) => gone.remove());
}

// Identify an element by its content. A row that is pushed down must not turn into its neighbour.
function keyOf(node) {
  if (node.nodeType !== Node.ELEMENT_NODE) return node.nodeName;
  const about = {
    SECTION: () => node.querySelector("h2")?.firstChild?.textContent,
    FORM: () => node.getAttribute("action"),
    OPTION: () => node.value,
    INPUT: () => node.name,
    LABEL: () => node.querySelector("[name]")?.name,
    DIV: () => node.className,
  }[node.nodeName];
  const link = node.matches("tr, li, p") && node.querySelector("a")?.getAttribute("href");
  return `${node.nodeName} ${node.id || about?.() || link || ""}`;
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

// A double click sends a form once. The pause ends by itself, in case the answer never comes.
document.addEventListener("submit", (event) => {
  if (event.target.method !== "post") return;
  if (sending.has(event.target)) return event.preventDefault();
  sending.add(event.target);
  setTimeout(() => sending.delete(event.target), ANSWER_MS);
});

// Arrow keys change a list's value at every step, so the keyboard submits with the button.
let pointing = false;
document.addEventListener("pointerdown", () => (pointing = true));
document.addEventListener("keydown", () => (pointing = false));
document.addEventListener("change", ({ target }) => {
  if (pointing && target.matches("form[data-at-once] select")) target.form.requestSubmit();
});

// Back restores a form's choices as they were left, which no longer match what the page shows.
// autocomplete="off" prevents that on a reload, and this does for the back-forward cache.
addEventListener("pageshow", ({ persisted }) => {
  if (persisted) document.querySelectorAll("form:not([method=post])").forEach((form) => form.reset());
});

keepFormsThroughSignIn();
keepLive();
drawCharts(document);
