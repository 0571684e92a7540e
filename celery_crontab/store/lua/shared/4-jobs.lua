-- A stored job is 16 characters of version, 16 of timing, then its JSON.

local DORMANT = '0000000000000000' -- the version of a job that no scheduler has loaded yet

local function version_of(stored) return stored and stored:sub(1, 16) end

local function unlist(id, stored)
  local ok, job = pcall(cjson.decode, stored:sub(33))
  if not (ok and type(job) == 'table' and type(job.name) == 'string') then return end
  call('ZREM', NAMES, job.name .. '\0' .. id)
  if job.options and job.options.replaces then call('ZREM', REPLACES, job.options.replaces .. '\0' .. id) end
end

-- Schedulers read ahead, so they have to hear of a change to what is due soon.
local function revise(due)
  if due < now + 120 then call('HINCRBY', META, 'revision', 1) end
  wake = wake or due < now + 1
end

-- Store a job. It keeps its cursor if its timing is the same; otherwise it starts from `due`.
local function put_job(entry, backdate)
  local old = call('HGET', JOBS, entry.id)
  local due = old and old:sub(17, 32) == entry.stored:sub(17, 32) and tonumber(call('ZSCORE', DUE, entry.id))
  if not due then
    -- No slot in the future can have been claimed, so a cursor that starts there never goes back.
    local has_had_slots = old and version_of(old) ~= DORMANT
    if entry.slot and entry.slot <= now and (has_had_slots or not backdate) then return 'late' end
    due = entry.due or math.huge
    call('ZADD', DUE, entry.due or 'inf', entry.id)
  end
  call('HSET', JOBS, entry.id, entry.stored)
  if old then unlist(entry.id, old) else call('HINCRBY', META, 'jobs', 1) end
  call('ZADD', NAMES, 0, entry.name .. '\0' .. entry.id)
  if entry.replaces then call('ZADD', REPLACES, 0, entry.replaces .. '\0' .. entry.id) end
  if call('HDEL', RETIRED, entry.id) == 1 then call('ZREM', RETIRED_AT, entry.id) end
  revise(due)
  return 'stored'
end

-- Take a job out of the schedule. Its definition stays for the runs that still need it.
local function retire_job(id)
  local stored = call('HGET', JOBS, id)
  if not stored then return false end
  call('HDEL', JOBS, id)
  call('ZREM', DUE, id)
  unlist(id, stored)
  call('HINCRBY', META, 'jobs', -1)
  call('HSET', RETIRED, id, stored)
  return true
end

local function name_is_taken(entry)
  local first = call('ZRANGEBYLEX', NAMES, '[' .. entry.name .. '\0', '(' .. entry.name .. '\0o', 'LIMIT', 0, 1)[1]
  return first and first ~= entry.name .. '\0' .. entry.id
end

-- A load of the file stops as soon as a later one has begun.
local function is_superseded()
  if not input.generation then return false end
  if tonumber(call('HGET', META, 'generation')) ~= input.generation then return true end
  call('HSET', META, 'loading', now)
end
