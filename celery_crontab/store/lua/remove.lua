-- Take jobs out of the schedule, keeping their state for a while. Inputs: ids; generation, while the file loads.
if is_superseded() then return 'superseded' end
local answers = {}
for i, id in ipairs(input.ids) do
  if retire_job(id) then
    call('ZADD', RETIRED_AT, now, id)
    answers[i] = (tonumber(call('HGET', PAUSED, id)) or 0) > now and 'paused' or 'removed'
  else
    answers[i] = 'unknown'
  end
end
return table.concat(answers, ' ')
