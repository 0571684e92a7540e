-- Extend a running attempt's lease, and learn whether it should stop. Inputs: run, token, lease; ARGV[3] is output.
local run, why = held_run()
if not run then return {why} end
if input.lease then watch(run.id, now + input.lease) end
if ARGV[3] then call('HSET', OUTPUTS, run.id .. ':' .. run.attempts, ARGV[3]) end
return {run.cancel and 'cancelled' or 'running', run.cancel}
