"""Pings, notifications and mail. Schedulers send them; store/alerts.py describes the path that they take."""
