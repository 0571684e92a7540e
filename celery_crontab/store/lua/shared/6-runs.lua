-- A job's unfinished runs stand in a line, oldest first: the list at ACTIVE and its id.

local FIRST_CHECK, HANDOVER = 5, 0.8

local function watch_waiting(run, at)
  local can_expire = run.expires and not run.started and not run.through
  watch(run.id, can_expire and math.min(at, run.expires) or at)
end

-- The first run in a job's line, after dropping any whose record is gone.
local function front_of(job_id)
  while true do
    local id = call('LINDEX', ACTIVE .. job_id, 0)
    local run = id and load(id)
    if not id or (run and not run.finished) then return run or nil end
    call('LPOP', ACTIVE .. job_id)
  end
end

local function close(run, state, reason, output_size)
  run.state, run.reason = state, reason
  run.token, run.cancel, run.behind, run.awaits, run.retry_with = nil
  run.offered, run.sent, run.sends = nil
  watch(run.id, false)
  call('LREM', ACTIVE .. run.job_id, 1, run.id)
  local successor = front_of(run.job_id)
  if successor and successor.behind then watch(successor.id, now) end
  if run.once then
    retire_job(run.job_id)
    call('HDEL', PAUSED, run.job_id)
  end
  archive(run, output_size)
  return state
end

local function cancel(run, reason)
  if is_waiting(run) then return close(run, 'cancelled', reason) end
  run.cancel = reason -- its worker finds this when it next renews the lease
  save(run)
end

-- Void the messages in flight. A scheduler makes the next offer, no sooner than `at`.
local function withdraw(run, at)
  run.offer, run.offered, run.sent, run.sends = (run.offer or 0) + 1, nil
  run.not_before = math.max(at, run.not_before or 0)
  watch_waiting(run, run.not_before)
end

-- The broker has the message. Nothing will be heard of a foreign task, so it is closed at once.
local function mark_sent(run)
  run.sent = now
  watch_waiting(run, run.foreign and now or now + math.min(FIRST_CHECK * 2 ^ (run.sends - 1), 600))
end

-- Offer a run to the workers. Without commands, the caller sends the message and has a moment to say so.
local function offer(run, commands)
  run.offered, run.sends, run.sent = run.offered or now, (run.sends or 0) + 1, nil
  run.behind, run.awaits, run.not_before = nil
  if not commands then
    watch(run.id, now + HANDOVER)
    return 'send'
  end
  publish(commands)
  mark_sent(run)
  return 'offered'
end

-- Apply the overlap policy to a run that finds others in its job's line. Answers a word if it doesn't join them.
local function give_way(run, overlap)
  local line, front = ACTIVE .. run.job_id, front_of(run.job_id)
  if not front then return end
  call('ZADD', WATCH, 'NX', now, front.id) -- should that key have been lost
  if overlap == 'allow' and not run.behind then return end
  local tail = load(call('LINDEX', line, -1)) or front
  if tail.origin == 'catchup' and run.from then
    if tail.behind and extend(tail, run) then return 'held' end
    run.origin, run.behind = 'catchup', true
  elseif run.behind or tail.origin == 'backfill' or (overlap == 'queue' and tail.id == front.id) then
    run.behind = true
  elseif overlap == 'replace' then
    for _, id in ipairs(call('LRANGE', line, -100, -1)) do
      local earlier = load(id)
      if earlier then cancel(earlier, 'replaced by a newer run') end
    end
    run.behind = front_of(run.job_id) and true or nil
  else
    return pass_over(run, 'skipped', 'an earlier run had not finished')
  end
end

local function admit(run, overlap, commands)
  local line = ACTIVE .. run.job_id
  run.created = now
  if call('RPUSH', line, run.id) > 1 then
    call('RPOP', line)
    local answer = give_way(run, overlap)
    if answer then return answer end
    call('RPUSH', line, run.id)
  end
  if run.origin ~= 'catchup' then run.from, run.to = nil end
  local answer = 'held'
  if run.behind or (run.not_before or 0) > now then
    watch_waiting(run, run.not_before or now)
  else
    answer = offer(run, commands)
  end
  announce(run)
  return answer
end

-- The run whose running attempt holds the caller's token.
local function held_run()
  local run = load(input.run)
  if not run then return nil, 'unknown' end
  if run.token ~= input.token then return nil, 'superseded' end
  return run
end
