-- Begin an attempt. Only one of the messages for an offer can. Inputs: run, offer, token, worker, lease.
local KEPT_TRIES = 10

local run = load(input.run)
if not run then return {'unknown'} end
if run.token ~= input.token then -- else the caller is asking again because the answer was lost
  if not (is_waiting(run) and run.offered and (run.offer or 0) == input.offer) then return {'taken'} end
  local queue = ':' .. (run.queue or '')
  call('HSET', TAKEN, (run.priority or 0) .. queue, run.offered, 'at' .. queue, clock[1])
  if run.expires and not run.started and now > run.expires then return {'expired'} end
  run.state, run.reason, run.token = 'running', nil, input.token
  run.attempts, run.started, run.tries = (run.attempts or 0) + 1, run.started or now, run.tries or {}
  if #run.tries >= KEPT_TRIES then call('HDEL', OUTPUTS, run.id .. ':' .. table.remove(run.tries, 1).number) end
  run.tries[#run.tries + 1] = {number = run.attempts, worker = input.worker, started = now}
  announce(run)
  if run.reported and run.attempts == 1 and not run.refused_since then post({run = outline(run), ping = 'start'}) end
else
  save(run)
end
watch(run.id, now + input.lease)
return {'started', saved[run.id], call('HGET', JOBS, run.job_id) or call('HGET', RETIRED, run.job_id)}
