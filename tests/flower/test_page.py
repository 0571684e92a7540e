"""The page in a browser, against a real Flower, beat and worker."""

import re

from playwright.sync_api import expect

from tests.flower.conftest import Flower, start
from tests.harness import wait_for

MARKUP = "<img src=x onerror=window.injected=1>"


def row(page, name):
    return page.locator("#jobs tr").filter(has=page.get_by_role("link", name=name, exact=True))


def names(page):
    return page.locator("#jobs td:first-child a")


def test_an_operator_finds_a_failure_and_controls_jobs(site, page):
    site.crontab("""
        0 0 1 1 *  echo annual            # celery: name=annual
        0 0 1 1 *  mark?gate=never        # celery: name=slow
        0 0 1 1 *  echo "try $CRONTAB_ATTEMPT"; exit 3  # celery: name=wrong retries=1 retry_delay=0.1s
    """)
    flower = start(site, login=True, prefix="/ops/flower")
    page.goto(f"{flower.url}/")
    page.get_by_role("link", name="Crontab").click()
    expect(page.locator(".nav-link[aria-current=page]")).to_have_text("Crontab")
    expect(names(page)).to_have_text(["annual", "slow", "wrong"])
    expect(row(page, "annual")).to_contain_text("At 00:00, on day 1 of the month, only in January")
    expect(page.locator("#nodes")).to_have_text("1 scheduler, 1 worker")

    row(page, "wrong").get_by_role("button", name="Run now").click()
    expect(names(page)).to_have_text(["wrong", "annual", "slow"])
    expect(row(page, "wrong")).to_contain_text("exit status 3")
    row(page, "wrong").locator(".cron-mark[data-state=failed]").click()
    expect(page.locator(".cron-attempt pre")).to_have_text(["try 2", "try 1"])
    page.get_by_role("link", name="Open its task in Flower").click()
    expect(page).to_have_url(f"{flower.url}/task/{site.runs('wrong')[0].id}")
    expect(page.locator("main")).to_contain_text("exit status 3")
    page.go_back()
    page.get_by_role("button", name="Run again").click()
    assert site.wait_for_run("wrong", "failed", 2).origin == "retry"
    page.get_by_role("link", name="All its runs").click()
    expect(page.locator("#runs tbody .cron-badge")).to_have_text(["Failed", "Failed"])
    expect(page.locator("#panel")).to_have_class(re.compile(r"\bshow\b"))
    page.keyboard.press("Escape")
    expect(page.locator("#panel")).to_be_hidden()

    page.get_by_role("button", name="Failing").click()
    expect(names(page)).to_have_text(["wrong"])
    page.get_by_role("button", name="All").click()
    page.get_by_label("Search jobs").fill("GATE=")
    expect(names(page)).to_have_text(["slow"])

    page.get_by_role("button", name="Pause", exact=True).click()
    expect(row(page, "slow")).to_contain_text("Paused")
    assert [job.name for job in site.cron.jobs() if job.paused] == ["slow"]
    page.get_by_role("button", name="Resume").click()
    wait_for(lambda: not any(job.paused for job in site.cron.jobs()))

    run = site.cron.trigger("slow")  # from elsewhere, so that the page has to notice by itself
    expect(row(page, "slow")).to_contain_text("Running")
    page.get_by_role("button", name="Cancel").click()
    expect(row(page, "slow")).to_contain_text("Cancelled")
    assert run.get().reason == "cancelled on request"

    page.get_by_role("button", name="Latest runs").click()
    expect(page.locator("#runs td:first-child")).to_have_text(["slow", "wrong", "wrong"])


def test_what_jobs_say_stays_text(site, page):
    site.write("cron/say.py", "def go(text: str):\n    print(f'\\033[31m{text}')\n    raise ValueError(text)\n")
    flower = start(site, env={"FLOWER_UNAUTHENTICATED_API": "true"})
    site.cron.schedule(MARKUP, "@yearly", "say", args={"text": MARKUP})
    site.cron.trigger(MARKUP).wait(60)
    page.goto(f"{flower.url}/crontab")
    expect(row(page, MARKUP)).to_contain_text(f"ValueError: {MARKUP}")
    row(page, MARKUP).get_by_role("button", name="Pause").click()
    expect(page.locator(".toast")).to_have_text(f"Paused {MARKUP}.")
    names(page).click()
    expect(page.locator("#details")).to_contain_text(f'{{"text":"{MARKUP}"}}')
    page.locator("#runs a").click()
    expect(page.locator("pre")).to_have_text(re.compile(f"^{MARKUP}\nTraceback"))
    assert page.locator("main img, .toast img").count() == 0
    assert page.evaluate("window.injected") is None


def test_without_a_login_it_explains_runs_but_keeps_secrets(site, page):
    site.crontab("@every 1s echo hunter2  # celery: name=tick")
    flower = start(site)
    run = site.wait_for_run("tick", "succeeded")
    site.cron.pause("tick")
    page.goto(f"{flower.url}/crontab#run={run.id}")
    expect(page.locator(".cron-attempt")).to_contain_text("need a login in Flower")
    page.get_by_role("link", name="All its runs").click()
    expect(page.locator("#runs")).to_contain_text(re.compile(r"\d+ slots didn't run: the job was paused"))
    expect(row(page, "tick")).to_contain_text("shell command")
    assert page.locator("[data-action]").count() == 0
    assert "hunter2" not in page.content()


def test_it_goes_from_empty_to_many_jobs_and_through_an_outage(site, redis_server, page):
    page.goto(f"{Flower(site).ready().url}/crontab")
    expect(page.locator("#jobs")).to_contain_text("No jobs yet")
    expect(page.locator("#problems")).to_contain_text("No scheduler is running")

    for number in range(30):
        site.cron.schedule(f"job-{number:02}", "@every 25m", "mark")
    expect(names(page)).to_have_count(25)
    page.get_by_role("button", name="Next").click()
    expect(names(page)).to_have_text([f"job-{number}" for number in range(25, 30)])
    expect(row(page, "job-29").locator("[data-state=coming]")).to_have_count(2)
    page.get_by_label("Length of the timeline").select_option("21600")
    expect(row(page, "job-00").locator("[data-state=coming]")).to_have_count(14)

    redis_server.stop()
    expect(page.locator("#problems")).to_contain_text(f"Can't use Redis at {redis_server.url}")
    redis_server.start()
    expect(page.locator("#nodes")).to_have_text("0 schedulers, 0 workers")
