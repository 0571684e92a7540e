-- Take a waiting run out of the queue, to be offered afresh. Inputs: run; priority; awaits, the runs to go first.
local run = load(input.run)
if not (run and is_waiting(run)) then return 'not waiting' end
for _, id in ipairs(input.awaits or {}) do
  local other = load(id)
  if other and other.awaits then -- the latest order wins, so that no two runs wait for each other
    other.awaits = nil
    save(other)
  end
end
run.priority, run.awaits = input.priority or run.priority, input.awaits or run.awaits
withdraw(run, now)
announce(run)
return 'requeued'
