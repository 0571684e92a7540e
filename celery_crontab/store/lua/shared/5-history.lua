local FAILED = {failed = true, timed_out = true, lost = true}

local function drop_outputs(run)
  for _, try in ipairs(run.tries or {}) do call('HDEL', OUTPUTS, run.id .. ':' .. try.number) end
end

local function uncount(id, run)
  if call('ZREM', FINISHED, id) == 1 and run then call('HINCRBY', META, 'bytes', -(run.size or 1)) end
end

local function forget(id)
  local run = load(id)
  saved[id] = false
  uncount(id, run)
  if not run then return end
  drop_outputs(run)
  if run.once then
    call('HDEL', RETIRED, run.job_id)
  else
    call('LREM', HISTORY .. run.job_id, -1, id)
    if FAILED[run.state] then call('LREM', FAILURES .. run.job_id, -1, id) end
  end
end

-- A job's very last run outlives the project's limits, though not its output when room is short.
local function evict(id, room_is_short)
  local run = load(id)
  if not run or call('HGET', LAST, run.job_id) ~= id then return forget(id) end
  uncount(id, run)
  if room_is_short then drop_outputs(run) end
end

local function enforce_caps(bytes)
  for _ = 1, 200 do
    local count = call('ZCARD', FINISHED)
    if count <= max_runs and bytes <= max_bytes then return end
    if count == 0 then return call('HSET', META, 'bytes', 0) end
    evict(call('ZRANGE', FINISHED, 0, 0)[1], bytes > max_bytes)
    bytes = tonumber(call('HGET', META, 'bytes')) or 0
  end
end

-- Add a run to one of a job's two lists, and forget what falls off unless the other list holds it.
local function list_run(run, list, length, other)
  for _ = length + 1, math.min(call('LPUSH', list, run.id), length + 10) do
    local oldest = call('RPOP', list)
    if not call('LPOS', other, oldest) and call('HGET', LAST, run.job_id) ~= oldest then forget(oldest) end
  end
end

local function archive(run, output_size)
  run.finished = now
  run.size = 400 + #(run.reason or '') + #(run.result or '') + (output_size or 0)
  if run.once then run.size = run.size + call('HSTRLEN', RETIRED, run.job_id) end
  announce(run)
  report(run)
  call('ZADD', FINISHED, now, run.id)
  local bytes = call('HINCRBY', META, 'bytes', run.size)
  if not run.once then
    if run.state ~= 'skipped' then
      local previous = call('HGET', LAST, run.job_id)
      call('HSET', LAST, run.job_id, run.id)
      if previous and not call('ZSCORE', FINISHED, previous) then forget(previous) end
      if run.state == 'succeeded' then call('HSET', SUCCEEDED, run.job_id, now) end
    end
    local history, failures = HISTORY .. run.job_id, FAILURES .. run.job_id
    if FAILED[run.state] then list_run(run, failures, keep_failures, history) end
    list_run(run, history, keep_runs, failures)
  end
  enforce_caps(bytes)
end

-- `from` and `to` are the job's cursor before and after a record, so equal ones mean no slot lies between two.
local function extend(stretch, run)
  if not (stretch and run.from and stretch.to == run.from) then return false end
  stretch.count = (stretch.count or 1) + (run.count or 1)
  stretch.through, stretch.to = run.through or run.slot, run.to
  announce(stretch)
  if stretch.finished then report(stretch) end
  return true
end

-- Record slots that won't run, as part of the stretch before them if that had the same cause.
local function pass_over(run, state, reason)
  run.state, run.reason, run.created, run.behind = state, reason, now, nil
  local newest = call('LINDEX', HISTORY .. run.job_id, 0)
  local stretch = newest and load(newest)
  if stretch and stretch.state == state and stretch.reason == reason and extend(stretch, run) then
    call('ZADD', FINISHED, 'XX', now, stretch.id)
  else
    archive(run)
  end
  return state
end
