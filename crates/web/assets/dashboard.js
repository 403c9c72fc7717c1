// Keeps the page up to date, by fetching it again and swapping the parts that have changed.

const PERIOD_MS = 5000;
const PATIENCE_MS = 20000;

/** @param {string} id */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
const [status, pause] = [byId("status"), byId("pause")];
const fields = [byId("key"), byId("db")].filter((field) => field instanceof HTMLInputElement);

let isPaused = false;
let timer = 0;
let updated = new Date();
let underway = new AbortController();

/** The view that the address describes, with what the server needs to know of this browser. */
function address() {
  // The page's own address may hold a password, which fetch refuses.
  const url = new URL(location.origin);
  url.pathname = location.pathname;
  url.search = location.search;
  for (const column of ["wide", "narrow"]) {
    url.searchParams.set(column, String(byId(column).querySelector(".heading")?.clientWidth));
  }
  url.searchParams.set("zone", String(-new Date().getTimezoneOffset()));
  return url;
}

/**
 * @param {Document} page
 * @param {boolean} isAsked Whether the visitor has asked for it. If not, a part in which text is selected stays.
 */
function swap(page, isAsked) {
  const [selection, focused] = [getSelection(), document.activeElement];
  for (const { id } of document.querySelectorAll("details[open]")) page.getElementById(id)?.toggleAttribute("open");
  for (const part of page.querySelectorAll("[data-live]")) {
    const old = byId(part.id);
    const isSelected = selection?.isCollapsed === false && selection.containsNode(old, true);
    if ((isAsked || !isSelected) && !old.isEqualNode(part)) old.replaceWith(part);
  }
  if (focused?.id && !focused.isConnected) document.getElementById(focused.id)?.focus({ preventScroll: true });
}

/** @param {boolean} isAsked */
async function refresh(isAsked) {
  underway.abort();
  underway = new AbortController();
  const { signal } = underway;
  clearTimeout(timer);
  let trouble = "";
  try {
    const response = await fetch(address(), { signal: AbortSignal.any([signal, AbortSignal.timeout(PATIENCE_MS)]) });
    const text = await response.text();
    if (response.ok) {
      swap(new DOMParser().parseFromString(text, "text/html"), isAsked);
      updated = new Date();
    } else {
      trouble = text;
    }
  } catch {
    if (signal.aborted) return;
    trouble = "The server cannot be reached.";
  }
  status.textContent = `${trouble} Updated ${updated.toLocaleTimeString("en-GB")}`;
  status.classList.toggle("stale", trouble !== "");
  timer = window.setTimeout(tick, PERIOD_MS);
}

function tick() {
  if (!isPaused && !document.hidden) refresh(false);
}

/** @param {string} query */
function show(query) {
  const url = new URL(location.href);
  url.search = query;
  history.replaceState(null, "", url.search || location.pathname);
  refresh(true);
}

document.addEventListener("click", (event) => {
  const link = event.target instanceof Element ? event.target.closest("a") : null;
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  if ("asks" in link.dataset) {
    for (const field of fields) field.value = new URLSearchParams(link.search).get(field.name) ?? "";
    byId("why").scrollIntoView({ block: "nearest" });
  }
  show(link.search);
});

document.addEventListener("submit", (event) => {
  event.preventDefault();
  const query = new URLSearchParams(location.search);
  for (const field of fields) query.set(field.name, field.value);
  show(query.toString());
});

pause.addEventListener("click", () => {
  isPaused = !isPaused;
  pause.textContent = isPaused ? "Resume" : "Pause";
  tick();
});

document.addEventListener("visibilitychange", tick);
pause.hidden = false;
refresh(false);
