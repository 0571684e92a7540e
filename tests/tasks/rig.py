"""The store's rig, with an app that has a task, and with the test in the place of a worker."""

import pytest
from kombu import Queue

from celery_crontab.broker.header import HEADER, RunHeader
from celery_crontab.broker.queues import Queues
from celery_crontab.runs.records import random_id
from celery_crontab.store.messages import Delivery
from tests.store.rig import LEASE, Beat, Rig, at


def work(number=0):
    pass


class Killed(BaseException):
    pass


class TaskRig(Rig):
    def __init__(self, server, root, monkeypatch, **settings):
        monkeypatch.setattr("celery_crontab.broker.queues._READ_EVERY", -1)
        monkeypatch.setattr(Queues, "_inspect", lambda _: None)  # no worker is there to reply
        once = {"backend": "celery_once.backends.Redis", "settings": {"url": server.url}}
        super().__init__(server, root, monkeypatch, ONCE=once, singleton_backend_url=server.url, **settings)
        self.app, self.messages = self.project.app, self.store.messages
        self.messages.queues(own=["celery", "other"])
        self.sends = []

    def task(self, **options):
        self.app.task(name="work", shared=False, lazy=False, **options)(work)

    def observed_task(self):
        class Counting(self.app.Task):
            def apply_async(task, *args, **options):
                self.sends.append(self.time)
                return super().apply_async(*args, **options)

        self.task(base=Counting)

    def message(self, queue="celery"):
        with self.app.connection_for_read() as broker:
            return Queue(queue, channel=broker.default_channel).get(no_ack=True)

    def receive(self, message, **details):
        header = RunHeader.parse(message.headers[HEADER])
        return self.messages.receive(Delivery(header.store, header.run, header.dispatch, **details))

    def start_attempt(self):
        return self.store.runs.start(self.run.id, self.run.dispatch, random_id(), "worker", LEASE).record

    @property
    def run(self):
        """The newest."""
        return self.store.runs.get(next(iter(self.cron.runs("job"))).id)

    def first_slot(self, options="", command="task:work(1)"):
        self.load(f"*/20 * * * * {command}  # celery: name=job {options}")
        self.run_to(at("00:19:50"))
        self.run_to(at("00:20"))


def kill_beat_in(monkeypatch, rig, owner, method):
    def die(*_):
        raise Killed

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(owner, method, die)
        rig.first_slot()
    rig.beat = Beat(rig)
