-- A scheduler's heartbeat, answered with what it needs to plan its sleep. Inputs: node.
local SILENCE, STALLED_LOAD = 3, 5

local seen, steady, revision, count, generation, loaded, loading = unpack(
  call('HMGET', META, 'seen', 'steady', 'revision', 'jobs', 'generation', 'loaded', 'loading'))
-- A gap in all heartbeats may be an outage of Redis, during which no worker could renew a lease.
steady = math.abs(now - (tonumber(seen) or 0)) < SILENCE and tonumber(steady) or now
call('HSET', META, 'seen', now, 'steady', steady)
input.node.seen = now
call('HSET', NODES, input.node.name, cmsgpack.pack(input.node))

local jobs = call('HLEN', JOBS)
local whole = generation and generation == loaded
  and tonumber(count) == jobs and call('ZCARD', DUE) == jobs and call('ZCARD', NAMES) == jobs
local being_loaded = generation ~= loaded and now - (tonumber(loading) or 0) < STALLED_LOAD
local function first(key) return tonumber(call('ZRANGE', key, 0, 0, 'WITHSCORES')[2]) end
return cmsgpack.pack({
  now = now, steady_for = now - steady, revision = revision or '', damaged = not (whole or being_loaded),
  first_due = first(DUE), first_watch = first(WATCH),
})
