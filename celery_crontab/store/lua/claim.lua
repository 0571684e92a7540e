-- Move each job's cursor past a slot and create its run: the whole of the once-a-slot rule.
-- Inputs: ids; plans, one for each id; early, to allow slots that are still to come.
local stored = call('HMGET', JOBS, unpack(input.ids))
local cursors = call('ZMSCORE', DUE, unpack(input.ids))
local pauses = call('HMGET', PAUSED, unpack(input.ids))
local answers, moves = {}, {}

local function settle(run, from, to, paused_until, overlap, commands)
  run.from, run.to = from, to
  if paused_until and (run.through or run.slot) <= paused_until then return pass_over(run, 'skipped', 'paused') end
  if run.state == 'missed' then return pass_over(run, 'missed', run.reason) end
  return admit(run, overlap, commands)
end

for i, id in ipairs(input.ids) do
  local version, due, next_due, valid_until, overlap, missed, run, commands = unpack(input.plans[i], 1, 8)
  local cursor = tonumber(cursors[i])
  if version_of(stored[i]) ~= version then
    answers[i] = 'changed'
  elseif cursor ~= due then
    answers[i] = cursor == tonumber(next_due) and 'taken' or 'changed'
  elseif (due > now and not input.early) or now > valid_until then
    answers[i] = 'mistimed'
  else
    moves[#moves + 1] = next_due
    moves[#moves + 1] = id
    local paused_until, to = tonumber(pauses[i]), tonumber(next_due)
    if missed then answers[i] = settle(missed, due, run and run.slot or to, paused_until) end
    if run then answers[i] = settle(run, missed and run.slot or due, to, paused_until, overlap, commands) end
    if paused_until and paused_until < due then call('HDEL', PAUSED, id) end
  end
end
call_many('ZADD', DUE, moves)
return table.concat(answers, ' ')
