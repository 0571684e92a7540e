-- Undo an attempt that a worker can't vouch for, so that another may take it. Inputs: run, token, reason, patience.
local run, why = held_run()
if not run then return why end
table.remove(run.tries)
run.attempts, run.token, run.refused_since = run.attempts - 1, nil, run.refused_since or now
if run.attempts == 0 then run.started = nil end
if run.cancel then return close(run, 'cancelled', run.cancel) end
local waited = now - run.refused_since
if waited >= input.patience then return close(run, 'failed', input.reason) end
run.state, run.reason = run.attempts > 0 and 'retrying' or 'queued', input.reason
withdraw(run, now + math.min(1 + waited / 4, 10))
announce(run)
return run.state
