-- Drop index entries that stand for no job. Inputs: names and ids, members of the two indexes; corrupt, job ids.
for _, id in ipairs(input.corrupt or {}) do
  if call('HGET', JOBS, id) == (ARGV[3] or false) then
    call('HDEL', JOBS, id)
    call('ZREM', DUE, id)
  end
end
for _, id in ipairs(input.ids or {}) do
  if call('HEXISTS', JOBS, id) == 0 then call('ZREM', DUE, id) end
end
for _, member in ipairs(input.names or {}) do
  local name, id = member:match('^(.*)%z(.*)$')
  local ok, job = pcall(cjson.decode, (id and call('HGET', JOBS, id) or ''):sub(33))
  if not (ok and type(job) == 'table' and job.name == name) then call('ZREM', NAMES, member) end
end
return 'pruned'
