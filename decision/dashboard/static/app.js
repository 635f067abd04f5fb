// Every page works without this file. It adds keys, dialogs, the theme and refreshing.
"use strict";

const REFRESH_MS = 3000;
const PART_MS = 60000;
const HEALTH_MS = 2000;
const PATIENCE_MS = 5000;
const READING_MS = 300;
const UNREACHABLE = "The dashboard has been out of reach";
const root = document.documentElement;
let leaving = false;
let refreshFailed = false;

async function load(address) {
  const response = await fetch(address, { signal: AbortSignal.timeout(30000) });
  if (!response.ok) throw new Error(response.statusText);
  return new DOMParser().parseFromString(await response.text(), "text/html");
}

// Changes only what differs, so focus, selection and scrolling stay where they are.
function update(shown, fresh) {
  if (shown.isEqualNode(fresh) || (shown.dataset?.part && shown.dataset.part === fresh.dataset?.part)) return;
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
  const address = location.href;
  // Rows must not move under a person who is about to press a button in one.
  const busy = () => leaving || address !== location.href || document.querySelector("dialog[open], tr .button:hover");
  if (!document.hidden && !busy()) {
    const fresh = await load(address).then((page) => page.querySelector("main"), () => null);
    if (fresh && document.querySelector("main[data-outage]")) return location.reload();
    if (fresh && !busy()) update(document.querySelector("main"), fresh);
    refreshFailed = !fresh && !leaving;
  }
  // A slow store is asked less often, but one that is down is asked on.
  const pause = refreshFailed ? 0 : 20 * (performance.now() - started);
  setTimeout(refresh, Math.min(60000, Math.max(REFRESH_MS, pause)));
}

// A part that is slow to work out comes from a page of its own, and less often.
async function fillPart() {
  const address = document.querySelector("[data-part]")?.dataset.part;
  const page = address && !document.hidden && (await load(address).catch(() => null));
  const fresh = page && page.querySelector("[data-part]");
  if (fresh) document.querySelector("[data-part]")?.replaceChildren(...fresh.childNodes);
  setTimeout(fillPart, page === false || !address ? REFRESH_MS : PART_MS);
}

// Apart from refreshing, which may be slow or held back: an outage must show within seconds.
async function watchStore(banner, downSince) {
  const asked = new Date();
  let trouble = refreshFailed ? "This page cannot be refreshed" : "";
  if (!document.hidden) {
    try {
      const response = await fetch(banner.dataset.health, { signal: AbortSignal.timeout(PATIENCE_MS) });
      const { since } = response.status === 503 ? await response.json() : {};
      if (since) downSince = new Date(Math.min(downSince ?? Infinity, new Date(since)));
      if (!response.ok) trouble = since ? "The store has been down" : response.status === 401 ? "You have been signed out" : UNREACHABLE;
    } catch (error) {
      trouble = error.name === "TimeoutError" ? "The store has been down" : UNREACHABLE;
    }
    downSince = trouble && !leaving ? (downSince ?? asked) : undefined;
    banner.hidden = !downSince;
    const time = downSince?.toISOString().slice(0, 19).replace("T", " ");
    const text = downSince ? `${trouble} since ${time} UTC. What you see may be out of date.` : "";
    if (banner.textContent !== text) banner.textContent = text;
  }
  setTimeout(watchStore, HEALTH_MS, banner, downSince);
}

// The list follows in place, since leaving the page could cancel the download.
async function showExported(form) {
  const address = new URL(form.action);
  address.search = new URLSearchParams(new FormData(form));
  if (address.href === location.href) return;
  history.pushState(null, "", address);
  document.querySelector("main").replaceWith((await load(address)).querySelector("main"));
}

// The letter that was typed or, where the layout has none, the one on that key of a US keyboard.
function shortcutOf(event) {
  const find = (key) => document.querySelector(`[data-key="${CSS.escape(key.toLowerCase())}"]`);
  if (/^[a-z0-9]$/i.test(event.key) || event.shiftKey) return find(event.key);
  return find(event.key) ?? find(event.code.replace(/^(Key|Digit)/, "").replace("Slash", "/"));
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
  if (event.key === "Enter" && !event.isComposing && event.target.matches("[data-search=listed]")) {
    const left = document.querySelectorAll(".options button:not([hidden])");
    if (left.length === 1) {
      event.preventDefault();
      left[0].click();
    }
  }
  const typing = event.target.closest("dialog, select, textarea, input:not([type=checkbox])");
  // A key that is held down must not label one change after another.
  if (typing || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  const target = shortcutOf(event);
  if (!target) return;
  event.preventDefault();
  if (target.matches("input:not([type=checkbox])")) target.focus();
  else target.click();
});

// Each word must be in an option's code or description. Enter takes the only one that is left.
addEventListener("input", ({ target }) => {
  if (!target.matches("[data-search]")) return;
  const words = target.value.toLowerCase().split(/[\s_]+/);
  for (const option of document.querySelectorAll(".options button")) {
    option.hidden = !words.every((word) => option.textContent.toLowerCase().includes(word));
  }
});

addEventListener("change", (event) => {
  // A field that is left for an export button must not take the page away from under it.
  if (!document.querySelector("[data-export]:active")) event.target.closest("form[data-auto]")?.requestSubmit();
});

// Keeps addresses short enough to share.
addEventListener("formdata", ({ formData }) => {
  for (const [name, value] of [...formData]) if (value === "") formData.delete(name);
});

addEventListener("submit", (event) => {
  if (event.submitter?.matches("[data-export]")) return showExported(event.target);
  const unread = event.target.matches("[data-answers]:not([data-ready])");
  if (unread || (leaving && event.target.method === "post")) return event.preventDefault();
  leaving = true;
  setTimeout(() => (leaving = false), 5000);
});

addEventListener("pageshow", ({ persisted }) => {
  leaving = false;
  // After Back the fields hold what was chosen last, which is not what this page shows.
  if (persisted) for (const form of document.querySelectorAll("form[data-auto]")) form.reset();
});

addEventListener("popstate", () => location.hash || location.reload());

addEventListener("DOMContentLoaded", () => {
  if (document.querySelector("main[data-live]")) setTimeout(refresh, REFRESH_MS);
  if (document.querySelector("main[data-live]")) fillPart();
  const banner = document.querySelector(".stale");
  if (banner.dataset.health) setTimeout(watchStore, HEALTH_MS, banner);
  // The second of two quick presses must not answer a change that nobody has read.
  setTimeout(() => document.querySelector("[data-answers]")?.toggleAttribute("data-ready"), READING_MS);
});

root.dataset.theme = localStorage.getItem("decision-theme") || "";
