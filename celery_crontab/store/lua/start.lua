-- Begin an attempt. Only one of the messages of a dispatch can do so.
-- Inputs: run, dispatch, token, worker, lease. Returns the result, and if it started, the record and the job.
local context = require('lib.context')
local db = require('lib.db')
local keys = require('lib.keys')
local lifecycle = require('lib.lifecycle')
local records = require('lib.records')

local input, now = context.input, context.now

local KEPT_ATTEMPTS = 10

-- Note how far the workers have read this queue. A rescuer takes that as evidence that an older message is lost.
local function note_progress(run)
  local queue = ':' .. (run.queue or '')
  local priority = (run.priority or 0) > 0 and run.priority or run.app_priority or 0
  db.call('HSET', keys.taken, priority .. queue, run[lifecycle.DISPATCHED_AT], 'at' .. queue, now)
end

local function begin_attempt(run)
  run.state, run.reason, run.token, run.send_error = 'running', nil, input.token, nil
  run.attempts, run.started, run.tries = (run.attempts or 0) + 1, run.started or now, run.tries or {}
  if #run.tries >= KEPT_ATTEMPTS then
    db.call('HDEL', keys.outputs, run.id .. ':' .. table.remove(run.tries, 1).number)
  end
  run.tries[#run.tries + 1] = {number = run.attempts, worker = input.worker, started = now}
  if run.reported and run.attempts == 1 and not run.refused_since then
    local outbox = require('lib.outbox')
    outbox.add({run = outbox.summary(run), ping = 'start'})
  end
  db.call('HDEL', keys.expiries, run.job_id)
  return records.announce(run)
end

local run = lifecycle.load_dispatch(input.run, input.dispatch)
local packed
if run then
  note_progress(run)
  if lifecycle.expire(run) then return {'expired'} end
  if not lifecycle.take_lock(run) then
    records.save(run)
    return {'locked'}
  end
  packed = begin_attempt(run)
else
  run = records.load(input.run)
  if not run then return {'unknown'} end
  if run.token ~= input.token then return {'taken'} end
  packed = records.save(run) -- The caller is asking again, because it did not get the first reply.
end
records.watch(run.id, now + input.lease)
return {'started', packed, db.call('HGET', keys.jobs, run.job_id) or db.call('HGET', keys.retired, run.job_id)}
