local HOUR, REMIND_AFTER, FLAPPING = 3600, 6 * 3600, 3

-- Whether crontab_notify is set, so that every job's troubles count.
local all_told
local function tells_all()
  if all_told == nil then all_told = call('HEXISTS', META, 'notify') == 1 end
  return all_told
end

-- The notice that a subject's trouble, or with no trouble its being well, is worth; or nil.
-- A spell of trouble is told once for each kind, and again after some hours. When spells come close together,
-- the last is taken to go on until the subject has been well for an hour.
local function judge(subject, trouble)
  local troubles = prefix .. 'alerts:troubles'
  local packed = call('HGET', troubles, subject)
  if not (packed or trouble) then return nil end
  local ok, past = pcall(cmsgpack.unpack, packed or '')
  if not (ok and type(past) == 'table' and tonumber(past.last) and tonumber(past.spells)) then
    past = {last = 0, spells = 0}
  end
  local calm, notice = now - past.last > HOUR, nil
  if trouble then
    if type(past.told) ~= 'table' then past.told, past.since, past.spells = {}, now, calm and 1 or past.spells + 1 end
    if now - (past.told[trouble] or 0) > REMIND_AFTER then
      notice = {kind = trouble, since = past.since < now and past.since or nil, flapping = past.spells >= FLAPPING}
      past.told[trouble] = now
    end
    past.last = now
  elseif past.told and (calm or past.spells < FLAPPING) then
    notice, past.told = {kind = 'recovered', since = past.since}, nil
  elseif not calm then
    return nil
  end
  if trouble or not calm then call('HSET', troubles, subject, cmsgpack.pack(past)) else call('HDEL', troubles, subject) end
  return notice
end

local function has_printed(run)
  for _, try in ipairs(run.tries or {}) do
    if call('HEXISTS', OUTPUTS, run.id .. ':' .. try.number) == 1 then return true end
  end
end

local function report_skip(run)
  local blocker = run.reason ~= 'paused' and load(call('LINDEX', ACTIVE .. run.job_id, 0) or '')
  local notice = blocker and now - blocker.created > HOUR and judge(run.job_id, 'blocking')
  if notice then post({run = outline(blocker), notice = notice}) end
end

local function report_end(run)
  local well, notice, ping = run.state == 'succeeded' or run.state == 'sent', nil, nil
  if run.state ~= 'cancelled' then notice = judge(run.job_id, not well and run.state) end
  if run.once then call('HDEL', prefix .. 'alerts:troubles', run.job_id) end
  if run.reported and run.state ~= 'missed' and (run.started or run.state ~= 'cancelled') then
    ping = well and 'success' or 'fail'
  end
  if notice or ping then post({run = outline(run), notice = notice, ping = ping, mail = ping and has_printed(run)}) end
end

local function report(run)
  if not (run.reported or tells_all()) then return end
  if run.state == 'skipped' then report_skip(run) else report_end(run) end
end
