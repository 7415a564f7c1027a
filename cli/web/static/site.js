"use strict";
const SHORTEST_PAUSE = 2000;
// Times the duration of the last request, so that a page takes at most 5% of the server's time.
const PAUSE_FACTOR = 19;

// Changes only what differs, which keeps the focus and the scroll positions.
function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeName !== fresh.nodeName || old.nodeType !== Node.ELEMENT_NODE) return old.replaceWith(fresh);
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  const [before, after] = [[...old.childNodes], [...fresh.childNodes]];
  after.forEach((child, at) => (before[at] ? patch(before[at], child) : old.append(child)));
  before.slice(after.length).forEach((child) => child.remove());
}

function update(region, fresh) {
  const selection = getSelection();
  if (!selection.isCollapsed && selection.containsNode(region, true)) return;
  const focused = document.activeElement;
  const target = region.contains(focused) && focused.getAttribute("href");
  patch(region, fresh);
  // Rows may have moved, and the focus stays with its link.
  if (target && !(focused.isConnected && focused.getAttribute("href") === target)) {
    [...region.querySelectorAll("a")].find((link) => link.getAttribute("href") === target)?.focus({ preventScroll: true });
  }
}

async function refresh(waiting) {
  const response = await fetch(location.href);
  if (!response.ok && !(waiting && response.status !== 403)) return false;
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const regions = document.querySelectorAll("[data-live]");
  if (!regions.length && !page.querySelector("[data-until-changed]")) location.reload();
  for (const region of regions) {
    const fresh = page.getElementById(region.id);
    if (fresh) update(region, fresh);
    else location.reload();
  }
  return true;
}

async function poll() {
  if (!document.querySelector("[data-live], [data-until-changed]")) return;
  const began = performance.now();
  const waiting = document.querySelector("[data-until-changed]");
  if (!document.hidden) document.getElementById("stale").hidden = await refresh(waiting).catch(() => false);
  setTimeout(poll, Math.max(SHORTEST_PAUSE, waiting ? 0 : Math.min(PAUSE_FACTOR * (performance.now() - began), 60000)));
}

setTimeout(poll, SHORTEST_PAUSE);

// The calculator is a page of its own, and its frame follows its height.
const frame = document.querySelector("iframe");
function fitFrame() {
  const root = frame.contentDocument?.documentElement;
  if (root) new ResizeObserver(() => (frame.style.height = `${root.offsetHeight + 4}px`)).observe(root);
}
if (frame) {
  frame.addEventListener("load", fitFrame);
  fitFrame();
}
