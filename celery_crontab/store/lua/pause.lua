-- Pause jobs for `seconds`, or resume them if that is 0. Inputs: ids, seconds. Answers how many were paused before.
-- Resuming ends the pause now and doesn't delete it, so that slots within it are skipped however late they are claimed.
local count = 0
for _, id in ipairs(input.ids) do
  local paused = (tonumber(call('HGET', PAUSED, id)) or 0) > now
  if paused then count = count + 1 end
  if call('HEXISTS', JOBS, id) == 1 and (paused or input.seconds > 0) then
    call('HSET', PAUSED, id, now + input.seconds)
    local front = front_of(id)
    if front and front.once and is_waiting(front) then withdraw(front, now); save(front) end
  end
end
return count
