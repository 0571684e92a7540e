-- What is kept about a task's own message until its run ends. store/messages.py describes the fields.
local context = require('lib.context')
local db = require('lib.db')

local MESSAGES, FAILED_TASKS = context.prefix .. 'messages', context.prefix .. 'failed-tasks'
local WITHOUT_RESULT = {lost = true, timed_out = true, cancelled = true, missed = true}

local messages = {}

function messages.load(id)
  return db.decode(db.call('HGET', MESSAGES, id)) or {}
end

function messages.save(id, stored)
  db.call('HSET', MESSAGES, id, cmsgpack.pack(stored))
end

-- If the task may have left no result, a beat will check the result backend.
function messages.on_close(run)
  db.call('HDEL', MESSAGES, run.id)
  run.continued, run.held_until, run.redelivered = nil, nil, nil
  if WITHOUT_RESULT[run.state] then db.call('ZADD', FAILED_TASKS, context.now, run.id) end
end

return messages
