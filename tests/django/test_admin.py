"""The admin in a real browser."""

import socket
import sys

from playwright.sync_api import expect

from tests.harness import free_port, wait_for
from tests.harness.browser import browser


def serve(site):
    port = free_port()
    site.spawn("web", sys.executable, "manage.py", "runserver", "--noreload", f"127.0.0.1:{port}")

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    wait_for(listening)
    return f"http://127.0.0.1:{port}/admin/django_celery_beat/periodictask/"


def act(page, action, *names):
    for name in names:
        page.locator("#result_list tr", has_text=name).get_by_role("checkbox").check()
    page.locator("select[name=action]").select_option(label=action)
    page.locator("button[name=index]").click()


def test_a_job_is_shown_paused_and_run_from_the_admin(site, tmp_path):
    site.crontab("""
        30 2 L * *      mark?gate=open&tag=hunter2  # celery: name=invoices
        @every 2s       mark                        # celery: name=heartbeat
        0 9 * * MON-FRI manage.py clearsessions     # celery: tz=Asia/Tokyo
    """)
    site.worker(wait=False), site.beat(wait=False)
    site.shell('row("hand-made", interval=every(86400))')
    url = serve(site)
    with browser(viewport={"width": 1500, "height": 700}) as page:
        wait_for(lambda: site.wait_for_row("crontab: heartbeat")["last_run_at"])
        page.goto(url)
        page.fill("#id_username", "admin")
        page.fill("#id_password", "admin")
        page.click("[type=submit]")
        invoices, messages = page.locator("#result_list tr", has_text="invoices"), page.locator(".messagelist")
        expect(invoices).to_contain_text("30 2 L * * (Europe/London): At 02:30, on the last day of the month")

        act(page, "Run selected tasks", "invoices", "hand-made")
        expect(messages).to_contain_text("invoices was triggered")
        site.wait_for_marks("invoices")
        act(page, "Run selected tasks", "invoices")
        expect(messages).to_contain_text("invoices was skipped")
        page.screenshot(path=tmp_path / "list.png")
        site.touch("open")
        site.wait_for_run("invoices", "succeeded")
        site.wait_for_notes("hand-made")

        invoices.get_by_role("link").click()
        expect(page.locator(".field-crontab_last_run")).to_contain_text("succeeded")
        expect(page.locator(".field-crontab_next_run")).to_contain_text("2:30 a.m.")
        expect(page.locator("fieldset").locator("input, select, textarea")).to_have_count(1)
        expect(page.locator(".deletelink")).to_have_count(0)
        assert "hunter2" not in page.content()
        page.screenshot(path=tmp_path / "job.png")
        page.uncheck("#id_enabled")
        page.click("[name=_save]")
        expect(messages).to_contain_text("was changed successfully")
        assert site.paused() == {"invoices"}

        act(page, "Enable selected tasks", "invoices")
        expect(messages).to_contain_text("successfully enabled")
        assert not site.paused()
        site.cron.pause("heartbeat")
        site.wait_for_row("crontab: heartbeat", enabled=False)
        page.reload()
        heartbeat = page.locator("#result_list tr", has_text="heartbeat")
        expect(heartbeat.locator(".field-enabled img")).to_have_attribute("alt", "False")

        act(page, "Delete selected periodic tasks", "invoices")
        expect(page.locator("h1").last).to_contain_text("Cannot delete")

        site.crontab("")
        wait_for(lambda: list(site.rows()) == ["hand-made"])
        page.goto(url)
        page.get_by_role("link", name="hand-made").click()
        page.fill("#id_description", "still mine")
        page.click("[name=_save]")
        site.wait_for_row("hand-made", description="still mine")


def test_the_projects_own_admin_class_is_kept_and_a_click_outlasts_an_outage_of_redis(site, redis_server):
    site.write(
        "shop/admin.py",
        """
        from django.contrib import admin
        from django_celery_beat.admin import PeriodicTask, PeriodicTaskAdmin

        admin.site.unregister(PeriodicTask)

        @admin.register(PeriodicTask)
        class OwnAdmin(PeriodicTaskAdmin):
            list_display = ("name", "scheduler", "total_run_count")
        """,
    )
    site.crontab("@yearly mark")
    site.beat()
    key = site.wait_for_row("crontab: mark")["id"]
    redis_server.stop()
    listing = site.shell('act("disable_tasks", "crontab: mark")')
    assert "column-total_run_count" in listing and "@yearly (Europe/London)" in listing
    assert "The change takes effect once a scheduler sees it" in listing
    assert "The job mark was not run" in site.shell('act("run_tasks", "crontab: mark")')
    assert "use Redis at" in site.shell(f"admin().get(TASKS + '{key}/change/').content.decode()")
    redis_server.start()
    wait_for(lambda: site.paused() == {"mark"})
