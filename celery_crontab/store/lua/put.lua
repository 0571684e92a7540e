-- Store jobs. Inputs: entries; generation, while the file loads; backdate, to let a new job start in the past.
-- An entry with `expect` is stored only over that version, where '' means none.
if is_superseded() then return 'superseded' end
call('HSETNX', META, 'format', input.format)
local answers = {}
for i, entry in ipairs(input.entries) do
  local version = version_of(call('HGET', JOBS, entry.id)) or ''
  if entry.exclusive and name_is_taken(entry) then
    answers[i] = 'duplicate'
  elseif entry.expect and entry.expect ~= version then
    answers[i] = 'changed'
  else
    answers[i] = put_job(entry, input.backdate)
  end
end
return table.concat(answers, ' ')
