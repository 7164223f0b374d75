// Every page works without this. It fills in what was still being worked out, and copies text.
"use strict";

/** @param {Element} root @returns {HTMLElement[]} */
const controls = (root) => [...root.querySelectorAll("a, button, input")].filter((one) => one instanceof HTMLElement);

async function fillIn() {
  if (!document.querySelector("[data-waiting]")) return;
  try {
    const fresh = new DOMParser().parseFromString(await (await fetch(location.href)).text(), "text/html");
    const parts = [...document.querySelectorAll("[data-live]")];
    if (!parts.length) {
      if (!fresh.querySelector("[data-whole]")) return location.reload();
    } else if (!fresh.querySelector("[data-live]")) {
      return location.reload();
    }
    for (const part of parts) {
      const next = fresh.getElementById(part.id);
      if (!next || next.isEqualNode(part)) continue;
      const focused = controls(part).findIndex((control) => control.matches(":focus"));
      part.replaceWith(next);
      controls(next)[focused]?.focus({ preventScroll: true });
    }
  } catch {
    // The server may be restarting.
  }
  setTimeout(fillIn, 700);
}
setTimeout(fillIn, 300);

for (const button of document.querySelectorAll("button")) {
  const field = document.getElementById(button.dataset.copy ?? "");
  if (!(field instanceof HTMLInputElement || field instanceof HTMLTextAreaElement)) continue;
  button.hidden = false;
  button.addEventListener("click", async () => {
    field.select();
    try {
      await navigator.clipboard.writeText(field.value);
    } catch {
      document.execCommand("copy"); // Only HTTPS and localhost have navigator.clipboard.
    }
    button.textContent = "Copied";
  });
}

// A picture that does not load leaves the item's initials showing.
document.addEventListener("error", (event) => event.target instanceof HTMLImageElement && event.target.remove(), true);
