-- Forget some of what has outlived its time. Answers 1 if more is left. Inputs: keep_removed, keep_nodes.
local BATCH = 200

local old = call('ZRANGEBYSCORE', FINISHED, '-inf', now - keep_for, 'LIMIT', 0, BATCH)
for _, id in ipairs(old) do evict(id) end
enforce_caps(tonumber(call('HGET', META, 'bytes')) or 0)

local work = #old
for _, id in ipairs(call('ZRANGEBYSCORE', RETIRED_AT, '-inf', now - input.keep_removed, 'LIMIT', 0, BATCH)) do
  if work >= BATCH then break end
  if front_of(id) then
    call('ZADD', RETIRED_AT, now, id)
  else
    for _, list in ipairs({HISTORY .. id, FAILURES .. id}) do
      for _, run in ipairs(call('LRANGE', list, 0, -1)) do forget(run); work = work + 1 end
      call('DEL', list)
    end
    local last = call('HGET', LAST, id)
    if last then forget(last) end
    for _, hash in ipairs({RETIRED, PAUSED, LAST, SUCCEEDED}) do call('HDEL', hash, id) end
    call('ZREM', RETIRED_AT, id)
  end
  work = work + 1
end

call('HLEN', TAKEN) -- which mends it if it is of the wrong type
local nodes = call('HGETALL', NODES)
for i = 1, #nodes, 2 do
  local ok, node = pcall(cmsgpack.unpack, nodes[i + 1])
  if not (ok and type(node) == 'table' and now - (node.seen or 0) < input.keep_nodes) then call('HDEL', NODES, nodes[i]) end
end
return work >= BATCH and 1 or 0
