-- Create a run that no slot asked for. Inputs: run, overlap, commands; job, for a one-off, stored with it.
if load(input.run.id) then return 'exists' end
if input.job then
  if input.job.exclusive and (name_is_taken(input.job) or call('HEXISTS', JOBS, input.job.id) == 1) then
    return 'duplicate'
  end
  put_job(input.job)
end
return admit(input.run, input.overlap, input.commands)
