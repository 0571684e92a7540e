"""Jobs at run time: `Crontab`, and `AsyncCrontab`, which only wraps it."""
