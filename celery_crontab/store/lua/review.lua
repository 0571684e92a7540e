-- Settle what a scheduler has seen of unfinished runs, unless they have moved on since.
-- Inputs: verdicts, each with a run's id and its offer or token, and `again` (when to look again) or `state` (how it
-- ends). With neither, the verdict is that its message was sent.
for _, verdict in ipairs(input.verdicts) do
  local run = load(verdict.id)
  if not run or run.finished or verdict.corrupt then
    watch(verdict.id, false)
    if not run or verdict.corrupt then saved[verdict.id] = false end
  elseif verdict.token then
    if run.token == verdict.token then call('ZADD', WATCH, 'GT', verdict.again, run.id) end
  elseif is_waiting(run) and (run.offer or 0) == verdict.offer then
    if verdict.state then
      close(run, verdict.state, verdict.reason)
    elseif verdict.again then
      watch_waiting(run, verdict.again)
    elseif run.offered then
      mark_sent(run)
      save(run)
    end
  end
end
return 'reviewed'
