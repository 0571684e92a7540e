"""Schedules, commands, jobs, runs and the file format. Nothing here reads a clock or the network."""
