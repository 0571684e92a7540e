-- Replace the first events of the outbox with their letters, unless another scheduler has. Answers how many alerts
-- have been dropped for want of room. Inputs: count; letters, each a host, a lane and a delay.
-- ARGV[3] is the first event, and the letters themselves follow it.
local MAX_LETTERS, LANE_LENGTH = 25000, 200
local OUTBOX, LETTERS, HOSTS = prefix .. 'alerts:outbox', prefix .. 'alerts:letters', prefix .. 'alerts:hosts'

if call('LINDEX', OUTBOX, 0) ~= ARGV[3] then return 0 end
call('LTRIM', OUTBOX, input.count, -1)
local dropped = tonumber(call('HGET', META, 'alerts_dropped')) or 0
call('HDEL', META, 'alerts_dropped')

for i, addressed in ipairs(input.letters) do
  local host, lane, delay = unpack(addressed)
  local first, last = '(' .. lane, '(' .. lane .. ':' -- a member is the lane, 22 digits of order, then the letter
  local total, length = call('ZCARD', LETTERS), call('ZLEXCOUNT', LETTERS, first, last)
  -- When room is short, the lanes that are stuck give way and the others still get through.
  if length >= (total < MAX_LETTERS and LANE_LENGTH or 2) then
    call('ZREM', LETTERS, call('ZRANGEBYLEX', LETTERS, first, last, 'LIMIT', 0, 1)[1])
    total, dropped = total - 1, dropped + 1
  end
  if total < 2 * MAX_LETTERS then
    call('ZADD', LETTERS, 0, lane .. string.format('%016.0f%06d', now * 1e6, i) .. ARGV[3 + i])
    call('ZADD', prefix .. 'alerts:lanes:' .. host, 'NX', now + delay, lane)
    call('ZADD', HOSTS, 'LT', now + delay, host)
  else
    dropped = dropped + 1
  end
end
return dropped
