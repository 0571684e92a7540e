"""Running one attempt of a command: its processes, environment, output and injected arguments."""
