-- Offer waiting runs, for the first time or again, unless something still holds them back.
-- Inputs: offers, each the run as the caller saw it, its commands, and `rest` if it is the start of a stretch.
local function held_until(run)
  if (run.not_before or 0) > now then return run.not_before end
  if run.once and (tonumber(call('HGET', PAUSED, run.job_id)) or 0) > now then return now + 5 end
  if run.behind and (front_of(run.job_id) or run).id ~= run.id then return now + 30 end
  for _, id in ipairs(run.awaits or {}) do
    local other = load(id)
    if other and not other.finished then return now + 0.1 end
  end
end

local function split_off(run, rest)
  rest.created, rest.to = now, run.to
  call('LINSERT', ACTIVE .. run.job_id, 'AFTER', run.id, rest.id)
  watch_waiting(rest, now + 30)
  save(rest)
end

local answers = {}
for i, wanted in ipairs(input.offers) do
  local seen, run = wanted.run, load(wanted.run.id)
  if not (run and is_waiting(run) and run.offer == seen.offer and run.sends == seen.sends) then
    answers[i] = 'changed'
  elseif run.through ~= seen.through then
    answers[i] = 'changed'
  elseif held_until(run) then
    watch_waiting(run, held_until(run))
    answers[i] = 'held'
  else
    if wanted.rest then split_off(run, wanted.rest) end
    run.count, run.through, run.queue, run.foreign = nil, nil, seen.queue, seen.foreign
    answers[i] = offer(run, wanted.commands)
    save(run)
  end
end
return table.concat(answers, ' ')
