// Every page works without this. It keeps parts of a page up to date, offers items to pick, and copies text.
"use strict";

const WAITING_MS = 700;
const REFRESH_MS = 5000;
const TYPING_MS = 150;
const main = document.querySelector("main");

/** @param {Element} root @returns {HTMLElement[]} */
const controls = (root) => [...root.querySelectorAll("a, button, input")].filter((one) => one instanceof HTMLElement);

/** Fetch the page again, and swap the parts marked data-live. */
async function fillIn() {
  // A page that answers a posted form has no address of its own.
  const text = await (await fetch(main?.dataset.address ?? location.href)).text();
  const fresh = new DOMParser().parseFromString(text, "text/html");
  const parts = [...document.querySelectorAll("[data-live]")];
  if (!fresh.querySelector(parts.length ? "[data-live]" : "[data-whole]")) {
    // A reload would lose what has been typed into a form.
    return document.getElementById("editor") ? undefined : location.reload();
  }
  for (const part of parts) {
    const next = fresh.getElementById(part.id);
    if (!next || next.isEqualNode(part)) continue;
    const focused = controls(part).findIndex((control) => control.matches(":focus"));
    part.replaceWith(next);
    controls(next)[focused]?.focus({ preventScroll: true });
  }
}

async function showFaults() {
  const banner = document.getElementById("faults");
  if (!banner) return;
  const fresh = banner.cloneNode();
  try {
    const answer = await fetch(`${main?.dataset.root}/faults`);
    if (!answer.ok) throw new Error(answer.statusText);
    if (fresh instanceof Element) fresh.innerHTML = await answer.text();
  } catch {
    const words = "The server does not answer. If it is down, the shop is getting no recommendations.";
    fresh.appendChild(
      Object.assign(document.createElement("p"), { className: "fault", role: "alert", textContent: words }),
    );
  }
  if (fresh.textContent?.trim() !== banner.textContent?.trim()) banner.replaceWith(fresh);
}

/** @param {() => unknown} task @param {number} pause @param {() => unknown} isWanted */
async function repeat(task, pause, isWanted) {
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, pause));
    try {
      if (isWanted()) await task();
    } catch {
      // The server may be restarting.
    }
  }
}

repeat(fillIn, WAITING_MS, () => document.querySelector("[data-waiting]"));
repeat(fillIn, REFRESH_MS, () => !document.hidden && document.querySelector("[data-refresh]"));
repeat(showFaults, REFRESH_MS, () => !document.hidden);

/** @param {HTMLElement} picker */
function offerItems(picker) {
  const [input, list] = [picker.querySelector("input"), picker.querySelector(".offers")];
  if (!input || !list) return;
  const column = "byColumn" in picker.dataset ? input.form?.querySelector("select[name=column]") : null;
  const columnName = () => (column instanceof HTMLSelectElement ? column.value : "item_id");
  const suggest = () => input.setAttribute("list", `values-${columnName()}`);
  let timer = 0;

  suggest();
  column?.addEventListener("change", () => {
    suggest();
    list.replaceChildren();
  });
  input.addEventListener("input", () => {
    const typed = input.value;
    clearTimeout(timer);
    if (!typed.trim() || columnName() !== "item_id") return list.replaceChildren();
    timer = window.setTimeout(async () => {
      const answer = await fetch(`${picker.dataset.picker}?${new URLSearchParams({ q: typed })}`);
      const offers = await answer.text();
      if (answer.ok && !answer.redirected && input.value === typed) list.innerHTML = offers;
    }, TYPING_MS);
  });
  list.addEventListener("click", (event) => {
    const picked = event.target instanceof Element ? event.target.closest("button") : null;
    if (!picked) return;
    input.value = picked.dataset.pick ?? "";
    input.removeAttribute("aria-invalid");
    picker.querySelector(".error")?.remove();
    list.replaceChildren(picked);
    input.focus();
  });
  picker.addEventListener("keydown", (event) => {
    const [step, stops] = [{ ArrowDown: 1, ArrowUp: -1 }[event.key], controls(picker)];
    if (!step || stops.length < 2) return;
    event.preventDefault();
    stops[stops.findIndex((one) => one.matches(":focus")) + step]?.focus();
  });
}

for (const picker of document.querySelectorAll("[data-picker]")) {
  if (picker instanceof HTMLElement) offerItems(picker);
}

for (const button of document.querySelectorAll("[data-without-script]")) button.setAttribute("hidden", "");
document.addEventListener("change", ({ target }) => {
  if (target instanceof HTMLSelectElement) document.getElementById(target.dataset.submit ?? "")?.click();
});

// A page's form has many buttons. Enter presses the one that belongs to the field.
document.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.isComposing || !(event.target instanceof HTMLInputElement)) return;
  const button = event.target.closest("[data-group]")?.querySelector("[data-default]");
  if (!(button instanceof HTMLElement)) return;
  event.preventDefault();
  button.click();
});

// Only the browser knows the server's address, since a proxy may stand in front.
const scriptTag = document.getElementById("script-tag");
if (scriptTag instanceof HTMLInputElement) {
  const address = new URL(`${main?.dataset.root}/../purerec.js`, location.href).href;
  scriptTag.value = scriptTag.value.replace(/src=".*?"/, () => `src="${address}"`);
}

document.addEventListener("click", async ({ target }) => {
  if (!(target instanceof HTMLButtonElement)) return;
  const field = document.getElementById(target.dataset.copy ?? "");
  if (!(field instanceof HTMLInputElement)) return;
  field.select();
  try {
    await navigator.clipboard.writeText(field.value);
  } catch {
    document.execCommand("copy"); // Only HTTPS and localhost have navigator.clipboard.
  }
  target.textContent = "Copied";
});

// A picture that does not load leaves the item's initials showing.
document.addEventListener("error", (event) => event.target instanceof HTMLImageElement && event.target.remove(), true);
