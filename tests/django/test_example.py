"""example/django_site, started as the docs say."""

import shutil
import sys

from playwright.sync_api import expect

from tests.harness import REPOSITORY, free_port, wait_for
from tests.harness.browser import browser


def test_the_example_runs_with_its_own_redis(offline_site):
    site, port = offline_site, free_port()
    shutil.rmtree(site.root)
    shutil.copytree(REPOSITORY / "example/django_site", site.root, ignore=shutil.ignore_patterns("db.sqlite3"))

    def manage(*arguments, **env):
        return site.spawn(arguments[0], sys.executable, "manage.py", *arguments, env=env | {"PYTHONUNBUFFERED": "1"})

    assert manage("migrate").popen.wait() == 0
    create = ["createsuperuser", "--noinput", "--username", "admin", "--email", "admin@example.com"]
    assert manage(*create, DJANGO_SUPERUSER_PASSWORD="admin").popen.wait() == 0
    run = manage("celery_crontab", "run", "--", sys.executable, "manage.py", "runserver", str(port))
    run.wait_for_log("Quit the server")
    with browser() as page:
        page.goto(f"http://127.0.0.1:{port}/admin/django_celery_beat/periodictask/")
        page.fill("#id_username", "admin")
        page.fill("#id_password", "admin")
        page.click("[type=submit]")
        expect(page.locator("#changelist")).to_be_visible()
        wait_for(lambda: page.reload() and page.locator("#result_list tbody tr").count() == 4, every=0.5)
        page.check("#action-toggle")
        page.select_option("select[name=action]", label="Run selected tasks")
        page.click("button[name=index]")
        for text in "Active members: 1", "clearsessions succeeded", "Deactivated: 0", "New members: 1":
            run.wait_for_log(text)
    assert run.stop() == 0
