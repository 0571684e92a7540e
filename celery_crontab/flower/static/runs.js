// The side panel: a job and its runs, or one run and its attempts.
"use strict";

const TERMINAL_CODES = /\x1b\[[0-9;?]*[A-Za-z]/g;

function drawPanel(title, ...content) {
  patch(document.getElementById("panel-title"), [document.createTextNode(title)]);
  patch(document.getElementById("details"), content);
  // Escape closes the panel only while it has the focus, which goes when a link that was clicked does.
  if (document.activeElement === document.body) document.querySelector("#panel.show")?.focus();
}

/** A card of names and values, without those that have no value. */
function facts(values) {
  const rows = Object.entries(values).filter(([, value]) => value);
  return el("div.detail-card", null, el("dl.detail-list", null, rows.map(([name, value]) => el("div.detail-row", null, el("dt", null, name), el("dd", null, value)))));
}

const code = (text) => text && el("code", null, text);
const json = (value) => value != null && code(JSON.stringify(value));

function drawRuns({ now, job, runs }, name) {
  const headings = [!name && "Job", "Slot", "State", "Took", ""].map((text) => text !== false && el("th", null, text));
  const rows = runs.map((run) =>
    el(
      "tr",
      { "data-key": run.id },
      !name && el("td", null, link("", { job: run.job }, null, run.job)),
      el("td.text-nowrap", null, link("", { job: run.job, run: run.id }, null, instant(run.slot))),
      el("td", null, badge(run.state)),
      el("td.text-nowrap", null, took(run, now) ?? missing()),
      el("td.cron-note.cron-why", null, [run.attempts > 1 && plural(run.attempts, "attempt"), run.explanation].filter(Boolean).join(": ")),
    ),
  );
  const table = el("table.tasks-table.table.table-hover.align-middle.mb-0", null, el("thead", null, el("tr", null, headings)), el("tbody", null, rows));
  drawPanel(
    name || "Latest runs",
    job && el("div.cron-buttons.mb-3", null, jobButtons(job, runs.some((run) => !run.finished))),
    job && jobFacts(job),
    name && !job && el("p.cron-note", null, "This job is no longer in the schedule."),
    rows.length ? el("div.detail-card", { id: "runs" }, table) : el("p.cron-note", null, "No runs yet."),
  );
}

function jobFacts(job) {
  const options = Object.entries(job.options).map(([name, value]) => `${name}=${value}`);
  return facts({
    Schedule: [job.description, note(`${job.schedule} · ${job.timezone}`)],
    Command: code(job.command),
    Arguments: json(job.args),
    Options: code(options.join(" ")),
    "Comes from": { file: "The crontab", api: "The API" }[job.source] ?? job.source,
    Paused: job.paused && (job.paused_until ? `Until ${instant(job.paused_until)}` : "Until it is resumed"),
    "Next runs": job.next.map(instant).join(" · "),
  });
}

function drawRun(run) {
  drawPanel(
    run.job,
    el(
      "div.cron-buttons.mb-3",
      null,
      link(".btn.btn-sm.btn-outline-secondary", { job: run.job }, null, "All its runs"),
      run.finished ? actionButton("Run again", "retry", run.id) : actionButton("Cancel", "cancel", run.id),
    ),
    facts({
      State: [badge(run.state), run.explanation && el("span.ms-2", { id: "explanation" }, run.explanation)],
      Slot: run.count > 1 ? `${instant(run.slot)} to ${instant(run.last_slot)}` : instant(run.slot),
      Origin: sentence(run.origin),
      Result: json(run.result),
      Run: code(run.id),
      Task: run.task_page ? el("a", { href: run.task_page }, "Open its task in Flower") : run.attempts && note("Flower has no record of it."),
    }),
    run.tries.toReversed().map((attempt) => attemptCard(attempt, run.now)),
  );
}

function attemptCard(attempt, now) {
  const output = attempt.output?.replace(TERMINAL_CODES, "");
  return el(
    "section.detail-card.cron-attempt",
    { "data-key": attempt.number },
    el("header", null, el("strong", null, `Attempt ${attempt.number}`), badge(attempt.state), note(`${instant(attempt.started)} · ${took(attempt, now)} · ${attempt.worker}`)),
    attempt.reason && el("div.cron-why", null, attempt.reason),
    output ? el("pre.detail-code", { tabindex: 0 }, output) : note(output === "" ? "No output." : crontab.dataset.objection),
  );
}
