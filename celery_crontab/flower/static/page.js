// What is on view lives in the address, after the #. Everything on view is fetched again every two seconds.
"use strict";

const DEFAULTS = { search: "", show: "all", order: "failing", span: "3600", offset: "0", job: "", run: "", latest: "" };
const NO_PANEL = { job: "", run: "", latest: "" };
const DONE = { pause: "Paused", resume: "Resumed", trigger: "Queued a run of", cancel: "Cancelled", retry: "Queued a new run for" };
const INTERVAL = 2000;

const panel = document.getElementById("panel");
const currentView = () => ({ ...DEFAULTS, ...Object.fromEntries(new URLSearchParams(location.hash.slice(1))) });

function go(changes) {
  const opens = Object.keys(NO_PANEL).some((name) => name in changes);
  const view = Object.entries({ ...currentView(), ...(opens && NO_PANEL), ...changes });
  const hash = new URLSearchParams(view.filter(([name, value]) => value !== DEFAULTS[name]));
  // The Back button retraces the panel, and not each letter of a search.
  location[opens ? "assign" : "replace"](`#${hash}`);
}

async function api(path, options) {
  // From the origin, because fetch refuses a relative address when the page's own holds a login.
  const response = await fetch(`${location.origin}${crontab.dataset.root}/api/${path}`, options).catch(() => {
    throw new Error("Flower isn't answering.");
  });
  const body = await response.json().catch(() => null);
  if (!response.ok || !body) throw new Error(body?.error ?? `Flower answered ${response.status} ${response.statusText}.`);
  return body;
}

/** Answers a function that fetches and draws now, and from then on, dropping any answer that was on its way. */
function keepFresh(load, failed) {
  let latest, timer;
  return async function refresh() {
    const mine = (latest = Symbol());
    const began = performance.now();
    clearTimeout(timer);
    const draw = await load(currentView()).catch((error) => () => failed(error.message));
    if (mine !== latest) return;
    // A slow answer means a large project or a busy server, so ask less often.
    timer = setTimeout(() => document.hidden || refresh(), Math.max(INTERVAL, 3 * (performance.now() - began)));
    draw();
  };
}

const refreshBoard = keepFresh(
  async (view) => {
    const { search, show, order, span, offset } = view;
    const board = await api(`jobs?${new URLSearchParams({ search, show, order, span, offset, limit: PAGE_SIZE })}`);
    return () => {
      crontab.classList.remove("cron-stale");
      if (+offset && !board.jobs.length) go({ offset: "0" });
      else drawBoard(board, view);
    };
  },
  (message) => {
    crontab.classList.add("cron-stale");
    drawHealth("Not connected", [message]);
  },
);

const refreshPanel = keepFresh(
  async ({ job, run, latest }) => {
    if (!(job || run || latest)) return () => {};
    const data = await api(run ? `runs/${encodeURIComponent(run)}` : `runs?${new URLSearchParams(job && { job })}`);
    return () => (run ? drawRun(data) : drawRuns(data, job));
  },
  (message) => drawPanel(currentView().job, el("div.alert.alert-danger", null, sentence(message))),
);

function show() {
  const view = currentView();
  for (const name of ["search", "order", "span"]) {
    const control = document.getElementById(name);
    if (control !== document.activeElement) control.value = view[name];
  }
  bootstrap.Offcanvas.getOrCreateInstance(panel)[view.job || view.run || view.latest ? "show" : "hide"]();
  refreshPanel();
  refreshBoard();
}

function toast(message, look) {
  const element = el(`div.toast.border-0.text-bg-${look}`, { role: "status" }, el("div.toast-body", null, message));
  document.getElementById("toast-container").append(element);
  element.addEventListener("hidden.bs.toast", () => element.remove());
  new bootstrap.Toast(element).show();
}

const underWay = new Set();

async function act({ action, target }) {
  if (underWay.has(action + target)) return; // a double click
  underWay.add(action + target);
  const token = decodeURIComponent(document.cookie.match(/(?:^|; )_xsrf=([^;]*)/)?.[1] ?? "");
  const headers = { "Content-Type": "application/json", "X-XSRFToken": token };
  try {
    const { run } = await api(action, { method: "POST", headers, body: JSON.stringify({ target }) });
    const view = currentView();
    toast(`${DONE[action]} ${target === view.run ? "this slot" : target}.`, "success");
    if (run && (view.job || view.run)) go({ job: view.job, run });
    else show();
  } catch (error) {
    toast(sentence(error.message), "danger");
  }
  setTimeout(() => underWay.delete(action + target), 300);
}

crontab.addEventListener("click", (event) => {
  const { dataset } = event.target.closest("[data-go], [data-action]") ?? {};
  if (!dataset || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  if (dataset.go) go(JSON.parse(dataset.go));
  else act(dataset);
});

let typing;
crontab.addEventListener("input", ({ target: { id, value } }) => {
  clearTimeout(typing);
  typing = setTimeout(() => go({ [id]: value, offset: "0" }), id === "search" ? 200 : 0);
});

panel.addEventListener("hide.bs.offcanvas", () => {
  const { job, run, latest } = currentView();
  if (job || run || latest) go(NO_PANEL);
});
panel.addEventListener("hidden.bs.offcanvas", () => currentView().job || drawPanel(""));
window.addEventListener("hashchange", show);
document.addEventListener("visibilitychange", () => document.hidden || show());
show();
