from celery_crontab.cli import main

main()
