-- Report the troubles that no change of a run shows, and forget those of jobs that are gone. Answers how many were news.
-- Inputs: notify, whether crontab_notify is set; file, its errors or ''; untaken, each a run's id and why it waits.
local FILE, troubles, news = '@file', prefix .. 'alerts:troubles', 0

if input.notify then call('HSET', META, 'notify', 1) elseif input.notify == false then call('HDEL', META, 'notify') end

local notice = input.file and tells_all() and judge(FILE, input.file ~= '' and 'broken')
if notice then post({notice = notice, detail = input.file}) end

for _, untaken in ipairs(input.untaken or {}) do
  local run = load(untaken[1])
  notice = run and is_waiting(run) and (run.reported or tells_all()) and judge(run.job_id, 'untaken')
  if notice then
    post({run = outline(run), notice = notice, detail = untaken[2]})
    news = news + 1
  end
end

for _, subject in ipairs(call('HRANDFIELD', troubles, 50)) do
  if subject ~= FILE and call('HEXISTS', JOBS, subject) == 0 then call('HDEL', troubles, subject) end
end
return news
