-- A scheduler stops. Answers 1 if no other is live. Inputs: name, silence.
-- One that was killed a moment ago has a fresh heartbeat, but its subscription went with it.
call('HDEL', NODES, input.name)
for _, packed in ipairs(call('HVALS', NODES)) do
  local ok, node = pcall(cmsgpack.unpack, packed)
  if ok and type(node) == 'table' and node.role == 'scheduler' and now - node.seen < input.silence then
    if redis.call('PUBSUB', 'NUMSUB', channel .. 'node:' .. node.name)[2] > 0 then return 0 end
  end
end
return 1
