-- Move each job's cursor past its due slots, and create their run. This is the whole of the once-a-slot rule:
-- a cursor moves only if it is where the caller saw it, so one of the beats that try succeeds.
-- Inputs: ids; claims, one for each job id; early, to allow slots that are still to come; grace.
-- Texts: each claim's message.
local admission = require('lib.admission')
local context = require('lib.context')
local db = require('lib.db')
local jobs = require('lib.jobs')
local keys = require('lib.keys')

local input, now = context.input, context.now

-- A pause is kept for this long after its end, for the beats that still see its row's Enabled box unticked.
local KEEP_ENDED_PAUSE = 60

local function for_each_job(command, key)
  return db.call('EXISTS', key) == 1 and db.call(command, key, unpack(input.ids)) or {}
end

local definitions = for_each_job('HMGET', keys.jobs)
local cursors = for_each_job('ZMSCORE', keys.due)
local pause_ends = for_each_job('HMGET', keys.paused)
local early_ranges = for_each_job('HMGET', keys.claimed_early)

local has_pauses, group_pause_ends = #pause_ends > 0, {}

-- Return when the latest pause that may cover a claim ends, or nil if there is none. A group's pause is kept for
-- good, because the group has no cursor that could pass it.
local function pause_end_of(index, job_id, claim)
  local own, group = tonumber(pause_ends[index]), jobs.group_of(job_id)
  if not group then return own end
  group_pause_ends[group] = group_pause_ends[group] or tonumber(db.call('HGET', keys.paused, group)) or 0
  local shared = group_pause_ends[group]
  return shared >= (claim.missed or claim.run).slot and math.max(shared, own or 0) or own
end

-- A cursor can return to slots that were claimed before their time. Return the run unless it is one of those.
local function unless_claimed_early(job_id, run, packed_range)
  local range = db.decode(packed_range)
  if range and run.slot <= range.last then return run.slot < range.first and run or nil end
  db.call('HDEL', keys.claimed_early, job_id)
  return run
end

-- Return how much of a claim is paused. Slots from before a pause that is still in force wait for its end.
local function apply_pauses(job_id, claim, pause_end)
  if input.early and pause_end > now then return 'all' end -- Such a caller runs the slot now, whenever it was due.
  local pauses = require('lib.pauses')
  local first, last = claim.missed or claim.run, claim.run or claim.missed
  local cover = pauses.cover(pauses.periods(job_id), first.slot, last.through or last.slot, claim.due - first.slot)
  if pause_end < math.min(first.slot, now - KEEP_ENDED_PAUSE) then pauses.forget(job_id) end
  if cover == 'none' and claim.run and pause_end > now and now - claim.due > input.grace then
    claim.run.origin, claim.run[require('lib.lifecycle').BLOCKED] = 'catchup', true
  end
  return cover
end

-- Record when an entry or a row is sent. Return whether it may run, which it may not if another job replaces it.
local function note_last_send(last_send)
  db.call('HSET', keys.entries, last_send.field, string.format('%.6f', last_send.at))
  return db.call('ZLEXCOUNT', keys.replaces, '[' .. last_send.name .. '\0', '(' .. last_send.name .. '\1') == 0
end

local function record_slots(run, from, to, claim, commands, paused)
  run.from, run.to = from, to
  if paused then return require('lib.history').pass_over(run, 'skipped', 'paused') end
  if run.state ~= 'queued' then return require('lib.history').pass_over(run, run.state, run.reason) end
  return admission.admit(run, claim.overlap, commands)
end

local function claim_job(index, job_id, claim)
  local cursor, next_due = tonumber(cursors[index]), tonumber(claim.next_due)
  if jobs.version_of(definitions[index]) ~= claim.version then return 'changed' end
  if cursor ~= claim.due then return cursor == next_due and 'taken' or 'changed' end
  if (claim.due > now and not input.early) or now > claim.valid_until then return 'mistimed' end

  if claim.run and early_ranges[index] then claim.run = unless_claimed_early(job_id, claim.run, early_ranges[index]) end
  local missed, run = claim.missed, claim.run
  local pause_end = has_pauses and (missed or run) and pause_end_of(index, job_id, claim)
  local cover = pause_end and apply_pauses(job_id, claim, pause_end)
  if cover == 'some' then return 'crosses_pause' end

  local result = 'passed'
  if claim.last_send and not note_last_send(claim.last_send) then return result, true end
  local commands = claim.push_to and {{'lpush', claim.push_to, context.text(index)}} or claim.commands
  local paused = cover == 'all'
  if missed then result = record_slots(missed, claim.due, run and run.slot or next_due, claim, commands, paused) end
  if run then result = record_slots(run, missed and run.slot or claim.due, next_due, claim, commands, paused) end
  if run and input.early then
    local range = {first = run.slot - run.slot % 60, last = run.slot}
    db.call('HSET', keys.claimed_early, job_id, cmsgpack.pack(range))
  end
  return result, true
end

local results, moves = {}, {}
for index, job_id in ipairs(input.ids) do
  local claim = input.claims[index]
  local result, won = claim_job(index, job_id, claim)
  results[index] = result
  if won then
    moves[#moves + 1] = claim.next_due
    moves[#moves + 1] = job_id
  end
end
db.call_many('ZADD', keys.due, moves)
return table.concat(results, ' ')
