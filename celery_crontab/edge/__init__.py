"""Where the product meets Celery and kombu: settings, messages, tasks and pools."""
