// A session can end while a page is open. The page then says so, and what was typed is kept.

const SENT = "perfci-sent-form";
const KEPT = "perfci-kept-form";

export class SignedOut extends Error {}

// The service answers a visitor who may not see something with a redirect to its sign-in page.
export async function fetchSignedIn(url) {
  const response = await fetch(url, { redirect: "manual" });
  if (response.type === "opaqueredirect") {
    saySignedOut();
    throw new SignedOut();
  }
  if (!response.ok) throw new Error(response.statusText);
  document.getElementById("signed-out")?.remove();
  return response;
}

function saySignedOut() {
  if (document.getElementById("signed-out")) return;
  const make = (tag, properties) => Object.assign(document.createElement(tag), properties);
  const next = encodeURIComponent(location.pathname + location.search);
  const link = make("a", { href: `/sign-in/?next=${next}`, textContent: "Sign in again" });
  link.addEventListener("click", () => store(KEPT, [...document.forms]));
  const notice = make("p", { id: "signed-out", className: "notice warn", role: "alert" });
  notice.append(make("strong", { textContent: "Your session has ended" }), " ", link, " to go on. What you typed here is kept.");
  document.querySelector("main").prepend(notice);
}

export function keepFormsThroughSignIn() {
  const sent = sessionStorage.getItem(SENT);
  sessionStorage.removeItem(SENT);
  if (sent && document.getElementById("not-saved")) sessionStorage.setItem(KEPT, sent);
  else restore();
  document.addEventListener("submit", ({ target }) => store(SENT, [target]));
}

// Hidden fields are kept too: they hold the values that the form opened with, which reveal a conflict.
function fieldsOf(form) {
  const fields = "textarea, select, input:not([type=password], [type=file], [name=csrfmiddlewaretoken])";
  return [...form.querySelectorAll(fields)];
}

function isEdited(form) {
  return [...form.querySelectorAll("textarea, input")].some((field) => field.value !== field.defaultValue);
}

// Forms of one shape may share a page, so the address that each is sent to tells them apart.
function nameOf(form) {
  return JSON.stringify([location.pathname, form.getAttribute("action"), fieldsOf(form).map((field) => field.name)]);
}

function store(key, forms) {
  const edited = forms.filter((form) => form.getAttribute("method") === "post" && isEdited(form));
  const values = (form) => fieldsOf(form).map(({ value, checked }) => ({ value, checked }));
  sessionStorage.setItem(key, JSON.stringify(Object.fromEntries(edited.map((form) => [nameOf(form), values(form)]))));
}

function restore() {
  const kept = JSON.parse(sessionStorage.getItem(KEPT) ?? "{}");
  for (const form of document.forms) {
    const values = kept[nameOf(form)];
    if (!values) continue;
    fieldsOf(form).forEach((field, index) => Object.assign(field, values[index]));
    sessionStorage.removeItem(KEPT);
  }
}
