from celery_crontab import Run


def go(run: Run) -> None:
    """Stands for a partner whose server drops the first call."""
    if run.attempt == 1:
        raise ConnectionResetError("the partner hung up")
    print("In step with the partner")
