-- Dispatch waiting runs, for the first time or again, unless something still holds them back.
-- Inputs: dispatches. Each has `seen`, the record that the caller read; `run`, which is routed; `commands`; and
-- `rest` if the run is the first slot of a slot range.
local context = require('lib.context')
local db = require('lib.db')
local keys = require('lib.keys')
local lifecycle = require('lib.lifecycle')
local records = require('lib.records')

local now = context.now

local RECHECK_BLOCKED = lifecycle.RECHECK_BLOCKED

-- Return when to look at a run again, or nil if it may be dispatched now.
local function waits_until(run)
  if (run.not_before or 0) > now then return run.not_before end
  if run.origin == 'catchup' and run.slot > now then return run.slot end -- Redis's clock has been put back.
  local pause = lifecycle.holding_pause(run)
  if pause then return math.min(pause.stop, now + RECHECK_BLOCKED) end
  if run[lifecycle.BLOCKED] and (lifecycle.first_active(run.job_id) or run).id ~= run.id then
    return now + RECHECK_BLOCKED
  end
  while run.awaits and #run.awaits > 0 do
    local other = records.load(run.awaits[#run.awaits])
    if other and not other.finished then return now + RECHECK_BLOCKED end
    run.awaits[#run.awaits] = nil
  end
end

-- Turn a slot range into the run of its first slot, followed by the rest. One of the two keeps the range's id.
local function split(range, first_id, rest)
  local active = keys.active .. range.job_id
  if rest.id == range.id then
    db.call('LINSERT', active, 'BEFORE', range.id, first_id)
  else
    db.call('LINSERT', active, 'AFTER', range.id, rest.id)
  end
  range.id, rest.created, rest.to = first_id, range.created, range.to
  lifecycle.watch(rest, now + RECHECK_BLOCKED)
  records.save(rest)
end

local function dispatch(wanted)
  local seen = wanted.seen
  local run = lifecycle.load_dispatch(seen.id, seen[lifecycle.DISPATCH] or 0)
  if not (run and run.sends == seen.sends and run.slot == seen.slot and run.through == seen.through) then
    return 'changed'
  end
  if run.earlier_job ~= seen.earlier_job then return 'changed' end
  if lifecycle.expire(run) then return 'missed' end
  if lifecycle.is_backlog(run) and not run.once and db.call('HEXISTS', keys.jobs, run.job_id) == 0 then
    return lifecycle.cancel(run, 'its job was removed')
  end
  local later = waits_until(run)
  if later then
    lifecycle.release_lock(run)
    lifecycle.watch(run, later)
    records.save(run)
    return 'waiting'
  end
  if wanted.rest then split(run, wanted.run.id, wanted.rest) end
  if run.queue ~= wanted.run.queue then run[lifecycle.DISPATCHED_AT], run.sends = nil, nil end
  if run.earlier_job then run.earlier_job = nil end
  run.count, run.through, run.queue = nil, nil, wanted.run.queue
  run[lifecycle.EXTERNAL], run.own_message = wanted.run[lifecycle.EXTERNAL], wanted.run.own_message
  run.app_priority = wanted.run.app_priority
  if run.lock then require('lib.locks').release_if_unused(run) end
  local result = lifecycle.dispatch(run, wanted.commands)
  records.save(run)
  return result
end

local results = {}
for index, wanted in ipairs(context.input.dispatches) do results[index] = dispatch(wanted) end
return table.concat(results, ' ')
