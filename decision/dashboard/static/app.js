// Every page works without this file. It adds keys, dialogs, the theme and refreshing.
"use strict";

const REFRESH_MS = 3000;
const root = document.documentElement;
let leaving = false;

async function load(address) {
  const response = await fetch(address, { signal: AbortSignal.timeout(30000) });
  if (!response.ok) throw new Error(response.statusText);
  return new DOMParser().parseFromString(await response.text(), "text/html");
}

// Changes only what differs, so focus, selection and scrolling stay where they are.
function update(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  if (shown.nodeName !== fresh.nodeName || !shown.attributes) return shown.replaceWith(fresh);
  for (const { name } of [...shown.attributes]) if (!fresh.hasAttribute(name)) shown.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  const old = [...shown.childNodes];
  const next = [...fresh.childNodes];
  old.slice(next.length).forEach((node) => node.remove());
  next.forEach((node, index) => (old[index] ? update(old[index], node) : shown.append(node)));
}

async function refresh() {
  const started = performance.now();
  // Rows must not move under a person who is about to press a button in one.
  const busy = () => leaving || document.querySelector("dialog[open], tr .button:hover");
  if (!document.hidden && !busy()) {
    const fresh = await load(location.href).then((page) => page.querySelector("main"), () => null);
    document.querySelector(".stale").hidden = Boolean(fresh) || leaving;
    if (fresh && !busy()) update(document.querySelector("main"), fresh);
  }
  // A slow store is asked less often.
  setTimeout(refresh, Math.min(60000, Math.max(REFRESH_MS, 20 * (performance.now() - started))));
}

async function openDialog(link) {
  const sheet = await load(link.href).then((page) => page.querySelector("form.sheet"), () => null);
  if (!sheet) return location.assign(link.href);
  document.querySelector("dialog")?.remove();
  const dialog = document.createElement("dialog");
  dialog.ariaLabel = sheet.querySelector("h1").textContent;
  dialog.append(sheet);
  document.body.append(dialog);
  dialog.showModal();
}

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.dataset.theme = (root.dataset.theme || system) === "dark" ? "light" : "dark";
  localStorage.setItem("decision-theme", root.dataset.theme === system ? "" : root.dataset.theme);
}

addEventListener("click", (event) => {
  const pressed = (selector) => event.target.closest(selector);
  if (!pressed(".menu")) document.querySelector(".menu[open]")?.removeAttribute("open");
  if (pressed("[data-theme-switch]")) switchTheme();
  if (pressed("[data-percent]")) document.getElementById("percent").value = event.target.dataset.percent;
  if (pressed("dialog [data-close]")) {
    event.preventDefault();
    pressed("dialog").close();
  } else if (pressed("[data-dialog]") && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    openDialog(pressed("[data-dialog]"));
  }
});

addEventListener("keydown", (event) => {
  if (event.key === "Escape") {
    document.querySelector(".menu[open]")?.removeAttribute("open");
    if (event.target.matches("input[data-key]")) event.target.blur();
  }
  const typing = event.target.closest("dialog, select, textarea, input:not([type=checkbox])");
  // A key that is held down must not label one change after another.
  if (typing || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  const target = document.querySelector(`[data-key="${CSS.escape(event.key.toLowerCase())}"]`);
  if (!target) return;
  event.preventDefault();
  if (target.matches("input:not([type=checkbox])")) target.focus();
  else target.click();
});

addEventListener("change", (event) => event.target.closest("form[data-auto]")?.requestSubmit());

// Keeps addresses short enough to share.
addEventListener("formdata", ({ formData }) => {
  for (const [name, value] of [...formData]) if (value === "") formData.delete(name);
});

addEventListener("submit", (event) => {
  if (leaving && event.target.method === "post") event.preventDefault();
  leaving = true;
  setTimeout(() => (leaving = false), 5000);
});

addEventListener("pageshow", () => (leaving = false));

addEventListener("DOMContentLoaded", () => {
  if (document.querySelector("main[data-live]")) setTimeout(refresh, REFRESH_MS);
});

root.dataset.theme = localStorage.getItem("decision-theme") || "";
