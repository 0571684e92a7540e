-- One page of a sorted set, from just past a member that may have moved since, with each member's value in a hash.
-- Inputs: index, hash, size; max; score and member, where the last page ended; reverse.
local index = prefix .. input.index
local range = input.reverse and 'ZREVRANGE' or 'ZRANGE'
local low = 0
if input.member then
  local score = string.format('%.17g', input.score)
  low = input.reverse and call('ZCOUNT', index, '(' .. score, 'inf') or call('ZCOUNT', index, '-inf', '(' .. score)
  local high = low + call('ZCOUNT', index, score, score)
  while low < high do -- a whole burst shares one score
    local middle = math.floor((low + high) / 2)
    local member = call(range, index, middle, middle)[1]
    local passed = member == input.member or (member < input.member) == not input.reverse
    if passed then low = middle + 1 else high = middle end
  end
end
local stop = low + input.size
if input.max then stop = math.min(stop, call('ZCOUNT', index, '-inf', input.max)) end
if stop <= low then return {} end
local found, page = call(range, index, low, stop - 1, 'WITHSCORES'), {}
for i = 1, #found, 2 do page[#page + 1] = {found[i], found[i + 1], call('HGET', prefix .. input.hash, found[i])} end
return page
