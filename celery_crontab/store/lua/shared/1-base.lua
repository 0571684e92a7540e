-- ARGV[1] describes the project and ARGV[2] is the script's named inputs, both as MessagePack.
local prefix, channel, keep_runs, keep_failures, keep_for, max_runs, max_bytes = unpack(cmsgpack.unpack(ARGV[1]))
local input = cmsgpack.unpack(ARGV[2])

local clock = redis.call('TIME')
local now = clock[1] + clock[2] / 1e6

local META = prefix .. 'meta'
local JOBS = prefix .. 'jobs'
local DUE = prefix .. 'due'
local NAMES = prefix .. 'names'
local REPLACES = prefix .. 'replaces'
local PAUSED = prefix .. 'paused'
local RETIRED = prefix .. 'retired'
local RETIRED_AT = prefix .. 'retired-at'
local RUNS = prefix .. 'runs'
local OUTPUTS = prefix .. 'outputs'
local WATCH = prefix .. 'watch'
local FINISHED = prefix .. 'finished'
local LAST = prefix .. 'last'
local SUCCEEDED = prefix .. 'succeeded'
local TAKEN = prefix .. 'taken'
local NODES = prefix .. 'nodes'
-- Each of these is followed by a job's id.
local ACTIVE = prefix .. 'active:'
local HISTORY = prefix .. 'history:'
local FAILURES = prefix .. 'failures:'

-- A key of the wrong type counts as lost, so that one damaged key can't stop every job.
local function call(command, key, ...)
  local reply = redis.pcall(command, key, ...)
  if type(reply) ~= 'table' or not reply.err then return reply end
  if reply.err:find('WRONGTYPE') then redis.call('DEL', key) end
  return redis.call(command, key, ...)
end

-- One command for many items, in pieces that fit Lua's stack.
local function call_many(command, key, items)
  for first = 1, #items, 2000 do call(command, key, unpack(items, first, math.min(first + 1999, #items))) end
end

-- Writes to the shared keys wait for flush(), so that a batch of runs costs a few commands in all.
local saved, watched, pushes, wake = {}, {}, {}, false

-- A run, or nil if it is missing or corrupt.
local function load(id)
  local packed = saved[id]
  if packed == nil then packed = call('HGET', RUNS, id) end
  if not packed then return nil end
  local ok, run = pcall(cmsgpack.unpack, packed)
  return ok and type(run) == 'table' and run.id == id and run.job_id and run or nil
end

local function is_waiting(run) return run.state == 'queued' or run.state == 'retrying' end

local function save(run)
  saved[run.id] = cmsgpack.pack(run)
end

-- Save a change of state, and tell those who listen.
local listeners
local function announce(run)
  save(run)
  listeners = listeners or redis.call('PUBSUB', 'NUMSUB', channel .. 'events')[2]
  if listeners > 0 then redis.call('PUBLISH', channel .. 'events', saved[run.id]) end
end

-- Have a scheduler look at an unfinished run at this time.
local function watch(id, at)
  watched[id] = at
  wake = wake or (at and at < now + 0.5)
end

-- Carry out the commands that kombu would have used to publish a message.
local function publish(commands)
  for _, command in ipairs(commands) do
    if command[1] == 'lpush' then
      local list = pushes[command[2]] or {}
      list[#list + 1] = command[3]
      pushes[command[2]] = list
    else
      redis.call(unpack(command))
    end
  end
end

local function flush(answer)
  local set, unset, add, remove = {}, {}, {}, {}
  for id, packed in pairs(saved) do
    if packed then set[#set + 1] = id; set[#set + 1] = packed else unset[#unset + 1] = id end
  end
  local spelt = {} -- a burst shares one time, and printing a number is slow
  for id, at in pairs(watched) do
    if at then spelt[at] = spelt[at] or string.format('%.6f', at) end
    if at then add[#add + 1] = spelt[at]; add[#add + 1] = id else remove[#remove + 1] = id end
  end
  call_many('HSET', RUNS, set)
  call_many('HDEL', RUNS, unset)
  call_many('ZADD', WATCH, add)
  call_many('ZREM', WATCH, remove)
  for queue, messages in pairs(pushes) do
    for first = 1, #messages, 2000 do
      redis.call('LPUSH', queue, unpack(messages, first, math.min(first + 1999, #messages)))
    end
  end
  if wake then redis.call('PUBLISH', channel .. 'wake', '') end
  return answer
end
