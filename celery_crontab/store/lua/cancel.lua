-- Cancel runs. Inputs: runs, reason, waiting_only. Answers how many it reached.
local count = 0
for _, id in ipairs(input.runs) do
  local run = load(id)
  if run and not run.finished and (is_waiting(run) or not input.waiting_only) then
    cancel(run, input.reason)
    count = count + 1
  end
end
return count
