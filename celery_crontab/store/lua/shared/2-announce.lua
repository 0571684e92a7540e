-- Save a change of state, and tell those who listen.
local listeners
local function announce(run)
  save(run)
  listeners = listeners or redis.call('PUBSUB', 'NUMSUB', channel .. 'events')[2]
  if listeners > 0 then redis.call('PUBLISH', channel .. 'events', saved[run.id]) end
end
