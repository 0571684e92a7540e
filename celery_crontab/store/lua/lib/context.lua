-- What every script starts with: its inputs, the project's settings, and Redis's time.
-- KEYS[1] is the prefix of the project's keys, which lets a cluster route the script. No key has that name, so a
-- cluster refuses the whole script while it moves our hash slot, instead of failing halfway through.
local clock = redis.call('TIME')

local context = {
  prefix = KEYS[1],
  settings = cmsgpack.unpack(ARGV[1]),
  input = cmsgpack.unpack(ARGV[2]),
  now = clock[1] + clock[2] / 1e6,
}

-- Return one of the long strings that came beside the inputs.
function context.text(index)
  return ARGV[index + 2]
end

local deferred = {}

-- Call this function once the script has returned.
function context.defer(action)
  deferred[#deferred + 1] = action
end

function context.run(script)
  local result = script()
  for _, action in ipairs(deferred) do action() end
  return result
end

return context
