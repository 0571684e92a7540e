-- Put off the next look at runs that were found to need nothing. Inputs: ids; times, one for each; seen, when.
-- Any change since then has given a run a later time than that, which stands.
local current = call('ZMSCORE', WATCH, unpack(input.ids))
for i, id in ipairs(input.ids) do
  if (tonumber(current[i]) or math.huge) <= input.seen then watched[id] = input.times[i] end
end
return 'postponed'
