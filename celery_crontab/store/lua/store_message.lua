-- Store each run's message just before it is published. Of several senders, only the first may publish.
-- Inputs: messages, each with id, dispatch, token, message, queue, routed_to, external, app_priority, eta, expires
-- and commands.
local lifecycle = require('lib.lifecycle')
local messages = require('lib.messages')
local records = require('lib.records')

local DISPATCHED_AT = lifecycle.DISPATCHED_AT

local function store(built)
  local run = lifecycle.load_dispatch(built.id, built.dispatch)
  if not run then return 'changed' end
  local stored = messages.load(run.id)
  -- A sender whose reservation has lapsed may be the only one that was able to build the message.
  if stored.sender ~= built.token and (run.sent or stored.published == built.dispatch) then return 'changed' end
  if run.sent then run.sends = run.sends + 1 end
  stored.message, stored.dispatch, stored.published = built.message, built.dispatch, built.dispatch
  stored.routed_to, stored.sender = built.routed_to, built.token
  messages.save(run.id, stored)
  run.queue, run.sent, run[lifecycle.EXTERNAL] = built.queue, nil, built.external or nil
  run.app_priority = built.app_priority
  run[DISPATCHED_AT] = math.max(run[DISPATCHED_AT], built.eta or 0)
  run.expires = built.expires and math.min(built.expires, run.expires or math.huge) or run.expires
  if built.commands then
    records.publish(built.commands)
    lifecycle.confirm(run)
  end
  records.save(run)
  return 'applied'
end

local results = {}
for index, built in ipairs(require('lib.context').input.messages) do results[index] = store(built) end
return table.concat(results, ' ')
