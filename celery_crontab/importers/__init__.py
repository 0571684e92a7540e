"""Turning the schedules of other tools into a project crontab."""
