// The table of jobs, with its timeline.
"use strict";

const PAGE_SIZE = 25;
const KINDS = { go: "go() script", script: "script", call: "callable", task: "Celery task", shell: "shell command" };

function drawBoard(board, view) {
  const { now, health, counts, total, jobs } = board;
  const live = (nodes, noun) => plural(nodes.filter((node) => node.live).length, noun);
  drawHealth(`${live(health.schedulers, "scheduler")}, ${live(health.workers, "worker")}`, health.problems.map((fault) => fault.message));
  patch(document.getElementById("groups"), Object.entries(counts).map(([group, count]) => groupButton(group, count, view)));
  patch(document.getElementById("axis"), axis(now, +view.span));
  patch(document.getElementById("jobs"), jobs.length ? jobs.map((job) => jobRow(job, now, +view.span)) : [emptyRow(counts)]);
  patch(document.getElementById("footer"), jobs.length ? footer(+view.offset, jobs.length, total) : []);
}

function drawHealth(summary, problems) {
  document.getElementById("nodes").textContent = summary;
  document.getElementById("pulse").className = `status-dot status-dot-${problems.length ? "error" : "live"}`;
  const shown = problems.slice(0, 5).map((problem) => el("div", null, sentence(problem)));
  const more = problems.length > 5 && el("div", null, `And ${problems.length - 5} more.`);
  patch(document.getElementById("problems"), [shown.length && el("div.alert.alert-danger.cron-problems", null, shown, more)]);
}

function groupButton(group, count, view) {
  const chosen = group === view.show;
  return el(
    `button.task-state-filter${chosen ? ".active" : ""}`,
    { type: "button", "aria-pressed": `${chosen}`, "data-go": JSON.stringify({ show: group, offset: "0" }) },
    `${sentence(group)} `,
    el(`span.cron-count${group === "failing" && count ? ".cron-alarm" : ""}`, null, count.toLocaleString("en")),
  );
}

function emptyRow(counts) {
  const text = counts.all
    ? ["No job matches."]
    : [
        el("div.h6", null, "No jobs yet"),
        "They appear once a scheduler has read the crontab: ",
        el("code", null, "celery beat -S celery_crontab.Scheduler"),
        el("div", null, "Flower needs the same app (-A) as the scheduler."),
      ];
  return el("tr", { "data-key": "" }, el("td.empty-table-message", { colspan: mayAct ? 6 : 5 }, text));
}

function jobRow(job, now, span) {
  const command = job.command !== job.name && job.command;
  return el(
    `tr${job.failing ? ".cron-failing" : ""}`,
    { "data-key": job.name },
    el("td", null, link(".cron-clip", { job: job.name }, { title: job.name }, job.name), el("div.cron-note.cron-clip", { title: command }, command || KINDS[job.kind])),
    el("td", null, el("div.cron-clip", { title: job.description }, job.description), el("div.cron-note.cron-clip", null, `${job.schedule} · ${job.timezone}`)),
    el("td", null, lastRun(job, now)),
    el("td", null, nextRun(job, now)),
    el("td", null, lane(job, now, span)),
    mayAct && el("td", null, el("div.cron-buttons", null, jobButtons(job, job.active))),
  );
}

function lastRun(job, now) {
  const run = job.recent.findLast((run) => !run.finished) ?? job.last ?? job.recent[0];
  if (!run) return missing();
  const why = run.explanation ?? run.reason;
  const dots = job.recent.toReversed().map((each) =>
    link(".cron-dot", { job: job.name, run: each.id }, { "data-state": each.state, tabindex: -1, title: summary(each) }),
  );
  return [
    link(".cron-outcome", { job: job.name, run: run.id }, null, badge(run.state), el("span.cron-note", null, relative(run.finished ?? run.started ?? run.slot, now))),
    el("div.cron-recent", null, dots, why && el("span.cron-note.cron-clip", { title: why }, why)),
  ];
}

const summary = (run) => [`${stateName(run.state)}, ${instant(run.slot)}`, run.explanation].filter(Boolean).join("\n");

function nextRun(job, now) {
  if (job.paused) return [badge("paused"), job.paused_until && note(`until ${instant(job.paused_until)}`)];
  return job.next.length ? [el("div", null, relative(job.next[0], now)), note(instant(job.next[0]))] : missing();
}

function axis(now, span) {
  const label = span > 86400 ? day : span > 21600 ? (time) => `${day(time)} ${clock(time)}` : clock;
  return [label(now - span), "now", label(now + span)].map((text) => el("span", null, text));
}

function lane(job, now, span) {
  const place = (time) => Math.max((time - now + span) / span, 0) * 50;
  const past = job.timeline.past.map(({ id, state, start, end }) =>
    link(".cron-mark", { job: job.name, run: id }, {
      "data-state": state,
      tabindex: -1,
      title: summary(job.recent.find((run) => run.id === id) ?? { state, slot: start }),
      style: `left: ${place(start).toFixed(2)}%; width: ${(place(end) - place(start)).toFixed(2)}%`,
    }),
  );
  const coming = job.timeline.coming.map((slot) =>
    el("span.cron-mark", { "data-state": "coming", title: `Due ${instant(slot)}`, style: `left: ${place(slot).toFixed(2)}%` }),
  );
  return el("div.cron-lane", null, el("div", null, past), el("div", null, coming));
}

function footer(offset, shown, total) {
  const turn = (label, to, possible) =>
    el("button.btn.btn-sm.btn-outline-secondary", { type: "button", disabled: !possible, "data-go": JSON.stringify({ offset: `${to}` }) }, label);
  const key = ["succeeded", "failed", "running", "missed", "skipped", "coming"].map((state) =>
    el("span", null, el("span.cron-dot", { "data-state": state }), state),
  );
  const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  return [
    note(total > shown && `${offset + 1} to ${offset + shown} of `, `${plural(total, "job")}. Times are in ${zone}.`),
    el("div.cron-note.cron-key", null, key),
    total > shown && el("div.cron-buttons", null, turn("Previous", Math.max(offset - PAGE_SIZE, 0), offset > 0), turn("Next", offset + PAGE_SIZE, offset + shown < total)),
  ];
}
