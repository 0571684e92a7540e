-- Alerts are queued in the same atomic step as the change that causes them.
local MAX_EVENTS = 20000

-- With no scheduler to empty the outbox it fills. Notices, which are rarer than pings and mail, have more room.
local function post(event)
  event.at = now
  local outbox = prefix .. 'alerts:outbox'
  if call('RPUSH', outbox, cmsgpack.pack(event)) > MAX_EVENTS * (event.notice and 2 or 1) then
    call('RPOP', outbox)
    call('HINCRBY', META, 'alerts_dropped', 1)
  end
end

-- As much of a run as an alert needs, since history may forget it first.
local function outline(run)
  return {
    id = run.id, job_id = run.job_id, job = run.job, zone = run.zone, slot = run.slot, state = run.state,
    reason = run.reason, attempts = run.attempts, count = run.count,
  }
end
