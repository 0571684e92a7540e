"""The side of a Celery worker: the generic tasks, and the processes that run attempts."""
