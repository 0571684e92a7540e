-- Settle what a scheduler has seen of unfinished runs, unless they have moved on since.
-- Inputs: verdicts, each with a run's id and offer, and `state` (how it ends), or none to say that its message was sent.
for _, verdict in ipairs(input.verdicts) do
  local run = load(verdict.id)
  if not run or run.finished or verdict.corrupt then
    watch(verdict.id, false)
    if not run or verdict.corrupt then saved[verdict.id] = false end
  elseif is_waiting(run) and (run.offer or 0) == verdict.offer then
    if verdict.state then
      close(run, verdict.state, verdict.reason)
    elseif run.offered then
      mark_sent(run)
      save(run)
    end
  end
end
return 'reviewed'
