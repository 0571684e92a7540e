-- Record how an attempt ended. Inputs: run, token, outcome, retry_in; if_silent, to require that the lease has
-- run out. ARGV[3] is output.
local run, why = held_run()
if not run then return why end
if input.if_silent and (tonumber(call('ZSCORE', WATCH, run.id)) or 0) > now then return 'alive' end

local outcome, try = input.outcome, run.tries[#run.tries]
if run.cancel and outcome.state ~= 'succeeded' then outcome.state, outcome.reason = 'cancelled', run.cancel end
try.finished, try.state, try.reason, try.exit_code = now, outcome.state, outcome.reason, outcome.exit_code
run.exit_code, run.result, run.refused_since = outcome.exit_code, outcome.result, nil
if ARGV[3] then call('HSET', OUTPUTS, run.id .. ':' .. run.attempts, ARGV[3]) end

if input.retry_in and not run.cancel then
  run.state, run.reason, run.token = 'retrying', outcome.reason, nil
  if outcome.retry_in then run.own_retries, run.retry_with = (run.own_retries or 0) + 1, outcome.retry_with end
  withdraw(run, now + input.retry_in)
  announce(run)
  return 'retrying'
end
local output_size = #(ARGV[3] or '')
for index = 1, #run.tries - (input.if_silent and 0 or 1) do
  output_size = output_size + call('HSTRLEN', OUTPUTS, run.id .. ':' .. run.tries[index].number)
end
return close(run, outcome.state, outcome.reason, output_size)
