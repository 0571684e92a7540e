-- Begin a load of the file, or end the one numbered `generation`.
if not input.generation then
  call('HSET', META, 'loading', now)
  return call('HINCRBY', META, 'generation', 1)
end
if is_superseded() then return 0 end
call('HSET', META, 'loaded', input.generation, 'jobs', call('HLEN', JOBS))
call('HSETNX', META, 'format', input.format)
return input.generation
