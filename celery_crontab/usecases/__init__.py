"""What the product does, in terms of the model, the store and execution: nothing here knows Celery."""
