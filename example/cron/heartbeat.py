from celery_crontab import Run


async def go(run: Run) -> None:
    print(f"Alive at {run.slot:%H:%M:%S %Z}")
