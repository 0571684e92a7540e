-- Move the cursor of one of Celery's own periodic entries, and publish its message if that worked and no job
-- replaces it. Inputs: name, title, last (the cursor as the caller knows it), next, commands.
-- Answers 1 or 0, and the cursor. If Redis has lost the cursor, the first caller's memory of it stands.
local ENTRIES = prefix .. 'entries'
local last = call('HGET', ENTRIES, input.name)
if tonumber(last) and tonumber(last) ~= tonumber(input.last) then return {0, last} end
call('HSET', ENTRIES, input.name, input.next)
if call('ZLEXCOUNT', REPLACES, '[' .. input.title .. '\0', '(' .. input.title .. '\1') > 0 then return {0, input.next} end
publish(input.commands or {})
return {1, input.next}
