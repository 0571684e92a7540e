def test_flow(celery_setup, site):
    site.crontab("* * * * * * mark\n")
    site.beat()
    site.wait_for_run("mark", "succeeded", 2)
